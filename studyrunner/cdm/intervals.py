"""95% confidence intervals. Nothing is imported that would slow a command which only reads results."""

from typing import Any

Z_95 = 1.959964  # the normal quantile at 0.975


def wilson_interval(rate: Any, size: Any) -> tuple[Any, Any]:
    """Wilson's (1927) interval for a `rate` p among `size` n trials, which are numbers or arrays.

    With s = z² / n, it is (p + s / 2 ± √(s p (1 − p) + s² / 4)) / (1 + s).
    """
    s = Z_95**2 / size
    centre, margin = (rate + s / 2) / (1 + s), (s * rate * (1 - rate) + s**2 / 4) ** 0.5 / (1 + s)
    return centre - margin, centre + margin
