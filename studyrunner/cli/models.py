"""Commands that fit models to a user's own data, compare them, and classify persons."""

from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from studyrunner import cdm
from studyrunner.cli.inputs import (
    HTML,
    MODELS,
    Files,
    Fitting,
    ModelName,
    Report,
    grouped,
    option,
    pairs,
)
from studyrunner.cli.output import Format, FormatOption, emit, note, progress, show
from studyrunner.errors import UserError
from studyrunner.tables.columns import Column
from studyrunner.tables.formats import json_object
from studyrunner.tables.readable import readable
from studyrunner.tables.write import TABLE_SUFFIXES, check_outputs, replacing, write_table

if TYPE_CHECKING:
    from studyrunner.cdm.results import Columns

app = typer.Typer()

TABLES = ("items", "probabilities", "coefficients", "profiles", "attributes", "correlations", "persons")
FURTHER_TABLES = {
    "--group": ("groups", "differences"),
    "--covariate": ("regression",),
    "--occasion": ("growth", "transitions", "stability"),
    "MCMC": ("posterior",),
}
CHOICES = "; ".join([", ".join(TABLES), *(f"with {key}, {', '.join(names)}" for key, names in FURTHER_TABLES.items())])


@app.command()
@grouped
def fit(
    files: Files,
    fitting: Fitting,
    model: ModelName = "dina",
    group: Annotated[
        str | None, option(metavar="COLUMN", help="Estimate mastery in each group of this column, with shared items.")
    ] = None,
    reference: Annotated[
        str | None,
        option(
            metavar="LEVEL",
            help="The group, or a covariate's category, to compare with. By default, a group called reference, or the "
            "first sorted.",
        ),
    ] = None,
    covariate: Annotated[
        list[str] | None, option(metavar="COLUMN", help="Regress mastery on this column. May be repeated.")
    ] = None,
    occasion: Annotated[
        str | None, option(metavar="COLUMN", help="Estimate growth over this column. A pupil's rows share an id.")
    ] = None,
    fixed: Annotated[
        Path | None, option(metavar="FIT.json", help="A saved fit, whose items keep their parameters.")
    ] = None,
    estimator: Annotated[str, option(metavar="em|mcmc", help="Maximum likelihood, or the Gibbs sampler.")] = "em",
    standard_errors: Annotated[
        str | None,
        option(
            metavar="KIND",
            help="For EM: observed, complete, itemwise, bootstrap, sandwich or replicates. By default they follow the "
            "sampling design; without one they are observed.",
        ),
    ] = None,
    draws: Annotated[
        int | None, option(metavar="N", min=1, help="For MCMC: draws that a chain keeps. By default, 7,000.")
    ] = None,
    burn_in: Annotated[
        int | None, option(metavar="N", min=0, help="For MCMC: draws that a chain drops first. By default, 3,000.")
    ] = None,
    chains: Annotated[int | None, option(metavar="N", min=1, help="For MCMC: the chains. By default, 4.")] = None,
    prior: Annotated[
        list[str] | None,
        option(
            metavar="NAME=A,B",
            help="For MCMC: guess or slip=A,B (Beta); intercept, main or interaction=MEAN,SD (normal); profiles=A "
            "(Dirichlet). For one item: guess[item3]=2,8.",
        ),
    ] = None,
    table: Annotated[str | None, option(metavar="NAME", help=f"What to print: {CHOICES}.")] = None,
    persons: Annotated[
        Path | None, option(metavar="FILE", help="Write each person's profile, mastery and decisions.")
    ] = None,
    save: Annotated[Path | None, option(metavar="FILE.json", help="Save the fit, to score new persons.")] = None,
    report: Report = None,
    format: FormatOption = Format.table,
) -> None:
    """Estimate a model's item parameters and the persons' mastery."""
    outputs = (report, HTML), (persons, TABLE_SUFFIXES), (save, [".json"])
    check_outputs(outputs, [fixed, fitting.item_models])
    with progress("Reading"):
        data = files.read(
            *outputs, group=group, reference=reference if group else None, covariate=covariate, occasion=occasion
        )
    if table not in (None, *TABLES, *chain(*FURTHER_TABLES.values())):  # before the fit, which may take minutes
        raise UserError(f"There is no table {table!r}. Choose from {CHOICES}.")
    with progress("Sampling" if estimator == "mcmc" else "Fitting") as advance:
        result = cdm.fit(
            data,
            group=group is not None,
            reference=None if group else reference,
            fixed=fixed,
            estimator=estimator,
            standard_errors=standard_errors,
            draws=draws,
            burn_in=burn_in,
            chains=chains,
            priors=_priors(prior),
            progress=advance,
            **fitting.arguments(data, model),
        )
    if table not in (None, "persons", *result.TABLES):
        raise UserError(f"This fit has no table {table!r}. It has {', '.join(result.TABLES)} and persons.")
    with progress("Finding standard errors and mastery"):  # a fit computes them when they are first asked for
        if persons:  # before the report, whose command hides the folders of the files that exist
            write_table(persons, result.scores.columns())
        if save:
            with replacing(save) as draft:
                result.save(draft)
        files.finish(result, data, report, "growth" if data.occasions else "fit")
        note(*(f"Wrote {path}." for path in (persons, save) if path))
        if table is None and format in (Format.table, Format.json):
            result.table("attributes")  # classifies the persons now, since no bar may run while results are printed
    _show_fit(result, table, format)


