"""The first schema."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def identifier() -> sa.Column:
    return sa.Column("id", sa.Integer, primary_key=True)


def required(name: str, kind: Any = sa.Text) -> sa.Column:
    return sa.Column(name, kind, nullable=False)


def parent(name: str, table: str) -> sa.Column:
    return sa.Column(name, sa.Integer, sa.ForeignKey(f"{table}.id", ondelete="CASCADE"), nullable=False, index=True)


def key(*names: str) -> list[sa.Column]:
    return [sa.Column(name, sa.Integer, primary_key=True, autoincrement=False) for name in names]


def upgrade() -> None:
    unit = ("condition_id", "analysis_id", "replication")
    op.create_table(
        "studies",
        identifier(),
        sa.Column("name", sa.Text, nullable=False, unique=True),
        *map(required, ("definition", "source", "path", "published", "request", "views")),
    )
    op.create_table("files", parent("study_id", "studies"), required("path"), required("content", sa.LargeBinary))
    op.create_table(
        "conditions",
        identifier(),
        parent("study_id", "studies"),
        required("key"),
        sa.Column("position", sa.Integer),
        required("levels"),
        sa.UniqueConstraint("study_id", "key"),
    )
    op.create_table(
        "analyses",
        identifier(),
        parent("study_id", "studies"),
        required("name"),
        sa.Column("position", sa.Integer),
        *map(required, ("recipe", "reports", "tags")),
        sa.UniqueConstraint("study_id", "name"),
    )
    op.create_table("methods", identifier(), parent("analysis_id", "analyses"), required("name"))
    op.create_table(
        "strata", identifier(), parent("method_id", "methods"), sa.Column("is_null", sa.Boolean), required("tags")
    )
    op.create_table("labels", identifier(), parent("study_id", "studies"), required("label"))
    op.create_table(
        "runs",
        identifier(),
        parent("study_id", "studies"),
        *map(required, ("source", "request", "recipes", "versions", "state", "started", "updated")),
        required("writes", sa.BigInteger),
        required("units", sa.BigInteger),
        sqlite_autoincrement=True,
    )
    op.create_table("units", *key(*unit), required("run_id", sa.Integer), sqlite_with_rowid=False)
    op.create_table("failures", *key(*unit), *map(required, ("category", "cause", "message", "traceback")))
    op.create_table("warnings", *key(*unit, "position"), *map(required, ("category", "cause", "message")))
    numbers = ("truth", "estimate", "se", "lower", "upper", "statistic", "p_value")
    op.create_table(
        "results",
        *key("condition_id", "replication", "stratum_id", "target_id"),
        *(sa.Column(name, sa.Double) for name in (*numbers, *(f"further_{slot}" for slot in range(24)))),
        sqlite_with_rowid=False,
    )
