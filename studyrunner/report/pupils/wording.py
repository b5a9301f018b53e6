"""Scores in the words of a teacher or a parent, to whom an attribute is a skill and an item is a question."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

from studyrunner.cdm.data import MISSING, Data
from studyrunner.cdm.fitting.scoring import DECISIVE, Scores
from studyrunner.cdm.frames import key
from studyrunner.errors import UserError
from studyrunner.phrases import counted, listed, shortened


@dataclass(frozen=True)
class Verdict:
    style: str
    sign: str  # tells the verdicts apart on a page that is printed without colour
    words: str


MASTERED = Verdict("yes", "●", "Mastered")
NOT_MASTERED = Verdict("no", "○", "Not yet mastered")
UNDECIDED = Verdict("open", "?", "Undecided")
NOT_MEASURED = Verdict("none", "×", "Not measured")
VERDICTS = (MASTERED, NOT_MASTERED, UNDECIDED, NOT_MEASURED)


@dataclass(frozen=True)
class Skill:
    name: str
    description: str


@dataclass(frozen=True)
class Finding:
    """What a pupil's answers say of one skill."""

    verdict: Verdict
    certainty: str  # in words
    chance: str = ""  # of mastery, as a percentage; empty where the answers do not support a figure


@dataclass(frozen=True)
class Pupil:
    number: int  # among the persons who were scored, from 1
    name: str
    id: str  # empty if the name already shows it
    points: int
    work: str  # the questions answered and the points won, in a sentence
    answered: int
    findings: list[Finding]


@dataclass(frozen=True)
class SchoolClass:
    name: str  # empty for pupils who have no class
    pupils: list[Pupil]

    def counts(self, skill: int) -> list[int]:
        """The number of pupils with each of `VERDICTS`."""
        found = Counter(pupil.findings[skill].verdict for pupil in self.pupils)
        return [found[verdict] for verdict in VERDICTS]


def skills_of(data: Data, described: Mapping[str, tuple[str, str]]) -> list[Skill]:
    """Each level is a skill. It takes its own name and description, or else those of its attribute."""
    skills, levels = [], data.levels
    for k, attribute in enumerate(data.attributes):
        whole = levels.attributes[levels.attribute[k]] if levels else attribute
        name, description = described.get(whole, ("", ""))
        name = name or shortened(whole)
        if levels and whole != attribute:
            own_name, own_description = described.get(attribute, ("", ""))
            name, description = own_name or f"{name}, level {levels.level[k]}", own_description or description
        skills.append(Skill(name, description))
    return skills


def classes_of(scores: Scores, name: str | None, class_: str | None) -> list[SchoolClass]:
    """The classes in the order in which they first appear. `name` and `class_` are columns of the responses."""
    data, size = scores.data, len(scores.mastery)
    ids = [""] * size if data.ids is None else list(map(str, data.ids))
    names = _column(data, name, "name") if name else [""] * size
    class_names = _column(data, class_, "class") if class_ else [""] * size
    item_scores, measured = scores.item_scores, scores.measured
    is_answered = item_scores != MISSING
    answered, points = is_answered.sum(axis=1).tolist(), item_scores.clip(min=0).sum(axis=1).tolist()
    most = (is_answered @ data.steps.counts).tolist() if data.steps else None
    classes: dict[str, SchoolClass] = {}
    for i in range(size):
        pupil = Pupil(
            i + 1,
            shortened(names[i] or f"Pupil {ids[i] or i + 1}"),
            shortened(ids[i]) if names[i] not in ("", ids[i]) else "",
            points[i],
            _work(answered[i], points[i], most[i] if most else None),
            answered[i],
            list(map(finding, scores.mastery[i].tolist(), scores.decision[i].tolist(), measured[i].tolist())),
        )
        classes.setdefault(key(class_names[i]), SchoolClass(shortened(class_names[i]), [])).pupils.append(pupil)
    return list(classes.values())


def finding(mastery: float, decision: int, is_measured: bool) -> Finding:
    """A probability of mastery and its decision in words. Rounding never crosses a threshold, or reaches certainty."""
    if not is_measured:
        return Finding(NOT_MEASURED, "Not measured by the questions answered")
    percent = round(100 * mastery)
    if decision:
        sure = percent if decision > 0 else 100 - percent
        certainty = "Over 99% sure" if sure > 99 else f"{sure}% sure"
        chance = ">99%" if percent > 99 else "<1%" if percent < 1 else f"{percent}%"
        return Finding(MASTERED if decision > 0 else NOT_MASTERED, certainty, chance)
    if max(mastery, 1 - mastery) >= DECISIVE:  # only through an assumption about profiles that no item tells apart
        return Finding(UNDECIDED, "The questions cannot tell it apart from other skills")
    limit = round(100 * DECISIVE) - 1
    percent = min(max(percent, 100 - limit), limit)
    return Finding(UNDECIDED, f"{percent}% chance that it is mastered", f"{percent}%")


def _work(answered: int, points: int, most: int | None) -> str:
    if not answered:
        return "No answers were recorded, so this test says nothing about these skills."
    result = f"got {points:,} right" if most is None else f"won {points:,} of {counted(most, 'point')}"
    return f"Answered {counted(answered, 'question')}, and {result}."


def _column(data: Data, wanted: str, option: str) -> list[str]:
    for name in data.other_columns:
        if key(name) == key(wanted):
            return data.other_columns[name].tolist()
    id_name = data.id_name or "id"
    if data.ids is not None and key(wanted) == key(id_name):
        return list(map(str, data.ids))
    names = [*([] if data.ids is None else [id_name]), *data.other_columns]
    cure = f"Choose from {listed(names, 20)}" if names else "Add it under that heading"
    raise UserError(
        f"The responses have no column {wanted!r} for the pupil's {option}. {cure}, or leave the option out."
    )
