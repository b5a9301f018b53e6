"""The command that writes an example data set."""

from pathlib import Path
from typing import Annotated

import typer

from studyrunner.cli.inputs import ModelName, Seed, explain_compiling, option
from studyrunner.cli.output import note

app = typer.Typer()


@app.command()
def simulate(
    output: Annotated[Path, option("--output", "-o", metavar="FOLDER", help="Where to write the files.")],
    persons: Annotated[int, option(metavar="N", min=100, max=1_000_000, help="Persons in all groups.")] = 2000,
    items: Annotated[int, option(metavar="N", min=1, max=500, help="Items.")] = 20,
    attributes: Annotated[int, option(metavar="N", min=1, max=16, help="Attributes.")] = 3,
    groups: Annotated[int, option(metavar="N", min=2, max=5, help="Groups of equal size.")] = 2,
    dif: Annotated[int, option(metavar="N", min=0, help="Items that are harder outside the reference group.")] = 2,
    misfit: Annotated[int, option(metavar="N", min=0, help="Items that need an attribute which q.csv omits.")] = 1,
    missing: Annotated[float, option(metavar="SHARE", min=0, max=0.9, help="The share of cells left empty.")] = 0.0,
    model: ModelName = "dina",
    seed: Seed = 0,
) -> None:
    """Write an example: responses.csv, q.csv, and the truth about items and persons."""
    from studyrunner.files import example

    explain_compiling()
    made = example.make(persons, items, attributes, groups, dif, misfit, missing, model, seed)
    example.write(output, made)
    note(f"Wrote {', '.join(made)} in {output}.")
