"""The options that the commands for a user's own data share, and what they lead to."""

import inspect
import os
import shlex
import sys
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, is_dataclass
from functools import wraps
from importlib import import_module
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from studyrunner.cli.item_models import read_item_models
from studyrunner.cli.output import note
from studyrunner.errors import UserError
from studyrunner.phrases import listed
from studyrunner.tables.write import check_outputs

if TYPE_CHECKING:
    from studyrunner.cdm.data import Data

HTML = (".html", ".htm")
MODELS = "dina, dino, gdina, lcdm, acdm, llm or rrum"

option = typer.Option

ModelName = Annotated[str, option("--model", metavar="NAME", help=f"The items' model: {MODELS}.")]
Report = Annotated[Path | None, option("--report", metavar="FILE.html", help="Also write a report to send.")]
Seed = Annotated[int, option(metavar="N", min=0, help="The seed of all random draws.")]
Draws = Annotated[int, option(metavar="N", min=1, help="Draws that a Markov chain keeps.")]
BurnIn = Annotated[int, option(metavar="N", min=0, help="Draws that a Markov chain drops first.")]
Methods = Annotated[list[str] | None, option("--method", metavar="NAME", help="A method to run. May be repeated.")]


def grouped(command: Callable[..., None]) -> Callable[..., None]:
    """Let a command take a dataclass whose fields are options, so that options which go together are written once."""
    own = inspect.signature(command).parameters
    groups: dict[str, Any] = {name: part.annotation for name, part in own.items() if is_dataclass(part.annotation)}
    fields = {name: inspect.signature(group).parameters for name, group in groups.items()}

    @wraps(command)
    def run(**given: Any) -> None:
        built = {name: groups[name](**{field: given.pop(field) for field in fields[name]}) for name in groups}
        command(**built, **given)

    every = [part for name, part in own.items() if name not in groups]
    every += [field for name in reversed(groups) for field in fields[name].values()]
    flat = sorted(every, key=lambda part: part.default is not part.empty)  # the order of --help
    run.__signature__ = inspect.Signature([part.replace(kind=part.KEYWORD_ONLY) for part in flat])  # type: ignore[attr-defined]
    run.__annotations__ = {part.name: part.annotation for part in flat}
    return run


@dataclass(frozen=True, kw_only=True)
class Responses:
    responses: Annotated[Path, typer.Argument(metavar="RESPONSES", help="A text, Excel, SPSS, Stata or Parquet file.")]
    missing: Annotated[list[str] | None, option(metavar="CODE", help="A code for no answer. May be repeated.")] = None
    wrong: Annotated[
        list[str] | None, option(metavar="CODE", help="A code that counts as wrong, such as omitted. May be repeated.")
    ] = None
    key: Annotated[
        Path | None, option("--key", metavar="FILE", help="The right answers, to score raw ones: columns item and key.")
    ] = None
    id: Annotated[str | None, option("--id", metavar="COLUMN", help="The column of persons' ids.")] = None
    ignore: Annotated[
        list[str] | None, option(metavar="NAME", help="A column or an item to leave out. May be repeated.")
    ] = None
    long: Annotated[
        str | None, option(metavar="ID,ITEM,RESPONSE", help="The columns of a file with a row for each answer.")
    ] = None
    attempt: Annotated[
        str | None, option(metavar="first|last", help="Which row of such a file counts if an item is answered again.")
    ] = None
    sheet: Annotated[str | None, option(metavar="NAME", help="The sheet of responses in a workbook.")] = None
    key_sheet: Annotated[str | None, option(metavar="NAME", help="The key's sheet in a workbook.")] = None
    encoding: Annotated[
        str | None, option(metavar="NAME", help="The encoding of text files, such as cp1252. By default, detected.")
    ] = None

    @property
    def inputs(self) -> list[Path | None]:
        """The files that are read, which no output may replace."""
        return [self.responses, self.key]

    @property
    def reading(self) -> dict[str, Any]:
        long = self.long.split(",") if self.long else ()
        return {
            "missing": self.missing or (),
            "wrong": self.wrong or (),
            "key": self.key,
            "key_sheet": self.key_sheet,
            "attempt": self.attempt,
            "id": self.id,
            "ignore": self.ignore or (),
            "long": long,
            "sheet": self.sheet,
            "encoding": self.encoding,
        }


