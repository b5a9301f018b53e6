"""How a study, as it now is, differs from what its stored results were made by. Nothing is computed here."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from studyrunner.engine.admission.ledger import Ledger, choices_of
from studyrunner.engine.admission.values import compare, how_to_keep, keyed_columns
from studyrunner.errors import UserError
from studyrunner.store.writing.provenance import Key
from studyrunner.study.definition.code import strings
from studyrunner.study.definition.schema import Definition
from studyrunner.study.provenance.fingerprint import ORDER, digest, split_label
from studyrunner.study.provenance.recipe import Recipe, changed_versions, code_of, matching_files
from studyrunner.study.provenance.sources import ABSENT, VARIABLE, differs
from studyrunner.study.replication.streams import Keying, condition_keys

Reasons = dict[str, list[str]]  # phrases for the user, by analysis

EDITED = "The study file's settings or levels have been edited"


@dataclass(frozen=True)
class Change:
    """From one stored recipe to today's."""

    values: list[str]  # each a phrase for the user, as are the next two
    code: list[str]
    hints: list[str]  # differences that need not alter a result; none if the two recipes are the same
    sources: set[str]  # that have changed, whoever reads them
    common: set[str]  # those of them that serve every condition
    is_edit: bool  # more than comments and versions differ
    by_column: dict[str, str]  # a phrase for each change to the conditions that have this column in their key


@dataclass
class Review:
    """The cells here are those that the study file has, and that have results."""

    values: Reasons = field(default_factory=dict)
    code: Reasons = field(default_factory=dict)
    altered: dict[Key, list[str]] = field(default_factory=dict)  # cells whose values have changed, where not all have
    readers: dict[Key, set[str]] = field(default_factory=dict)  # cells, with the changed sources that they use
    suspects: dict[Key, set[str]] = field(default_factory=dict)  # cells that may have had those from a cache
    changes: dict[Key, Change] = field(default_factory=dict)  # of every such cell
    same: set[Key] = field(default_factory=set)  # any stored cells that follow today's recipe already
    fresh: set[str] = field(default_factory=set)  # analyses that have changed, with only failures to lose
    fresh_cells: set[Key] = field(default_factory=set)  # likewise


def review(ledger: Ledger) -> Review:
    found, record, today = Review(), ledger.record, ledger.recipes()
    by_analysis = defaultdict(list)
    for key in record.cells:
        by_analysis[key.analysis].append(key)
    opened = {name for cell in record.cells.values() for name in cell.reads}
    for name in today:
        keys = by_analysis[name]
        numbers = {record.cells[key].recipe_id for key in keys}
        changes = {number: _change(ledger, name, record.recipes[number], today[name], opened) for number in numbers}
        own = {key: changes[record.cells[key].recipe_id] for key in keys}
        found.same |= {key for key, change in own.items() if not (change.values or change.code or change.hints)}
        with_results = [key for key in keys if record.cells[key].has_results]
        if not with_results and any(change.values or change.code or change.is_edit for change in changes.values()):
            found.fresh.add(name)
            continue
        shown = [key for key in with_results if ledger.is_shown(key)]
        # Hidden cells keep their recipe and are judged when they return, unless they are all that there is to judge by.
        code = _distinct(phrase for key in shown or with_results for phrase in own[key].code)
        if values := _distinct(phrase for key in with_results for phrase in own[key].values):
            found.values[name] = values + code
        elif code:
            found.code[name] = code
        found.changes |= {key: own[key] for key in shown}
        for key, change in own.items():
            if not ledger.is_shown(key):
                continue
            if phrases := _in_key(ledger, key, change.by_column):
                if record.cells[key].has_results:
                    found.altered[key] = phrases
                else:
                    found.fresh_cells.add(key)
            if not change.sources:
                continue
            used = change.common | (change.sources & {*record.cells[key].reads, *_named_by_levels(ledger, key)})
            if not record.cells[key].has_results:
                found.fresh_cells |= {key} if used else set()
            elif used:
                found.readers[key] = used
            else:
                found.suspects[key] = change.sources
    return found


def _distinct(phrases: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(phrases))


def _in_key(ledger: Ledger, key: Key, by_column: dict[str, str]) -> list[str]:
    """The phrases of those columns that are in the key of the cell's condition."""
    if not by_column:
        return []
    keyed = Keying.of(ledger.definition).values(ledger.job.conditions[ledger.indices[key.condition]])
    return [phrase for column, phrase in by_column.items() if column in keyed]


def _named_by_levels(ledger: Ledger, key: Key) -> Iterable[str]:
    job = ledger.job
    condition = job.conditions[ledger.indices[key.condition]]
    return strings(
        [condition[column] for call in (job.generate, job.analyses[key.analysis]) for column in call.factors]
    )


def _change(ledger: Ledger, name: str, old: Recipe, new: Recipe, opened: set[str]) -> Change:
    """`opened` are the sources that any unit has been seen to read."""
    change = _change_of_code(ledger, name, old, new, opened)
    values = compare(old.values, ledger.definition, ledger.job, name, is_code_edited=bool(change.code))
    return replace(
        change,
        values=values.everywhere,
        code=change.code + values.unproven,
        hints=change.hints or [EDITED] * bool(values.by_column),
        is_edit=change.is_edit or bool(values.by_column),
        by_column=values.by_column,
    )


