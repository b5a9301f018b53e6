"""Everything that an analysis's results rest on. Results made by different recipes are never mixed."""

from dataclasses import dataclass
from fnmatch import fnmatch
from pathlib import PurePosixPath
from typing import Any

from studyrunner.study.bind import imported
from studyrunner.study.code import strings
from studyrunner.study.columns import canonical
from studyrunner.study.fingerprint import digest, fingerprint
from studyrunner.study.job import Call, Job
from studyrunner.study.load import Study

Recipe = dict[str, dict[str, Any]]  # "values", "code" and "versions", each under the names that messages show


@dataclass(frozen=True)
class Change:
    values: list[str]  # each a phrase for the user
    code: list[str]
    versions: list[str]


def recipes(study: Study, job: Job) -> dict[str, Recipe]:
    definition = study.definition
    listed = [path for path in job.files if any(_matches(path, pattern) for pattern in definition.files)]

    def code(call: Call) -> dict[str, str]:
        levels = [level for levels in definition.levels.values() for level in levels]
        given = [call.fixed, [level[column] for level in levels for column in call.factors if column in level]]
        data = {path: digest(job.files[path]) for path in (*listed, *strings(given)) if path in job.files}
        return fingerprint(call.reference, job.files) | data

    def values(call: Call, function: Any, owner: str) -> dict[str, Any]:
        options = function.model_dump(exclude_none=True)
        return {f"{key} of {owner}" if key in options else f"setting {key}": call.fixed[key] for key in call.fixed}

    with imported(study):
        shared = {"seed": job.seed, "the list of factor columns": sorted(definition.columns)}
        shared |= values(job.generate, definition.generate, "generate")
        shared_code = code(job.generate)
        shared_code["the choice of generator"] = shared_code.pop("the choice of function")
        return {
            name: {
                "values": shared | values(call, definition.analyses[name], name),
                "code": shared_code | code(call),
                "versions": job.versions,
            }
            for name, call in job.analyses.items()
        }


def _matches(path: str, pattern: str) -> bool:
    """`match` takes `**` for exactly one folder, where the `glob` that found the files takes it for any number."""
    at_any_depth = "**" in pattern and fnmatch(path, PurePosixPath(pattern).as_posix().replace("**/", "*"))
    return at_any_depth or PurePosixPath(path).match(pattern)


def change(old: Recipe, new: Recipe) -> Change:
    def differing(part: str) -> list[str]:
        keys = old[part] | new[part]
        return [key for key in keys if canonical(old[part].get(key)) != canonical(new[part].get(key))]

    def phrase(part: str, key: str) -> str:
        before, after = (canonical(recipe[part][key]) if key in recipe[part] else "not set" for recipe in (old, new))
        return f"{key} was {before} and is now {after}"

    in_both = old["versions"].keys() & new["versions"].keys()
    return Change(
        [phrase("values", key) for key in differing("values")],
        [f"{key} has changed" for key in differing("code")],
        [phrase("versions", key).replace('"', "") for key in differing("versions") if key in in_both],
    )
