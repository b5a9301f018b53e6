"""The command that classifies new persons with a saved fit."""

from pathlib import Path
from typing import Annotated

import typer

from studyrunner.cli.inputs import Responses, explain_compiling, grouped, option
from studyrunner.cli.output import Format, FormatOption, note, progress, show
from studyrunner.errors import UserError
from studyrunner.phrases import counted
from studyrunner.tables.write import TABLE_SUFFIXES, check_outputs, write_table

app = typer.Typer()


@app.command()
@grouped
def score(
    files: Responses,
    saved: Annotated[Path, option("--fit", metavar="FILE.json", help="A fit that `fit --save` wrote.")],
    output: Annotated[Path | None, option("--output", "-o", metavar="FILE", help="Write the table to a file.")] = None,
    report: Annotated[
        Path | None,
        option(
            metavar="FILE.html|FOLDER",
            help="Write a page for each pupil and a sheet for each class: in one file to print, or a file for each.",
        ),
    ] = None,
    name: Annotated[str | None, option(metavar="COLUMN", help="For the report: the column of pupils' names.")] = None,
    class_: Annotated[
        str | None, option("--class", metavar="COLUMN", help="For the report: the column of their classes.")
    ] = None,
    attributes: Annotated[
        Path | None, option(metavar="FILE", help="For the report: a table of attribute, name and description.")
    ] = None,
    title: Annotated[str | None, option(metavar="TEXT", help="For the report: the heading of every page.")] = None,
    format: FormatOption = Format.table,
) -> None:
    """Classify new persons with a saved fit, and write pages for pupils and their teachers."""
    inputs = [*files.inputs, saved, attributes]
    check_outputs([(output, TABLE_SUFFIXES)], inputs)
    if report:
        from studyrunner.report.pupils.pages import check_output

        check_output(report, inputs)
    elif name or class_ or attributes or title:
        raise UserError("--name, --class, --attributes and --title are for the pages. Add --report pupils.html.")
    from studyrunner.api.scoring import pupil_pages, score_file
    from studyrunner.files.read import describe

    explain_compiling()
    with progress("Scoring"):
        scores = score_file(files.responses, saved, **files.reading)
    note(describe(scores.data), *dict.fromkeys([*scores.data.notes, *scores.notes]))
    if scores.answered.any():
        note(scores.accuracy_sentence)
    if report:
        with progress("Writing the pages"):
            pupil_pages(
                scores, report, name=name, class_=class_, attributes=attributes, title=title, encoding=files.encoding
            )
        note(f"Wrote the pages of {counted(len(scores.mastery), 'pupil')} to {report}.")
    if output:
        write_table(output, scores.columns())
        note(f"Wrote {output}.")
    elif not report or format != Format.table:
        show(scores.columns(), format)