def _change_of_code(ledger: Ledger, name: str, old: Recipe, new: Recipe, opened: set[str]) -> Change:
    """The change in all but the recipes' values."""
    job, hints = ledger.job, changed_versions(old.versions, new.versions)
    if not old.is_observed:
        hints.append("The stored results come with no record of what they read")
        return Change([], _unobserved_code(ledger, name, old), hints, set(), set(), False, {})
    found = ledger.fingerprint(name, old.ran, old.modules)
    code = choices_of(job, name) | code_of(found, old.modules)
    parts = [part for part in old.code | code if old.code.get(part) != code.get(part)]
    # An edit to one part may bring others within reach, or move them, and those have not changed themselves.
    parts = [part for part in parts if split_label(part)[0] != ORDER] or parts
    parts = [part for part in parts if part in old.code and part in code] or parts
    other = [
        source for source in sorted(ledger.scratch.others(old.sources)) if old.sources[source] != ledger.digests[source]
    ]
    only_imported = set(old.modules.values()) - opened - set(old.shared)
    sources = {source for source in other if differs(old.sources[source], ledger.digests[source])} - only_imported
    # Compiled code and other programs open files unseen, so a file that is named and never seen opened counts for all.
    arguments = strings([job.generate.fixed, job.analyses[name].fixed])
    named = {*found.texts, *arguments, *matching_files(dict.fromkeys(sources, b""), ledger.definition.files)}
    common = sources & ((named - opened) | set(old.shared))
    hints += [phrase_for(ledger, source) for source in other]
    if old.spelling != new.spelling:
        hints.append(EDITED)
    is_edit = bool(parts or other or old.spelling != new.spelling)
    if old.text != new.text:
        hints.append("The study's code has been edited")
    hints += [f"{source} is new" for source in sorted(new.sources.keys() & ledger.named.keys() - old.sources.keys())]
    return Change([], [f"{part} has changed" for part in parts], hints, sources, common, is_edit, {})


def _unobserved_code(ledger: Ledger, name: str, old: Recipe) -> list[str]:
    """The changes to a recipe of version 0.2.0, which holds the parts and the data files that its source named."""
    modules = ledger.modules({})
    today = choices_of(ledger.job, name) | ledger.fingerprint(name, [], {}).parts
    for path, content in ledger.job.files.items():
        # A file that the code named has the digest of its digest.
        today[path] = digest(content) if old.code.get(path) == digest(content) else digest(digest(content))
    # The parts of a module outside the study's folder are left to the check by recomputation.
    known = [part for part in old.code if part in today or not part.endswith(".py") or split_label(part)[1] in modules]
    return [f"{part} has changed" for part in known if old.code[part] != today.get(part) and part not in ledger.scratch]


def phrase_for(ledger: Ledger, source: str) -> str:
    if ledger.digests[source] != ABSENT:
        return f"{source} has changed"
    return f"{source} is not set" if source.startswith(VARIABLE) else f"{source} is gone"


def newly_read(ledger: Ledger, keys: Iterable[Key]) -> dict[Key, set[str]]:
    """The sources that these cells have read on being recomputed, and that their stored results never did.

    A cell's own record would not do for that, since a cache may have served it what another cell opened.
    """
    found, today = {}, ledger.recipes()
    for key in keys:
        old = ledger.record.recipes[ledger.record.cells[key].recipe_id]
        read = ledger.scratch.others({*ledger.reads.get(key, {}), *today[key.analysis].shared} - old.sources.keys())
        if old.is_observed and (new := {name for name in read if ledger.digests.get(name, ABSENT) != ABSENT}):
            found[key] = new
    return found


def reasons_of(ledger: Ledger, cells: dict[Key, set[str]], verb: str = "") -> Reasons:
    """The sources of these cells, as phrases that say how each has changed, or else `verb`."""
    found: dict[str, set[str]] = defaultdict(set)
    for key, names in cells.items():
        found[key.analysis] |= names
    return {
        analysis: [f"{name} {verb}" if verb else phrase_for(ledger, name) for name in sorted(names)]
        for analysis, names in found.items()
    }


def hidden_now(old: Definition, new: Definition) -> str | None:
    """What to tell the user if the study file has lost conditions, analyses or cells since it was stored."""
    if keyed_columns(old) != keyed_columns(new):
        return None
    before, after = (dict(zip(condition_keys(each), each.analyses_of, strict=True)) for each in (old, new))
    gone = before.keys() - after.keys()
    left = [f"{len(gone)} of its conditions"] if gone else []
    left += [name for name in old.analyses if name not in new.analyses]
    narrowed = Counter(name for key in before for name in before[key] if name not in after.get(key, before[key]))
    left += [f"{name} in {count} of its conditions" for name, count in narrowed.items() if name in new.analyses]
    return f"The study file no longer has {', '.join(left)}. Any results are hidden, but kept." if left else None


def cure_for_new_factors(ledger: Ledger) -> str | None:
    """How to keep the stored results if the study file has gained a factor."""
    record = ledger.record
    pasts = {
        key.analysis: record.recipes[cell.recipe_id].values
        for key, cell in record.cells.items()
        if key.analysis in ledger.job.analyses and cell.has_results
    }
    return how_to_keep(pasts, ledger.definition, ledger.job) if pasts else None


def refusal(study: str, *reasons: Reasons, may_accept: bool = False, cure: str | None = None) -> UserError:
    phrases = _distinct(phrase for part in reasons for own in part.values() for phrase in own)
    analyses = ", ".join(_distinct(name for part in reasons for name in part))
    ways = [
        (f"{cure}\nOr undo" if cure else "Undo") + " the change, or give the study another name in its file.",
        f"Or run with --redo, which deletes the affected results of {analyses} and computes them again.",
    ]
    if may_accept:
        ways.append("Or, if the edit should not alter results, run with --accept-code-change, which checks that first.")
    lines = "".join(f"\n  {phrase}" for phrase in phrases[:10])
    return UserError(f"New results of {study} would not match the stored ones:{lines}\n" + "\n".join(ways))
