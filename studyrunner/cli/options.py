"""The options that commands about studies share."""

from typing import Annotated

import typer

from studyrunner.errors import UserError
from studyrunner.study.definition.where import OPERATOR

NameArgument = Annotated[str, typer.Argument(metavar="NAME", help="A registered study.")]
DbOption = Annotated[
    str | None,
    typer.Option("--db", metavar="PATH|URL", help="The database. Default: $STUDYRUNNER_DB, or else studyrunner.db."),
]
ByOption = Annotated[
    str | None,
    typer.Option(
        "--by", metavar="COLUMN,COLUMN", help="Factors, tags or extra columns to group by; the rest is pooled."
    ),
]
WhereOption = Annotated[
    list[str] | None,
    typer.Option(
        "--where",
        metavar="COLUMN=VALUE",
        help="Keep to this value; or compare by !=, <, <=, > or >=, in quotes. Repeat it for more columns or values.",
    ),
]
PivotOption = Annotated[
    str | None, typer.Option(metavar="COLUMN,COLUMN", help="Spread these across the page, as a paper's table does.")
]
VersusOption = Annotated[
    str | None, typer.Option(metavar="METHOD", help="Give paired differences from this method, or from COLUMN=LEVEL.")
]
AlphaOption = Annotated[float, typer.Option("--alpha", help="A p-value below this is a rejection.")]


def parse_by(text: str | None) -> list[str] | None:
    return None if text is None else [name.strip() for name in text.split(",") if name.strip()]


def parse_where(pairs: list[str] | None, option: str = "--where") -> dict[str, list[str]]:
    where: dict[str, list[str]] = {}
    for pair in pairs or ():
        if not (operator := OPERATOR.search(pair)):
            raise UserError(
                f"{option} {pair} has no equals sign. Write it as {option} COLUMN=VALUE, or in quotes, which keep < "
                f'and > from the shell, as {option} "COLUMN>VALUE".'
            )
        key = pair[: operator.start()].strip() + ("" if operator[0] == "=" else operator[0])
        where.setdefault(key, []).append(pair[operator.end() :].strip())
    return where
