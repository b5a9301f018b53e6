"""The findings on DIF in words, which the terminal, the report and Python all give."""

from collections.abc import Sequence
from typing import Any

from studyrunner.cdm.differential.methods import DEFAULT
from studyrunner.cdm.differential.propensity.effects import DIF_CLASSES
from studyrunner.cdm.differential.verdicts import ATTRIBUTES, NO_DIFFERENCE, PARAMETERS
from studyrunner.phrases import MOST_NAMED, joined, named

Row = dict[str, Any]  # of the table of tests, or of differences


def summary(rows: Sequence[Row]) -> str:
    """Only a flag counts an item as different. If the default method ran, only its flags do."""
    own = [row for row in rows if row["method"] == DEFAULT]
    leading, items = own or rows, dict.fromkeys(row["item"] for row in rows)
    tested = {row["item"] for row in leading if row["p_value"] is not None}
    if not tested:
        return "No item could be tested; the notes say why."
    found, negligible, by_others = sorted_flags(rows)
    flagged = found + negligible
    total = f"{len(tested)} items{' tested' if len(tested) < len(items) else ''}"
    if found:
        classes = {row["item"]: f" ({row['dif_class']})" for row in own}
        which = named([item + classes.get(item, "") for item in found])
        parts = [
            f"{len(found)} of {total} {'works' if len(found) == 1 else 'work'} differently between the groups{which}."
        ]
    elif negligible:
        parts = [f"None of the {total} differs between the groups by a moderate or large amount."]
    else:
        parts = [f"None of the {total} was found to work differently between the groups."]
    if negligible:
        parts.append(f"Flagged, but with a negligible difference: {_counted([i for i in items if i in negligible])}.")
    if unsure := [row["item"] for row in own if not row["flagged"] and _may_be_large(row)]:
        parts.append(f"Not flagged, though the data cannot rule out a large difference: {_counted(unsure)}.")
    if by_others:
        parts.append(f"Flagged only by methods other than {DEFAULT}: {_counted(by_others)}.")
    if by_row := [row for row in leading if row.get("verdict") == ATTRIBUTES and row["item"] not in flagged]:
        method, which = by_row[0]["method"], _counted([row["item"] for row in by_row])
        parts.append(f"Not flagged, though {method} gives the groups different attributes: {which}.")
    if untested := [item for item in items if item not in tested]:
        parts.append(f"Not tested: {_counted(untested)}.")
    return " ".join(parts)


def sorted_flags(rows: Sequence[Row]) -> tuple[list[str], list[str], list[str]]:
    """The flagged items: those that count, those with negligible DIF, and those that the default method does not flag.

    Each list has the largest effect first or, where methods give none, the strongest evidence.
    """
    flagged = [row for row in rows if row["flagged"]]
    flagged.sort(key=lambda row: (-(row.get("rms_effect") or 0), row["p_adjusted"], -(row["statistic"] or 0)))
    items = list(dict.fromkeys(row["item"] for row in flagged))
    if all(row["method"] != DEFAULT for row in rows):
        return items, [], []
    is_small = {row["item"]: row["dif_class"] == "negligible" for row in flagged if row["method"] == DEFAULT}
    found = [item for item in is_small if not is_small[item]]
    return found, [item for item in is_small if is_small[item]], [item for item in items if item not in is_small]


def explanation(row: Row, differences: Sequence[Row], groups: Sequence[str], steps: Sequence[Row] = ()) -> str:
    """Of one item's verdict, with the `differences` in its guess and slip if it is flagged, and any `steps`."""
    if row["verdict"] == NO_DIFFERENCE and _may_be_large(row):
        return "No difference was found, but the data cannot rule out a large one."
    if row["verdict"] == NO_DIFFERENCE:
        return "Persons of the same proficiency do equally well, as far as the data show."
    if row["verdict"] not in (PARAMETERS, ATTRIBUTES):
        return "The item could not be tested: the notes say why."
    parts = ["Persons of the same proficiency do not do equally well."]
    if row["verdict"] == ATTRIBUTES:
        parts = [f"The item asks for different attributes ({row['attributes']})."]
    if row.get("effect") is not None:
        focal, reference = row.get("focal_group") or groups[1], row.get("reference_group") or groups[0]
        if steps:
            step = int(row["step"])
            parts.append(f"The main difference is in step {step}, from a score of {step - 1} to {step}.")
        parts.append(_effect(row, focal, reference))
        differences = [each for each in differences if each["group"] == focal and row["verdict"] == PARAMETERS]
    parts += clear_differences(differences, groups[0])[:2]
    for own in steps:
        if own["step"] != row["step"] and own["dif_class"] in ("moderate", "large"):
            parts.append(f"Step {own['step']} differs too, by a {own['dif_class']} amount.")
    return " ".join(parts)


def clear_differences(differences: Sequence[Row], reference: str) -> list[str]:
    """A sentence for each difference in guess or slip whose interval leaves out zero, the clearest first."""
    clear = [row for row in differences if row["difference"] is not None and (row["lower"] > 0 or row["upper"] < 0)]
    found = []
    for row in sorted(clear, key=lambda row: -abs(row["difference"]) / (row["upper"] - row["lower"] + 1e-12)):
        is_slip = row["parameter"] == "slip"
        focal, base = (1 - row[name] if is_slip else row[name] for name in ("focal", "reference"))
        found.append(
            f"Of those who {'have' if is_slip else 'lack'} what it asks for, {focal:.0%} succeed in the group "
            f"{row['group']} and {base:.0%} in the group {reference}."
        )
    return found


def _effect(row: Row, focal: str, reference: str) -> str:
    effect, lower, upper, size = (round(100 * row[name]) for name in ("effect", "lower", "upper", "rms_effect"))
    if row["lower"] > 0 or row["upper"] < 0:
        least, most = sorted([abs(lower), abs(upper)])
        return (
            f"Success is {abs(effect)} points {'higher' if row['effect'] > 0 else 'lower'} in the group {focal} than "
            f"in the group {reference} (95% interval {least} to {most}), and the difference is {row['dif_class']}."
        )
    how = "from the other groups" if row.get("focal_group") else "in a way that depends on proficiency"
    return (
        f"The group {focal} does not clearly do better or worse than the group {reference} on average ({effect:+} "
        f"points, 95% interval {lower:+} to {upper:+}). It differs {how}, typically by {size} points, which is "
        f"{row['dif_class']}."
    )


def _may_be_large(row: Row) -> bool:
    return row.get("effect") is not None and max(-row["lower"], row["upper"]) >= DIF_CLASSES["large"]


def _counted(names: Sequence[str]) -> str:
    return joined(names) if len(names) <= MOST_NAMED else f"{len(names):,} items"
