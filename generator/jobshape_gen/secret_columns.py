"""Tells which of a job's columns can hold something that jobshape would redact."""

from __future__ import annotations

from collections.abc import Iterator
from enum import Enum

from jobshape.codegen import (
    Graph,
    Node,
    has_opt_outs,
    in_place,
    is_credential,
    opts_out,
    property_opts_out,
)
from jobshape.model import Schema

from jobshape_gen.description import (
    Anything,
    Array,
    Field,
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


class SecretColumns:
    """The risks of each top-level property of one version's input."""

    def __init__(self, schema: SchemaDescription):
        self._schema = schema
        self._graph = Graph(Schema(dict(schema.document)), Node)
        self._has_opt_outs = has_opt_outs(schema.document)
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
        return set(self._in_field(self._root, field, False, set()))

    def _nodes(self, record: Record) -> list[Node]:
        """Return a class's subschemas, or none if the schema opts out of nothing anyway."""
        pointers = self._schema.pointers_of(record) if self._has_opt_outs else ()
        return list(map(self._graph.node, pointers))

    def _in_field(
        self, record: Record, field: Field, inside: bool, seen: set[object]
    ) -> Iterator[Risk]:
        if property_opts_out(self._nodes(record), field.wire):
            return self._in_value(field.shape, None, seen)
        risk = Risk.SECRET if is_credential(field.wire, inside) else None
        return self._in_value(field.shape, risk, seen, is_shown=False)

    def _in_value(
        self, shape: Shape, of_text: Risk | None, seen: set[object], *, is_shown: bool = True
    ) -> Iterator[Risk]:
        """Yield the risks of a value, given the risk of any text that is directly in it."""
        if (shape, of_text, is_shown) in seen:
            return
        seen.add((shape, of_text, is_shown))
        under_any_key = None if is_shown else of_text or Risk.FREE_FORM
        for variant in unaliased(shape, self._schema.types):
            if risk := (under_any_key if variant == Anything() else variant in _TEXT and of_text):
                yield risk
            elif isinstance(variant, Array):
                for each in (*variant.prefix, variant.rest):
                    yield from self._in_value(each, of_text, seen, is_shown=is_shown)
            elif isinstance(variant, Map):
                yield from self._in_value(variant.values, under_any_key, seen, is_shown=is_shown)
            elif isinstance(variant, Named):
                record = self._schema.types[variant.name]
                assert isinstance(record, Record)
                for field in record.fields:
                    yield from self._in_field(record, field, of_text is Risk.SECRET, seen)
                if not is_shown and not self._shows_extras(record):
                    yield from self._in_value(record.extras, under_any_key, seen, is_shown=False)

    def _shows_extras(self, record: Record) -> bool:
        owners = self._nodes(record)
        others = (each for node in in_place(owners) for each in node.under("additionalProperties"))
        return opts_out(owners) or opts_out(others)
