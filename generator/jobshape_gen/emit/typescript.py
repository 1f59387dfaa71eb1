"""Emits types.ts, with types that accept every valid value and the schema for Ajv."""

from __future__ import annotations

import re
from collections.abc import Container, Mapping
from functools import lru_cache
from typing import Any, NamedTuple

from jobshape_gen.description import (
    ANY,
    Alias,
    Array,
    Case,
    Field,
    JobDescription,
    Literals,
    Map,
    Named,
    Record,
    Scalar,
    Shape,
    SharedDescription,
    Variant,
    union,
)
from jobshape_gen.emit.copies import copied_definitions, is_importable
from jobshape_gen.emit.json_schema import without_extensions
from jobshape_gen.emit.json_text import one_line
from jobshape_gen.emit.layout import (
    DATA_WIDTH,
    WIDTH,
    Code,
    Formatter,
    Group,
    Union,
    normalized,
    one_of,
    prefixed,
    shares_lines,
    wrap,
)
from jobshape_gen.emit.templating import render_template
from jobshape_gen.names import SHARED

lay_out = Formatter("  ", leading_bars=True)
_lay_out_data = Formatter("  ", leading_bars=True, width=DATA_WIDTH)
_INDENT = "  "
_PLAIN_KEY = re.compile(r"[A-Za-z_$][A-Za-z0-9_$]*")
_SCALARS = {"integer": "number", "number": "number", "boolean": "boolean", "null": "null"}
_MAX_REPEATED_ITEMS = 4  # A tuple type spells out at most this many items of a `minItems`.

# Every object inherits these members. Where an optional property with such a name is absent,
# TypeScript sees the inherited one.
INHERITED = frozenset({
    "constructor", "hasOwnProperty", "isPrototypeOf", "propertyIsEnumerable", "toLocaleString",
    "toString", "valueOf",
})  # fmt: skip


class _Name(NamedTuple):
    """A reference to a constant, where a JSON value would be."""

    text: str


def emit_typescript(job: JobDescription, shared: SharedDescription) -> str:
    declarations = list(map(_declaration, job.own_types.values()))
    if (result := job.result) and result.name not in result.types:
        declarations.append(_alias(result.name, result.field.shape, result.field.description))
    names = Group("{", job.shared_names, "}", spaced=True, filled=True)
    documents = [job.input.document, *([result.document] if result else [])]
    copies = [copied_definitions(each, shared) for each in documents]
    source = f' from "../{SHARED}.js";'
    return render_template(
        "types.ts",
        job=job,
        imported=names.parts and _lay_out_data(prefixed("import type ", names), end=source),
        imported_schemas=any(copies) and f"import * as {SHARED}{source}",
        exported=_lay_out_data(prefixed("export type ", names), end=";"),
        declarations=declarations,
        schema=_constant("schema", job.input.document, copies[0]),
        result_schema=result and _constant("resultSchema", result.document, copies[1]),
    )


def emit_shared_typescript(shared: SharedDescription) -> str:
    blocks = list(map(_declaration, shared.types.values()))
    blocks.append("// Each definition's schema, for the `$defs` of the jobs' schemas.")
    blocks += (
        _constant(name, each, ())
        for name, each in shared.document["$defs"].items()
        if is_importable(name, each)
    )
    return "".join(f"\n{each}\n" for each in blocks)


def _constant(name: str, document: Mapping[str, Any], copies: Container[str]) -> str:
    """Format a schema as a constant, which imports the definitions that are `copies`."""
    if definitions := document.get("$defs"):
        imported = {key: _Name(f"{SHARED}.{key}") for key in definitions if key in copies}
        document = {**document, "$defs": definitions | imported}
    schema = without_extensions(document)
    return _lay_out_data(prefixed(f"export const {name} = ", _value(schema)), end=" as const;")


def _alias(name: str, shape: Shape, description: str | None) -> str:
    code = prefixed(f"export type {name} = ", _type(shape))
    return "\n".join([*comment(description), lay_out(code, end=";")])


def _declaration(named: Record | Alias) -> str:
    if isinstance(named, Alias):
        return _alias(named.name, named.shape, named.description)

    lines = comment(named.description)
    lines.append(
        f"export type {named.name} = {{" if named.cases else f"export interface {named.name} {{"
    )
    for field in named.fields:
        lines += comment(field.description, _INDENT, _tags(field))
        lines.append(lay_out(_member(field.wire, field.shape, field.required), _INDENT, ";"))
    if named.extras or not named.fields:
        lines.append(lay_out(prefixed("[key: string]: ", _index_type(named)), _INDENT, ";"))
    closing = "}"
    for group in named.cases:
        lines.append(f"{closing} & (")
        lines += (lay_out(prefixed("| ", _case(case)), _INDENT) for case in group)
        closing = ")"
    return "\n".join([*lines, closing + ";" * bool(named.cases)])


