"""Checks exported packages against schemas with known valid and invalid inputs."""

import json
import re
from types import NoneType, UnionType
from typing import Any, ForwardRef, Literal, NotRequired, Union, get_args, get_origin

from jobshape.model._properties import declared_properties
from jobshape_gen.packages import open_package
from pydantic import BaseModel, ValidationError
from typing_extensions import get_type_hints, is_typeddict

from support import compilers
from support.exactness import same_json


def export(project, name, *options):
    """Export the project into a folder of that name, and return a function that imports from it."""
    result = project.run("export", name, "--name", name, *options)
    assert result.exit_code == 0, result.output
    return open_package(project.root / name / name)


def _outcome(read, given):
    """Return a model's class name and dump, or else the errors that rejected the input."""
    try:
        model = read(given)
    except ValidationError as error:
        return error.errors()
    return type(model).__name__, model.model_dump_json(), model.with_defaults().model_dump_json()


def check_exported_models(project, cases, report):
    """Check that exported models give the right verdicts, and the generated ones' exact results."""
    load = export(project, "exported_models")
    for number, case in enumerate(cases):
        own = project.storage(f"case{number}").model
        exported = getattr(load(f"case{number}.models"), own.__name__)
        for text in case.valid + case.invalid:
            ours, theirs = (
                [
                    _outcome(m.model_validate_json, text),
                    _outcome(m.model_validate, json.loads(text)),
                ]
                for m in (own, exported)
            )
            is_right = all(isinstance(each, tuple) == (text in case.valid) for each in theirs)
            report.record("same result when exported", is_right and ours == theirs, case, text)


def has_type(value, annotation, module):
    """Return whether parsed JSON has a type from a module of TypedDicts."""
    if isinstance(annotation, str | ForwardRef):
        annotation = eval(getattr(annotation, "__forward_arg__", annotation), vars(module))
    origin, arguments = get_origin(annotation), get_args(annotation)
    if annotation is Any:
        return True
    if origin is NotRequired:
        return has_type(value, arguments[0], module)
    if origin in (Union, UnionType):
        return any(has_type(value, each, module) for each in arguments)
    if origin is Literal:
        return any(same_json(value, each) for each in arguments)
    if origin in (list, dict):
        items = value.values() if isinstance(value, dict) else value
        return isinstance(value, origin) and all(has_type(i, arguments[-1], module) for i in items)
    if is_typeddict(annotation):
        keys = get_type_hints(annotation, vars(module), include_extras=True)
        required = {key for key, each in keys.items() if get_origin(each) is not NotRequired}
        return (
            isinstance(value, dict)
            and required <= value.keys()
            and (annotation.__extra_items__ is Any or value.keys() <= keys.keys())
            and all(has_type(value[key], keys[key], module) for key in keys.keys() & value.keys())
        )
    return type(value) in {float: (int, float), None: (NoneType,)}.get(annotation, (annotation,))


def _parsed(text):
    """Parse JSON, reading 4.0 as the integer that JSON Schema takes it for."""
    return json.loads(
        text, parse_float=lambda n: int(float(n)) if float(n).is_integer() else float(n)
    )


def _typed_keys(model):
    """Return a model's wire names, except an empty one and those that allow no value at all."""
    return {
        wire
        for wire, member in declared_properties(model).by_wire.items()
        if wire and (member.annotation is not NoneType or member.nullable)
    }


def class_keys(module):
    """Map each public class in a module of models or TypedDicts to the keys that it declares."""
    classes = {
        name: each
        for name, each in vars(module).items()
        if isinstance(each, type) and each.__module__ == module.__name__ and name[0] != "_"
    }
    return {
        name: _typed_keys(each) if issubclass(each, BaseModel) else set(each.__annotations__)
        for name, each in classes.items()
    }


def check_typed_dicts(project, cases, report):
    """Check that each valid input has its TypedDict's type, at run time and for both checkers."""
    load = export(project, "exported_types", "--types-only")
    lines, owners = [], {}
    for number, case in enumerate(cases):
        module, name = load(f"case{number}.models"), f"Case{number}Input"
        same = class_keys(module) == class_keys(project.module(f"case{number}.models"))
        report.record("TypedDicts have the models' names and keys", same, case)
        lines.append(f"from exported_types.case{number}.models import {name}")
        for text in case.valid:
            data = _parsed(text)
            fits = has_type(data, getattr(module, name), module)
            report.record("fits its TypedDict", fits, case, text)
            lines.append(f"input{len(lines)}: {name} = {data!r}")
            owners[len(lines)] = case, text
    folder = project.write("exported_types/inputs.py", "\n".join(lines)).parent

    output = compilers.pyright(folder, "inputs.py", "exported_types")
    errors = {int(n): e for n, e in re.findall(r"^inputs\.py:(\d+): (.*)", output, re.MULTILINE)}
    for line, (case, text) in owners.items():
        report.record(
            "type-checks under pyright", line not in errors, case, f"{errors.get(line)} {text}"
        )
    if others := re.findall(r"^(?!inputs\.py:).+", output, re.MULTILINE):
        report.failures.append(f"pyright: {others[:20]}")
    if output := compilers.mypy(folder, "exported_types"):
        report.failures.append(f"mypy: {output[:4000]}")
