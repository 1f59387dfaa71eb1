"""Emits a schema as a self-contained JSON file, for the tools of other languages."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import PurePosixPath
from typing import Any

from jobshape.codegen import rewrite

from jobshape_gen.emit.json_text import one_line
from jobshape_gen.stamp import stamp


def without_extensions(document: Mapping[str, Any]) -> Any:
    """Drop the `x-` keywords, which strict validators refuse. Standard ones repeat their rules."""
    return rewrite(document, lambda s: {k: v for k, v in s.items() if not k.startswith("x-")})


def emit_json_schema(document: Mapping[str, Any], path: PurePosixPath) -> str:
    """Write a schema with one line for each keyword of its root, property and definition."""
    schema = without_extensions(document)
    comment = " ".join(filter(None, (stamp(path), "Do not edit.", schema.pop("$comment", None))))
    lines = []
    for keyword, value in {"$schema": schema["$schema"], "$comment": comment, **schema}.items():
        if keyword in ("properties", "$defs") and value:
            members = ",\n".join(
                f"    {one_line(k)}: {one_line(each)}" for k, each in value.items()
            )
            lines.append(f"  {one_line(keyword)}: {{\n{members}\n  }}")
        else:
            lines.append(f"  {one_line(keyword)}: {one_line(value)}")
    return "{\n" + ",\n".join(lines) + "\n}\n"
