"""Changes an input's list of targets, and tells when it stays valid without validating it again."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from pydantic import ValidationError
from pydantic_core import to_json

from jobshape._errors import UnstorableValue
from jobshape._job import Job
from jobshape._queue.rules.upgrading import targets_of
from jobshape._records import Target
from jobshape.model import Model
from jobshape.model._nodes import Node, closure, root_of
from jobshape.model._reader import as_stored
from jobshape.model._schema import OLDER_DRAFT, Schema
from jobshape.model._wire import properties_of, to_wire

# If the input or its list of targets has one of these keywords, any new target may invalidate it.
_OPAQUE = frozenset(
    {"const", "enum", "maxContains", "prefixItems", "unevaluatedItems", OLDER_DRAFT}
)


def with_targets(job: Job[Any, Any], model: Model, targets: Sequence[Target]) -> Model | None:
    """Return an input with these targets and its defaults, or None if invalid or unstorable."""
    assert job.targets is not None
    data = properties_of(model) | {job.targets: list(targets)}
    try:
        with as_stored(model):
            changed: Model = job.model.model_validate(data).with_defaults()
        job.storage.row_of(changed)
    except (ValidationError, UnstorableValue):
        return None
    return changed


def narrowed(job: Job[Any, Any], model: Model, targets: Sequence[Target]) -> Model:
    """Return an input with only these targets, or unchanged if the schema does not allow that."""
    if set(targets) == set(targets_of(job, model)):
        return model
    return with_targets(job, model, targets) or model


@dataclass(frozen=True)
class Headroom:
    """How much a valid input can grow before it has to be validated again.

    This holds only for new targets that come from valid inputs with the same other properties.
    """

    items: float
    bytes: int

    def after(self, more: Sequence[Target]) -> Headroom | None:
        """Return what is left once these targets are appended, or None if they may not fit."""
        items, size = self.items - len(more), self.bytes - sum(len(to_json(t)) + 1 for t in more)
        return Headroom(items, size) if items >= 0 and size >= 0 else None


def headroom(schema: Schema, name: str, wire: dict[str, Any]) -> Headroom:
    """Return the headroom of a valid input, whose property `name` lists the targets."""
    bounds, count = _length_bounds(schema, name), len(wire[name])
    if bounds is None:
        return Headroom(0, 0)
    nearest = min((bound for bound in bounds if bound >= count), default=float("inf"))
    return Headroom(nearest - count, schema.max_input_bytes - len(to_json(wire)))


class _DependsOnValues(Exception):
    """The list's validity depends on more than its length and on each item by itself."""


@lru_cache(maxsize=1024)
def _length_bounds(schema: Schema, name: str) -> frozenset[int] | None:
    """Return each length past which validity may change, or None if length does not decide it."""
    try:
        return frozenset(_bounds([root_of(schema.document)], name, is_required=True))
    except (_DependsOnValues, RecursionError):
        return None


def _bounds(nodes: Iterable[Node], name: str | None, is_required: bool) -> Iterator[int]:
    """Walk subschemas of the input, or of the list itself if `name` is None.

    A subschema `is_required` if it applies to both a run's input and the input that joins it.
    """
    for node in closure(nodes):
        keywords = node.schema
        if not _OPAQUE.isdisjoint(keywords):
            raise _DependsOnValues
        if name is None:
            if not is_required and ("items" in keywords or "contains" in keywords):
                raise _DependsOnValues
            if "maxItems" in keywords:
                yield keywords["maxItems"]
            if "minItems" in keywords and not is_required:
                yield keywords["minItems"] - 1
        else:
            yield from _bounds(node.for_property(name), None, is_required)
            yield from _bounds(node.under("unevaluatedProperties"), None, False)
        yield from _bounds(node.each("dependentSchemas"), name, is_required)
        yield from _bounds(node.each("anyOf") + node.each("oneOf") + node.under("not"), name, False)
        yield from (condition := list(_bounds(node.under("if"), name, False)))
        outcomes = node.under("then") + node.under("else")
        yield from _bounds(outcomes, name, is_required and not condition)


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
            self._validated = new, with_targets(self._job, self._model, self._targets + new)
        return self._validated[1]
