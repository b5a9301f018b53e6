"""Whether the results of two databases may stand side by side, and the recipes that they then follow.

Nothing is computed here, and none of the study's code is run. Shards of one study seldom have equal recipes, since each
records only the files that its own replications read and the functions that they ran. So two recipes must agree in all
that both have seen, and the merged recipe holds what either has.
"""

import json
import os
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from sqlalchemy import select

from studyrunner.store import schema
from studyrunner.store.queries.reading import StoredStudy
from studyrunner.store.writing import provenance
from studyrunner.store.writing.provenance import Key, Reads
from studyrunner.study.definition.code import Files
from studyrunner.study.definition.schema import Definition
from studyrunner.study.provenance import sources
from studyrunner.study.provenance.fingerprint import ORDER, fingerprint, split_label
from studyrunner.study.provenance.recipe import SAME_DATA, Phrase, Recipe, changed_values, code_of
from studyrunner.study.provenance.scratch import Scratch
from studyrunner.study.replication.streams import Keying, condition_keys

CHOICE = "the choice of "  # begins the entries of a recipe's `code` that name its functions
VARIOUS = "various"  # stands for digests that differ. It equals none, so the next run recomputes some stored units
OR = " or "  # joins the versions of a library that results were merged from


@dataclass
class Union:
    """The cells of both databases. Those in which anything differs have no recipe, and nothing may then be merged."""

    current: dict[str, Recipe] = field(default_factory=dict)  # by analysis, that of the cells in the study file
    recipes: dict[Key, Recipe] = field(default_factory=dict)
    reads: dict[Key, Reads] = field(default_factory=dict)
    files: Files = field(default_factory=dict)
    superseded: set[str] = field(default_factory=set)  # analyses of which the older has only failures of other code
    differences: list[str] = field(default_factory=list)  # phrases for the user
    other_versions: list[str] = field(default_factory=list)  # likewise


class _Side:
    """What one database records of a study, with its outside files under the names that `other` has for them."""

    def __init__(self, study: StoredStudy | None, other: "_Side | None" = None) -> None:
        record = provenance.read(study.database.connection, study.name) if study else provenance.Record()
        self.cells, self.scratch, self.files = record.cells, record.scratch, study.files() if study else {}
        self.newest = _newest(study) if study else {}
        self.shown = shown_cells(study.definition) if study else set()
        recipes, names = dict(record.recipes), dict[str, str]()
        for model in other.newest.values() if other else ():
            for recipe in recipes.values():
                names |= _moved(recipe, model)
        recipes = {number: _renamed(recipe, names) for number, recipe in recipes.items()}
        self.recipes = {key: recipes[cell.recipe_id] for key, cell in self.cells.items()}
        self.reads = {
            key: {names.get(n, n): first for n, first in cell.reads.items()} for key, cell in self.cells.items()
        }

    def followed_by(self, keys: Iterable[Key]) -> list[Recipe]:
        return list({id(self.recipes[key]): self.recipes[key] for key in keys if key in self.cells}.values())

    def adopt_same_data(self, definition: Definition) -> None:
        """Give the definition's `same_data` to the cells whose data it would leave as they are.

        As in a run, a column that joins or leaves the list matters only to the conditions that have it in their key.
        A setting that has become a factor is not in the key at its original level.
        """
        keying, columns = Keying.of(definition), definition.same_data_columns
        keyed = {keying.key(condition): keying.values(condition) for condition in definition.conditions}
        adopted: dict[int, Recipe] = {}
        for key, recipe in self.recipes.items():
            changed = set(recipe.values.get(SAME_DATA, ())) ^ set(columns)
            if changed and key.condition in keyed and changed.isdisjoint(keyed[key.condition]):
                values = _apart_from_same_data(recipe) | ({SAME_DATA: columns} if columns else {})
                self.recipes[key] = adopted.setdefault(self.cells[key].recipe_id, replace(recipe, values=values))


def _apart_from_same_data(recipe: Recipe) -> dict[str, Any]:
    return {name: value for name, value in recipe.values.items() if name != SAME_DATA}


def shown_cells(definition: Definition) -> set[Key]:
    pairs = zip(condition_keys(definition), definition.analyses_of, strict=True)
    return {Key(condition, name) for condition, names in pairs for name in names}


