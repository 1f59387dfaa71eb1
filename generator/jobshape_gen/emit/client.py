"""Emits client.ts, a typed HTTP client whose response types come from the OpenAPI document."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from jobshape.openapi import RESPONSE_SCHEMAS, run_filters
from jobshape.table import Column

from jobshape_gen.description import JobDescription
from jobshape_gen.emit.layout import Code, one_of, prefixed
from jobshape_gen.emit.openapi import interface_of
from jobshape_gen.emit.templating import render_template
from jobshape_gen.emit.typescript import INHERITED, comment, key_of, lay_out, string

_RENAMED = {"Event": "RunEvent"}  # TypeScript's DOM library already declares `Event`.


def emit_client(jobs: Sequence[JobDescription]) -> str:
    entries = [
        {
            "job": job,
            "key": key_of(job.name),
            "module": string(f"./{job.module}/types.js"),
            "target": "null" if job.targets is None else _target(job),
            "filters": [
                _filter(column, value) for column, value in interface_of(job).filters.items()
            ],
        }
        for job in sorted(jobs, key=lambda job: job.name)
    ]
    responses = [
        _declaration(_RENAMED.get(name, name), schema) for name, schema in RESPONSE_SCHEMAS.items()
    ]
    return render_template(
        "client.ts", entries=entries, responses=responses, filters="\n".join(_run_filters())
    )


def _target(job: JobDescription) -> str:
    kinds = (getattr(each, "kind", None) for each in job.target_shape)
    return " | ".join(dict.fromkeys("number" if k == "integer" else "string" for k in kinds))


def _run_filters() -> Iterator[str]:
    """Yield the lines of the type `Filter`. The client spells `job` and `unset` in its own way."""
    for each in run_filters().values():
        if each["name"] not in ("job", "unset"):
            schema = each["schema"]
            one = one_of(_parts(schema.get("items", schema)))
            one = f"Date | {one}" if schema.get("format") == "date-time" else one
            yield from comment(each["description"], "  ")
            yield f"  {each['name']}?: {f'Any<{one}>' if 'items' in schema else one};"


def _filter(column: Column, value: Mapping[str, Any]) -> str:
    """Return the TypeScript member for filtering runs by one column."""
    name = column.property_name
    one = "string | number | boolean" if column.kind == "json" else one_of(_parts(value))
    null = "" if column.not_null else " | null"
    inherited = f" | Object[{string(name)}]" if name in INHERITED else ""
    return f"{key_of(name)}?: Any<{one}{null}>{inherited};"


def _declaration(name: str, schema: Mapping[str, Any]) -> str:
    lines = comment(schema["description"])
    if "properties" not in schema:
        code = prefixed(f"export type {name} = ", one_of(_parts(schema)))
        return "\n".join([*lines, lay_out(code, end=";")])
    lines.append(f"export interface {name} {{")
    for field, each in schema["properties"].items():
        lines += comment(each.get("description"), "  ")
        lines.append(lay_out(prefixed(f"{field}: ", one_of(_parts(each))), "  ", ";"))
    return "\n".join([*lines, "}"])


def _parts(schema: Mapping[str, Any]) -> list[Code]:
    """Return the members of the TypeScript union for a response schema."""
    match schema:
        case {"$ref": str(ref)}:
            name = ref.rpartition("/")[2]
            return [_RENAMED.get(name, name)]
        case {"anyOf": list(options)}:
            return [part for each in options for part in _parts(each)]
        case {"enum": list(values)}:
            return list(map(string, values))
        case {"items": dict(items)}:
            parts = _parts(items)
            return [f"({one_of(parts)})[]" if len(parts) > 1 else f"{parts[0]}[]"]
        case {"additionalProperties": dict(values)}:
            return [f"Record<string, {one_of(_parts(values))}>"]
        case {"type": str(kind)}:
            return ["number" if kind == "integer" else kind]
        case {"type": list(kinds)}:
            return [part for kind in kinds for part in _parts({"type": kind})]
    return ["unknown"]
