"""The command that plans a sample. It calls `api.planning.plan`, and prints."""

from typing import Annotated

import typer

import studyrunner
from studyrunner.cli.options import DbOption
from studyrunner.cli.output import Format, FormatOption, note, show
from studyrunner.cli.running import SchedulerOption, SlurmOption, WorkersOption, resumable

app = typer.Typer()


@app.command()
def plan(
    context: typer.Context,
    fit: Annotated[str, typer.Argument(metavar="FIT.json", help="A pilot's fit, from `fit --save`.")],
    dif: Annotated[
        float | None,
        typer.Option(metavar="SIZE", help="Plan to find this fall in the focal group's chance of success."),
    ] = None,
    power: Annotated[float | None, typer.Option(help="With --dif: the chance of a flag. Default: 0.8.")] = None,
    item: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="With --dif: an item that has it. Repeatable. Default: any one item."),
    ] = None,
    focal_share: Annotated[
        float | None, typer.Option(help="With --dif: the focal group's share of the persons. Default: 0.5.")
    ] = None,
    gap: Annotated[
        float | None,
        typer.Option(help="With --dif: how much lower the focal group's rates of mastery are. Default: 0."),
    ] = None,
    accuracy: Annotated[
        float | None, typer.Option(metavar="SHARE", help="Plan to classify this share of persons rightly.")
    ] = None,
    level: Annotated[
        str | None, typer.Option(metavar="profile|attribute", help="With --accuracy: of what. Default: profile.")
    ] = None,
    missing: Annotated[
        float | None,
        typer.Option(metavar="SHARE", help="Answers that are missing, as in booklets. Default: the pilot's share."),
    ] = None,
    max_persons: Annotated[int, typer.Option(help="The largest sample to try.")] = 50_000,
    replications: Annotated[
        int | None, typer.Option(help="At each size near the answer. Default: 600 for DIF, 50 for accuracy.")
    ] = None,
    seed: Annotated[int, typer.Option(help="Of the simulations.")] = 0,
    folder: Annotated[str, typer.Option(metavar="PATH", help="Where the plan's study file is written.")] = "plans",
    workers: WorkersOption = None,
    scheduler: SchedulerOption = None,
    slurm: SlurmOption = None,
    db: DbOption = None,
    format: FormatOption = Format.table,
) -> None:
    """From a pilot's fit, find the persons needed to detect DIF, or the items and persons for an accuracy."""
    keywords = {name: value for name, value in context.params.items() if name != "format"}
    with resumable(context.params, "Give the same command again to carry on.") as on_start:
        found = studyrunner.plan(**keywords, on_start=on_start)
    note(*found.notes, f"The simulations are stored as the study {found.name}.")
    show(found.to_frame(), format)
    note(found.summary)