def unite(newer: StoredStudy, older: StoredStudy | None, names: tuple[str, str]) -> Union:
    """Compare and join the records of one study in two databases. `newer` gives the merged study its definition.

    `names` are what the user calls the newer and the older.
    """

    def phrase(name: str, in_older: str, in_newer: str) -> str:
        return f"{name} is {in_older} in {names[1]}, but {in_newer} in {names[0]}"

    new = _Side(newer)
    old = _Side(older, new)
    for side in (new, old):
        side.adopt_same_data(newer.definition)
    scratch = Scratch(new.scratch | old.scratch)
    union = Union(files={name: content for name, content in (old.files | new.files).items() if name not in scratch})
    opened = {name for side in (old, new) for reads in side.reads.values() for name in reads}
    edited = scratch.others(name for name, content in old.files.items() if new.files.get(name, content) != content)
    judge = _Judge(union.files, scratch, opened, edited, phrase)

    shown = new.shown
    for name, newest in new.newest.items():
        keys = [key for key in old.cells | new.cells if key.analysis == name]
        theirs, ours = (side.followed_by(key for key in keys if key in shown) for side in (old, new))
        with_results = [key for key in keys if key in old.cells and old.cells[key].has_results]
        differences = [phrase for past in theirs for own in (newest, *ours) for phrase in judge.differences(past, own)]
        if differences and not with_results:  # as in a run, failures do not stand in the way of mending the code
            union.superseded.add(name)
            theirs, differences = [], []
        # As in a run, results that become hidden may be of other code, but not of another seed or other settings.
        for past in old.followed_by(old.shown.intersection(with_results)):
            differences += changed_values(_apart_from_same_data(past), _apart_from_same_data(newest), phrase=phrase)
        union.differences += differences
        union.other_versions += _other_versions(theirs, ours, phrase)
        union.current[name] = judge.joined([*ours, *theirs] or [newest])

    for key in old.cells | new.cells:
        sides = [side for side in (new, old) if key in side.cells]
        if not (sides := [side for side in sides if side is new or key.analysis not in union.superseded]):
            continue
        own = [side.recipes[key] for side in sides]
        if key not in shown and len(own) > 1:
            union.differences += judge.differences(own[1], own[0])
            union.other_versions += _other_versions(own[1:], own[:1], phrase)
        union.recipes[key] = union.current[key.analysis] if key in shown else judge.joined(own)
        reads = [item for side in sides for item in side.reads[key].items() if item[0] not in scratch]
        union.reads[key] = dict(sorted(reads, reverse=True))  # which keeps each source's first replication
    return union


