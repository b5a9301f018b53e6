"""A study with labels and an excluded condition, whose measures are known exactly."""

HOSTILE = r"<b>&amp; 50% $x$ {y} #1 a_b ~^ \input{none} [z] -- χ² ≤ α"
STUDY = f"""
name = "known"
seed = 1
replications = 20
generate = "known.py:generate"
exclude = [{{ n = 40, shift = 0.5 }}]

[factors]
n = [10, 20, 40]
shift = [-0.25, 0.5]
kind = ["plain", "odd"]

[analyses]
first = {{ call = "known.py:estimate", scale = 1 }}
second = {{ call = "known.py:estimate", scale = 30 }}

[labels]
n = "Persons"
"shift=0.50" = "Large"
"kind=odd" = '{HOSTILE}'
first = "First method"
power = "Hit rate"
"""
# The bias is scale × shift, give or take a little noise. The test rejects at n / 10 of the four targets.
CODE = """
import numpy as np

def generate(rng, *, n, shift, kind):
    noise = rng.normal(0, 0.1 if kind == "plain" else 0.2, 4)
    return (n, shift, noise), {"target": list("abcd"), "truth": 1.0, "is_null": False}

def estimate(data, *, scale):
    n, shift, noise = data
    rejected = np.arange(4) < n // 10
    return {"target": list("abcd"), "estimate": 1 + scale * shift + noise, "se": 0.2, "p_value": 0.5 - 0.49 * rejected}
"""
