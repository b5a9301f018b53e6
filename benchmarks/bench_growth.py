"""Growth, covariates and fixed items, beside CDM at its defaults. GDINA has no equality constraints for growth."""

from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

from benchmarks.harness import DATA, Row, dataset, r_fit, seconds, yardstick
from studyrunner import cdm

PUPILS, TARGET = 1000, 30
Q = np.tile([[1, 0, 0], [0, 1, 0], [0, 0, 1], [1, 1, 0], [0, 1, 1], [1, 0, 1]], (3, 1))


def growth(model: str, options: str, parameters: int) -> Iterator[Row]:
    profiles = cdm.draw_profiles(PUPILS, 6, correlation=0.5, mastery=np.repeat([0.4, 0.6], 3), rng=1)
    answers = [cdm.simulate(own, Q, 0.2, 0.15, model=model, rng=t) for t, own in enumerate(np.hsplit(profiles, 2))]
    rows = pd.DataFrame(np.vstack(answers), pd.Index(np.tile(np.arange(PUPILS), 2), name="id"))
    names = [f"item{number}" for number in range(2 * len(Q))]
    with TemporaryDirectory() as folder:
        pd.DataFrame(np.hstack(answers), columns=names).to_csv(Path(folder, "responses.csv"), index=False)
        pd.DataFrame(np.kron(np.eye(2, dtype=int), Q), names).to_csv(Path(folder, "q.csv"))
        ties = f"delta.designmatrix=rbind(diag({parameters}), diag({parameters}))"
        theirs, loglik = r_fit(
            Path(folder), f"gdina(x, q, {options}, {ties}, reduced.skillspace=FALSE, progress=FALSE)"
        )

    def fit() -> cdm.Fit:
        return cdm.fit(rows, Q, model=model, occasion=np.repeat([1, 2], PUPILS))

    label = f"Growth, `{model}`, {PUPILS:,} pupils twice (log-likelihood {fit().loglik - loglik:+.2f})"
    yield Row(label, seconds(fit), "`CDM::gdina`", theirs, TARGET)
    yield Row("the same, with every table and test", seconds(lambda: fit().to_dict(), 3), "`CDM::gdina`", theirs)


def measure() -> Iterator[Row]:
    yield from growth("dina", 'rule="DINA"', 2 * len(Q))
    yield from growth("lcdm", 'linkfct="logit", method="ML"', (2 ** Q.sum(axis=1)).sum())

    responses, q = dataset("sim_fit30")
    earlier = cdm.fit(responses[q.index[:15]], q[:15])
    guess, slip = (f"cbind(1:15, c({', '.join(map(str, earlier.items[name]))}))" for name in ("guess", "slip"))
    call = f"din(x, q, constraint.guess={guess}, constraint.slip={slip}, progress=FALSE)"
    theirs, loglik = r_fit(DATA / "sim_fit30", call, 5)
    label = (
        f"15 fixed items of `sim_fit30` (log-likelihood {cdm.fit(responses, q, fixed=earlier).loglik - loglik:+.4f})"
    )
    yield Row(label, seconds(lambda: cdm.fit(responses, q, fixed=earlier)), "`CDM::din`", theirs, TARGET)

    rng = np.random.default_rng(0)
    covariate = {"age": rng.normal(size=len(responses)), "sex": rng.choice(["boy", "girl"], len(responses))}
    ours = seconds(lambda: cdm.fit(responses, q, covariate=covariate).table("regression"))
    yield Row("`sim_fit30` regressed on two covariates, with errors", ours, "D", yardstick())