def _tags(field: Field) -> list[str]:
    default = [f"@default {one_line(field.default.value)}"] if field.default else []
    return default + ["@deprecated"] * field.deprecated


def _member(wire: str, shape: Shape, required: bool) -> Code:
    parts = _parts(shape)
    if wire in INHERITED and not required and shape != ANY:
        parts = [*(parts if shape else []), f"Object[{string(wire)}]"]
    return prefixed(f"{key_of(wire)}{'' if required else '?'}: ", one_of(parts))


def _index_type(record: Record) -> Code:
    """Return the type of a record's index signature, which must allow its declared fields too."""
    shape = union(record.extras, *(field.shape for field in record.fields))
    optional = [field.wire for field in record.fields if not field.required]
    if shape == ANY or not optional:
        return _type(shape)
    inherited = (f"Object[{string(wire)}]" for wire in optional if wire in INHERITED)
    return one_of([*_parts(shape), *inherited, "undefined"])


def _case(case: Case) -> Code:
    members = (_member(each.wire, each.shape, each.required) for each in case)
    return Group("{", members, "}", spaced=True, separator=";")


def _type(shape: Shape) -> Code:
    return one_of(_parts(shape))


def _parts(shape: Shape) -> list[Code]:
    return [part for variant in shape for part in _variant(variant)] or ["never"]


def _variant(variant: Variant) -> list[Code]:
    match variant:
        case Scalar(kind):
            return [_SCALARS.get(kind, "string")]
        case Literals(_, listed):
            return [_value(v) if isinstance(v, str) or abs(v) < 1e308 else "number" for v in listed]
        case Array():
            return [_array(variant)]
        case Map(values):
            return [
                Group(
                    "{",
                    [prefixed("[key: string]: ", _type(values))],
                    "}",
                    spaced=True,
                    separator=";",
                )
            ]
        case Named(name):
            return [name]
    return ["unknown"]


def _array(array: Array) -> Code:
    def element(shape: Shape) -> str:
        code = _type(shape)
        return f"({code})" if isinstance(code, Union) else str(code)

    if array.positions:
        return Group("[", map(_type, array.positions), "]")
    # Repeating a nested tuple would multiply the text at each level.
    is_flat = not any(isinstance(each, Array | Map) for each in array.rest)
    repeats = min(array.min_items - len(array.prefix), _MAX_REPEATED_ITEMS) if is_flat else 0
    fixed = [*array.prefix, *([array.rest] * repeats if array.rest else [])]
    if array.rest and not fixed:
        return f"{element(array.rest)}[]"
    parts = [_type(s) if i < array.min_items else f"{element(s)}?" for i, s in enumerate(fixed)]
    return Group("[", [*parts, f"...{element(array.rest)}[]"] if array.rest else parts, "]")


def _visible(text: str) -> str:
    """Replace unprintable characters with JavaScript escapes."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else f"\\u{{{ord(c):x}}}" for c in text)


def string(text: str) -> str:
    """Format text as a TypeScript string literal."""
    return _visible(one_line(text))


@lru_cache(maxsize=4096)
def key_of(name: str) -> str:
    """Format a property name as an object key, in quotes only if it needs them."""
    return name if _PLAIN_KEY.fullmatch(name) else string(name)


def _value(value: Any) -> Code:
    if isinstance(value, str):
        return string(value)
    if isinstance(value, _Name):
        return value.text
    if isinstance(value, dict):
        # As a plain key, __proto__ would set the prototype instead of a property.
        keys = ('["__proto__"]' if name == "__proto__" else key_of(name) for name in value)
        pairs = zip(keys, value.values(), strict=True)
        members = (prefixed(f"{key}: ", _value(each)) for key, each in pairs)
        return Group("{", members, "}", spaced=True, filled=shares_lines(value.values()))
    if isinstance(value, list):
        return Group("[", map(_value, value), "]", filled=shares_lines(value))
    return one_line(value)


def comment(text: str | None, indent: str = "", tags: list[str] | None = None) -> list[str]:
    """Return the lines of a JSDoc comment, or no lines if there is neither text nor a tag."""
    if not text and not tags:
        return []
    body = wrap(normalized(text), WIDTH - len(indent) - 3) if normalized(text) else []
    # Escape the text that would end the comment or act as a compiler directive.
    body = [re.sub(r"@(?=ts-|internal|jsx)", r"\\@", line) for line in body + (tags or [])]
    body = [_visible(line).replace("*/", "*\\/") for line in body]
    if len(body) == 1 and len(indent + body[0]) + 7 <= WIDTH:
        return [f"{indent}/** {body[0]} */"]
    lines = (f"{indent} * {line}".rstrip() for line in body)
    return [f"{indent}/**", *lines, f"{indent} */"] if body else []
