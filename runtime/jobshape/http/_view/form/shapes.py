"""Reads a schema into shapes, which say how each value can be entered.

A shape never decides what is valid. Every shape has a JSON editor, and the job's model validates
the result, so a keyword that is ignored here costs only convenience.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, TypeAlias
from urllib.parse import quote

from jobshape.http._secrets import Schema, SecretNames, referent
from jobshape.openapi import leads_to_credential, mentions_credential

Kind: TypeAlias = Literal[
    "text", "number", "date", "date-time", "choice", "object", "list", "json", "fixed", "absent"
]

_MAX_DEPTH = 5  # An object or a list that lies deeper is edited as JSON.
_MAX_SHAPES = 500  # Past this many fields, further objects and lists are edited as JSON.
_MAX_EDITORS = 12  # form.css has a rule for each position up to this one.
_MAX_BRANCHES = 8
_MAX_LINE = 200  # Text that may be longer gets a box of several lines.
# A password box would drop the line breaks of a private key.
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
    is_one_line: bool = True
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
    editors = _Reader(schema, secrets).shape(schema, (), is_secret=False).editors
    shape = Shape(
        (*(each for each in editors if each.kind == "object"), JSON),
        opts_out=schema.get("writeOnly") is False,
    )
    return _with_credentials(shape, "", inside=False)


def _with_credentials(shape: Shape, name: str, *, inside: bool) -> Shape:
    """Mark as secret each text field that is under a credential's name, and drop its default."""
    inside = inside and not shape.opts_out

    def marked(editor: Editor) -> Editor:
        properties = {
            key: _with_credentials(each, key, inside=leads_to_credential([key], inside=inside))
            for key, each in editor.properties.items()
        }
        row = editor.row and _with_credentials(editor.row, name, inside=inside)
        is_one_line = editor.is_one_line or (
            inside and editor.kind == "text" and not _MAY_HAVE_LINES.search(name)
        )
        return replace(editor, properties=properties, row=row, is_one_line=is_one_line)

    is_text = shape.editors[0].kind == "text"
    default = shape.default or ""
    hides_default = (inside and '"' in default and shape.editors[0].kind != "choice") or (
        not shape.opts_out and mentions_credential(default)
    )
    return replace(
        shape,
        editors=tuple(map(marked, shape.editors)),
        default=None if hides_default else shape.default,
        is_secret=shape.is_secret or (inside and is_text),
    )


