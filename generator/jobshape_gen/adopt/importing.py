"""Implements `jobshape import`, which writes a job's schema from Python code or sample inputs."""

from __future__ import annotations

import inspect
import json
from collections.abc import Sequence
from dataclasses import is_dataclass
from pathlib import Path
from typing import Any, NewType
from unittest.mock import patch

from pydantic import (
    BaseModel,
    ConfigDict,
    PydanticUndefinedAnnotation,
    PydanticUserError,
    RootModel,
    TypeAdapter,
)
from typing_extensions import is_typeddict

from jobshape_gen import names
from jobshape_gen.adopt.pydantic_keywords import closed_schema
from jobshape_gen.adopt.pydantic_losses import find_losses
from jobshape_gen.adopt.samples import schema_of_samples
from jobshape_gen.adopt.signatures import parameters_as_class, task_function
from jobshape_gen.diagnostics import file_error, quote
from jobshape_gen.load.drafts import LATEST
from jobshape_gen.load.job_files import job_files, new_job_file
from jobshape_gen.packages import import_object
from jobshape_gen.settings import Settings, display_path

_IMPORTABLE = "a function, a task, a dataclass, a TypedDict or a Pydantic 2 model with fields"


def import_code(settings: Settings, reference: str, name: str | None) -> tuple[Path, list[str]]:
    """Write a schema file for a function's parameters, a dataclass, a TypedDict or a model.

    Args:
        settings: The project's settings.
        reference: The function or class, as `module:name`.
        name: The job's name, or None to derive it from `reference`.

    Returns:
        The new file's path, and a list of what the code does that the schema does not.

    Raises:
        DiagnosticError: The code cannot be imported or converted, or the job already exists.
    """
    module, _, attribute = reference.partition(":")
    if not module or not attribute:
        raise file_error(reference, "is not an address; write it like acme.jobs:send_mail")
    found: Any = import_object(settings, module, attribute)
    label = found.__name__ if _has_fields(found) else attribute.rpartition(".")[2]
    schema, losses = schema_of_code(found, label, reference)
    path = _new_schema_path(settings, name or label.removesuffix("Input") or label, reference)
    write_schema(path, schema)
    return path, losses


def schema_of_code(found: Any, label: str, reference: str) -> tuple[dict[str, Any], list[str]]:
    """Return the schema of a class or of a function's parameters, and what it leaves out.

    Args:
        found: The class, function or task.
        label: What the losses call a function.
        reference: What an error calls `found`.

    Raises:
        DiagnosticError: The code cannot be converted.
    """
    losses: list[str] = []
    description = None
    if _has_fields(found):
        cls = found
    elif function := task_function(found):
        cls, losses = parameters_as_class(function, label, reference)
        description = inspect.cleandoc(function.__doc__ or "").partition("\n\n")[0]
    else:
        raise file_error(reference, f"is not {_IMPORTABLE}")
    try:
        adapter = _adapter(cls)
        schema, left_out = closed_schema(adapter, cls.__name__)
    except (PydanticUserError, PydanticUndefinedAnnotation) as error:
        raise file_error(reference, f"has no JSON Schema: {error.message}") from None
    except Exception as error:  # noqa: BLE001 - Building a schema runs the user's hooks.
        message = f"has no JSON Schema: {type(error).__name__}: {error}"
        raise file_error(reference, message) from None
    if description is not None:  # A function's schema would have the stand-in class's prose.
        rest = {k: v for k, v in schema.items() if k not in ("description", "title")}
        schema = ({"description": description} if description else {}) | rest
    return schema, list(dict.fromkeys([*losses, *find_losses(adapter, cls.__name__), *left_out]))


def import_samples(settings: Settings, files: Sequence[str], name: str) -> tuple[Path, list[str]]:
    """Write a schema file that accepts all the inputs in some files.

    Returns:
        The new file's path, and notes on the places where the samples say too little.

    Raises:
        DiagnosticError: A file holds something other than inputs, or the job already exists.
    """
    path = _new_schema_path(settings, name, "--name")
    schema, notes = schema_of_samples(files, settings.max_input_bytes)
    write_schema(path, schema)
    return path, notes


def _has_fields(found: object) -> bool:
    if not isinstance(found, type) or issubclass(found, RootModel):
        return False
    return issubclass(found, BaseModel) or is_dataclass(found) or is_typeddict(found)


def _adapter(cls: Any) -> TypeAdapter[Any]:
    """Have Pydantic read a class. A field's type that it does not know becomes a listed loss."""
    # Before Python 3.12, Pydantic rejects `typing.TypedDict` because it cannot see a base class's
    # settings. The fields are all there, and users should not have to edit code to import it.
    with patch("pydantic._internal._generate_schema._SUPPORTS_TYPEDDICT", True, create=True):
        if issubclass(cls, BaseModel):
            cls.model_rebuild()
            return TypeAdapter(cls)
        # TypeAdapter takes no settings for a dataclass or TypedDict, but does for a NewType of one.
        config = ConfigDict(arbitrary_types_allowed=True)
        new_type: Any = NewType
        adapter: TypeAdapter[Any] = TypeAdapter(new_type(cls.__name__, cls), config=config)
        adapter.rebuild()
        return adapter


def _new_schema_path(settings: Settings, name: str, label: str) -> Path:
    if not (name := names.snake(name)):
        raise file_error(label, "a job's name needs a letter or digit; give another --name")
    for other in job_files(settings):
        if names.job_name(other.name) == name:
            raise file_error(
                display_path(other), f"the job {quote(name)} exists; give another --name"
            )
    return new_job_file(settings, name)


def write_schema(path: Path, schema: dict[str, Any]) -> None:
    document = {"$schema": LATEST.uri, "x-job": {"version": 1}} | schema
    write_new(path, json.dumps(document, indent=2, ensure_ascii=False) + "\n")


def write_new(path: Path, text: str) -> None:
    """Write a file that does not exist yet, or raise DiagnosticError."""
    content = text.encode(errors="backslashreplace")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("xb") as file:
            file.write(content)
    except OSError as error:
        raise file_error(display_path(path), f"cannot be written: {error.strerror}") from None
