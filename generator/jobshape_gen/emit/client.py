"""client.ts: a typed client of the HTTP API. The types of its answers are the document's."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from jobshape.openapi import ANSWERS
from jobshape.table import Column

from jobshape_gen.description import JobDescription
from jobshape_gen.emit.layout import Code, after, one_of
from jobshape_gen.emit.openapi import interface_of
from jobshape_gen.emit.templating import fill
from jobshape_gen.emit.typescript import INHERITED, comment, key_of, lay_out, string

_RENAMED = {"Event": "RunEvent"}  # The DOM has an Event.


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
    answers = [_declaration(_RENAMED.get(name, name), schema) for name, schema in ANSWERS.items()]
    return fill("client.ts", entries=entries, answers=answers)


def _target(job: JobDescription) -> str:
    kinds = (getattr(each, "kind", None) for each in job.target_shape)
    return " | ".join(dict.fromkeys("number" if k == "integer" else "string" for k in kinds))


def _filter(column: Column, value: Mapping[str, Any]) -> str:
    name = column.property_name
    one = "string | number | boolean" if column.kind == "json" else one_of(_parts(value))
    inherited = f" | Object[{string(name)}]" if name in INHERITED else ""
    return f"{key_of(name)}?: Any<{one}>{inherited};"


def _declaration(name: str, schema: Mapping[str, Any]) -> str:
    lines = comment(schema["description"])
    if "properties" not in schema:
        code = after(f"export type {name} = ", one_of(_parts(schema)))
        return "\n".join([*lines, lay_out(code, end=";")])
    lines.append(f"export interface {name} {{")
    for field, each in schema["properties"].items():
        lines += comment(each.get("description"), "  ")
        lines.append(lay_out(after(f"{field}: ", one_of(_parts(each))), "  ", ";"))
    return "\n".join([*lines, "}"])


def _parts(schema: Mapping[str, Any]) -> list[Code]:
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
        case {"type": str(kind)}:
            return ["number" if kind == "integer" else kind]
        case {"type": list(kinds)}:
            return [part for kind in kinds for part in _parts({"type": kind})]
    return ["unknown"]
