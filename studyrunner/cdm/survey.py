"""How the persons were sampled: their weights, their clusters, and any replicate weights."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np

from studyrunner.errors import UserError


@dataclass(frozen=True, repr=False)
class Survey:
    """A statistic's replicate variance is `variance_factor` × Σᵣ (its value under replicate r − its value)²."""

    weight: np.ndarray  # (persons,): positive, and scaled so that the whole sample's mean is 1
    cluster: np.ndarray | None = None  # (persons,), intp from 0
    zone: np.ndarray | None = None  # (persons,), intp from 0: of the paired jackknife
    half: np.ndarray | None = None  # (persons,), bool: the half of a zone that its replicate doubles
    replicates: np.ndarray | None = None  # (persons, replicates): given weights, on the scale of `weight`
    fay: float = 0.0

    @property
    def is_weighted(self) -> bool:
        return bool(np.ptp(self.weight) > 0)

    @property
    def n_replicates(self) -> int:
        if self.zone is not None:
            return int(self.zone.max()) + 1
        return 0 if self.replicates is None else self.replicates.shape[1]

    @property
    def variance_factor(self) -> float:
        """1 for the paired jackknife, and 1 / (R (1 − k)²) for R balanced replicates with Fay's factor k."""
        return 1.0 if self.replicates is None else 1 / (self.n_replicates * (1 - self.fay) ** 2)

    def replicate_weights(self) -> Iterator[np.ndarray]:
        """Each replicate's weights (persons,). The jackknife doubles one half of a zone, and drops the other."""
        if self.replicates is not None:
            yield from self.replicates.T
        elif self.half is not None:
            for zone in range(self.n_replicates):
                yield np.where(self.zone == zone, 2.0 * self.half, 1.0) * self.weight

    def covariance(self, influence: np.ndarray) -> np.ndarray:
        """(k, k): the design's covariance of Σᵢ wᵢ uᵢ, from each person's unweighted `influence` u (persons, k).

        With replicates it is theirs. Otherwise it is the sandwich C / (C − 1) Σ_c (t_c − t̄)(t_c − t̄)', where t_c is the
        weighted total of cluster c, and each person is a cluster if there are none.
        """
        if self.n_replicates:
            changes = np.array([(weights - self.weight) @ influence for weights in self.replicate_weights()])
            return self.variance_factor * changes.T @ changes
        totals = influence * self.weight[:, None]
        if self.cluster is not None:
            order = np.argsort(self.cluster, kind="stable")
            totals = np.add.reduceat(totals[order], np.unique(self.cluster[order], return_index=True)[1])
        totals -= totals.mean(axis=0)
        return len(totals) / (len(totals) - 1) * totals.T @ totals

    @property
    def df(self) -> int:
        """The design's degrees of freedom, for Student's t: the replicates, or else the clusters less one."""
        return self.n_replicates or (len(self.weight) if self.cluster is None else len(np.unique(self.cluster))) - 1

    def take(self, rows: np.ndarray) -> "Survey":
        """The same design for some of its persons, or for them in another order."""
        arrays = {name: getattr(self, name) for name in ("weight", "cluster", "zone", "half", "replicates")}
        return replace(self, **{name: values[rows] for name, values in arrays.items() if values is not None})

    def describe(self) -> str:
        """Such as `sampling weights and 75 jackknife zones`."""
        parts = ["sampling weights"] * self.is_weighted
        if self.n_replicates:
            parts.append(
                f"{self.n_replicates:,} {'jackknife zones' if self.replicates is None else 'replicate weights'}"
            )
        if self.cluster is not None:
            parts.append(f"{len(np.unique(self.cluster)):,} clusters")
        return " and ".join(parts) or "equal weights"


def make_survey(columns: Mapping[str, np.ndarray], replicates: list[np.ndarray], fay: float | None) -> Survey | None:
    """From checked columns: `weight` as numbers, and `cluster`, `zone` and `half` as codes from 0."""
    if fay is not None and not (replicates and 0 <= fay < 1):
        raise UserError("Fay's factor goes with replicate weights, and must be at least 0 and under 1. PISA's is 0.5.")
    if not columns and not replicates:
        return None
    if replicates and ("zone" in columns or "weight" not in columns or len(replicates) < 2):
        raise UserError("Replicate weights need two columns or more, the full sample's weight, and no jackknife.")
    if replicates and fay is None and min(map(np.min, replicates)) > 0:
        raise UserError("No replicate weight is 0, so these are Fay's replicates. Give his factor; PISA's is 0.5.")
    for role in ("cluster", "zone"):
        if role in columns and not columns[role].max():
            raise UserError(f"Everyone is in one {role}, so no error can be estimated. Check that column.")
    weight = columns.get("weight", np.ones(len(next(iter(columns.values())))))
    return Survey(
        weight / weight.mean(),
        columns.get("cluster"),
        columns.get("zone"),
        columns["half"] > 0 if "half" in columns else None,
        np.column_stack(replicates) / weight.mean() if replicates else None,
        fay or 0.0,
    )
