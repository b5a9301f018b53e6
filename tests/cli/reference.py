"""docs/commands.md, written from the commands themselves: `python -m tests.cli.reference`."""

import inspect
from pathlib import Path

import typer

from studyrunner.cli import app

PAGE = Path(__file__).resolve().parents[2] / "docs" / "commands.md"
HEAD = """\
# Commands

Results go to standard output; notes and progress go to standard error. The exit status is 0 on success, 2 for a
mistake in the input, and 1 for a run that cannot go on. `--format` takes `table`, `csv`, `json`, `markdown` or `latex`
([details](reports.md#printed-tables)).

This page is written from the commands' own help, by `python -m tests.cli.reference`.
"""


def cell(text):
    return " ".join(str(text).split()).replace("|", "\\|")


def row(parameter):
    name = parameter.metavar or parameter.name.upper()
    if parameter.param_type_name == "option":
        name = ", ".join(parameter.opts) + ("" if parameter.is_flag else f" {name}")
    default = getattr(parameter.default, "value", parameter.default)
    shown = parameter.show_default if isinstance(getattr(parameter, "show_default", None), str) else default
    remark = "required" if parameter.required else "" if default is None or default is False else f"`{shown}`"
    return f"| `{cell(name)}` | {cell(parameter.help or '')} | {remark} |"


def page():
    commands = typer.main.get_command(app).commands
    parts = [HEAD, "| Command | Use |\n|---|---|"]
    parts += [f"| [`{name}`](#{name}) | {cell(own.help.split(chr(10) * 2)[0])} |" for name, own in commands.items()]
    for name, command in commands.items():
        parts += [
            f"\n## {name}\n",
            inspect.cleandoc(command.help),
            "\n| Argument or option | Meaning | Default |\n|---|---|---|",
        ]
        parts += [row(parameter) for parameter in command.params if not getattr(parameter, "hidden", False)]
    return "\n".join(parts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
