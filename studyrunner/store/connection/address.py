"""From what the user gave as `--db` to an engine, never showing a password."""

import os
import shlex
import sqlite3
from contextlib import closing, suppress
from pathlib import Path, PurePath
from typing import Any
from urllib.parse import quote

from sqlalchemy import URL, Connection, Engine, NullPool, create_engine, event, make_url
from sqlalchemy.exc import ArgumentError

from studyrunner.errors import UserError

Address = str | os.PathLike[str] | None

LOCAL_FILE_SYSTEMS = (
    *("ext2", "ext3", "ext4", "xfs", "btrfs", "zfs", "f2fs", "bcachefs", "tmpfs", "overlay"),
    *("apfs", "hfs", "ufs", "ntfs", "ntfs3", "refs", "exfat", "vfat", "fat32"),
)
READER_PATIENCE = 60  # seconds for which a reader of SQLite waits for a commit to end
POSTGRES_OPTIONS = {"connect_timeout": 10, "keepalives_idle": 30, "client_encoding": "utf8"}


def locate(address: Address) -> URL:
    text = os.fspath(address or os.environ.get("STUDYRUNNER_DB") or "studyrunner.db")
    if ":/" not in text[2:] and "password=" not in text:
        return URL.create("sqlite", database=str(Path(text).expanduser().resolve()))
    try:
        url = make_url(text)
    except (ArgumentError, ValueError):
        url = None
    if url is None or "@" in f"{url.host}{url.database if url.password else ''}":
        raise UserError(
            "The database's URL cannot be read. Write it as postgresql://user:password@host:5432/database, "
            "with any @ in the password as %40."
        )
    if url.get_backend_name() in ("postgres", "postgresql"):
        return url.set(drivername="postgresql+psycopg")
    if url.get_backend_name() != "sqlite" or url.database in (None, "", ":memory:"):
        raise UserError("The database must be a SQLite file or Postgres. Give a path, or a postgresql:// URL.")
    return locate(Path(str(url.database)))


def display(url: URL) -> str:
    if url.get_backend_name() == "sqlite":
        return str(url.database)
    bare = URL.create("postgresql", url.username, None, url.host, url.port, url.database, url.query)
    return bare.difference_update_query(["password", "sslpassword"]).render_as_string()


def short_path(path: Path) -> str:
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)


def command(url: URL, *words: object) -> str:
    """A command for the user to type. It names the database, unless that is the one it would use anyway."""
    line = ["studyrunner", *map(str, words)]
    with suppress(UserError):  # $STUDYRUNNER_DB may be unreadable, if --db overrides it
        if url == locate(None):
            return shlex.join(line)
    is_file = url.get_backend_name() == "sqlite"
    return shlex.join([*line, "--db", short_path(Path(display(url))) if is_file else display(url)])


def postgres_engine(url: URL) -> Engine:
    options = {name: value for name, value in POSTGRES_OPTIONS.items() if name not in url.query}
    try:
        return create_engine(url, poolclass=NullPool, connect_args=options)
    except ImportError:
        raise UserError("Postgres needs psycopg. Install it with: pip install 'psycopg[binary]'") from None


def file_uri(path: PurePath) -> str:
    """SQLite refuses a host in a URI, so a Windows network path keeps its server in the path: file:////server/share."""
    posix = path.as_posix()
    return f"file://{'' if posix.startswith('/') else '/'}{quote(os.fsencode(posix), safe='/:')}"


def _check_sqlite() -> None:
    """An older SQLite would call a database with our views malformed. A newer one may be built without functions."""
    try:
        with closing(sqlite3.connect(":memory:")) as probe:
            probe.execute("WITH one AS MATERIALIZED (SELECT 1) SELECT sqrt(json_extract('1', '$')) FROM one")
    except sqlite3.OperationalError:
        raise UserError(
            "studyrunner needs SQLite 3.35 or later, with its JSON and mathematical functions, and this Python's "
            f"SQLite {sqlite3.sqlite_version} lacks some of that. Install studyrunner in a Python that brings its own, "
            "which needs no administrator: `conda create -n studies -c conda-forge python pip`. Or give --db a "
            "Postgres URL."
        ) from None


def sqlite_engine(path: Path, write: bool) -> Engine:
    _check_sqlite()

    def connect() -> sqlite3.Connection:
        # A writer waits briefly and tries again, since Ctrl-C cannot break into SQLite's own wait.
        uri = f"{file_uri(path)}?mode={'rwc' if write else 'rw'}"
        if not write and not os.access(path.parent, os.W_OK) and is_closed_wal(path):
            uri = f"{file_uri(path)}?immutable=1"  # a reader must otherwise create the log's files beside it
        connection = sqlite3.connect(uri, uri=True, isolation_level=None, timeout=0.5 if write else READER_PATIENCE)
        connection.execute("PRAGMA foreign_keys = ON" if write else "PRAGMA query_only = ON")
        # Python runs its signal handlers only between bytecodes, so a long query must return to some.
        connection.set_progress_handler(lambda: 0, 2_000_000)
        return connection

    engine = create_engine("sqlite://", creator=connect, poolclass=NullPool)

    @event.listens_for(engine, "begin")
    def begin(connection: Connection) -> None:
        # Left to itself, the driver would run DDL outside the transaction.
        connection.exec_driver_sql("BEGIN IMMEDIATE" if connection.info.get("writing") else "BEGIN")

    return engine


def with_journals(path: Path) -> list[Path]:
    """A SQLite file, and the two that may hold part of its content: the write-ahead log and the rollback journal."""
    return [Path(f"{path}{suffix}") for suffix in ("", "-wal", "-journal")]


def is_closed_wal(path: Path) -> bool:
    """Whether a SQLite file uses a write-ahead log, and has none since nobody has it open."""
    with suppress(OSError), path.open("rb") as file:
        return file.read(19)[18:] == b"\2" and not Path(f"{path}-wal").exists()
    return False


def is_on_local_disk(path: Path) -> bool:
    """WAL shares memory between the processes that open a file, which only a disk of this machine allows."""
    import psutil

    holders: list[Any] = [disk for disk in psutil.disk_partitions(all=True) if path.is_relative_to(disk.mountpoint)]
    disk = max(reversed(holders), key=lambda disk: len(disk.mountpoint), default=None)
    return disk is not None and disk.fstype.lower() in LOCAL_FILE_SYSTEMS and "remote" not in disk.opts.split(",")
