"""Reads options of the form FIELD=VALUE, and gives each value the type that its schema expects."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from typing import Annotated, Any

from pydantic import ValidationError
from typer import Exit, Option

from jobshape import REMOVE, Job
from jobshape._cli.diagnostics import printable, quote
from jobshape._cli.terminal import fail, say
from jobshape._queue.rules.correcting import path_of
from jobshape.model._nodes import Node, root_of

SetFields = Annotated[
    list[str] | None,
    Option(
        "--set",
        metavar="FIELD=VALUE",
        help="Set a field, such as tone=formal or tags.0=a; FIELD:=JSON is exact. Repeatable.",
    ),
]

Types = frozenset[str]  # The set is empty if the schema says nothing of the field.

_TYPE_NAMES = {str: "string", bool: "boolean", dict: "object", list: "array", type(None): "null"}


def split(option: str, given: str) -> tuple[str, str, bool]:
    """Return the field, the text and whether that is JSON. No error quotes a possible secret."""
    field, equals, text = given.partition("=")
    if not equals or not field.removesuffix(":"):
        fail(f"write {option} FIELD=VALUE, or {option} FIELD:=JSON")
    return field.removesuffix(":"), text, field.endswith(":")


def parse_json(name: str, text: str) -> Any:
    """Parse an option's JSON, or fail with a message that does not quote it."""
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        fail(f"the value of {name} is not JSON: {error}")


def changes_from(
    job: Job[Any, Any], settings: Sequence[str], removed: Sequence[str] = ()
) -> dict[str, Any]:
    """Return what `--set` and `--unset` ask for, as the `changes` of `App.retry`."""
    pairs = []
    for field, text, is_json in (split("--set", each) for each in settings):
        types = _types_at(root_of(job.schema), tuple(path_of(job, field)))
        pairs.append((field, parse_json(quote(field), text) if is_json else _typed(text, types)))
    # Later items go first, so that each index refers to the list before anything was removed.
    for field in sorted(removed, key=lambda f: [(len(s), s) for s in f.split(".")], reverse=True):
        pairs.append((field, REMOVE))
    changes: dict[str, Any] = {}
    for field, value in pairs:
        if field in changes:
            fail(f"{quote(field)} is given twice")
        changes[field] = value
    return changes


@contextmanager
def listing_errors() -> Iterator[None]:
    """Print each error of an invalid input beside its field, and end the command."""
    try:
        yield
    except ValidationError as error:
        for each in error.errors():
            field = ".".join(map(str, each["loc"])) or "the input"
            say(printable(f"jobshape: {field}: {each['msg']}"), aside=True)
        raise Exit(1) from None


def _typed(text: str, types: Types) -> Any:
    """Read text as JSON if the field can hold that value, and otherwise leave it as text."""
    with suppress(ValueError, RecursionError):
        value = json.loads(text)
        if not isinstance(value, str) and ("string" not in types or _type_name(value) in types):
            return value
    return text


def _type_name(value: Any) -> str:
    return _TYPE_NAMES.get(type(value), "number")


@cache
def _types_at(node: Node, path: tuple[str, ...]) -> Types:
    """Return the JSON types that a subschema may allow at a path."""
    found: list[Types]
    if path:
        items = node.for_item(int(path[0])) if re.fullmatch("[0-9]{1,9}", path[0]) else ()
        found = [_types_at(each, path[1:]) for each in items or node.for_property(path[0])]
    else:
        named = frozenset("number" if name == "integer" else name for name in node.types)
        found = [named, frozenset(map(_type_name, node.values or ()))]
    found += (_types_at(each, path) for each in node.always)
    found += (_types_in_any(node.each(keyword), path) for keyword in ("anyOf", "oneOf"))
    if known := [each for each in found if each]:
        return frozenset.intersection(*known)
    return _types_in_any(node.under("then") + node.under("else"), path)


def _types_in_any(branches: Iterable[Node], path: tuple[str, ...]) -> Types:
    return frozenset(name for each in branches for name in _types_at(each, path))
