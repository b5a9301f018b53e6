"""The report of the tests of simpler models."""

from collections import Counter

from studyrunner.cdm.modelfit.reduction import Reduction
from studyrunner.phrases import counted, joined, named
from studyrunner.report import parts
from studyrunner.report.page import Block, Findings, Folded, Grid, Page, grid_of

MEANINGS = {
    "dina": "Only mastering all of the item's attributes helps.",
    "dino": "Any one of the item's attributes is as good as all.",
    "acdm": "Each attribute adds its own amount to the chance of success.",
    "llm": "Each attribute multiplies the odds of success by its own factor.",
    "rrum": "Each attribute that is lacking multiplies the chance of success by its own penalty.",
    "gdina": "Each combination of the item's attributes has its own chance of success.",
}


def page(result: Reduction, source: str = "", command: str = "") -> Page:
    data, table = result.fit.data, result.columns()
    rows, flags, test = [], parts.flags(table), "Wald" if result.test == "wald" else "score"
    for item in sorted(result.items, key=lambda item: result.suggested[item] != "gdina"):
        rejected = [name for name in result.methods if any(row["method"] == name for row in flags.get(item, ()))]
        others = [name for name in result.methods if name not in (*rejected, result.suggested[item])]
        needs = parts.needs(data, data.q[data.items.index(item)])
        rows.append((item, needs, result.suggested[item], ", ".join(others), ", ".join(rejected)))
    sections: dict[str, list[Block]] = {}
    if rows:
        rule = (
            f"BIC prefers {result.preferred} to the simplest models that pass, so it is suggested unless rejected."
            if result.preferred
            else "Of those that are not rejected, the one with the fewest parameters is suggested."
        )
        sections["Suggested models"] = [
            f"Each simpler model is tested against G-DINA. {rule} That does not prove it right: a small sample rejects "
            "little.",
            Grid(["Item", "Needs", "Suggested", "Also not rejected", "Rejected"], rows, [False] * 5),
            "To use these models, run reduce with --save models.csv, and then fit with --item-models models.csv.",
        ]
        sections["What the models say"] = [
            Findings([(name, text) for name, text in MEANINGS.items() if name in (*result.methods, "gdina")])
        ]
        sections["All tests"] = [
            f"These are {test} tests, and a flag rejects the model for that item. {parts.FLAGGING}",
            Folded("The tests as a table", [grid_of(table, "flagged")]),
        ]
    sections["About this analysis"] = parts.about(data, result.notes, command)
    return Page("Simpler models for the items", source, _verdict(result), sections)


def _verdict(result: Reduction) -> str:
    fit, unit = result.fit, parts.unit(result.fit.data)
    if not result.items:
        return f"Every {unit} has one attribute, so all models are the same and there is nothing to choose."
    sentences = [] if fit.converged else [parts.UNCONVERGED.strip()]
    if fit.calibration.sample_notes:
        sentences.append("The sample is small for G-DINA, so a model may pass for want of evidence.")
    counts = Counter(result.suggested[item] for item in result.items)
    kept = [item for item in result.items if result.suggested[item] == "gdina"]
    tested = f"{counted(len(result.items), unit)} with two attributes or more"
    if simpler := [f"{name} for {count}" for name, count in counts.most_common() if name != "gdina"]:
        sentences.append(f"A simpler model will do for {len(result.items) - len(kept)} of {tested}: {joined(simpler)}.")
    if kept:
        sentences.append(
            f"Every simpler model that was tested is rejected for {counted(len(kept), unit)}{named(kept)}."
        )
    return " ".join(sentences)