@dataclass(frozen=True, kw_only=True)
class Files(Responses):
    q: Annotated[Path, option("--q", metavar="FILE", help="The Q-matrix: items in rows, attributes in columns.")]
    q_sheet: Annotated[str | None, option(metavar="NAME", help="The Q-matrix's sheet in a workbook.")] = None
    partial_credit: Annotated[
        bool, option("--partial-credit", help="Scores above 1 are steps, each with its item's row of the Q-matrix.")
    ] = False
    levels: Annotated[bool, option("--levels", help="Entries of the Q-matrix above 1 are an attribute's levels.")] = (
        False
    )
    weight: Annotated[str | None, option(metavar="COLUMN", help="The column of sampling weights.")] = None
    count: Annotated[str | None, option(metavar="COLUMN", help="The number of persons that each row stands for.")] = (
        None
    )
    cluster: Annotated[str | None, option(metavar="COLUMN", help="The column of schools or classes.")] = None
    jackknife: Annotated[
        str | None, option(metavar="ZONE,HALF", help="The columns of a paired jackknife, as in TIMSS.")
    ] = None
    replicate_weights: Annotated[
        str | None, option(metavar="PATTERN", help="The names of balanced replicate weights, such as 'W_FSTURWT*'.")
    ] = None
    fay: Annotated[float | None, option(metavar="K", help="Fay's factor of those replicates. PISA's is 0.5.")] = None

    def read(self, *outputs: tuple[Path | None, Collection[str]], **columns: Any) -> "Data":
        """Check what is to be written, read what is given, and say what was found."""
        check_outputs(outputs, [*self.inputs, self.q])
        from studyrunner.files.read import describe, read

        names = ("partial_credit", "levels", "weight", "count", "cluster", "jackknife", "replicate_weights", "fay")
        declared = {name: getattr(self, name) for name in names}
        data = read(self.responses, self.q, q_sheet=self.q_sheet, **self.reading, **declared, **columns)
        note(describe(data), *data.notes)
        explain_compiling()
        return data

    def finish(self, result: Any, data: "Data", report: Path | None = None, kind: str = "") -> None:
        """Print the result's own notes, and write its report with the module of that `kind`."""
        note(*(sentence for sentence in result.notes if sentence not in data.notes))
        if report:
            source = f"{self.responses.name}, with the Q-matrix {self.q.name}"
            # A report is sent to others, who need not see this computer's folders.
            words = (Path(word).name if os.path.isfile(word) or Path(word) == report else word for word in sys.argv[1:])
            command = shlex.join(["studyrunner", *words])
            import_module(f"studyrunner.report.{kind}").page(result, source, command).write(report)
            note(f"Wrote {report}.")


@dataclass(frozen=True, kw_only=True)
class ItemModels:
    item_model: Annotated[
        list[str] | None, option(metavar="ITEM=MODEL", help="Another model for one item. May be repeated.")
    ] = None
    item_models: Annotated[
        Path | None, option(metavar="FILE", help="A table of items and their models, such as `reduce --save` writes.")
    ] = None
    hierarchy: Annotated[
        list[str] | None, option(metavar="A,B", help="Attribute A is a prerequisite of B. May be repeated.")
    ] = None

    def arguments(self, data: "Data", model: str) -> dict[str, Any]:
        models = dict.fromkeys(data.items, model)
        chosen = read_item_models(self.item_models, data) if self.item_models else []
        chosen += pairs(self.item_model, "--item-model", "ITEM=MODEL")
        for item, name in chosen:
            if data.steps and item not in data.items:  # an item's name stands for all its steps
                whole = data.steps.items.index(named(item, data.steps.items, "item"))
                models |= {step: name for step, own in zip(data.items, data.steps.item, strict=True) if own == whole}
            else:
                models[named(item, data.items, "item")] = name
        chains = [
            [named(name, data.attributes, "attribute") for name in text.split(",")] for text in self.hierarchy or ()
        ]
        if any(len(chain) < 2 for chain in chains):
            raise UserError("--hierarchy takes a prerequisite and what it leads to, parted by a comma: A1,A2.")
        hierarchy = [pair for chain in chains for pair in pairwise(chain)]
        return {"model": list(models.values()) if chosen else model, "hierarchy": hierarchy or None}


@dataclass(frozen=True, kw_only=True)
class Fitting(ItemModels):
    structure: Annotated[
        str, option(metavar="NAME", help="How attributes go together: free, independent or higher_order.")
    ] = "free"
    monotone: Annotated[bool, option("--monotone", help="Mastering more never lowers the chance of success.")] = False
    starts: Annotated[
        int | None, option(metavar="N", min=1, help="Starts of EM. By default, more where local maxima are likely.")
    ] = None
    seed: Seed = 0

    def arguments(self, data: "Data", model: str) -> dict[str, Any]:
        own = {"structure": self.structure, "monotone": self.monotone, "starts": self.starts, "rng": self.seed}
        return super().arguments(data, model) | own


def pairs(texts: Iterable[str] | None, flag: str, form: str) -> list[tuple[str, str]]:
    found = []
    for text in texts or ():
        name, _, value = text.rpartition("=")
        if not name or not value:
            raise UserError(f"{flag} takes {form}, but got {text!r}.")
        found.append((name.strip(), value.strip()))
    return found


def named(name: str, names: Sequence[str], kind: str) -> str:
    """The one of `names` that the user means, whatever its case or padding."""
    from studyrunner.cdm.frames import key

    for candidate in names:
        if key(candidate) == key(name):
            return candidate
    raise UserError(f"The Q-matrix has no {kind} {name!r}. Choose from {listed(names, 16)}.")


def explain_compiling() -> None:
    from studyrunner.cdm._kernels.compiler import on_first_compile

    on_first_compile(lambda: note("Compiling for this processor. Later runs start at once, if the result can be kept."))
