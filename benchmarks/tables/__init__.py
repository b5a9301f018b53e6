"""The tables. Each is a function of the run's settings that yields its benchmarks."""

from benchmarks.tables import commands, plans, python, reading, runner, scaling, studies

TABLES = {
    "usual": python.usual,
    "shapes": python.shapes,
    "features": python.features,
    "commands": commands.commands,
    "first": commands.first,
    "studies": studies.cells,
    "scaling": scaling.tenfold,
    "large": scaling.large,
    "runner": runner.runs,
    "storing": runner.storing,
    "reading": reading.stored_study,
    "files": reading.files,
    "plans": plans.plans,
}
