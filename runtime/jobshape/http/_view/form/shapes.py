"""Reads a schema into shapes, which say how each value can be entered.

A shape never decides what is valid. Every shape has a JSON editor, and the job's model validates
the result, so a keyword that is ignored here costs only convenience.
"""

from __future__ import annotations

import json
import re
from collections import ChainMap
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple, TypeAlias
from urllib.parse import quote

from jobshape.http._secrets import Schema, SecretNames
from jobshape.openapi import (
    Node,
    closure,
    leads_to_credential,
    listed_values,
    mentions_credential,
    root_of,
)

Kind: TypeAlias = Literal[
    "text", "integer", "number", "decimal", "date", "date-time", "choice", "object", "list", "json",
    "fixed", "absent",
]  # fmt: skip
_Nodes: TypeAlias = tuple[Node, ...]

_MAX_DEPTH = 5  # An object or a list that lies deeper is edited as JSON.
_MAX_SHAPES = 500  # Past this many fields, further objects and lists are edited as JSON.
_MAX_EDITORS = 12  # form.css has a rule for each position up to this one.
_MAX_BRANCHES = 8
_MAX_LINE = 200  # Text that may be longer gets a box of several lines.
# Enter must not submit the form after the first line of a private key.
_MAY_HAVE_LINES = re.compile("(?<!api)(?<!api.)key|credential|signature", re.IGNORECASE)
_X_TYPE_LABELS = {"decimal": "Decimal", "timedelta": "Duration", "time": "Time of day"}
_TYPE_HINTS = {"properties": "object", "items": "array", "format": "string", "pattern": "string"}


@dataclass(frozen=True)
class Editor:
    """One way to enter a value, such as a text box or the fields of an object."""

    kind: Kind
    key: str  # The key tells a shape's editors apart in a submitted form.
    label: str
    description: str | None = None
    value: Any = None  # A fixed editor gives this value.
    is_one_line: bool = True  # Enter submits the form. Pasted line breaks are kept regardless.
    choices: Mapping[str, str] = field(default_factory=dict)  # Labels, by their values' JSON.
    properties: Mapping[str, Shape] = field(default_factory=dict)
    required: frozenset[str] = frozenset()
    tags: Mapping[str, Any] = field(default_factory=dict)  # Choosing a branch sets these.
    row: Shape | None = None  # The shape of a list's items, or of undeclared properties.


@dataclass(frozen=True)
class Shape:
    """A field's annotations and its editors, of which the first is chosen in a blank form."""

    editors: tuple[Editor, ...]
    title: str | None = None
    description: str | None = None
    default: str | None = None  # The default is JSON text.
    is_secret: bool = False
    opts_out: bool = False  # The schema says `writeOnly: false`, so no name hides the value.

    @cached_property
    def size(self) -> int:
        """The number of fields that a blank form has for this shape."""
        inner = (each for e in self.editors for each in (*e.properties.values(), e.row) if each)
        return 1 + sum(each.size for each in inner)


ABSENT = Editor("absent", "absent", "Not set")
JSON = Editor("json", "json", "JSON", is_one_line=False)


def spelled(value: Any) -> str:
    """Return JSON text that is equal only for identical values, unlike `1 == 1.0 == True`."""
    return json.dumps(value, sort_keys=True)


def shape_of(schema: Schema, secrets: SecretNames) -> Shape:
    """Return the shape of a job's whole input: its fields, or else JSON."""
    editors = _Reader(secrets).shape((root_of(schema),), _Place()).editors
    objects = (each for each in editors if each.kind == "object")
    return Shape((*objects, JSON), opts_out=schema.get("writeOnly") is False)


class _Place(NamedTuple):
    """Where a field is in the input."""

    parents: tuple[_Nodes, ...] = ()  # The subschemas of the objects and lists around the field.
    name: str = ""  # The name of the nearest property.
    is_secret: bool = False
    in_credential: bool = False  # The field is under a credential's name, so its text is secret.


