"""Tells which of a job's columns can hold something that jobshape would redact."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from enum import Enum
from typing import NamedTuple

from jobshape.codegen import (
    Graph,
    Node,
    extras_opt_out,
    is_credential,
    property_opts_out,
)
from jobshape.model import Schema

from jobshape_gen.description import (
    Anything,
    Array,
    Field,
    Literals,
    Map,
    Named,
    Record,
    Scalar,
    SchemaDescription,
    Shape,
    has_secret,
    unaliased,
)

_TEXT = (Scalar("string"), Scalar("uuid"), Anything())


class Risk(Enum):
    """Why a column's values are not safe to show."""

    SECRET = "a writeOnly value, or text under a credential's name"
    FREE_FORM = "text under keys that the schema does not declare, which may be credentials' names"


class _Value(NamedTuple):
    shape: Shape
    of_text: Risk | None  # The risk of any text that is directly in the value.
    is_shown: bool  # Whether its property says `writeOnly: false`.


class SecretColumns:
    """The risks of each top-level property of one version's input."""

    def __init__(self, schema: SchemaDescription):
        self._schema = schema
        self._graph = Graph(Schema(dict(schema.document)), Node)
        text = repr(schema.document) if schema.may_have("writeOnly") else ""
        self._has_opt_outs = "'writeOnly': False" in text
        root = schema.types[schema.name]
        assert isinstance(root, Record)
        self._root, self._fields = root, {field.wire: field for field in root.fields}

    def is_shown(self, wire: str) -> bool:
        """Return whether a property says `writeOnly: false`."""
        return property_opts_out(self._nodes(self._root), wire)

    def risks(self, wire: str) -> set[Risk]:
        """Return the risks of a property, which are none if this version does not declare it."""
        if (field := self._fields.get(wire)) is None:
            return set()
        if field.secret or has_secret(field.shape, self._schema.types):
            return {Risk.SECRET}
        waiting = list(self._values_of(self._root, [field], inside_credential=False))
        found: set[Risk | _Value] = set(waiting)
        for value in waiting:  # This list grows as the values inside these are reached.
            new = set(self._contents(value)) - found
            found |= new
            waiting += (each for each in new if isinstance(each, _Value))
        return {each for each in found if isinstance(each, Risk)}

    def _nodes(self, record: Record) -> list[Node]:
        """Return a class's subschemas, or none if the schema opts out of nothing anyway."""
        pointers = self._schema.pointers_of(record) if self._has_opt_outs else ()
        return list(map(self._graph.node, pointers))

    def _values_of(
        self, record: Record, fields: Iterable[Field], *, inside_credential: bool
    ) -> Iterator[_Value]:
        """Yield the values of a class's fields, apart from scalars under a harmless name."""
        for field in fields:
            risk = Risk.SECRET if is_credential(field.wire, inside_credential) else None
            if not risk and all(isinstance(each, Scalar | Literals) for each in field.shape):
                continue
            if property_opts_out(self._nodes(record), field.wire):
                yield _Value(field.shape, None, is_shown=True)
            else:
                yield _Value(field.shape, risk, is_shown=False)

    def _contents(self, value: _Value) -> Iterator[Risk | _Value]:
        """Yield the risks of a value itself, and the values that are directly inside it."""
        shape, of_text, is_shown = value
        under_any_key = None if is_shown else of_text or Risk.FREE_FORM
        for variant in unaliased(shape, self._schema.types):
            if risk := (under_any_key if variant == Anything() else variant in _TEXT and of_text):
                yield risk
            elif isinstance(variant, Array):
                for each in (*variant.prefix, variant.rest):
                    yield _Value(each, of_text, is_shown)
            elif isinstance(variant, Map):
                yield _Value(variant.values, under_any_key, is_shown)
            elif isinstance(variant, Named):
                record = self._schema.types[variant.name]
                assert isinstance(record, Record)
                yield from self._values_of(
                    record, record.fields, inside_credential=of_text is Risk.SECRET
                )
                if record.extras and not is_shown and not extras_opt_out(self._nodes(record)):
                    yield _Value(record.extras, under_any_key, is_shown=False)
