"""Recognises a job file that only holds a schema somewhere inside, such as an OpenAPI document."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from typing import Any
from urllib.parse import quote as escape

from jobshape.codegen import pointer_below

from jobshape_gen.diagnostics import Diagnostic
from jobshape_gen.load.documents import Location
from jobshape_gen.load.drafts import ANNOTATIONS, CONTAINERS, KEYWORDS, LATEST, draft_named
from jobshape_gen.load.typos import intended_words

_API_DOCUMENTS = {"asyncapi": "AsyncAPI", "openapi": "OpenAPI", "swagger": "OpenAPI"}
# These keywords say nothing about an object's properties, or are common words in other formats.
_NOT_RULES = {"$id", "$schema", "format", "id", "type", *ANNOTATIONS, *CONTAINERS}
_MAX_LISTED = 5


def wrapped_schemas(root: Location) -> list[Location]:
    """List the object schemas inside a file that has no rules of its own, the likeliest first."""
    top = root.value
    if not isinstance(top, dict) or isinstance(top.get("properties"), dict):
        return []
    rules = top.keys() & KEYWORDS - _NOT_RULES
    if any(
        isinstance(top[key], dict) or LATEST.metaschema.is_valid({key: top[key]}) for key in rules
    ):
        return []
    keys = [key for key in top if key not in ANNOTATIONS and key != "x-job"]
    if top.get("type") == "object":
        # The file is a schema for any object, unless a key of another format holds the real one.
        keys = [
            key
            for key in keys
            if key not in KEYWORDS and key[:2] != "x-" and not intended_words(key, KEYWORDS)
        ]
    inner = [each for key in keys for each in _object_schemas(root / key, top[key])]
    # The schema that is meant is likely to have a name, and not to be a part of another.
    parts = set(re.findall(r'"\$ref": "([^"]*)"', json.dumps([each.value for each in inner])))
    named = ("components", *CONTAINERS)
    return sorted(inner, key=lambda each: (each.steps[0] not in named, fragment_of(each) in parts))


def wrapper_error(root: Location) -> Diagnostic | None:
    """Return an error if a job's file is not a schema, but a document that holds some."""
    inner = wrapped_schemas(root)
    is_schema = root.value.keys() & {"$ref", "properties", "type"}
    api = next((name for key, name in _API_DOCUMENTS.items() if key in root.value), None)
    if not inner and (is_schema or not api):
        return None

    what = f"this file is an {api} document" if api else "this file only wraps a schema"
    problem = f"{what}, so the job would accept any object; move the file to a subfolder"
    if not inner:
        return root.error(f"{problem}, and write a job with a $ref to one of its schemas")
    first, *others = inner
    job = {"$ref": f"shared/{root.document.uri.rpartition('/')[2]}{fragment_of(first)}"}
    draft = draft_named(first.value.get("$schema"))
    if draft and draft is not LATEST:
        job = {"$schema": draft.uri, **job}
    message = f"{problem} such as shared/, and write the job as {json.dumps(job)}"
    if others:
        more = len(others) - _MAX_LISTED
        message += f"; it also holds {', '.join(map(fragment_of, others[:_MAX_LISTED]))}"
        message += f" and {more} more" if more > 0 else ""
    return first.error(message)


def fragment_of(location: Location) -> str:
    """Return the part of a `$ref` that points to a location within its file."""
    return "#" + escape(pointer_below("", *location.steps), safe="/$")


def _object_schemas(location: Location, value: Any) -> Iterator[Location]:
    """Yield the outermost values at or below a location that look like schemas of objects."""
    if isinstance(value, list):
        for index, each in enumerate(value):
            yield from _object_schemas(location / index, each)
    elif isinstance(value, dict):
        if _is_object_schema(value):
            yield location
        else:
            for key, each in value.items():
                yield from _object_schemas(location / key, each)


def _is_object_schema(value: dict[str, Any]) -> bool:
    properties = value.get("properties")
    if isinstance(properties, dict) and properties:
        return all(isinstance(each, dict | bool) for each in properties.values())
    has_branches = any(isinstance(value.get(key), list) for key in ("allOf", "anyOf", "oneOf"))
    return has_branches or value.get("type") == "object"
