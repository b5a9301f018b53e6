"""What `item_fit` returns."""

from dataclasses import dataclass

import numpy as np

from studyrunner.cdm.fitting.result import Fit
from studyrunner.cdm.itemfit.purified import MISFIT_CLASSES, PurifiedTests
from studyrunner.cdm.qmatrix.scope import noun_of
from studyrunner.cdm.results import ItemTests
from studyrunner.phrases import MOST_NAMED, joined, named

TOO_SMALL = "The sample is too small for this model, so misfit can easily be missed."

# The error rate was measured with up to a fifth of the items misfitting. Well past that, there may be too few sound
# items to say what the attributes are.
MANY_FLAGGED = 1 / 3


@dataclass(frozen=True, repr=False)
class ItemFit(ItemTests):
    """The tests of each method, by item.

    Attributes
    ----------
    fit : Fit
        The fit that was tested.
    failed_refits : int
        The resamples whose refit did not converge.
    converged : bool
        Whether the fit did, and the sampler if it ran.
    """

    fit: Fit
    failed_refits: int = 0
    converged: bool = True
    purified: PurifiedTests | None = None

    @property
    def misfit(self) -> dict[str, str]:
        """The class of each item that the purified method flags, the largest misfit first. Empty if none was run."""
        if self.purified is None:
            return {}
        classes, order = self.purified.columns["misfit_class"], np.argsort(-self.purified.columns["misfit_size"])
        return {self.items[item]: classes[item] for item in order if classes[item]}

    @property
    def headline(self) -> str:
        return self.summary

    @property
    def summary(self) -> str:
        """What was found, in sentences: by `em_purified`, or else the first purified method, or else any method."""
        table, total, noun = self.columns(), len(self.items), noun_of(self.fit.data)
        if self.purified:
            text, p_values = _by_class(self.misfit, total, noun), self.purified.columns["p_value"][None]
        else:
            order = np.lexsort((-table["statistic"], table["p_adjusted"]))
            flagged = list(dict.fromkeys(table["item"][order][table["flagged"][order]].tolist()))
            text = _do_not_fit(len(flagged), total, noun, named(flagged) if flagged else "")
            p_values = table["p_value"].reshape(-1, total)
        untested = np.isnan(p_values).all(axis=0).sum()
        text = f"{text} {untested} could not be tested." if untested else text
        return f"{text} {TOO_SMALL}" if self.fit.calibration.sample_notes else text


def _by_class(misfit: dict[str, str], total: int, noun: str) -> str:
    classes = {name: [item for item in misfit if misfit[item] == name] for name in reversed(MISFIT_CLASSES)}
    negligible = len(classes.pop("negligible"))
    count = len(misfit) - negligible
    details = "; ".join(
        f"{joined(items)} ({name} misfit)" if count <= MOST_NAMED else f"{len(items)} with {name} misfit"
        for name, items in classes.items()
        if items
    )
    text = _do_not_fit(count, total, noun, f": {details}")
    if negligible:
        text = text if count else f"None of the {total} {noun} misfits by a moderate or large amount."
        verb = "is" if negligible == 1 else "are"
        text += f" {negligible}{' more' if count else ''} {verb} flagged, with negligible misfit."
    if len(misfit) > MANY_FLAGGED * total:
        text += " With so many flagged, question the model as a whole before any one item."
    return text


def _do_not_fit(count: int, total: int, noun: str, details: str) -> str:
    if not count:
        return f"None of the {total} {noun} is flagged for misfit."
    return f"{count} of {total} {noun} {'does' if count == 1 else 'do'} not fit the model{details}."
