import math


def samples(rng, *, n):
    return (rng.normal(size=n), rng.normal(size=n)), {"target": "difference"}


def t_statistic(data):
    x, y = data
    return {
        "target": "difference",
        "statistic": (x.mean() - y.mean()) / math.sqrt((x.var(ddof=1) + y.var(ddof=1)) / len(x)),
    }
