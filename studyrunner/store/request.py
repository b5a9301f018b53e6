"""What a run was asked for. It is stored, so that `resume` can ask for the same."""

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Request:
    replications: int | None = None  # None takes the study file's
    where: dict[str, list[Any]] = field(default_factory=dict)
    target_mcse: float | None = None
    max_replications: int | None = None
    timeout: float | None = None
