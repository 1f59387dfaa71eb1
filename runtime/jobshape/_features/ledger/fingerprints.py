"""The digests by which a ledger knows keys and records. Changing one breaks stored ledgers."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import fields, is_dataclass
from typing import Any

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from jobshape._queue.rules.requests import short_digest
from jobshape._records import Target
from jobshape.model._wire import TOO_DEEP, properties_of, to_wire


def ledger_of(job: str, scope: str, target: Target) -> str:
    """Return the id of the ledger for one job, scope and target."""
    return short_digest(job, scope, target)


def wire_form(value: object, what: str) -> Any:
    """Return a value as plain JSON data, or raise a ValueError that calls it `what`."""
    wire, errors = to_wire(value)
    if errors and errors != [TOO_DEEP]:
        wire, errors = to_wire(_plain(value))
    if errors:
        where = "".join(f"[{step!r}]" for step in errors[0].path)
        raise ValueError(errors[0].message.replace("Input", f"{what}{where}", 1))
    return wire


def _plain(value: Any) -> Any:
    """Convert a value as Pydantic would for JSON, but sort sets and reveal secret values."""
    if isinstance(value, BaseModel):
        value = properties_of(value)
    elif is_dataclass(value):
        value = {field.name: getattr(value, field.name) for field in fields(value)}
    if isinstance(value, Mapping):
        return {str(key): _plain(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    if isinstance(value, set | frozenset):
        return sorted(map(_plain, value), key=repr)
    if hasattr(value, "get_secret_value"):
        return _plain(value.get_secret_value())
    if isinstance(value, Iterator):  # Reading it would leave nothing to send.
        return value
    wire, errors = to_wire(value)
    with suppress(ValueError):
        return to_jsonable_python(value) if errors else wire
    return value


def identify(key: object, record: object, volatile: str | Collection[str]) -> tuple[str, str]:
    """Return the key's digest, and the record's fingerprint without its volatile fields."""
    name, content = wire_form(key, "The key"), wire_form(record, "The record")
    if type(name) not in (str, int) or name == "":
        raise ValueError(f"The key should be an integer, or text that is not empty, not {key!r}")
    for path in [volatile] if isinstance(volatile, str) else volatile:
        _remove(content, path)
    return short_digest(str(name)), short_digest(content)


def _remove(value: Any, path: str) -> None:
    """Delete a dotted path from a value. A path leads into objects and into each item of a list."""
    if isinstance(value, list):
        for item in value:
            _remove(item, path)
    elif isinstance(value, dict):
        name, _, rest = path.partition(".")
        if path in value:
            del value[path]
        elif rest:
            _remove(value.get(name), rest)
