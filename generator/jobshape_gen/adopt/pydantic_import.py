"""Implements `jobshape import`, which writes a closed JSON Schema from a Pydantic model."""

from __future__ import annotations

import json
from pathlib import Path

from pydantic import BaseModel, PydanticUndefinedAnnotation, PydanticUserError, RootModel

from jobshape_gen import names
from jobshape_gen.adopt.pydantic_keywords import closed_schema
from jobshape_gen.adopt.pydantic_losses import find_losses
from jobshape_gen.diagnostics import file_error, quote
from jobshape_gen.load.sources import job_files
from jobshape_gen.packages import import_object
from jobshape_gen.settings import Settings, display_path


def import_model(settings: Settings, reference: str, name: str | None) -> tuple[Path, list[str]]:
    """Write a schema file for an existing Pydantic model.

    Args:
        settings: The project's settings.
        reference: The model, as `module:Class`.
        name: The job's name, or None to derive it from the class's name.

    Returns:
        The new file's path, and a list of what the model does that the schema does not.

    Raises:
        DiagnosticError: The model cannot be imported or converted, or the job already exists.
    """
    model = _find_model(settings, reference)
    name = names.snake(name or model.__name__.removesuffix("Input") or model.__name__)
    path = settings.root / settings.schema / f"{name}.schema.json"
    if not name:
        raise file_error(reference, "a job's name needs a letter or digit; give another --name")
    for other in job_files(settings):
        if names.job_name(other.name) == name:
            raise file_error(
                display_path(other), f"the job {quote(name)} exists; give another --name"
            )
    try:
        model.model_rebuild()
        schema, left_out = closed_schema(model)
    except (PydanticUserError, PydanticUndefinedAnnotation) as error:
        raise file_error(reference, f"has no JSON Schema: {error.message}") from None
    losses = list(dict.fromkeys([*find_losses(model), *left_out]))
    text = json.dumps(schema, indent=2, ensure_ascii=False).encode() + b"\n"
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("xb") as file:
        file.write(text)
    return path, losses


def _find_model(settings: Settings, reference: str) -> type[BaseModel]:
    module, _, attribute = reference.partition(":")
    if not module or not attribute:
        raise file_error(reference, "is not a model's address; write it like acme.jobs:SendMail")
    found = import_object(settings, module, attribute)
    if not (isinstance(found, type) and issubclass(found, BaseModel)) or issubclass(
        found, RootModel
    ):
        raise file_error(
            reference, "is not a Pydantic 2 model with fields; name a BaseModel subclass"
        )
    return found
