"""`dif`: the checks of its arguments, and the run of its methods."""

from collections.abc import Iterable, Sequence
from itertools import compress
from typing import Any, Unpack

import numpy as np

from studyrunner.cdm.data import check
from studyrunner.cdm.differential.findings.result import Dif
from studyrunner.cdm.differential.methods import (
    DEFAULT,
    METHODS,
    MethodChoice,
    check_methods,
    refuse_unsuited,
    run_methods,
)
from studyrunner.cdm.differential.sample import Sample, steps_of
from studyrunner.cdm.models.items import ModelChoice, check_models
from studyrunner.cdm.models.profiles import check_hierarchy
from studyrunner.cdm.persons import Declared
from studyrunner.cdm.scales import Steps
from studyrunner.errors import UserError
from studyrunner.phrases import listed

MAX_GROUPS = 100  # an item's covariance grows with their square, and more suggests a column of ids
NOTHING_TO_COMPARE = "too few comparable answers vary, unless another note gives the cause."


def dif(
    responses: Any,
    q: Any = None,
    group: Any = None,
    *,
    methods: MethodChoice | None = None,
    reference: Any = None,
    model: ModelChoice = "dina",
    hierarchy: Iterable[Sequence[str | int]] | None = None,
    anchors: Iterable[str | int] | None = None,
    rng: Any = None,
    **declared: Unpack[Declared],
) -> Dif:
    """Test every item for differential item functioning (DIF) between two or more groups.

    Parameters
    ----------
    responses : (persons, items) array or data frame, or Data
        1 is right, 0 is wrong, and NaN or −1 is missing. Checked data need no `q`.
    q : (items, attributes) array or data frame
        The Q-matrix.
    group : (persons,) array, or str
        Each person's group, or the name of a column of `responses`. Persons with no group are left out.
    methods : list or mapping, optional
        Names of built-in methods, which docs/dif.md describes, and functions of your own (see Notes). A function is
        named in the result by its `__name__`, or by its key in a mapping. The default, `propensity`, is the only
        built-in method that holds its size where the groups differ in proficiency and the model is only roughly right.
    reference : optional
        The group that the others are compared with. By default it is one called "reference", or the first sorted.
    model : str, or a list or mapping by item, default "dina"
        The item model, such as "dina", "G-DINA" or "acdm", as for `fit`.
    hierarchy : pairs of attributes, optional
        Each is a prerequisite and the attribute that needs it, as for `fit`.
    anchors : list of str or int, optional
        Names, or places counted from 0, of items known to be free of DIF. Persons are matched on them, and they get
        no row in the result.
    rng : int or numpy.random.Generator, default 0
        It draws the intervals of `mastery`, and drops answers where the groups omit too differently to be compared,
        which a note then says.
    **declared
        A survey design (`weight`, `cluster`, `jackknife`, `replicate_weights`, `fay`), `count`, `partial_credit` or
        `levels`, as for `check`. Only the default method allows for a design or for partial credit.

    Returns
    -------
    Dif
        `summary` has the answer in words, and `to_frame()` a row for each item and method. An item is `flagged` if
        its p-value is under 0.05 after Holm's adjustment. `verdicts`, `differences` and `mastery` explain the flags.

    Notes
    -----
    Item j is free of DIF if P(Xⱼ = 1 | θ, group) = P(Xⱼ = 1 | θ) at every proficiency θ.

    The default method predicts each person's probability of success m from the other items, and lets that of a group
    be m + a + b (m − m̄), so that a is uniform DIF and b is nonuniform DIF. With π the regression of group on
    proficiency, and x the answer, it tests a = b = 0 by the score

        U = Σᵢ (groupᵢ − πᵢ) (xᵢ − mᵢ) / (mᵢ (1 − mᵢ)) × (1, mᵢ − m̄).

    Under a survey design that sum is weighted, and its covariance is the design's. An item with partial credit has an
    a and a b for each step, among those who reach it, and one test of them all.

    A function of your own gets those of these arguments that it names:

    - `responses`, (persons, items): floats, with NaN where an answer is missing;
    - `group`, (persons,): 0 for the reference group, and 1, 2 and so on for the focal groups;
    - `q`, (items, attributes): 0 or 1;
    - `anchors`, (items,), bool: the items to match persons on;
    - `rng`: a generator.

    It returns a dict or a data frame with a value for every item: `p_value`, which is NaN for an item that it cannot
    test, and optionally `statistic`, `df` and any effect sizes. If it takes `anchors`, it is purified: it is called
    again without the anchors that have p under 0.05, until those repeat (Clauser, Mazor and Hambleton, 1993).

    References
    ----------
    Clauser, B., Mazor, K., and Hambleton, R. K. (1993). The effects of purification of the matching criterion on the
    identification of DIF using the Mantel–Haenszel procedure. Applied Measurement in Education, 6, 269–279.

    Holland, P. W., and Wainer, H. (Eds.) (1993). Differential Item Functioning. Erlbaum.

    Hou, L., de la Torre, J., and Nandakumar, R. (2014). Differential item functioning assessment in cognitive
    diagnostic modeling: Application of the Wald test to investigate DIF in the DINA model. Journal of Educational
    Measurement, 51, 98–125.

    Examples
    --------
    Here the second group always fails the first item.

    >>> group, answers = np.arange(1000) % 2, np.array(responses)
    >>> answers[group == 1, 0] = 0
    >>> cdm.dif(answers, q, group).to_frame().dif_class[0]
    'large'

    A function of your own runs beside the built-in methods.

    >>> from scipy.stats import ttest_ind
    >>> def t_test(responses, group):
    ...     return {"p_value": ttest_ind(responses[group == 0], responses[group == 1]).pvalue}
    >>> table = cdm.dif(answers, q, group, methods=["mh", t_test]).to_frame()
    >>> table.query("item == 'item1' and flagged").method.tolist()
    ['mh', 't_test']
    """
    data = check(responses, q, group, reference=reference, **declared)
    if data.group is None:
        raise UserError("DIF compares groups. Pass group: a value for each person, or the name of a column.")
    if data.occasion is not None or data.covariates:
        raise UserError("DIF takes no occasions or covariates. Leave them out, and test one occasion's rows at a time.")
    if len(data.groups) > MAX_GROUPS:
        raise UserError(f"There are {len(data.groups):,} groups, and the limit is {MAX_GROUPS}. Merge some of them.")
    hierarchy = [*(hierarchy or ()), *(data.levels.hierarchy if data.levels else ())]
    models, prerequisites = check_models(model, data.items), check_hierarchy(hierarchy, data.attributes)
    sample = Sample(data, models, prerequisites, _check_anchors(anchors, steps_of(data)), 0 if rng is None else rng)
    chosen = check_methods(DEFAULT if methods is None else methods)
    refuse_unsuited(chosen, data)
    outcomes = run_methods(sample, chosen)
    names, tested = sample.steps.items, sample.tested[sample.steps.first]
    columns = {name: outcome.columns(tested) for name, outcome in outcomes.items()}
    items, notes = tuple(compress(names, tested)), [*data.notes, *sample.notes]
    if sample.anchors is not None:
        notes.append(f"Taken to be free of DIF, and not tested: {listed(compress(names, ~tested))}.")
    for name, own in columns.items():
        if (untested := np.isnan(own["p_value"])).any():
            reason = NOTHING_TO_COMPARE if name in METHODS else "it gave no p-value."
            notes.append(f"{name} cannot test {listed(compress(items, untested))}: {reason}")
    return Dif(items, columns, tuple(dict.fromkeys(notes)), sample, outcomes)


def _check_anchors(anchors: Iterable[str | int] | None, steps: Steps) -> np.ndarray | None:
    """(steps,), bool, from whole items."""
    if anchors is None:
        return None
    places: dict[str | int, int] = {key: j for j, item in enumerate(steps.items) for key in (item, j)}
    is_anchor = np.zeros(len(steps.items), bool)
    for anchor in [anchors] if isinstance(anchors, str) else anchors:
        if isinstance(anchor, bool | np.bool_) or anchor not in places:
            raise UserError(f"The anchor {anchor!r} is not an item. Name anchors from {listed(steps.items)}.")
        is_anchor[places[anchor]] = True
    if is_anchor.all():
        raise UserError("Every item is an anchor, so none is left to test. Name fewer anchors.")
    return is_anchor[steps.item] if is_anchor.any() else None