def _show_fit(result: "cdm.Fit", table: str | None, format: Format) -> None:
    if table:
        show(result.scores.columns() if table == "persons" else result.table(table), format)
    elif format == Format.json:
        emit([json_object(result.to_dict())])
    elif format == Format.table:
        names = ("model", "loglik", "n_parameters", "aic", "bic", "converged")
        show({name: [value] for name in names if (value := getattr(result, name)) == value})
        for name in result.headline_tables:
            emit([""])
            show(result.table(name))
        emit(["", result.scores.accuracy_sentence, ""])
        show(_for_reading(result.table("items")))
    else:
        show(result.table("items"), format)


def _for_reading(items: "Columns") -> "Columns":
    """The columns of warnings are left out if empty, and show only the items that they name."""
    shown = {name: column for name, column in items.items() if name not in ("falls", "at_bound")}
    return shown | {
        name: ["yes" if marked else "" for marked in items[name]]
        for name in items
        if name not in shown and items[name].any()
    }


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
def modelfit(
    files: Files,
    fitting: Fitting,
    model: Annotated[
        list[str] | None,
        option(metavar="NAME[,WORD]", help=f"A model: {MODELS}. Repeat it to compare several. By default, dina."),
    ] = None,
    resamples: Annotated[
        int, option(metavar="N", min=0, help="The most data sets of each comparison's bootstrap. 0 skips it.")
    ] = 199,
    report: Report = None,
    format: FormatOption = Format.table,
) -> None:
    """Judge whole models: AIC, BIC, M2, RMSEA2, SRMSR, and likelihood-ratio tests between them.

    Words after a model's name change that model alone: free, independent, higher_order, monotone or no_hierarchy.
    --item-model and --item-models apply to the first model.
    """
    from studyrunner.cdm.modelfit.overview import Overview

    with progress("Reading"):
        data, names = files.read((report, HTML)), list(model or ["dina"])
    others = replace(fitting, item_model=None, item_models=None)
    choices = [_variant(others if number else fitting, name) for number, name in enumerate(names)]
    with progress("Fitting"):
        fits = [cdm.fit(data, **chosen.arguments(data, name)) for chosen, name in choices]
    if fitting.item_models:  # the file may have replaced the named model on every item
        names[0] = ",".join([fits[0].model, *names[0].split(",")[1:]])
    comparison = None
    if len(fits) > 1:
        with progress("Resampling") as advance:
            comparison = cdm.compare_models(*fits, resamples=resamples, rng=fitting.seed, progress=advance)
    with progress("Testing"):
        checks = [cdm.model_fit(fitted) for fitted in (comparison.fits if comparison else fits)]
        overview = Overview(names, checks, comparison)
        files.finish(overview, data, report, "modelfit")
        table = overview.columns()
    if format == Format.table:  # few models and many measures
        measures = list(table)[1:]
        cells = zip(*(readable(Column(name, table[name])).cells for name in measures), strict=True)
        show([Column("measure", measures), *map(Column, names, cells)])
    else:
        show(table, format)


def _variant(fitting: Fitting, text: str) -> tuple[Fitting, str]:
    from studyrunner.cdm.models.structures import STRUCTURES

    changes: dict[str, dict[str, Any]] = {name: {"structure": name} for name in STRUCTURES}
    changes |= {"monotone": {"monotone": True}, "no_hierarchy": {"hierarchy": None}}
    name, *words = (word.strip() for word in text.split(","))
    for word in words:
        if word not in changes:
            raise UserError(f"{word!r} cannot follow a model's name. Use {', '.join(changes)}, or another --model.")
        fitting = replace(fitting, **changes[word])
    return fitting, name