@dataclass(frozen=True)
class _Judge:
    files: Files  # the merged study's
    scratch: Scratch
    opened: set[str]  # the sources that any unit has been seen to read
    edited: set[str]  # the stored files that differ between the two databases
    phrase: Phrase

    def differences(self, old: Recipe, new: Recipe) -> list[str]:
        """A phrase for each thing that keeps results of the two recipes apart, other than the versions."""
        parts = [part for part in old.code if new.code.get(part, old.code[part]) != old.code[part]]
        if not (old.is_observed and new.is_observed):  # version 0.2.0 recorded no sources
            parts = [part for part in parts if " in " in part or part.startswith(CHOICE)]
            changed = [*parts, *sorted(name for name in self.edited if not name.endswith(".py"))]
            return changed_values(old.values, new.values, phrase=self.phrase) + [f"{name} differs" for name in changed]
        common = self.scratch.others(old.sources.keys() & new.sources.keys())
        differing = {name for name in common if sources.differs(old.sources[name], new.sources[name])}
        shared = self.scratch.others(old.shared), self.scratch.others(new.shared)
        modules = differing & ({*old.modules.values(), *new.modules.values()} - self.opened.union(*shared))
        changed = [part for part in parts if part.startswith(CHOICE)]
        if modules and old.code != new.code:
            # An edit matters if it is to a part that the older results used, whether or not the newer ones did.
            today = self._code(old)
            parts = [part for part in old.code | today if old.code.get(part) != today.get(part)]
            parts = [part for part in parts if split_label(part)[0] != ORDER] or parts
            changed += [part for part in parts if part in old.code and part in today] or parts
            changed += sorted(name for name in modules if name not in self.files)
        phrases = [f"{name} differs" for name in (*changed, *sorted(differing - modules))]
        if old.code == new.code and old.ran and new.ran:
            phrases += [f"only one of them read {name} on import" for name in sorted(shared[0] ^ shared[1])]
        return changed_values(old.values, new.values, phrase=self.phrase) + phrases

    def joined(self, recipes: list[Recipe]) -> Recipe:
        """One recipe for the results of several that do not differ, the newest of which comes first."""
        first = next((recipe for recipe in recipes if not recipe.is_observed), recipes[0])
        if not first.is_observed:  # the next run then finds out what all the results read
            return replace(first, versions=_versions(recipes))
        digests = {name: found for recipe in reversed(recipes) for name, found in recipe.sources.items()}
        modules = {path: name for recipe in reversed(recipes) for path, name in recipe.modules.items()}
        tested = [recipe.unrepeatable for recipe in recipes if recipe.unrepeatable is not None]
        whole = replace(
            first,
            versions=_versions(recipes),
            text=first.text if all(recipe.text == first.text for recipe in recipes) else VARIOUS,
            spelling=first.spelling if all(recipe.spelling == first.spelling for recipe in recipes) else VARIOUS,
            sources={name: digests[name] for name in sorted(self.scratch.others(digests))},
            modules=modules,
            ran=sorted({part for recipe in recipes for part in recipe.ran}),
            shared=sorted(self.scratch.others(name for recipe in recipes for name in recipe.shared)),
            scratch=sorted(self.scratch.entries),
            processors=sorted({name for recipe in recipes for name in recipe.processors}),
            unrepeatable=sorted({column for columns in tested for column in columns}) if tested else None,
        )
        if whole.ran != first.ran and modules.keys() <= self._texts(whole).keys():
            return replace(whole, code=self._code(whole))
        # Without a module's text its parts cannot be followed, but an edit to it still shows in `sources`.
        return replace(whole, ran=first.ran)

    def _code(self, recipe: Recipe) -> dict[str, str]:
        """The digests of the parts that a recipe's results used, as the merged study's code has them."""
        choices = {name: call for name, call in recipe.code.items() if name.startswith(CHOICE)}
        return choices | code_of(fingerprint(choices.values(), recipe.ran, self._texts(recipe)), recipe.modules)

    def _texts(self, recipe: Recipe) -> Files:
        """The source of the stored modules, and of those others that this machine has unchanged, by path."""
        texts = {path: text for path, text in self.files.items() if path.endswith(".py")}
        for path, name in recipe.modules.items():
            with suppress(OSError):
                if name in self.files:
                    texts[path] = self.files[name]
                elif file := sources.locate(name, recipe.folder):
                    text = file.read_bytes()
                    texts |= {path: text} if sources.of_content(name, text) == recipe.sources.get(name) else {}
        return texts


def _newest(study: StoredStudy) -> dict[str, Recipe]:
    """The recipe of each analysis in the study file as it was last stored, whether or not any cell follows it."""
    recipes, names = schema.recipes.c, {number: name for name, number in study.analysis_ids.items()}
    query = select(recipes.analysis_id, recipes.recipe).where(recipes.analysis_id.in_(names)).order_by(recipes.id)
    return {names[number]: Recipe(**json.loads(recipe)) for number, recipe in dict(study.execute(query).all()).items()}


def _moved(recipe: Recipe, model: Recipe) -> dict[str, str]:
    """The names in `model` of the outside files that lie as far from its folder, as in a second copy of a project."""
    if recipe.folder == model.folder:
        return {}
    ours = {os.path.relpath(name, model.folder): name for name in model.sources if os.path.isabs(name)}
    theirs = {os.path.relpath(name, recipe.folder): name for name in recipe.sources if os.path.isabs(name)}
    return {name: ours[way] for way, name in theirs.items() if way in ours and name not in model.sources}


def _renamed(recipe: Recipe, names: dict[str, str]) -> Recipe:
    return replace(
        recipe,
        sources={names.get(name, name): found for name, found in recipe.sources.items()},
        modules={path: names.get(name, name) for path, name in recipe.modules.items()},
        shared=[names.get(name, name) for name in recipe.shared],
    )


def _versions(recipes: list[Recipe]) -> dict[str, str]:
    found: dict[str, set[str]] = {}
    for recipe in recipes:
        for library, version in recipe.versions.items():
            found.setdefault(library, set()).update(version.split(OR))
    return {library: OR.join(sorted(versions)) for library, versions in found.items()}


def _other_versions(older: list[Recipe], newer: list[Recipe], phrase: Phrase) -> list[str]:
    """A phrase for each library of which the two have versions that neither has mixed before."""
    old, new, both = _versions(older), _versions(newer), _versions(older + newer)
    mixed = [name for name in old if name in new and both[name] not in (old[name], new[name])]
    return [phrase(name, old[name], new[name]) for name in mixed]
