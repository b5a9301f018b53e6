"""The small study that `studyrunner new` writes."""

from pathlib import Path

from studyrunner.errors import UserError
from studyrunner.study.definition.checks import check_study_name

DEFINITION = """\
name = "NAME"
description = "Student's and Welch's t tests, when the smaller group varies more"
seed = 2027
replications = 1000
generate = "NAME.py:samples"

[settings]  # the same in every condition
sd = 2.0

[factors]  # crossed; a level may be a table of values that go together
n = [10, 40]
effect = [{ size = "none", shift = 0.0 }, { size = "large", shift = 0.8 }]

[analyses]
student = "NAME.py:t_test"
welch = { call = "NAME.py:t_test", equal_var = false }
"""

CODE = '''\
"""Each function gets the factors, settings and options that it names, and draws only from `rng`."""

import numpy as np
from scipy.special import stdtr, stdtrit


def samples(rng, *, n, shift, sd):
    """Return the data, and what is true of each target."""
    data = rng.normal(shift, sd, n), rng.normal(0, 1, 2 * n)
    return data, {"target": "difference", "truth": shift, "is_null": shift == 0}


def t_test(data, rng, *, equal_var=True):
    """Return what was found for each target."""
    sizes = np.array([len(sample) for sample in data])
    variances = np.array([sample.var(ddof=1) for sample in data])
    if equal_var:
        df = sizes.sum() - 2
        se = np.sqrt(variances @ (sizes - 1) / df * (1 / sizes).sum())
    else:
        shares = variances / sizes
        df = shares.sum() ** 2 / (shares**2 / (sizes - 1)).sum()
        se = np.sqrt(shares.sum())
    estimate = data[0].mean() - data[1].mean()
    margin = stdtrit(df, 0.975) * se
    return {
        "target": "difference",
        "estimate": estimate,
        "se": se,
        "lower": estimate - margin,
        "upper": estimate + margin,
        "p_value": 2 * stdtr(df, -abs(estimate / se)),
    }
'''


def write_template(name: str | Path) -> Path:
    """Write NAME.toml and NAME.py, overwriting nothing. Returns the first."""
    stem = Path(str(name).removesuffix(".toml"))
    check_study_name(stem.name)
    texts = {stem.with_suffix(".toml"): DEFINITION.replace("NAME", stem.name), stem.with_suffix(".py"): CODE}
    for path in texts:
        if path.exists():
            raise UserError(f"{path} exists already, and was left as it is. Choose another name.")
    try:
        stem.parent.mkdir(parents=True, exist_ok=True)
        for path, text in texts.items():
            path.write_text(text, encoding="utf-8")
    except OSError as error:
        raise UserError(f"{error.filename} cannot be written: {error.strerror}. Choose another folder.") from None
    return stem.with_suffix(".toml")
