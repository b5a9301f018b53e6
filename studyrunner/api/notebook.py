"""A study that is defined in Python, in a notebook or a script. It is run by writing it out as an ordinary study."""

import inspect
import os
import re
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import tomli_w

from studyrunner.errors import Tell, UserError, at
from studyrunner.phrases import joined
from studyrunner.study.definition.checks import checked
from studyrunner.study.definition.code import MAX_BYTES, Files

HEADER = "# Written by studyrunner.Study. Edit the notebook or the script instead, since each run writes this anew.\n"


class Study:
    """A study whose functions are defined in a notebook or a script. Pass it to `run` or `register`.

    Parameters
    ----------
    folder : str or Path, optional
        The study's folder, in which its files are written and those that it names are found. The default is the
        script's folder, or else the working folder.
    **keys
        The keys of a study file: `name`, `seed`, `replications`, `generate`, `analyses`, and any of the others. A
        section is a dict. Where the file names a function as text, a function may stand instead, and the keywords of a
        `functools.partial` are its options.

    Attributes
    ----------
    name : str
        The name by which `summary`, `plot` and the commands know the study.

    Raises
    ------
    UserError
        For a mistake in the keys.

    Notes
    -----
    Each run calls `write`, and runs the files that it has written. So the study is stored, resumed and guarded against
    changes as any other is. The values of the global variables that the functions use are stored with the code.

    Examples
    --------
    >>> import tempfile, studyrunner
    >>> def generate(rng, *, n):
    ...     return rng.normal(size=n), {"target": "mean", "truth": 0.0}
    >>> def average(data):
    ...     return {"target": "mean", "estimate": data.mean()}
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     study = studyrunner.Study(
    ...         name="means", seed=1, replications=100, factors={"n": [10, 40]},
    ...         generate=generate, analyses={"average": average}, folder=folder,
    ...     )
    ...     studyrunner.register(study, db=f"{folder}/results.db").total
    200
    """

    def __init__(self, *, folder: str | os.PathLike[str] | None = None, **keys: Any) -> None:
        from studyrunner.study.capture.values import is_module_namespace

        caller = sys._getframe(1).f_globals
        self._namespace = vars(sys.modules["__main__"]) if is_module_namespace(caller) else caller
        script = caller.get("__file__") if caller.get("__name__") == "__main__" else None
        self.folder = Path(folder or (Path(script).parent if script else "")).absolute()
        self._keys = {key: value for key, value in keys.items() if value is not None}
        self._named: dict[str, Any] = {}  # the functions that were given under their global names
        self.name = checked(self._table(self._note)).name

    def __str__(self) -> str:
        return self.name

    def __repr__(self) -> str:
        return f"<Study {self.name}>"

    def write(self, tell: Tell = lambda sentence: None) -> Path:
        """Write the study as it now is: NAME.toml, its code as NAME_code.py, and larger values in NAME_values.

        Parameters
        ----------
        tell : callable, optional
            Called with a sentence that names the variables whose values have been written.

        Returns
        -------
        Path
            The study file, which the commands can run, as in an array job.

        Raises
        ------
        UserError
            If a function uses something that cannot be saved, or if one of the files is there and is not a Study's.
        """
        from studyrunner.study.capture.module import Module

        code, values = f"{self.name}_code.py", f"{self.name}_values"
        module = Module(self._namespace, self.folder, values)
        for name, function in self._named.items():
            if (held := self._namespace.get(name, function)) is not function and not module.is_alike(held, function):
                raise UserError(
                    f"{name} has been edited since this Study was made, and the Study still has the old one. Run the "
                    "cell that makes the Study again."
                )
        table = self._table(lambda function, spare_name: f"{code}:{module.add(function, spare_name)}")
        if sum(map(len, module.files.values())) > MAX_BYTES:
            raise UserError(
                f"With {max(module.files, key=lambda path: len(module.files[path]))}, the variables that the study "
                f"uses pass the limit of {MAX_BYTES >> 20} MiB that is stored and sent to workers. Keep those data in "
                "a file outside the study's folder, and read it inside the function."
            )
        texts = {code: module.source(), f"{self.name}.toml": tomli_w.dumps(table)}
        self._save({path: f"{HEADER}\n{text.lstrip()}".encode() for path, text in texts.items()}, module.files, values)
        if module.data:
            tell(f"The study's code includes the values of {joined(sorted(module.data))}, so the database stores them.")
        return self.folder / f"{self.name}.toml"

    def _note(self, function: Any, spare_name: str) -> str:
        inner = function.func if isinstance(function, partial) else function
        if self._namespace.get(name := getattr(inner, "__name__", "")) is inner and not isinstance(inner, type):
            self._named[name] = inner
        return f"{spare_name}.py:{spare_name}"

    def _table(self, refer: Callable[[Any, str], str]) -> dict[str, Any]:
        """What the study file holds. `refer` gives the text for a function, and is offered a name for it."""
        table = _plain(self._keys)
        if "generate" in table:
            with at("generate"):
                table["generate"] = _entry(table["generate"], table, refer, "generator")
        if isinstance(table.get("analyses"), dict):
            for name, entry in table["analyses"].items():
                spare_name = "analysis_" + re.sub(r"\W", "_", name, flags=re.ASCII)
                with at(f"analyses.{name}"):
                    table["analyses"][name] = _entry(entry, table, refer, spare_name)
        return table

    def _save(self, texts: Files, values: Files, values_folder: str) -> None:
        """Write the files that differ, and remove the values that are no longer used."""
        paths = [self.folder / name for name in texts]
        try:
            others = [path for path in paths if path.exists() and not path.read_bytes().startswith(HEADER.encode())]
            old = [path for suffix in ("npy", "pickle") for path in (self.folder / values_folder).glob(f"*.{suffix}")]
            if others := others or (old if not any(map(Path.exists, paths)) else []):
                raise UserError(
                    f"{others[0]} is in the way, and was not written by a Study. Move it, or give the study another "
                    "name or folder."
                )
            for path in set(old) - {self.folder / name for name in values}:
                path.unlink()
            for name, content in (texts | values).items():
                if not (path := self.folder / name).exists() or path.read_bytes() != content:
                    path.parent.mkdir(parents=True, exist_ok=True)
                    # Several jobs of one script may write at once, and none may read half a file.
                    (draft := path.with_name(f".{path.name}.{os.getpid()}")).write_bytes(content)
                    draft.replace(path)
        except OSError as error:
            raise UserError(f"The study cannot be written in {self.folder}: {error}. Name another `folder`.") from None


