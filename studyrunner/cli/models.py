"""Commands that fit models to a user's own data, compare them, and classify persons."""

from pathlib import Path
from typing import Annotated, Any

import typer

from studyrunner import cdm
from studyrunner.cli.inputs import (
    HTML,
    BurnIn,
    Draws,
    Files,
    Fitting,
    ModelName,
    Report,
    Responses,
    explain_compiling,
    grouped,
    option,
    pairs,
)
from studyrunner.cli.output import Format, FormatOption, emit, note, progress, show
from studyrunner.errors import UserError
from studyrunner.files.tables import json_text, split
from studyrunner.files.write import WRITERS, check_outputs, replacing, write_table

app = typer.Typer()

TABLES = "items, probabilities, coefficients, profiles, attributes, persons or, after MCMC, posterior"


@app.command()
@grouped
def fit(
    files: Files,
    fitting: Fitting,
    model: ModelName = "dina",
    estimator: Annotated[str, option(metavar="em|mcmc", help="Maximum likelihood, or the Gibbs sampler.")] = "em",
    standard_errors: Annotated[str, option(metavar="KIND", help="complete or itemwise.")] = "complete",
    draws: Draws = 7000,
    burn_in: BurnIn = 3000,
    chains: Annotated[int, option(metavar="N", min=1, help="Markov chains.")] = 4,
    prior: Annotated[
        list[str] | None,
        option(metavar="NAME=A,B", help="For MCMC: guess=A,B or slip=A,B (Beta), profiles=A (Dirichlet)."),
    ] = None,
    table: Annotated[str | None, option(metavar="NAME", help=f"What to print: {TABLES}.")] = None,
    persons: Annotated[Path | None, option(metavar="FILE", help="Write each person's profile and mastery.")] = None,
    save: Annotated[Path | None, option(metavar="FILE.json", help="Save the fit, to score new persons.")] = None,
    report: Report = None,
    format: FormatOption = Format.table,
) -> None:
    """Estimate a model's item parameters and the persons' mastery."""
    data = files.read((report, HTML), (persons, WRITERS), (save, [".json"]))
    if table not in (None, "persons", *cdm.Fit.TABLES, *["posterior"] * (estimator == "mcmc")):
        raise UserError(f"There is no table {table!r}. Choose {TABLES}.")
    sampling: dict[str, Any] = {"draws": draws, "burn_in": burn_in, "chains": chains, "priors": _priors(prior)}
    with progress("Sampling") as advance:
        result = cdm.fit(
            data,
            estimator=estimator,
            standard_errors=standard_errors,
            progress=advance,
            **sampling,
            **fitting.arguments(data, model),
        )
    if persons:
        write_table(persons, *split(result.scores.columns()))
        note(f"Wrote {persons}.")
    if save:
        with replacing(save) as draft:
            result.save(draft)
        note(f"Wrote {save}.")
    files.finish(result, data, report, "fit")
    if table:
        show(*split(result.scores.columns() if table == "persons" else result.table(table)), format)
    elif format == Format.json:
        emit([json_text(result.to_dict(), indent=2)])
    elif format == Format.table:
        names = ("model", "loglik", "n_parameters", "aic", "bic", "converged")
        show(names, [[getattr(result, name) for name in names]])
        for name in ("attributes", "items"):
            emit([""])
            show(*split(result.table(name)))
    else:
        show(*split(result.table("items")), format)


def _priors(texts: list[str] | None) -> dict[str, Any] | None:
    priors = {}
    for name, value in pairs(texts, "--prior", "NAME=A,B"):
        try:
            numbers = tuple(map(float, value.split(",")))
        except ValueError:
            raise UserError(
                f"--prior {name} takes numbers, as in guess=2,8 or profiles=1, but got {value!r}."
            ) from None
        priors[name] = numbers[0] if len(numbers) == 1 else numbers
    return priors or None


@app.command()
@grouped
def score(
    files: Responses,
    saved: Annotated[Path, option("--fit", metavar="FILE.json", help="A fit that `fit --save` wrote.")],
    output: Annotated[Path | None, option("--output", "-o", metavar="FILE", help="Write the table to a file.")] = None,
    format: FormatOption = Format.table,
) -> None:
    """Classify new persons with a saved fit."""
    check_outputs([(output, WRITERS)], [files.responses, saved])
    from studyrunner.files.read import describe, read_new

    model = cdm.load(saved)
    data = read_new(files.responses, model.design.q, model.items, model.attributes, **files.reading)
    note(describe(data), *data.notes)
    explain_compiling()
    columns, rows = split(cdm.score(model, data).columns())
    if output:
        write_table(output, columns, rows)
        note(f"Wrote {output}.")
    else:
        show(columns, rows, format)
