"""Keeping the author's paths, host names and passwords out of an archive.

What studyrunner itself has recorded is rewritten. What the author wrote or computed cannot be, since the results rest
on it, so that is searched, and a find is left to the author.
"""

import json
import os
import re
import socket
from collections.abc import Container, Iterable, Iterator, Mapping
from contextlib import closing
from functools import lru_cache
from pathlib import Path, PureWindowsPath
from sqlite3 import Connection, connect
from typing import Any

from sqlalchemy import URL

from studyrunner.store import schema
from studyrunner.store.writing.writer import cause
from studyrunner.study.provenance.recipe import Recipe
from studyrunner.study.provenance.sources import ABSENT, IMPORT_PATH, VARIABLE, is_storable
from studyrunner.study.replication.packet import Problem

WITHHELD = "withheld"
SHORTEST = 4  # characters of a name or a value that is searched for: a shorter one is as likely to be any other word
PUBLIC_HOSTS = {"localhost", "127.0.0.1"}
SECRET_NAME = re.compile("PASS|PWD|SECRET|TOKEN|KEY|CREDENTIAL", re.IGNORECASE)
URL_WITH_PASSWORD = r"://[^\s/:@{}]+:[^\s/@{}$%][^\s/@]*@"
# A notebook's globals are written out as such lines, though its cell may have had the text from a prompt.
ASSIGNED_PASSWORD = rf"""(?im)^\w*(?:password|passwd|secret|token|api_?key) *(?:=|<-) *["'][^"'\n]{{{SHORTEST}}}"""
SHORTEST_UNREAD = (
    12  # characters of a variable that the study does not read: a shorter one may be a setting, as "false"
)
ADDRESS = re.compile(r"\b[a-z][a-z0-9+]*://[^\s'\"]+|\b\d{1,3}(?:\.\d{1,3}){3}\b")
ROOT = r"(?:/|~/|[A-Za-z]:[\\/]|\\\\)"
# The folders of a full path. They may have spaces if the path is in quotes.
FOLDERS = re.compile(rf"""(?<=['"‘]){ROOT}[^'"’\n]*[\\/]|(?<![\w.>)\]/]){ROOT}[^\s'"]+[\\/]""")


