"""Counts the right verdicts of datamodel-code-generator's models on the files of `make corpus`.

Run it as `python -m benchmarks.verdicts a.jsonl b.jsonl`. If no model can be generated from a
schema, each of that schema's inputs counts as wrong.
"""

import json
import sys
import warnings
from pathlib import Path
from types import ModuleType
from typing import Any

from datamodel_code_generator import DataModelType, InputFileType, generate
from pydantic import BaseModel

COMMON: dict[str, Any] = {
    "input_file_type": InputFileType.JsonSchema,
    "output_model_type": DataModelType.PydanticV2BaseModel,
    "class_name": "Input",
    "formatters": [],
    "allow_remote_refs": False,
}
SETTINGS: dict[str, dict[str, Any]] = {
    "default settings": {},
    "newest preset, schema validators and strict types": {
        "preset": "standard-py311-20261225",
        "target_python_version": "3.11",
        "generate_schema_validators": True,
        "strict_nullable": True,
        "strict_types": ["str", "int", "float", "bool"],
    },
}


def model_of(schema: Any, settings: dict[str, Any]) -> type[BaseModel]:
    code = generate(json.dumps(schema), **COMMON, **settings)
    # Pydantic resolves a model's annotations in the module that `sys.modules` has under its name.
    module = sys.modules["peer_models"] = ModuleType("peer_models")
    exec(str(code), vars(module))  # noqa: S102
    model: type[BaseModel] = module.Input
    return model


def accepts(model: type[BaseModel], text: str) -> bool:
    try:
        model.model_validate_json(text)
    except Exception:  # noqa: BLE001
        return False
    return True


def right_verdicts(case: dict[str, Any], settings: dict[str, Any]) -> int:
    try:
        model = model_of(case["schema"], settings)
    except Exception:  # noqa: BLE001
        return 0
    accepted = sum(accepts(model, text) for text in case["valid"])
    return accepted + sum(not accepts(model, text) for text in case["invalid"])


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for path in map(Path, sys.argv[1:]):
        cases = [json.loads(line) for line in path.read_bytes().splitlines()]
        total = sum(len(case["valid"]) + len(case["invalid"]) for case in cases)
        for name, settings in SETTINGS.items():
            right = sum(right_verdicts(case, settings) for case in cases)
            print(f"{path.name}, {name}: {right:,} of {total:,}", flush=True)
