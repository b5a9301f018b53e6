"""The `studyrunner` command. Each module holds a group of commands, and imports what is heavy inside them."""

import gc
import os
import sys

import typer

from studyrunner import __version__
from studyrunner.cli import analyse, archiving, planning, publish, querying, running, scoring
from studyrunner.errors import RunError, UserError

app = typer.Typer(no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)
for module in (running, querying, publish, archiving, analyse, scoring, planning):
    app.add_typer(module.app)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"studyrunner {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: bool = typer.Option(False, "--version", callback=_print_version, is_eager=True, help="Print the version."),
) -> None:
    """Simulation studies of cognitive diagnosis models, and the same tests for your own data."""


def main() -> None:
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # our matrices are small, and its threads only get in the way
    gc.set_threshold(500_000)  # collections during imports, and at exit, would add a fifth of a second
    try:
        app(prog_name="studyrunner")
    except (UserError, RunError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, UserError) else 1)
    finally:
        gc.freeze()
