"""The input of a run to which a batch of requests appends targets."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from jobshape._job import Job
from jobshape._queue.rules.appending import Headroom, headroom
from jobshape._queue.rules.upgrading import targets_of
from jobshape._queue.store.queue import inputs
from jobshape._records import Target
from jobshape.model import Model
from jobshape.model._wire import to_wire


class GrowingInput:
    """A run's input as targets are appended. It is validated only near a limit, to stay linear."""

    def __init__(self, job: Job[Any, Any], model: Model, *, always_validate: bool):
        self._job, self._model, self._always_validate = job, model, always_validate
        self._targets = targets_of(job, model)
        self._known = set(self._targets)
        self._headroom: Headroom | None = None  # A stored input may be past a lowered limit.
        self._validated: tuple[list[Target], Model | None] | None = None

    def accepts(self, more: Sequence[Target]) -> bool:
        """Return whether the input would stay valid and storable with these targets too."""
        new = self._unlisted(more)
        return bool(self._headroom and self._headroom.after(new)) or self._with(new) is not None

    def append(self, more: Sequence[Target]) -> None:
        """Append targets that `accepts` has allowed."""
        new = self._unlisted(more)
        self._headroom = self._headroom and self._headroom.after(new)
        model = None if self._headroom else self._with(new)
        if model is not None and not self._always_validate:
            schema = self._job.model.__schema__.schema
            self._headroom = headroom(schema, str(self._job.targets), to_wire(model)[0])
        self._targets += new
        self._known.update(new)
        self._validated = None if model is None else ([], model)

    def model(self) -> Model | None:
        """Return the input with all its targets, or None if it is invalid or unstorable."""
        return self._with([])

    def _unlisted(self, more: Sequence[Target]) -> list[Target]:
        return [each for each in more if each not in self._known]

    def _with(self, new: list[Target]) -> Model | None:
        if self._validated is None or self._validated[0] != new:
            self._validated = new, inputs.with_targets(self._job, self._model, self._targets + new)
        return self._validated[1]
