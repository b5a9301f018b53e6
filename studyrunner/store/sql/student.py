"""Student's t quantile in SQL, for degrees of freedom that differ from one result to the next."""

from functools import cache

# The logarithm of the quantile is smooth in 1 / df. At this degree, and for any df from 1 up, the polynomial gives the
# quantile to a relative error of 10⁻¹² at α = 0.05, of 10⁻⁹ at α = 0.001, and of 10⁻⁶ at α = 10⁻⁸.
DEGREE = 20


@cache
def critical_value(df: str, alpha: float) -> str:
    """SQL for the quantile at 1 − α/2, where `df` is SQL for a number of at least 1, which may be infinite.

    No database has the function, so a polynomial in v = 2 / df − 1 is interpolated at Chebyshev's points.
    """
    import numpy as np  # these are slow to import, and few studies have a column df
    from scipy.special import stdtrit

    series = np.polynomial.Chebyshev.interpolate(lambda v: np.log(-stdtrit(2 / (v + 1), alpha / 2)), DEGREE)
    highest, *others = np.polynomial.chebyshev.cheb2poly(series.coef)[::-1]
    sql = f"{highest:.17e}"
    for coefficient in others:
        sql = f"({sql} * (2 / {df} - 1) + {coefficient:.17e})"
    return f"exp{sql}"
