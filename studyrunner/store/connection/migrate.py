"""Telling our databases from others, and bringing ours to the newest schema."""

from pathlib import Path

from sqlalchemy import Connection, inspect, text

from studyrunner.errors import UserError
from studyrunner.folders import bundled_folder
from studyrunner.store import schema
from studyrunner.store.sql import views

FOLDER: Path = bundled_folder("migrations")
UPGRADE_LOCK = 0x5354_5544_5952_554E  # a Postgres advisory lock, so that two first runs do not both create the tables


def revisions() -> list[str]:
    """Every revision, oldest first, from the names of the files: importing Alembic would slow each command."""
    return sorted(path.name.split("_")[0] for path in (FOLDER / "versions").glob("[0-9]*.py"))


class NotOursError(UserError):
    """A file or a database that studyrunner has not made."""


def not_ours(name: str) -> UserError:
    return NotOursError(
        f"{name} is not a studyrunner database, and was left as it is. Name a new file or an empty database with --db."
    )


def revision(connection: Connection, name: str) -> str | None:
    """The schema's revision, or None for an empty database. Anything else is refused."""
    found = inspect(connection).get_table_names()
    if schema.VERSION_TABLE not in found:
        if found:
            raise not_ours(name)
        return None
    current = connection.scalar(text(f"SELECT version_num FROM {schema.VERSION_TABLE}"))
    if current not in revisions():
        raise UserError(
            f"{name} has schema {current}, from a newer studyrunner than this one, and was left as it is. "
            "Upgrade studyrunner to open it."
        )
    return current


def upgrade(connection: Connection, name: str) -> None:
    """Apply the missing revisions and rebuild the views, inside the caller's transaction."""
    from alembic import command
    from alembic.config import Config

    if connection.dialect.name == "postgresql":
        connection.execute(text(f"SELECT pg_advisory_xact_lock({UPGRADE_LOCK})"))
    current = revision(connection, name)
    if current != revisions()[-1]:
        config = Config(attributes={"connection": connection})
        config.set_main_option("script_location", str(FOLDER).replace("%", "%%"))
        with views.rebuilt(connection, has_tables=current is not None):
            command.upgrade(config, "head")