class _Reader:
    def __init__(self, secrets: SecretNames):
        self._secrets, self._count = secrets, 0

    def shape(self, given: _Nodes, place: _Place) -> Shape:
        self._count += 1
        nodes = closure(given)
        schema, branches = _keywords(nodes), _branches(nodes)
        opts_out = any(_keywords(each).get("writeOnly") is False for each in (nodes, *branches))
        # A recursive schema is unfolded once, and edited as JSON from there on.
        may_nest = given not in place.parents and len(place.parents) < _MAX_DEPTH
        place = place._replace(
            parents=(*place.parents, given), in_credential=place.in_credential and not opts_out
        )
        found: dict[str, Editor] = {}
        for branch in branches or [()]:
            own = _keywords(branch) if len(branches) > 1 else None
            has_room = may_nest and self._count < _MAX_SHAPES
            for editor in self._editors(closure(branch + nodes), own, place, has_room):
                if (same := found.get(editor.key)) and editor.kind == "choice":
                    found[editor.key] = replace(same, choices={**same.choices, **editor.choices})
                else:
                    found.setdefault(editor.key, editor)
        editors = sorted(found.values(), key=lambda each: each.kind == "fixed")[: _MAX_EDITORS - 3]
        if not editors or editors[0].kind == "fixed":
            editors = [JSON, *editors, ABSENT]
        elif editors[0].tags:  # Its tags would give the field a value even in a blank form.
            editors = [ABSENT, *editors, JSON]
        else:
            editors = [*editors, JSON, ABSENT]
        default = json.dumps(value := schema.get("default"), ensure_ascii=False)
        may_be_secret = (
            place.is_secret
            or (self._secrets and value and isinstance(value, dict | list))
            or (place.in_credential and '"' in default and editors[0].kind != "choice")
            or (not opts_out and mentions_credential(default))
        )
        return Shape(
            tuple(editors),
            schema.get("title"),
            schema.get("description"),
            default if "default" in schema and not may_be_secret else None,
            place.is_secret or (place.in_credential and editors[0].key == "text"),
            opts_out,
        )

    def _editors(
        self, nodes: _Nodes, branch: Schema | None, place: _Place, may_nest: bool
    ) -> Iterator[Editor]:
        """Yield a value's editors. For one of several branches, `branch` has its own keywords."""
        schema = _keywords(nodes)
        if values := listed_values(schema):
            yield _choice(values, branch.get("title") if branch and "const" in schema else None)
            return
        hints = [kind for key, kind in _TYPE_HINTS.items() if key in schema]
        for kind in next((each.types for each in nodes if each.types), hints):
            if kind == "string":
                yield from _text_editors(schema, place)
            elif kind in ("integer", "number"):
                yield Editor("integer" if kind == "integer" else "number", "number", kind.title())
            elif kind == "boolean":
                yield _choice([True, False])
            elif kind == "null":
                yield Editor("fixed", "null", "Null")
            elif kind == "array" and may_nest and "prefixItems" not in schema:
                yield Editor("list", "list", "List", row=self.shape(_under(nodes, "items"), place))
                yield Editor("fixed", "no-items", "Empty list", value=[])
            elif kind == "object" and may_nest:
                yield (editor := self._object(nodes, branch, place))
                if not editor.required:
                    yield Editor("fixed", "no-fields", "Empty object", value={})

    def _object(self, nodes: _Nodes, branch: Schema | None, place: _Place) -> Editor:
        declared: dict[str, _Nodes] = {}
        for node in nodes:
            for name in node.schema.get("properties", ()):
                declared[name] = (*declared.get(name, ()), node.at("properties", name))
        declared = {k: v for k, v in declared.items() if not any(each.is_false for each in v)}
        required = frozenset(name for node in nodes for name in node.schema.get("required", ()))
        tags, properties = {}, {}
        for name, given in declared.items():
            is_secret = place.is_secret or name in self._secrets
            values = listed_values(_keywords(closure(given)))
            if branch is not None and len(values) == 1 and name in required and not is_secret:
                tags[name] = values[0]
            else:
                inside = leads_to_credential([name], inside=place.in_credential)
                properties[name] = self.shape(given, _Place(place.parents, name, is_secret, inside))
        others = _under(nodes, "additionalProperties") or _under(nodes, "unevaluatedProperties")
        is_open = not any(e.is_false for e in others) or "patternProperties" in _keywords(nodes)
        label = ", ".join(map(_label, tags.values()))
        if branch is not None:  # Branches without tags are told apart by their properties.
            label = label or branch.get("title") or ", ".join(declared)
        return Editor(
            "object",
            quote(f"object {label}".strip(), safe=""),
            label or "Fields",
            description=(branch or {}).get("description"),
            properties=properties,
            required=required,
            tags=tags,
            row=self.shape(others, place) if is_open else None,
        )


def _keywords(nodes: _Nodes) -> Schema:
    """Combine the keywords of subschemas. The first use of a keyword wins."""
    return ChainMap(*(each.schema for each in nodes))


def _under(nodes: _Nodes, keyword: str) -> _Nodes:
    return tuple(each for node in nodes for each in node.under(keyword))


def _branches(nodes: _Nodes) -> list[_Nodes]:
    """Return the subschemas of each branch of a union, or none if there are too many to offer."""
    unions = (node.each(keyword) for keyword in ("oneOf", "anyOf") for node in nodes)
    branches = [closure([each]) for each in next(filter(None, unions), ())]
    return branches if sum("const" not in _keywords(b) for b in branches) <= _MAX_BRANCHES else []


def _label(value: Any) -> str:
    return value if isinstance(value, str) and value else json.dumps(value, ensure_ascii=False)


def _choice(values: list[Any], title: str | None = None) -> Editor:
    """Make a dropdown. Text is quoted if it could be mistaken for another of the values."""
    is_plain = all(isinstance(v, str) and v.isprintable() and v == v.strip() for v in values)
    labels = (_label(v) if is_plain else json.dumps(v, ensure_ascii=False) for v in values)
    choices = {spelled(v): title or label for v, label in zip(values, labels, strict=True)}
    return Editor("choice", "choice", "Choice", choices=choices)


def _text_editors(schema: Schema, place: _Place) -> Iterator[Editor]:
    if label := _X_TYPE_LABELS.get(str(schema.get("x-type"))):
        yield Editor("decimal" if schema["x-type"] == "decimal" else "text", "text", label)
        return
    if schema.get("format") == "date" and not place.is_secret:
        yield Editor("date", "date", "Date")
    if schema.get("format") == "date-time" and not place.is_secret:
        yield Editor("date-time", "date-time", "Time in UTC")
    is_short = schema.get("maxLength", _MAX_LINE + 1) <= _MAX_LINE
    is_password = place.in_credential and not _MAY_HAVE_LINES.search(place.name)
    is_formatted = "format" in schema or "pattern" in schema
    yield Editor("text", "text", "Text", is_one_line=is_password or is_short or is_formatted)
    if not schema.get("minLength"):
        yield Editor("fixed", "no-text", "Empty text", value="")
