"""The archive as a zip file with checksums. One that is read may come from anyone, so nothing in it is trusted."""

import hashlib
import json
import re
import shutil
import zipfile
import zlib
from collections.abc import Iterable
from pathlib import Path

from studyrunner.errors import UserError
from studyrunner.study.definition.code import MAX_BYTES

FORMAT = 1
MANIFEST, CHECKSUMS, DATABASE, SUMMARY, CODE = "archive.json", "SHA256SUMS", "results.db", "summary.csv", "study"
# A study's own files may shrink to nothing, while a database of results shrinks to a tenth or so.
ANY_SIZE, MAX_RATIO = 2 * MAX_BYTES, 100
MAX_MEMBERS = 100_000
READ_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, ValueError)


def is_safe_name(name: str) -> bool:
    """Whether a path stays inside the folder that it is unpacked in, on any system."""
    return name.isprintable() and not re.search(r"[\\:]", name) and all(part.strip(". ") for part in name.split("/"))


def pack(folder: Path, path: Path) -> None:
    """Zip a folder's files, with their checksums in the form that `sha256sum -c` reads."""
    names = sorted(file.relative_to(folder).as_posix() for file in folder.rglob("*") if file.is_file())
    (folder / CHECKSUMS).write_bytes("".join(f"{_checksum(folder / name)}  {name}\n" for name in names).encode())
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name in (*names, CHECKSUMS):
            archive.write(folder / name, name)


def unpack(path: Path, folder: Path) -> list[str]:
    """Write a zip's members into an empty folder, as plain files. Returns their names."""
    try:
        with zipfile.ZipFile(path) as archive:
            members = [member for member in archive.infolist() if not member.filename.endswith("/")]
            _check(members, path.stat().st_size, shutil.disk_usage(folder).free)
            for member in members:
                (target := folder / member.filename).parent.mkdir(parents=True, exist_ok=True)
                with archive.open(member) as source, target.open("xb") as file:
                    shutil.copyfileobj(source, file)  # which ends at the size that the member declares
                target.chmod(0o700)  # it may be a script
    except READ_ERRORS as error:
        raise damaged(path, error) from None
    return [member.filename for member in members]


def _check(members: list[zipfile.ZipInfo], zip_size: int, free: int) -> None:
    size = sum(member.file_size for member in members)
    if len(members) > MAX_MEMBERS or size > max(ANY_SIZE, MAX_RATIO * zip_size):
        raise UserError(f"it would unpack to {len(members):,} files of {size >> 20:,} MiB, far more than it can hold")
    if size > free:
        raise UserError(f"it needs {size >> 20:,} MiB in the temporary folder, so set TMPDIR to one that has room")
    for member in members:
        if not is_safe_name(member.filename):
            raise UserError(f"its member {member.filename!r} would lie outside its folder")
        if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise UserError(f"its member {member.filename!r} is compressed in an unusual way")


def damaged(path: Path, cause: object) -> UserError:
    return UserError(
        f"{path} cannot be read as a study's archive: {cause}. None of its code has run. Get another copy."
    )


def study_name(folder: Path) -> str:
    """The study that an unpacked archive holds."""
    manifest = json.loads((folder / MANIFEST).read_bytes())
    if manifest["format"] != FORMAT:
        raise UserError(f"its format is {manifest['format']!r}, which may need a newer studyrunner")
    return str(manifest["study"])


def checksum_problems(folder: Path, members: Iterable[str]) -> list[str]:
    """A sentence for each file that is not as it was archived, and for each of the `members` that was not archived."""
    listed = {}
    for line in (folder / CHECKSUMS).read_text(encoding="utf-8").splitlines():
        if not (found := re.fullmatch(r"([0-9a-f]{64})  (.+)", line)) or not is_safe_name(found[2]):
            raise UserError(f"{CHECKSUMS} has the line {line[:100]!r}")
        listed[found[2]] = found[1]
    problems = []
    for name in sorted({*listed, *members, MANIFEST, DATABASE, SUMMARY} - {CHECKSUMS}):
        if not (folder / name).is_file():
            problems.append(f"{name} is missing.")
        elif name not in listed:
            problems.append(f"{name} has no checksum, so it was added after the archive was made.")
        elif _checksum(folder / name) != listed[name]:
            problems.append(f"{name} does not match its checksum, so it was changed after the archive was made.")
    return problems


def _checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
