"""openapi.json: each job's source schema as OpenAPI 3.1 components."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import Any

from jobshape.model._schema import retarget

from jobshape_gen.description import JobDescription
from jobshape_gen.names import ascii_name


def emit_openapi(jobs: Sequence[JobDescription], stamp: str) -> str:
    document = {
        "x-generated": stamp,
        "openapi": "3.1.0",
        "info": {"title": "Jobs", "version": "1"},
        "paths": {},
        "components": {"schemas": {k: v for job in jobs for k, v in _components(job).items()}},
    }
    return json.dumps(document, ensure_ascii=False, indent=2) + "\n"


def _components(job: JobDescription) -> dict[str, Any]:
    """Definitions carry their job's name, so that a change to one job renames none of another's."""
    name = ascii_name(job.input_name)

    def component(ref: str) -> str:
        return "#/components/schemas/" + ref.replace("#/$defs/", f"{name}.").replace("#", name)

    schema = retarget(job.schema, component)
    del schema["$schema"]
    definitions = schema.pop("$defs", {})
    return {name: schema} | {f"{name}.{key}": each for key, each in definitions.items()}
