"""Commands that test the items of a user's own data."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from studyrunner import cdm
from studyrunner.cli import example, item_models, models
from studyrunner.cli.inputs import (
    HTML,
    BurnIn,
    Draws,
    Files,
    Fitting,
    ItemModels,
    Methods,
    ModelName,
    Report,
    Seed,
    grouped,
    named,
    option,
)
from studyrunner.cli.output import Format, FormatOption, emit, note, progress, show
from studyrunner.errors import UserError
from studyrunner.tables.columns import Column, is_empty
from studyrunner.tables.write import check_outputs, write_table

if TYPE_CHECKING:
    from studyrunner.cdm.results import Columns, ItemTests, Result

app = typer.Typer()
app.add_typer(models.app)
app.add_typer(example.app)


@app.command()
@grouped
def itemfit(
    files: Files,
    fitting: Fitting,
    model: ModelName = "dina",
    method: Methods = None,
    resamples: Annotated[
        int | None,
        option(
            metavar="N",
            min=1,
            help="Refits of the bootstrap. By default 100 to 400 for em_purified, and otherwise 40 an item and at "
            "least 1,000.",
        ),
    ] = None,
    draws: Draws = 3500,
    burn_in: BurnIn = 3000,
    chains: Annotated[int, option(metavar="N", min=1, help="Markov chains.")] = 2,
    power: Annotated[float, option(metavar="X", show_default="2/3", help="The power of the statistic pd.")] = 2 / 3,
    workers: Annotated[int | None, option(metavar="N", min=1, help="Cores to use. By default, all.")] = None,
    table: Annotated[
        str, option(metavar="NAME", help="What to print: items, pairs, persons or consistency.")
    ] = "items",
    report: Report = None,
    format: FormatOption = Format.table,
) -> None:
    """Find the items that do not fit the model.

    The default method, em_purified, blames no item for another's misfit. Any other is a family (em, em_stone, ppmc or
    ppmc_stone) and a statistic (q1, g2 or pd; for em_stone also rmsea or mad), such as em_stone_q1.

    The other tables test pairs of items, test persons, or say how often a second sitting would classify persons alike.
    """
    if table not in ("items", "pairs", "persons", "consistency"):
        raise UserError(f"There is no table {table!r}. Choose items, pairs, persons or consistency.")
    if table != "items" and (method or report or (resamples and table != "persons")):
        unused = "--method" if method else "--report" if report else "--resamples"
        raise UserError(f"{unused} does nothing for the table of {table}. Leave it out, or leave --table out.")
    with progress("Reading and fitting"):
        data = files.read((report, HTML))
        fitted = cdm.fit(data, **fitting.arguments(data, model))
    if table != "items":
        check = _other_check(fitted, table, resamples, fitting.seed)
        files.finish(check, data)
        show(check.columns(), format)
        note(check.headline)
        return
    with progress("Testing items") as advance:
        result = cdm.item_fit(
            fitted,
            method,
            resamples=resamples,
            draws=draws,
            burn_in=burn_in,
            chains=chains,
            power=power,
            rng=fitting.seed,
            workers=workers,
            progress=advance,
        )
    with progress("Summing up"):
        files.finish(result, data, report, "itemfit")
    _show_tests(result, format)
    note(result.summary)


@app.command()
@grouped
def dif(
    files: Files,
    items: ItemModels,
    group: Annotated[str, option(metavar="COLUMN", help="The column that holds each person's group.")],
    reference: Annotated[
        str | None,
        option(
            metavar="LEVEL", help="The group to compare with. By default, one called reference, or the first sorted."
        ),
    ] = None,
    method: Methods = None,
    anchor: Annotated[
        list[str] | None, option(metavar="ITEM", help="An item known to be free of DIF. May be repeated.")
    ] = None,
    model: ModelName = "dina",
    seed: Seed = 0,
    table: Annotated[
        str, option(metavar="NAME", help="What to print: tests, verdicts, differences, mastery or steps.")
    ] = "tests",
    report: Report = None,
    format: FormatOption = Format.table,
) -> None:
    """Find the items that work differently between groups.

    The default method, propensity, holds its error rate where the groups differ in proficiency and the model is only
    roughly right. Others include wald_q_aware, wald_complete, wald_itemwise, lr, mh, mh_purified, mh_profile,
    logistic, logistic_purified and sibtest.
    """
    if table not in ("tests", "verdicts", "differences", "mastery", "steps"):
        raise UserError(f"There is no table {table!r}. Choose tests, verdicts, differences, mastery or steps.")
    with progress("Comparing the groups"):
        data = files.read((report, HTML), group=group, reference=reference)
        anchors = [named(name, (data.steps or data).items, "item") for name in anchor] if anchor else None
        result = cdm.dif(data, methods=method, anchors=anchors, rng=seed, **items.arguments(data, model))
        files.finish(result, data, report, "dif")
    if table == "tests":
        _show_tests(result, format)
    elif (columns := result.table(table)) is not None:
        show(columns, format)
    elif table == "steps":
        raise UserError("No item has partial credit, so there is no table of steps.")
    else:
        raise UserError(f"These methods give no table of {table}. Leave --method out, or add --method propensity.")
    note(result.summary)


@app.command()
@grouped
def qcheck(
    files: Files,
    fitting: Fitting,
    model: ModelName = "dina",
    cutoff: Annotated[float, option(metavar="SHARE", help="The share of variance that a row must explain.")] = 0.95,
    table: Annotated[str, option(metavar="NAME", help="What to print: items, attributes or candidates.")] = "items",
    save_q: Annotated[Path | None, option(metavar="FILE", help="Write the suggested Q-matrix.")] = None,
    report: Report = None,
    format: FormatOption = Format.table,
) -> None:
    """Suggest a better row of the Q-matrix for each item, and find attributes that it cannot identify."""
    if table not in ("items", "attributes", "candidates"):
        raise UserError(f"There is no table {table!r}. Choose items, attributes or candidates.")
    outputs = (report, HTML), (save_q, (".csv", ".xlsx", ".parquet"))
    check_outputs(outputs, [fitting.item_models])
    with progress("Searching") as advance:
        data = files.read(*outputs)
        result = cdm.qcheck(cdm.fit(data, **fitting.arguments(data, model)), cutoff=cutoff, progress=advance)
    if save_q:
        write_table(save_q, [Column(name, values) for name, values in result.q_table().items()])
        note(f"Wrote {save_q}.")
    with progress("Summing up"):
        files.finish(result, data, report, "qcheck")
    note(f"A row is written in the order {', '.join((data.levels or data).attributes)}.")
    show(result.tables[table], format)


@app.command()
@grouped
def reduce(
    files: Files,
    fitting: Fitting,
    to: Annotated[
        list[str] | None, option(metavar="MODEL", help="A simpler model to test. May be repeated. By default, all.")
    ] = None,
    test: Annotated[str, option(metavar="NAME", help="score, or wald, which needs --resamples 30 or more.")] = "score",
    resamples: Annotated[
        int, option(metavar="N", min=0, help="Data sets that calibrate each model's p-values. 0 skips that.")
    ] = 0,
    save: Annotated[
        Path | None, option(metavar="FILE", help="Write each item's suggested model, for --item-models.")
    ] = None,
    report: Report = None,
    format: FormatOption = Format.table,
) -> None:
    """Test, item by item, whether a simpler model than G-DINA will do."""
    if fitting.monotone:
        raise UserError("reduce tests against G-DINA with no constraint, so --monotone would do nothing. Leave it out.")
    outputs = (report, HTML), (save, item_models.SUFFIXES)
    check_outputs(outputs, [fitting.item_models])
    with progress("Reading and fitting"):
        data = files.read(*outputs)
        fitted = cdm.fit(data, **fitting.arguments(data, "gdina"))
    models = {"models": [name.lower() for name in to]} if to else {}
    with progress("Testing items") as advance:
        result = cdm.reduce_items(fitted, **models, test=test, resamples=resamples, rng=fitting.seed, progress=advance)
    if save:
        write_table(save, {"item": list(result.suggested), "model": list(result.suggested.values())})
        note(f"Wrote {save}. Give it to fit with --item-models.")
    files.finish(result, data, report, "reduce")
    table = result.columns()
    show(table | {"suggested": [result.suggested[item] for item in table["item"]]}, format)
    note(result.headline)


def _other_check(fitted: "cdm.Fit", table: str, resamples: int | None, seed: int) -> "Result":
    if table == "pairs":
        with progress("Testing pairs") as advance:
            return cdm.pair_residuals(fitted, progress=advance)
    with progress("Checking persons"):
        return cdm.person_fit(fitted, resamples=resamples, rng=seed) if table == "persons" else cdm.consistency(fitted)


def _show_tests(result: "ItemTests", format: Format) -> None:
    """For reading, each method gets a table of its own, since their effect sizes differ."""
    table = result.columns()
    parts = {
        method: {name: column[table["method"] == method] for name, column in table.items()} for method in result.methods
    }
    if format == Format.table:
        for number, part in enumerate(parts.values()):
            if number:
                emit([""])
            show(_for_reading(part))
    else:
        show(table, format)
    for method, part in parts.items() if len(parts) > 1 else ():
        note(f"{method} flags {', '.join(part['item'][part['flagged']]) or 'no item'}.")


def _for_reading(table: "Columns") -> "Columns":
    """Without other methods' columns, and with the verdict beside the flag."""
    names = [name for name in table if name == "p_value" or not is_empty(table[name])]
    if "dif_class" in names:  # the default's answer, without the workings
        names = [name for name in names if name not in ("statistic", "df", "delta_guess", "delta_slip")]
    if "verdict" in names:
        names.remove("verdict")
        names.insert(names.index("flagged") + 1, "verdict")
    return {name: table[name] for name in names}
