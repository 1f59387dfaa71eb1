"""The typed name of a job, as `generated/jobs.py` declares it."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Generic, Literal, TypeVar

from jobshape.model import Model

if TYPE_CHECKING:
    from jobshape.table import Storage

InputT = TypeVar("InputT", bound=Model)
TargetT = TypeVar("TargetT", bound=str | int | None)


@dataclass(frozen=True, kw_only=True)
class Job(Generic[InputT, TargetT]):
    """One version of one job: its input model, its table and its `x-job` options."""

    name: str
    version: int
    model: type[InputT]
    storage: Storage[InputT] = field(repr=False)
    targets: str | None = None  # The wire name of the array that the job fans out over.
    coalesce: Literal["waiting", "live"] | None = None

    def __post_init__(self) -> None:
        IMPORTED[self.name, self.version] = self


# So that a process can read the input of any job that it has imported, with or without a handler.
IMPORTED: dict[tuple[str, int], Job[Any, Any]] = {}
