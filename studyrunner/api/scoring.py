"""From a file of answers and a saved fit to scores, and from scores to pages for pupils and their teachers."""

from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

from studyrunner import cdm
from studyrunner.cdm.fitting.scoring import Fitted, Scores
from studyrunner.errors import UserError
from studyrunner.files.descriptions import Given, read_descriptions
from studyrunner.files.read import read_new


def score_file(responses: str | PathLike[str], fit: str | PathLike[str] | Fitted, **options: Any) -> Scores:
    """Classify the persons in a file with a fit, as the command `score` does.

    Parameters
    ----------
    responses : str or path
        A file of answers to the fit's items. Everyone in it is kept, even with no answers.
    fit : str, path, Fit or Calibration
        A fit, or the file that it was saved to.
    **options
        How to read the file, as for `studyrunner.files.read.read`: `key`, `missing`, `id`, `sheet` and so on.

    Returns
    -------
    Scores
        As from `cdm.score`, which takes arrays and data frames.
    """
    model = cdm.load(fit) if isinstance(fit, str | PathLike) else fit.classifier
    data = read_new(responses, model.design.q, model.items, model.attributes, model.steps, **options)
    return cdm.score(model, replace(data, levels=model.levels))


def pupil_pages(
    scores: Scores,
    output: str | PathLike[str],
    *,
    name: str | None = None,
    class_: str | None = None,
    attributes: Given | None = None,
    title: str | None = None,
    encoding: str | None = None,
) -> list[Path]:
    """Write a printable page for each pupil and a sheet for each class, in plain words.

    Parameters
    ----------
    scores : Scores
        The result of `score_file` or `cdm.score`, or a fit's `scores`.
    output : str or path
        A name that ends in `.html` gives one file, which prints the class sheets and then one pupil to a page. A folder
        gets a file for each pupil and each class. It is created if need be, and must not hold earlier pages.
    name, class_ : str, optional
        The columns of the responses that hold the pupil's name and class. By default pupils go by their ids, and are
        all in one class.
    attributes : str, path or mapping, optional
        A file with the columns `attribute`, `name` and `description`; or for each attribute its name, or its name and
        description as a pair. By default attributes are named as in the fit.
    title : str, optional
        The heading of every page, such as the test's name and date.
    encoding : str, optional
        The encoding of the file of attributes. By default it is detected.

    Returns
    -------
    list of Path
        The files that were written.

    Notes
    -----
    The decisions are those of `cdm.score`. With p the posterior probability of mastery, `mastered` is said to be p sure
    and `not yet mastered` 1 − p sure. An attribute that none of a pupil's answered items needs is `not measured`,
    whatever p is (see `Scores.measured`).
    """
    from studyrunner.report.pupils.pages import Pages, check_output
    from studyrunner.report.pupils.wording import classes_of, skills_of

    if not isinstance(scores, Scores):
        raise UserError("Pages are made from scores. Pass the result of cdm.score, or a fit's .scores.")
    data, output = scores.data, Path(output)
    check_output(output, [Path(attributes)] if isinstance(attributes, str | PathLike) else [])
    known = (*(data.levels.attributes if data.levels else ()), *data.attributes)
    skills = skills_of(data, read_descriptions(attributes or {}, known, encoding))
    classes = classes_of(scores, name, class_)
    has_levels = bool(data.levels and data.levels.level.max() > 1)
    pages = Pages(title or "Test results", skills, classes, has_levels, bool(data.steps), scores.is_from_small_sample)
    return pages.write(output)
