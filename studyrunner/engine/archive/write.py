"""Writing a study's archive, from what its database holds."""

import csv
import io
import json
import shlex
import tempfile
from collections.abc import Iterable
from pathlib import Path

from jinja2 import StrictUndefined, Template

from studyrunner.engine.archive import container
from studyrunner.engine.archive.container import CODE, DATABASE, FORMAT, MANIFEST, SUMMARY
from studyrunner.engine.archive.contents import Contents, as_csv
from studyrunner.engine.archive.privacy import Privacy, needed_inputs
from studyrunner.errors import Tell, UserError
from studyrunner.phrases import joined
from studyrunner.store.connection.address import Address
from studyrunner.store.merging.extract import extract
from studyrunner.store.queries.reading import StoredStudy, open_study
from studyrunner.study.definition.code import Files
from studyrunner.study.definition.where import describe
from studyrunner.study.provenance.r_code import is_r_file
from studyrunner.tables.formats import escape_markdown
from studyrunner.tables.readable import one_line
from studyrunner.tables.write import check_outputs, replacing


def write_archive(name: str, output: Path, allow_private: bool, db: Address, tell: Tell) -> None:
    with tempfile.TemporaryDirectory() as spare:
        folder = Path(spare)
        with open_study(name, db) as stored:
            check_outputs([(output, [".zip"])], [stored.database.path])
            contents = Contents(stored)
            if not (cells := [cell for cell in contents.cells.values() if cell and cell.has_results]):
                run = stored.database.command("run", name)
                raise UserError(f"{name} has no results to archive. Compute some with `{run}`.")
            files, study_path = _study_files(stored, contents.study_file), f"{CODE}/{contents.study_file}"
            extract(stored, folder / DATABASE, study_path)
            _tell_of_edits(
                Path(stored.path).parent, {contents.study_file: stored.source.encode()} | stored.files(), tell
            )
            privacy = Privacy(folder / DATABASE, stored.database.url)
        privacy.rewrite_records(study_path, set[str]().union(*map(contents.left_out, cells)))
        if not allow_private and (finds := list(dict.fromkeys(privacy.finds(files)))):
            raise UserError(
                "The archive would show its readers something private:\n  " + "\n  ".join(finds[:10]) + "\n"
                "Write a path from the study's folder, or read it or the password from an environment variable, and "
                "run the study again with --accept-code-change. Or, if it may be seen, add --allow-private."
            )
        needed = needed_inputs(map(contents.recipe, cells), files)
        with open_study(name, folder / DATABASE) as copy:
            contents = Contents(copy)
            members = {f"{CODE}/{path}": content for path, content in files.items()} | {
                MANIFEST: _lines([json.dumps({"format": FORMAT, "study": name, "needs": needed}, indent=2)]),
                "README.md": _readme(contents, output.name, needed).encode(),
                SUMMARY: contents.summary_csv(),
                "cells.csv": as_csv(contents.cell_table()),
                **{path: _lines(lines) for path, lines in contents.requirements().items()},
            }
        for path, content in members.items():
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            (folder / path).write_bytes(content)
            (folder / path).chmod(0o755 if content.startswith(b"#!") else 0o644)
        with replacing(output) as draft:
            container.pack(folder, draft)
    if data := [
        path for path in files if path != contents.study_file and not (path.endswith(".py") or is_r_file(path))
    ]:
        tell(f"Whoever gets the archive can read {joined(data)}.")
    if needed:
        tell(f"It lacks what a reviewer will also need: {'; '.join(needed)}.")
    if unfinished := contents.unfinished():
        tell(f"{unfinished} The archive says so.")


def _study_files(stored: StoredStudy, study_file: str) -> Files:
    """The study's folder as it is stored. Of the published table, the database has the rows."""
    files = stored.files() | {study_file: stored.source.encode()}
    published = stored.definition.published
    if published and stored.published and container.is_safe_name(path := published.file.removeprefix("./")):
        writer = csv.DictWriter(text := io.StringIO(), list(stored.published[0]))
        writer.writeheader()
        writer.writerows(stored.published)
        files.setdefault(path, text.getvalue().encode())
    if odd := [path for path in files if not container.is_safe_name(path)]:
        raise UserError(f"{odd[0]!r} cannot be a file's name on every system. Rename it, and run the study again.")
    return files


def _tell_of_edits(folder: Path, files: Files, tell: Tell) -> None:
    def is_edited(path: str) -> bool:
        return (folder / path).is_file() and (folder / path).read_bytes().splitlines() != files[path].splitlines()

    if edited := list(filter(is_edited, files)):
        tell(f"The archive has {joined(edited)} as in the study's last run, without the edits made since.")


def _lines(lines: Iterable[str]) -> bytes:
    return "".join(f"{line}\n" for line in lines).encode()


def _readme(contents: Contents, file_name: str, needed: list[str]) -> str:
    def text(words: str) -> str:
        return escape_markdown(one_line(words))

    stored, progress = contents.stored, contents.stored.progress()
    index, analysis = next(key for key, cell in contents.cells.items() if cell and cell.has_results)
    options = ["--condition", str(stored.condition_ids[index]), "--analysis", analysis]
    source = Path(__file__).with_name("readme.md.jinja").read_text(encoding="utf-8")
    return Template(source, trim_blocks=True, keep_trailing_newline=True, undefined=StrictUndefined).render(
        name=stored.name,
        description=text(stored.definition.description),
        design=progress.design,
        seed=stored.definition.seed,
        unfinished=contents.unfinished(),
        failed=f"{progress.failed:,}" if progress.failed else "",
        versions=contents.versions,
        example=text(f"{analysis} for {describe(contents.levels(index)) or 'the one condition'}"),
        command=shlex.join(["studyrunner", "verify", file_name, *options]),
        needed=list(map(text, needed)),
        mixed=[text(f"{name}: {joined(own)}") for name, own in contents.all_versions.items() if len(own) > 1],
        study_file=contents.study_file,
    )
