"""Writes a field's type as text that depends only on its structure, so that types compare as text.

An object's text has the names of its fields but not their types, since each of those fields is
compared under its own name. Null, `required`, bounds and patterns are no part of a type here.
"""

from __future__ import annotations

import json
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

from jobshape_gen.compare.fixed_secrets import FixedSecrets
from jobshape_gen.compare.paths import format_path
from jobshape_gen.describe.nodes import KINDS, Node, Tree, closure
from jobshape_gen.describe.strings import string_kind
from jobshape_gen.describe.values import shape_of_values
from jobshape_gen.description import (
    NULL,
    TYPED_STRINGS,
    Array,
    Field,
    Literals,
    Map,
    Named,
    Record,
    Scalar,
    SchemaDescription,
    Shape,
    Variant,
    unaliased,
)

if TYPE_CHECKING:
    from jobshape_gen.load.documents import Location

_MAX_DEPTH = 3  # Arrays and maps can contain themselves, so their text must end somewhere.


@dataclass(frozen=True)
class FieldType:
    """The type of a field, apart from any job.

    Attributes:
        text: The type in words, such as `array of date`.
        kinds: The JSON types of its values.
        is_constant: Whether it has only one value, as the tag of a union's branch does.
    """

    text: str
    kinds: frozenset[str]
    is_constant: bool = False


class FieldTypes:
    """Gives the types of the fields of one schema."""

    def __init__(self, schema: SchemaDescription):
        self._schema, self._secrets = schema, FixedSecrets(schema)
        self._texts: dict[tuple[Variant, int], str] = {}

    def of(self, field: Field) -> FieldType:
        shape = self._before_narrowing(field, self._without_null(field.shape))
        kinds = frozenset(map(_kind, shape))
        if _constant(shape):
            return FieldType(f"constant {_kind(shape[0])}", kinds, is_constant=True)
        return FieldType(self._text(shape, _MAX_DEPTH), kinds)

    def of_record(self, name: str) -> str:
        return self._text((Named(name),), _MAX_DEPTH)

    def _without_null(self, shape: Shape) -> Shape:
        shape = unaliased(shape, self._schema.types)
        return tuple(each for each in shape if each != NULL) or shape

    def _text(self, shape: Shape, depth: int) -> str:
        texts = set()
        for variant in self._without_null(shape):
            if (variant, depth) not in self._texts:
                self._texts[variant, depth] = self._variant_text(variant, depth)
            texts.add(self._texts[variant, depth])
        return " | ".join(sorted(texts)) or "nothing"

    def _variant_text(self, variant: Variant, depth: int) -> str:
        def inner(shape: Shape) -> str:
            text = self._text(shape, depth - 1)
            return f"({text})" if " | " in text else text

        match variant:
            case Scalar(kind):
                return kind
            case Literals(values=listed):
                shown = (self._secrets.shown(each, in_secret=False) for each in sorted(listed))
                return " | ".join(dict.fromkeys(json.dumps(v, ensure_ascii=False) for v in shown))
            case Named(name):
                record = self._schema.types[name]
                assert isinstance(record, Record)
                members = sorted(self._member(each) for each in record.fields if each.shape)
                return f"{{{', '.join(members)}}}"
            case Array(prefix, rest) if depth and prefix:
                items = [*map(inner, prefix), *([f"then {inner(rest)}"] if rest else [])]
                return f"[{', '.join(items)}]"
            case Array(_, rest) if depth:
                return f"array of {inner(rest)}"
            case Map(values) if depth:
                return f"map of {inner(values)}"
        return _kind(variant)

    def _member(self, field: Field) -> str:
        """Write a field as a part of its object. A tag's value tells one branch from another."""
        name, shape = format_path([field.wire]), self._without_null(field.shape)
        return f"{name}: {self._text(shape, 0)}" if _constant(shape) and not field.secret else name

    def _before_narrowing(self, field: Field, shape: Shape) -> Shape:
        """If a field lists some values of a definition, return that definition's type."""
        lists = [each for each in shape if isinstance(each, Literals)]
        if len(shape) != 1 or not lists:
            return shape
        declarations = filter(None, map(self._nodes.get, field.declared_at))
        definition = next((each for each in closure(declarations) if each.definition_name), None)
        if definition is None or len(definition.kinds) == len(KINDS):
            return shape
        [listed], rules = lists, closure([definition])
        values = next((each.values for each in rules if each.values is not None), None)
        if any(each.choices for each in rules) or not all(map(definition.accepts, listed.values)):
            return shape
        if values is not None:
            return self._without_null(shape_of_values(list(filter(definition.accepts, values))))
        if "fraction" in definition.kinds:
            return (Scalar("number"),)
        return (Scalar(string_kind(rules) if listed.kind == "string" else listed.kind),)

    @cached_property
    def _nodes(self) -> dict[Location, Node]:
        tree = Tree(dict(self._schema.bundled))
        # A boolean subschema has its parent's origin, so the first pointer of each origin counts.
        return {at: tree.node(pointer) for pointer, at in reversed([*self._schema.origins.items()])}


def _constant(shape: Shape) -> bool:
    return len(shape) == 1 and isinstance(shape[0], Literals) and len(shape[0].values) == 1


def _kind(variant: Variant) -> str:
    match variant:
        case Scalar(kind) | Literals(kind):
            return "string" if kind in TYPED_STRINGS else kind
        case Array():
            return "array"
        case Map() | Named():
            return "object"
    return "any"
