"""`jobshape import`: a closed JSON Schema from an existing Pydantic model."""

from __future__ import annotations

import json
import sys
from importlib import import_module
from operator import attrgetter
from pathlib import Path
from typing import Any

from jobshape.model._schema import retarget, rewrite
from pydantic import BaseModel, PydanticUndefinedAnnotation, PydanticUserError, RootModel
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import core_schema

from jobshape_gen import names
from jobshape_gen.adopt.pydantic_losses import EMPTY_FACTORIES, find_losses
from jobshape_gen.diagnostics import quote, refuse
from jobshape_gen.load.drafts import KEYWORDS, LATEST
from jobshape_gen.load.sources import job_files
from jobshape_gen.settings import Settings, shown


def import_model(settings: Settings, reference: str, name: str | None) -> tuple[Path, list[str]]:
    """Writes the schema. Returns its path, and what the model does that the schema does not."""
    model = _find_model(settings, reference)
    name = names.snake(name or model.__name__.removesuffix("Input") or model.__name__)
    path = settings.root / settings.schema / f"{name}.schema.json"
    if not name:
        raise refuse(reference, "a job's name needs a letter or digit; give another --name")
    for other in job_files(settings):
        if names.job_name(other.name) == name:
            raise refuse(shown(other), f"the job {quote(name)} exists; give another --name")
    try:
        model.model_rebuild()
        schema = closed_schema(model)
    except (PydanticUserError, PydanticUndefinedAnnotation) as error:
        raise refuse(reference, f"has no JSON Schema: {error.message}") from None
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("xb") as file:
        file.write(json.dumps(schema, indent=2, ensure_ascii=False).encode() + b"\n")
    return path, find_losses(model)


def _find_model(settings: Settings, reference: str) -> type[BaseModel]:
    module, _, attribute = reference.partition(":")
    if not module or not attribute:
        raise refuse(reference, "is not a model's address; write it like acme.jobs:SendMail")
    sys.path[:0] = map(str, (Path.cwd(), settings.root, settings.root / "src"))
    try:
        found = attrgetter(attribute)(import_module(module))
    except Exception as error:  # noqa: BLE001 - Importing runs the user's code.
        raise refuse(reference, f"cannot be imported: {type(error).__name__}: {error}") from None
    if not (isinstance(found, type) and issubclass(found, BaseModel)) or issubclass(
        found, RootModel
    ):
        raise refuse(reference, "is not a Pydantic 2 model with fields; name a BaseModel subclass")
    return found


def closed_schema(model: type[BaseModel]) -> dict[str, Any]:
    schema = model.model_json_schema(schema_generator=_Closed)
    if own := schema.pop("$ref", None):  # A recursive model's root is only a reference.
        schema = schema["$defs"].pop(own.rpartition("/")[2]) | schema
        schema = retarget(schema, lambda ref: "#" if ref == own else ref)
    definitions = schema.pop("$defs", {})

    def tidy(each: dict[str, Any]) -> dict[str, Any]:
        # Pydantic cannot pick a branch without its tag, even one that has a default.
        tag = each.get("discriminator")
        if isinstance(tag, dict):
            for branch in each.get("oneOf", ()):
                target = definitions.get(branch.get("$ref", "").rpartition("/")[2], {})
                if "properties" in target and tag["propertyName"] not in target.get("required", ()):
                    target["required"] = [tag["propertyName"], *target.get("required", ())]
        if each.get("format") in {f"uuid{version}" for version in range(1, 9)}:
            each |= {"format": "uuid", "pattern": f"^.{{14}}{each['format'][-1]}"}
        return {k: v for k, v in each.items() if k in KEYWORDS or k.startswith("x-")}

    rewrite({**schema, "$defs": dict(definitions)}, tidy)  # Completes the definitions.
    head = {"$schema": LATEST.uri, "x-job": {"version": 1}}
    tidied: dict[str, Any] = rewrite(schema | ({"$defs": definitions} if definitions else {}), tidy)
    return head | tidied


class _Closed(GenerateJsonSchema):
    ignored_warning_kinds = {"skipped-choice", "non-serializable-default"}  # noqa: RUF012

    def sort(self, value: JsonSchemaValue, parent_key: str | None = None) -> JsonSchemaValue:
        return value

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def handle_invalid_for_json_schema(self, schema: Any, error_info: str) -> JsonSchemaValue:
        return {}

    def get_default_value(self, schema: core_schema.WithDefaultSchema) -> Any:
        factory: Any = schema.get("default_factory")
        return factory() if factory in EMPTY_FACTORIES else super().get_default_value(schema)

    def generate_inner(self, schema: Any) -> JsonSchemaValue:
        generated = super().generate_inner(schema)
        if schema["type"] in ("model", "dataclass", "typed-dict") and not schema.get("root_model"):
            self.resolve_ref_schema(generated)["additionalProperties"] = False
        return generated