class Privacy:
    """What is private about the study in the SQLite file `copy`, which was taken from the database at `origin`."""

    def __init__(self, copy: Path, origin: URL) -> None:
        self.copy = copy
        with closing(connect(copy)) as connection:
            recipes = [json.loads(text) for (text,) in connection.execute("SELECT recipe FROM recipes")]
            (path,) = connection.execute("SELECT path FROM studies").fetchone()
        sources = {name for recipe in recipes for name in recipe.get("sources", {})}
        names = [name.removeprefix(VARIABLE) for name in sources if name.startswith(VARIABLE)]
        self.variables = {os.environ[name]: name for name in names if len(os.environ.get(name, "")) >= SHORTEST}
        folders = {os.path.dirname(path), os.path.expanduser("~"), *(recipe.get("folder", "") for recipe in recipes)}
        folders |= {os.path.dirname(name) for name in sources if os.path.isabs(name)}
        hosts = {socket.gethostname(), socket.gethostname().partition(".")[0], origin.host} - PUBLIC_HOSTS
        secrets = {value for value, name in self.variables.items() if SECRET_NAME.search(name)}
        # A notebook's cell may have read a variable into a global, so that the study has its value and not its name.
        secrets |= {
            value
            for name, value in os.environ.items()
            if SECRET_NAME.search(name) and len(value) >= SHORTEST_UNREAD and not os.path.isabs(value)
        }
        kinds: dict[str, set[Any]] = {
            "a path of this machine": set(filter(os.path.isabs, folders)),
            "a host's name": hosts,
            "a password": {origin.password, origin.query.get("password"), *secrets},
        }
        self.private = {text: kind for kind, texts in kinds.items() for text in texts if len(text or "") >= SHORTEST}

    def rewrite_records(self, study_path: str, unrepeatable: set[str]) -> None:
        """Rewrite the copy's records of where and how the study ran."""
        with closing(connect(self.copy, isolation_level=None)) as connection:
            connection.executescript("PRAGMA journal_mode = DELETE; PRAGMA synchronous = OFF")
            connection.create_function("scrubbed", 1, lru_cache(self.scrubbed))
            connection.create_function("cause_of", 1, lambda message: cause(Problem(0, 0, "", "", message)))
            connection.create_function("public_recipe", 1, self._public_recipe)
            connection.create_function("public_reads", 1, lambda text: json.dumps(self._public(json.loads(text))))
            connection.execute("UPDATE studies SET path = ?", [study_path])
            for statement in (
                "UPDATE runs SET source = '', recipes = '{}'",  # earlier versions of the study
                "UPDATE recipes SET recipe = public_recipe(recipe)",
                "UPDATE cells SET reads = public_reads(reads)",
                "UPDATE warnings SET message = scrubbed(message), cause = cause_of(scrubbed(message))",
                "UPDATE failures SET message = scrubbed(message), cause = cause_of(scrubbed(message))",
                # A traceback has the paths of libraries, and lines of code from outside the study's folder.
                "UPDATE failures SET traceback = category || ': ' || message || char(10)",
            ):
                connection.execute(statement)
            _withhold_text(connection, unrepeatable)
            connection.execute("VACUUM")  # or the old text would stay in the file's unused pages

    def scrubbed(self, message: str) -> str:
        """A message without addresses, variables' values and the folders of its paths."""
        replacements = {text: "/..." if os.path.isabs(text) else f"<{WITHHELD}>" for text in self.private}
        replacements |= {value: f"${name}" for value, name in self.variables.items()}
        message = ADDRESS.sub(f"<{WITHHELD}>", message)
        for text in sorted(replacements, key=len, reverse=True):
            if text in message:
                message = replacements[text].join(re.split(_whole(text), message))
        return FOLDERS.sub(".../", message)

    def _public_recipe(self, text: str) -> str:
        recipe = json.loads(text)
        public = {key: value if key == "values" else self._public(value) for key, value in recipe.items()}
        if "sources" in recipe:  # even a short digest would let a guess at a password be tested
            sources = recipe["sources"].items()
            public["sources"] = {self._public(n): d if is_storable(n) or d == ABSENT else WITHHELD for n, d in sources}
            public["folder"] = ""
        return json.dumps(public)

    def _public(self, value: Any) -> Any:
        """Part of a recipe, with each full path cut down to its file's name."""
        if isinstance(value, dict):
            return {self._public(key): self._public(item) for key, item in value.items()}
        if isinstance(value, list):
            return list(map(self._public, value))
        return re.sub(rf"(?:^|(?<= in )){ROOT}(?:.*[\\/])?", "/.../", value) if isinstance(value, str) else value

    def finds(self, files: Mapping[str, bytes]) -> Iterator[str]:
        """Where the study's files, its earlier settings or its results hold something private. That is not repeated."""
        with closing(connect(self.copy)) as connection:
            texts = {
                place: "\n".join(row[0] or "" for row in connection.execute(query)).encode()
                for place, query in {
                    "The text of the results": "SELECT label FROM labels UNION ALL SELECT tags FROM strata",
                    "A stored condition": "SELECT levels FROM conditions UNION ALL SELECT request FROM runs",
                    "A stored setting": "SELECT json_extract(recipe, '$.values') FROM recipes",
                }.items()
            }
        patterns = {_whole(text): kind for text, kind in self.private.items()}
        patterns |= dict.fromkeys((URL_WITH_PASSWORD, ASSIGNED_PASSWORD), "a password")
        for place, content in {**files, **texts}.items():
            for pattern, kind in patterns.items():
                if found := re.search(os.fsencode(pattern), content):
                    line = content.count(b"\n", 0, found.start()) + 1
                    is_text = place in files and b"\0" not in content
                    yield f"{place}, line {line}, has {kind}" if is_text else f"{place} has {kind}"


def _whole(text: str) -> str:
    """A pattern for the text where it is not part of a longer word. With the text first, a search is quick."""
    return rf"{re.escape(text)}(?<!\w{re.escape(text)})(?!\w)"


def needed_inputs(recipes: Iterable[Recipe], stored: Container[str]) -> list[str]:
    """The files and variables that the recipes rest on and that are not stored, by names that give no place away."""
    # One that was looked for in vain is no input.
    sources = {name for recipe in recipes for name, digest in recipe.sources.items() if digest != ABSENT}
    return sorted({_described(name) for name in sources if name not in stored})


def _described(source: str) -> str:
    if source.startswith(VARIABLE):
        return f"the environment variable {source.removeprefix(VARIABLE)}"
    if source.startswith(IMPORT_PATH):
        return f"the module {source.removeprefix(IMPORT_PATH)}, on Python's import path"
    if source.startswith("$"):
        return f"the file {source}"
    if not os.path.isabs(source):
        return f"the file {source.removeprefix('./')}, in the study's folder"
    return f"the file {PureWindowsPath(source).name}, from outside the study's folder"


def _withhold_text(connection: Connection, unrepeatable: set[str]) -> None:
    """Withhold the text of the columns that are never compared, since that is where a worker's name is kept."""
    kept, withheld = ["SELECT target_id FROM results"], list[str]()
    for analysis, reports in connection.execute("SELECT id, reports FROM analyses").fetchall():
        own = f"SELECT s.id FROM strata s JOIN methods m ON m.id = s.method_id WHERE m.analysis_id = {analysis:d}"
        for name, (kind, slot) in json.loads(reports).items():
            if kind == "text":
                column = schema.stored_name(name, slot)
                query = f"SELECT {column} FROM results WHERE {column} IS NOT NULL AND stratum_id IN ({own})"
                (withheld if name in unrepeatable else kept).append(query)
    if withheld:
        ids = f"{' UNION '.join(withheld)} EXCEPT {' EXCEPT '.join(kept)}"
        connection.execute(f"UPDATE labels SET label = '{WITHHELD} ' || id WHERE id IN ({ids})")
