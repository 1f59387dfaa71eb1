"""Builds a project from a seed: jobs of ten fields each, which share 30 definitions."""

import json
from pathlib import Path
from random import Random
from typing import Any

from benchmarks.schemas import ORDER, write_project

FIELDS_PER_JOB, SHARED_PER_JOB = 10, 4
_SCALARS = [each for each in ORDER["properties"].values() if each.get("type") != "object"]


def write_shop(folder: Path, jobs: int, seed: int = 0) -> Path:
    """Write the schemas of a project with this many jobs, and return its root."""
    random = Random(seed)
    definitions: dict[str, dict[str, Any]] = {}
    for number in range(5):
        values = [f"value_{number}_{each}" for each in range(random.randint(3, 8))]
        definitions[f"kind{number}"] = {"description": f"Kind {number}.", "enum": values}
        code = {"type": "string", "pattern": f"^[A-Z]{{{number + 2}}}-[0-9]+$"}
        definitions[f"code{number}"] = {"description": f"Code {number}.", **code}
    simple = list(definitions)
    for number in range(20):
        fields = _fields(random, random.randint(2, 5), random.sample(simple, 1), "")
        definitions[f"thing{number}"] = _object(random, f"Thing {number}.", fields)

    schemas = {}
    for number in range(jobs):
        shared = random.sample(list(definitions), SHARED_PER_JOB)
        fields = _fields(random, FIELDS_PER_JOB - SHARED_PER_JOB, shared, "shared/")
        schemas[f"job{number}"] = _object(random, f"Does the work of job {number}.", fields)
    write_project(folder, schemas)
    (folder / "schema" / "shared").mkdir(exist_ok=True)
    for name, schema in definitions.items():
        (folder / "schema" / "shared" / f"{name}.json").write_text(json.dumps(schema, indent=2))
    return folder


def _fields(random: Random, count: int, shared: list[str], prefix: str) -> dict[str, Any]:
    kinds = random.sample(range(len(_SCALARS)), count)
    own = {f"field{kind}_{random.randrange(100)}": _SCALARS[kind] for kind in kinds}
    return own | {name: {"$ref": f"{prefix}{name}.json"} for name in shared}


def _object(random: Random, description: str, fields: dict[str, Any]) -> dict[str, Any]:
    return {
        "description": description,
        "type": "object",
        "properties": fields,
        "required": random.sample(list(fields), len(fields) // 2),
        "additionalProperties": False,
    }