def as_file(study: str | os.PathLike[str] | Study, tell: Tell) -> str | os.PathLike[str]:
    """What `run` and `register` were given, with a Study written out."""
    return study.write(tell) if isinstance(study, Study) else study


@contextmanager
def interruptible() -> Iterator[None]:
    """Have an interrupt say how to go on, in place of a traceback through the runner, which has tidied up by then."""
    try:
        yield
    except KeyboardInterrupt:
        raise KeyboardInterrupt("What was stored is safe, and running the study again carries on.") from None


def _plain(value: Any) -> Any:
    """A copy in the types of a study file, so that a tuple, a range or an array can list a factor's levels."""
    if isinstance(value, Mapping):
        if odd := [key for key in value if not isinstance(key, str)]:
            raise UserError(f"The key {odd[0]!r} cannot be stored. Use text in quotes.")
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple | range):
        return list(map(_plain, value))
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return _plain(value.tolist()) if hasattr(value, "tolist") and not inspect.isclass(value) else value


def _entry(entry: Any, table: dict[str, Any], refer: Callable[[Any, str], str], spare_name: str) -> Any:
    """A generator or an analysis as a study file gives it."""
    entry = {"call": entry} if callable(entry) else entry
    if not isinstance(entry, dict) or not callable(function := entry.get("call")):
        return entry
    options = {}
    if isinstance(function, partial):
        keywords = {key: _plain(value) if key == "methods" else value for key, value in function.keywords.items()}
        options = {key: value for key, value in keywords.items() if key not in ("call", "where") and _is_option(value)}
        rest = {key: value for key, value in keywords.items() if key not in options}
        if clashes := sorted(rest.keys() & _offered(table)):
            raise UserError(f"{clashes[0]} is fixed by partial, but is also a factor or a setting. Rename one of them.")
        function = partial(function.func, *function.args, **rest) if rest or function.args else function.func
    called = {"call": refer(function, spare_name)}
    return called | options | entry | called if options or len(entry) > 1 else called["call"]


def _is_option(value: Any) -> bool:
    """Whether a value would come back from a study file just as it is."""
    if type(value) is dict:
        return all(type(key) is str and _is_option(item) for key, item in value.items())
    return (
        all(map(_is_option, value))
        if type(value) is list
        else type(value) in (bool, int, float, str) and value == value
    )


def _offered(table: dict[str, Any]) -> set[str]:
    """The names of the settings and the factor columns, in a table that has yet to be checked."""
    settings, factors = (part if isinstance(part := table.get(key), dict) else {} for key in ("settings", "factors"))
    levels = [level for own in factors.values() if isinstance(own, list) for level in own if isinstance(level, dict)]
    return {*settings, *factors}.union(*levels)
