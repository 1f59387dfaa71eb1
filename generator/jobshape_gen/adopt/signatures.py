"""Finds the function behind a queue's task, and turns its parameters into a dataclass's fields."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable
from dataclasses import field, make_dataclass
from types import SimpleNamespace, UnionType
from typing import Annotated, Any, Union, get_args, get_origin, get_type_hints

from jobshape.codegen import is_credential
from pydantic import Field, SecretStr
from pydantic.fields import FieldInfo
from typing_extensions import Format

from jobshape_gen.diagnostics import file_error

_VARIADIC = {inspect.Parameter.VAR_POSITIONAL: "*", inspect.Parameter.VAR_KEYWORD: "**"}


def task_function(found: Any) -> Callable[..., Any] | None:
    """Return the function that a task runs, or None if `found` is neither a task nor a function.

    Tasks are recognised by their attributes, so that no queue's library has to be installed. RQ's
    decorator returns the function itself.
    """
    if hasattr(found, "apply_async") and hasattr(found, "run"):  # Celery
        found = found.run
    elif hasattr(found, "send_with_options"):  # Dramatiq, whose class-based actors have `perform`
        found = getattr(found, "perform", None) or found.fn
    return found if callable(found) and inspect.isroutine(inspect.unwrap(found)) else None


def parameters_as_class(
    function: Callable[..., Any], name: str, reference: str
) -> tuple[type, list[str]]:
    """Build a dataclass called `name` that has one field for each of a function's parameters.

    Returns:
        The dataclass, and a "name.parameter: loss" line for each thing that it leaves out.

    Raises:
        DiagnosticError: The function's parameters cannot be read.
    """
    try:
        parameters = list(_signature(function, Format.FORWARDREF).parameters.values())
        as_written = _signature(function, Format.STRING).parameters
    except (NameError, TypeError, ValueError) as error:
        raise file_error(reference, f"has no signature that can be read: {error}") from None
    # A bound method's signature has no `self`, but that of a method taken from its class does.
    if parameters and parameters[0].name in ("self", "cls"):
        del parameters[0]
    if parameters and all(each.kind in _VARIADIC for each in parameters):
        remedy = "if a decorator hides them, give it functools.wraps; or else use --samples"
        raise file_error(reference, f"has no named parameters; {remedy}")

    namespace = getattr(inspect.unwrap(function), "__globals__", {})
    fields, losses = [], list[str]()
    for each in parameters:
        if each.kind in _VARIADIC:
            stars = _VARIADIC[each.kind]
            losses.append(f"{name}: {stars}{each.name}; only the named parameters are accepted")
            continue
        annotation, loss = _annotation(each, as_written[each.name].annotation, namespace)
        losses += [f"{name}.{each.name}: {loss}"] if loss else []
        fields.append((each.name, annotation, _default(each)))
    # Without an `__init__`, a required field may follow one with a default. `kw_only` allows that
    # too, but then Pydantic moves the fields that have defaults to the front.
    return make_dataclass(name, fields, init=False), losses


def call_signature(function: Callable[..., Any]) -> inspect.Signature:
    """Return a function's signature, without evaluating its annotations."""
    return _signature(function, Format.STRING)


def _signature(function: Callable[..., Any], form: Format) -> inspect.Signature:
    """Read a signature whose annotations may use names that do not exist at run time."""
    if sys.version_info >= (3, 14):
        return inspect.signature(function, annotation_format=form)
    return inspect.signature(function)


def _annotation(
    parameter: inspect.Parameter, written: object, namespace: dict[str, Any]
) -> tuple[Any, str | None]:
    """Return a parameter's type, or else Any and a note on why the type is not known."""
    if parameter.annotation is parameter.empty:
        return Any, "no type is declared, so any value is accepted"
    # Each annotation is resolved alone, so that a name which is imported only under TYPE_CHECKING
    # does not cost the other parameters their types.
    holder = SimpleNamespace(__annotations__={"value": parameter.annotation})
    try:
        annotation = get_type_hints(holder, namespace, include_extras=True)["value"]
    except Exception:  # noqa: BLE001 - An annotation may be any expression.
        return Any, f"the type {written}, which cannot be resolved at run time"
    return (_or_none(annotation) if parameter.default is None else annotation), None


def _or_none(annotation: Any) -> Any:
    """Allow None, as `limit: int = None` does although its annotation does not say so."""
    inner = get_args(annotation)[0] if get_origin(annotation) is Annotated else annotation
    if inner in (Any, type(None)) or type(None) in (get_args(inner) if _is_union(inner) else ()):
        return annotation
    return annotation | None


def _is_union(annotation: Any) -> bool:
    return get_origin(annotation) in (Union, UnionType)


def _default(parameter: inspect.Parameter) -> Any:
    default = parameter.default
    if default is parameter.empty:
        return field()
    # Such a default often comes from the environment, and must not reach a committed file.
    if default and isinstance(default, str | bytes) and is_credential(parameter.name):
        default = SecretStr("")
    return field(default=default if isinstance(default, FieldInfo) else Field(default=default))
