"""Finds each use of a field name in a job's input and result."""

from __future__ import annotations

from collections import deque
from collections.abc import Container, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from jobshape_gen.compare.paths import Path, Wildcard
from jobshape_gen.description import (
    Array,
    JobDescription,
    Map,
    Named,
    Record,
    SchemaDescription,
    Shape,
    Variant,
    unaliased,
)
from jobshape_gen.terms.field_types import FieldType, FieldTypes
from jobshape_gen.terms.spellings import GENERAL_NAMES, term_key

if TYPE_CHECKING:
    from jobshape_gen.load.documents import Location


class Owner(NamedTuple):
    """The object that gives a general name such as `id` its meaning."""

    holder: str  # The nearest enclosing name that is not general, or else the input or result.
    fields: str  # The object's type.


@dataclass(frozen=True)
class Use:
    """One field of one job.

    Attributes:
        path: The shortest path to the field. It is the only one given for an object used twice.
        owner: What a general name belongs to, or None if the name has one meaning everywhere.
    """

    spelling: str
    type: FieldType
    job: str
    path: Path
    location: Location
    owner: Owner | None


def uses_in(job: JobDescription, pinned: Container[str]) -> Iterator[Use]:
    """Yield a job's fields, outermost first. `pinned` has the keys of the pinned terms."""
    yield from _uses(job.name, job.input, job.input.shape, (), pinned)
    if result := job.result:
        yield from _uses(job.name, result.holder, result.field.shape, ("x-job", "result"), pinned)


def _uses(
    job: str, schema: SchemaDescription, root: Shape, start: Path, pinned: Container[str]
) -> Iterator[Use]:
    types = FieldTypes(schema)
    entered: set[tuple[Variant, str]] = set()
    found: set[tuple[str, str, Owner | None]] = set()
    # No term's key has a capital letter, so this holder cannot be mistaken for a field.
    waiting = deque([(root, start, f"{'Result' if start else 'Input'} {job}", schema.origins["#"])])
    while waiting:
        shape, path, holder, enclosing = waiting.popleft()
        for variant in unaliased(shape, schema.types):
            if (variant, holder) in entered:
                continue
            entered.add((variant, holder))
            waiting += ((each, (*path, step), holder, enclosing) for step, each in _parts(variant))
            record = schema.types[variant.name] if isinstance(variant, Named) else None
            if not isinstance(record, Record):
                continue
            waiting.append((record.extras, (*path, Wildcard.PROPERTY), holder, enclosing))
            for field in record.fields:
                key, location = term_key(field.wire), (*field.declared_at, enclosing)[0]
                is_general = key in GENERAL_NAMES and key not in pinned
                owner = Owner(holder, types.of_record(record.name)) if is_general else None
                identity = record.name, field.wire, owner
                if field.shape and is_local(location) and identity not in found:
                    found.add(identity)
                    below = (*path, field.wire)
                    yield Use(field.wire, types.of(field), job, below, location, owner)
                    waiting.append((field.shape, below, holder if is_general else key, location))


def _parts(variant: Variant) -> list[tuple[int | Wildcard, Shape]]:
    """List the shapes directly inside an array or map, each with its step in a path."""
    if isinstance(variant, Array):
        return [*enumerate(variant.prefix), (Wildcard.ITEM, variant.rest)]
    return [(Wildcard.PROPERTY, variant.values)] if isinstance(variant, Map) else []


def is_local(location: Location) -> bool:
    """Return whether a location is in a local file, and not in a draft's metaschema."""
    return location.document.uri.startswith("file:")
