"""The pupils' pages and the class sheets as HTML: in one file, or in a folder with a file for each."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from studyrunner import __version__
from studyrunner.cdm.fitting.scoring import DECISIVE
from studyrunner.errors import UserError
from studyrunner.report.page import TEMPLATES
from studyrunner.report.pupils.wording import VERDICTS, Pupil, SchoolClass, Skill
from studyrunner.tables.write import check_outputs, write_text

HTML = (".html", ".htm")
OUR_FILES = re.compile(r"(pupil|class)-\d+(-.*)?\.html", re.IGNORECASE)
LONGEST_IN_FILE_NAME = 40  # characters: at four bytes each they stay under the 255 bytes that file systems allow


@dataclass(frozen=True)
class Pages:
    title: str
    skills: Sequence[Skill]
    classes: Sequence[SchoolClass]
    has_levels: bool
    has_steps: bool
    is_from_small_sample: bool

    def write(self, output: Path) -> list[Path]:
        """Write to a place that `check_output` has passed, and return the files."""
        pupils = [(own.name, pupil) for own in self.classes for pupil in own.pupils]
        if not _is_folder(output):
            write_text(output, self._html(self.classes, pupils))
            return [output]
        try:
            output.mkdir(exist_ok=True)
        except OSError as error:
            raise UserError(f"Cannot create {output}: {error.strerror}. Choose another place.") from None
        written = []
        for number, own in enumerate(self.classes, 1):
            written.append(output / _file_name("class", number, len(self.classes), own.name))
            write_text(written[-1], self._html([own], []))
        for class_name, pupil in pupils:
            written.append(output / _file_name("pupil", pupil.number, len(pupils), pupil.name))
            write_text(written[-1], self._html([], [(class_name, pupil)]))
        return written

    def _html(self, sheets: Sequence[SchoolClass], pupils: Sequence[tuple[str, Pupil]]) -> str:
        return TEMPLATES.get_template("pupils.html").render(
            pages=self, sheets=sheets, pupils=pupils, verdicts=VERDICTS, decisive=f"{DECISIVE:.0%}", version=__version__
        )


def check_output(output: Path, inputs: Iterable[Path | None] = ()) -> None:
    """Refuse a place that the pages cannot or must not be written to."""
    if not _is_folder(output):
        if output.suffix.lower() not in HTML:
            raise UserError(
                f"Cannot tell what to write to {output}. End its name in .html, and print that from a browser; or "
                "name a folder, for a file for each pupil."
            )
        check_outputs([(output, HTML)], inputs)
    elif output.is_dir():
        # Pages of two runs would overwrite each other, or an old one would be handed out with the new.
        if any(OUR_FILES.fullmatch(path.name) for path in output.iterdir()):
            raise UserError(f"{output} already holds pupils' pages. Choose a new folder, or remove those pages.")
    elif output.exists():
        raise UserError(f"{output} is a file. Name a folder, or a file that ends in .html.")
    elif not output.parent.is_dir():
        raise UserError(f"Cannot write {output}: there is no folder {output.parent}. Create it first.")


def _is_folder(output: Path) -> bool:
    return output.is_dir() or not output.suffix


def _file_name(kind: str, number: int, count: int, name: str) -> str:
    """Such as `pupil-07-Ana-Silva.html`. The number keeps equal names apart, and only letters and digits are kept."""
    words = re.findall(r"[^\W_]+", name[:LONGEST_IN_FILE_NAME])
    return "-".join([kind, str(number).zfill(len(str(count))), *words]) + ".html"
