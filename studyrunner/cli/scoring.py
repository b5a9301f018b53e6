"""The command that classifies new persons with a saved fit."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from studyrunner import cdm
from studyrunner.cli.inputs import Responses, explain_compiling, grouped, option
from studyrunner.cli.models import _accuracy
from studyrunner.cli.output import Format, FormatOption, note, show
from studyrunner.tables.write import TABLE_SUFFIXES, check_outputs, write_table

app = typer.Typer()


@app.command()
@grouped
def score(
    files: Responses,
    saved: Annotated[Path, option("--fit", metavar="FILE.json", help="A fit that `fit --save` wrote.")],
    output: Annotated[Path | None, option("--output", "-o", metavar="FILE", help="Write the table to a file.")] = None,
    format: FormatOption = Format.table,
) -> None:
    """Classify new persons with a saved fit."""
    check_outputs([(output, TABLE_SUFFIXES)], [files.responses, saved])
    from studyrunner.files.read import describe, read_new

    model = cdm.load(saved)
    data = read_new(files.responses, model.design.q, model.items, model.attributes, model.steps, **files.reading)
    note(describe(replace(data, levels=model.levels)), *data.notes)
    explain_compiling()
    scores = cdm.score(model, data)
    note(*(sentence for sentence in scores.notes if sentence not in data.notes))
    if scores.answered.any():
        note(_accuracy(scores))
    if output:
        write_table(output, scores.columns())
        note(f"Wrote {output}.")
    else:
        show(scores.columns(), format)