class _Reader:
    def __init__(self, root: Schema, secrets: SecretNames):
        self._root, self._secrets, self._count = root, secrets, 0

    def shape(self, given: Any, parents: tuple[int, ...], *, is_secret: bool) -> Shape:
        self._count += 1
        schema = self._merged(given)
        # A recursive schema is unfolded once, and edited as JSON from there on.
        may_nest = id(given) not in parents and len(parents) < _MAX_DEPTH
        found: dict[str, Editor] = {}
        branches = self._branches(schema)
        for branch in branches:
            inner = (*parents, id(given)) if may_nest and self._count < _MAX_SHAPES else None
            for editor in self._editors(branch, inner, is_secret, is_branch=len(branches) > 1):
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
        default = schema.get("default")
        may_be_secret = is_secret or (
            self._secrets and default and isinstance(default, dict | list)
        )
        is_shown = "default" in schema and not may_be_secret
        return Shape(
            tuple(editors),
            schema.get("title"),
            schema.get("description"),
            json.dumps(default, ensure_ascii=False) if is_shown else None,
            is_secret,
            any(each.get("writeOnly") is False for each in (schema, *branches)),
        )

    def _merged(self, *schemas: Any) -> dict[str, Any]:
        """Combine schemas with their `$ref` and `allOf`. The first use of a keyword wins."""
        merged: dict[str, Any] = {}
        properties: dict[str, Any] = {}
        required, seen, waiting = set(), set(), list(schemas)
        for schema in waiting:
            if isinstance(schema, Mapping) and id(schema) not in seen:
                seen.add(id(schema))
                merged = {**schema, **merged}
                required.update(schema.get("required", ()))
                for name, each in schema.get("properties", {}).items():
                    both = {"allOf": [properties[name], each]} if name in properties else each
                    properties[name] = both
                waiting += schema.get("allOf", ())
                waiting += [referent(self._root, schema["$ref"])] if "$ref" in schema else []
        merged = {k: v for k, v in merged.items() if k not in ("$ref", "allOf")}
        return merged | {"required": required} | ({"properties": properties} if properties else {})

    def _branches(self, schema: dict[str, Any]) -> list[dict[str, Any]]:
        """Return each branch of a union with the keywords around it, or else the schema itself."""
        branches = schema.get("oneOf") or schema.get("anyOf") or ()
        shared = {k: v for k, v in schema.items() if k not in ("title", "description")}
        merged = [self._merged(each, shared) for each in branches]
        is_short = sum("const" not in each for each in merged) <= _MAX_BRANCHES
        return merged if merged and is_short else [schema]

    def _editors(
        self, schema: Schema, parents: tuple[int, ...] | None, is_secret: bool, *, is_branch: bool
    ) -> Iterator[Editor]:
        if "const" in schema or "enum" in schema:
            title = schema.get("title") if is_branch and "const" in schema else None
            yield _choice([schema["const"]] if "const" in schema else schema["enum"], title)
            return
        types = schema.get("type") or [kind for key, kind in _TYPE_HINTS.items() if key in schema]
        for kind in [types] if isinstance(types, str) else types:
            if kind == "string":
                yield from _text_editors(schema, is_secret)
            elif kind in ("integer", "number"):
                yield Editor("number", "number", kind.title())
            elif kind == "boolean":
                yield _choice([True, False])
            elif kind == "null":
                yield Editor("fixed", "null", "Null")
            elif kind == "array" and parents and "prefixItems" not in schema:
                row = self.shape(schema.get("items", True), parents, is_secret=is_secret)
                yield Editor("list", "list", "List", row=row)
                yield Editor("fixed", "no-items", "Empty list", value=[])
            elif kind == "object" and parents:
                yield (editor := self._object(schema, parents, is_secret, is_branch=is_branch))
                if not editor.required:
                    yield Editor("fixed", "no-fields", "Empty object", value={})

    def _object(
        self, schema: Schema, parents: tuple[int, ...], is_secret: bool, *, is_branch: bool
    ) -> Editor:
        declared = {k: v for k, v in schema.get("properties", {}).items() if v is not False}
        tags = {}
        for name in declared if is_branch and not is_secret else ():
            each = self._merged(declared[name])
            values = [each["const"]] if "const" in each else each.get("enum", ())
            if len(values) == 1 and name in schema["required"] and name not in self._secrets:
                tags[name] = values[0]
        properties = {
            name: self.shape(each, parents, is_secret=is_secret or name in self._secrets)
            for name, each in declared.items()
            if name not in tags
        }
        others = schema.get("additionalProperties", schema.get("unevaluatedProperties", True))
        is_open = others is not False or "patternProperties" in schema
        label = ", ".join(map(_label, tags.values()))
        if is_branch:  # Branches without tags are told apart by their properties.
            label = label or schema.get("title") or ", ".join(declared)
        return Editor(
            "object",
            quote(f"object {label}".strip(), safe=""),
            label or "Fields",
            description=schema.get("description") if is_branch else None,
            properties=properties,
            required=frozenset(schema["required"]),
            tags=tags,
            row=self.shape(others, parents, is_secret=is_secret) if is_open else None,
        )


def _label(value: Any) -> str:
    return value if isinstance(value, str) and value else json.dumps(value, ensure_ascii=False)


def _choice(values: list[Any], title: str | None = None) -> Editor:
    """Make a dropdown. Text is quoted if it could be mistaken for another of the values."""
    is_plain = all(isinstance(v, str) and v.isprintable() and v == v.strip() for v in values)
    labels = (_label(v) if is_plain else json.dumps(v, ensure_ascii=False) for v in values)
    choices = {spelled(v): title or label for v, label in zip(values, labels, strict=True)}
    return Editor("choice", "choice", "Choice", choices=choices)


def _text_editors(schema: Schema, is_secret: bool) -> Iterator[Editor]:
    if label := _X_TYPE_LABELS.get(str(schema.get("x-type"))):
        yield Editor("text", "text", label)
        return
    if schema.get("format") == "date" and not is_secret:
        yield Editor("date", "date", "Date")
    if schema.get("format") == "date-time" and not is_secret:
        yield Editor("date-time", "date-time", "Time in UTC")
    is_short = schema.get("maxLength", _MAX_LINE + 1) <= _MAX_LINE
    is_one_line = is_secret or is_short or "format" in schema or "pattern" in schema
    yield Editor("text", "text", "Text", is_one_line=is_one_line)
    if not schema.get("minLength"):
        yield Editor("fixed", "no-text", "Empty text", value="")
