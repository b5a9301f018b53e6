"""A study's own measures, as its file gives them under `[measures]`. No stored result depends on them."""

from pydantic import BaseModel, ConfigDict


class OwnMeasure(BaseModel):
    """A statistic of an expression over a result's columns, from the results that `where` keeps."""

    model_config = ConfigDict(extra="forbid", frozen=True, strict=True)
    mean: str | None = None
    median: str | None = None
    sd: str | None = None
    where: str | None = None
