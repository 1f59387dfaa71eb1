"""Checks one schema object, and keeps the keywords of it that are sound and have an effect."""

from __future__ import annotations

from typing import Any

from jobshape.model._faults import Fault, find_faults, follow
from jobshape.model._schema import OLDER_DRAFT, matcher

from jobshape_gen.diagnostics import Diagnostic, did_you_mean, quote
from jobshape_gen.load.documents import Place
from jobshape_gen.load.drafts import ANNOTATIONS, CONTAINERS, KEYWORDS, LATEST, Draft, subschemas

_TYPES = ("array", "boolean", "integer", "null", "number", "object", "string")
_TYPE_HINTS = {
    "bool": "boolean",
    "dict": "object",
    "float": "number",
    "int": "integer",
    "list": "array",
    "str": "string",
}


def sound_keywords(place: Place, draft: Draft, found: list[Diagnostic]) -> dict[str, Any]:
    """A faulty keyword is reported and left out, so that the rest can still be checked."""
    schema: dict[str, Any] = place.value
    faulty = set()
    for fault in _metaschema_faults(schema, draft):
        found.append(place.below(fault.path).fault(_explain(fault, schema, draft)))
        faulty.add(fault.path[0] if fault.path else "")
    for steps, pattern in _patterns(schema):
        if not _is_regex(pattern):
            message = f"{quote(pattern)} is not a regular expression; use ECMA-262 syntax"
            found.append(place.below(steps).fault(message))
            faulty.add(steps[0])

    kept = {}
    alone = draft.ref_stands_alone and "$ref" in schema
    for keyword, value in schema.items():
        if keyword in faulty or keyword == OLDER_DRAFT:
            continue
        if keyword not in draft.keywords:
            if doubt := _doubt(keyword, value, draft):
                found.append((place / keyword).warning(doubt))
            elif keyword.startswith("x-"):
                kept[keyword] = value
        elif keyword in ANNOTATIONS and not LATEST.metaschema.is_valid({keyword: value}):
            found.append(
                (place / keyword).warning(f"{keyword} has the wrong type, so it is ignored")
            )
        elif not alone or keyword in {"$ref", "$schema", *ANNOTATIONS, *CONTAINERS}:
            kept[keyword] = value
        elif keyword not in ("type", draft.id_keyword):
            message = f"{draft.name} ignores {keyword} beside $ref; put the $ref in an allOf"
            found.append((place / keyword).warning(message))

    name = kept.get("format")
    if name is not None and name not in draft.formats:
        if name in LATEST.formats:
            del kept["format"]
            message = f"{draft.name} does not check the format {quote(name)}; name a newer $schema"
            found.append((place / "format").warning(message))
        elif guess := did_you_mean(name, draft.formats, cutoff=0.8):
            found.append((place / "format").warning(f"{quote(name)} is not a format; {guess}"))
    return kept


def _metaschema_faults(schema: dict[str, Any], draft: Draft) -> list[Fault]:
    """Of this object alone: each subschema gets its own turn."""
    shallow = dict(schema)
    for keyword, value in schema.items():
        for steps, _ in subschemas(keyword, value):
            if not steps:
                shallow[keyword] = {}
                break
            if shallow[keyword] is value:
                shallow[keyword] = value.copy()
            shallow[keyword][steps[0]] = {}
    if draft.metaschema.is_valid(shallow):
        return []
    return list({each.path: each for each in find_faults(draft.metaschema, shallow)}.values())


def _explain(fault: Fault, schema: dict[str, Any], draft: Draft) -> str:
    keyword, value = fault.path[0] if fault.path else "", follow(schema, fault.path)[1]
    if fault.kind == "missing":
        return f"{draft.name} needs {fault.path[-1]} here, beside its exclusive flag; add it"
    if keyword == "type" and isinstance(value, str):
        remedy = did_you_mean(
            _TYPE_HINTS.get(value, value), _TYPES, f"use one of {', '.join(_TYPES)}"
        )
        return f"{quote(value)} is not a type; {remedy}"
    if keyword == "type" and value is None:
        return 'null is not a type; write "null" in quotes'
    if keyword == "$ref" and value is None:
        return "$ref is empty, since # starts a comment in YAML; put the reference in quotes"
    if keyword == "required" and isinstance(value, bool) and len(fault.path) == 1:
        return 'required is a list of names; move this name into the enclosing object\'s "required"'
    if keyword == "items" and isinstance(value, list) and draft is LATEST:
        return 'items is one schema in 2020-12; did you mean "prefixItems"?'
    rule = fault.message.replace("Input", "it", 1)
    return f"{quote(value)} is not valid for {keyword} in {draft.name}: {rule}; correct the value"


def _doubt(keyword: str, value: Any, draft: Draft) -> str | None:
    """Why an unknown keyword looks like a mistake."""
    if keyword in KEYWORDS:
        if keyword in ("id", "$id"):
            return None
        return f"{quote(keyword)} has no effect in {draft.name}; name the $schema that you mean"
    if keyword == "nullable" and value is True:
        return '"nullable" is not a keyword; add "null" to the type'
    if keyword == "x-job" or (keyword.startswith("x-") and not keyword.lower().startswith("x-job")):
        return None
    guess = did_you_mean(keyword, {*draft.keywords, "x-job"}, cutoff=0.8)
    return f"{quote(keyword)} is not a keyword; {guess}" if guess else None


def _patterns(schema: dict[str, Any]) -> list[tuple[tuple[str, ...], str]]:
    patterns: list[tuple[tuple[str, ...], str]] = []
    if isinstance(schema.get("pattern"), str):
        patterns.append((("pattern",), schema["pattern"]))
    if isinstance(schema.get("patternProperties"), dict):
        patterns += ((("patternProperties", each), each) for each in schema["patternProperties"])
    return patterns


def _is_regex(pattern: str) -> bool:
    try:
        matcher(pattern)
    except ValueError:
        return False
    return True
