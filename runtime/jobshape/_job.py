"""The typed name of a job, as `generated/jobs.py` declares it."""

from __future__ import annotations

from collections.abc import Mapping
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
    digests: tuple[str, ...]  # Of each revision of this version; its own is the last.
    targets: str | None = None  # The wire name of the array that the job fans out over.
    coalesce: Literal["waiting", "live"] | None = None
    older: tuple[Job[Any, Any], ...] = field(default=(), repr=False)  # Those with a baseline.

    def __post_init__(self) -> None:
        IMPORTED[self.name] = self

    @property
    def digest(self) -> str:
        return self.digests[-1]

    @property
    def schema(self) -> Mapping[str, Any]:
        """Self-contained, and in draft 2020-12."""
        return self.model.__schema__.schema.document

    @property
    def max_input_bytes(self) -> int:
        return self.model.__schema__.schema.max_input_bytes

    @property
    def versions(self) -> tuple[Job[Any, Any], ...]:
        """Oldest first, and this one last."""
        return (*self.older, self)


# So that a process can read the input of any job that it has imported, with or without a handler.
IMPORTED: dict[str, Job[Any, Any]] = {}
