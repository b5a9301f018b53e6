"""Running a command in this process."""

import io

import pandas as pd
from typer.testing import CliRunner

from studyrunner.cli import app


def command(*words):
    """The result of a command that succeeds. A `UserError` is raised as it is."""
    result = CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False, env={"COLUMNS": "80"})
    assert result.exit_code == 0, result.output
    return result


def printed(*words, **reading):
    return pd.read_csv(io.StringIO(command(*words, "--format", "csv").stdout), **reading)
