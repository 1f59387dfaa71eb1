"""Checks the keywords of one schema object, and keeps those that are valid and have an effect."""

from __future__ import annotations

from typing import Any

from jobshape.codegen import OLDER_DRAFT, InputError, follow, matcher, validator_errors

from jobshape_gen.diagnostics import Diagnostic, did_you_mean, quote
from jobshape_gen.load.documents import SUFFIXES, Location
from jobshape_gen.load.drafts import (
    ANNOTATIONS,
    CONTAINERS,
    KEYWORDS,
    LATEST,
    OPENAPI_3_0,
    Draft,
    subschemas,
)
from jobshape_gen.load.openapi import as_json_schema
from jobshape_gen.load.typos import intended_words
from jobshape_gen.load.upgrade_keywords import invalid_upgrade_keywords
from jobshape_gen.load.x_types import ignored_beside_x_type
from jobshape_gen.secret_marks import SECRET_LIST, SECRET_MARK, is_secret

_TYPES = ("array", "boolean", "integer", "null", "number", "object", "string")
_TYPE_HINTS = {
    "bool": "boolean",
    "dict": "object",
    "float": "number",
    "int": "integer",
    "list": "array",
    "str": "string",
}
# These keywords can reject null even if the type allows it.
_RULES_ON_NULL = ("$ref", "allOf", "anyOf", "const", "enum", "oneOf")
_EXCLUSIVE_BOUNDS = {"exclusiveMinimum": "minimum", "exclusiveMaximum": "maximum"}


def valid_keywords(
    location: Location, draft: Draft, diagnostics: list[Diagnostic]
) -> dict[str, Any]:
    """Return the usable keywords of a schema object, and append problems to `diagnostics`.

    An invalid keyword is reported and left out, so that the rest can still be checked.
    """
    schema = as_json_schema(location, diagnostics) if draft is OPENAPI_3_0 else location.value
    invalid: set[str | int] = {*ignored_beside_x_type(location, draft, diagnostics)}
    invalid.update(invalid_upgrade_keywords(location, diagnostics))
    for error in _metaschema_errors(schema, draft):
        diagnostics.append(location.below(error.path).error(_explain(error, schema, draft)))
        invalid.add(error.path[0] if error.path else "")
    for steps, pattern in _patterns(schema):
        if not _is_regex(pattern):
            message = f"{quote(pattern)} is not a regular expression; use ECMA-262 syntax"
            diagnostics.append(location.below(steps).error(message))
            invalid.add(steps[0])

    kept = {}
    alone = draft.ref_stands_alone and "$ref" in schema
    for keyword, value in schema.items():
        if keyword in invalid or keyword == OLDER_DRAFT:
            continue
        if keyword == "writeOnlyProperties":
            kept[SECRET_LIST] = value
        elif keyword not in draft.keywords:
            if warning := _unknown_keyword_warning(keyword, schema, draft):
                diagnostics.append((location / keyword).warning(warning))
            elif keyword.startswith("$") and keyword not in KEYWORDS and len(schema) == 1:
                message = f"{quote(keyword)} is not a keyword, so any value is valid here"
                remedy = "use the file that your own tool builds from this one"
                diagnostics.append((location / keyword).warning(f"{message}; {remedy}"))
            elif keyword.startswith("x-"):
                kept[keyword] = value
        elif keyword in ANNOTATIONS and not LATEST.metaschema.is_valid({keyword: value}):
            diagnostics.append(
                (location / keyword).warning(f"{keyword} has the wrong type, so it is ignored")
            )
        elif not alone or keyword in {"$ref", "$schema", *ANNOTATIONS, *CONTAINERS}:
            kept[keyword] = value
        elif keyword not in ("type", draft.id_keyword) and not is_secret({keyword: value}):
            message = f"{draft.name} ignores {keyword} beside $ref; put the $ref in an allOf"
            diagnostics.append((location / keyword).warning(message))

    name = kept.get("format")
    if name is not None and name not in draft.formats:
        if name in LATEST.formats:
            del kept["format"]
            message = f"{draft.name} does not check the format {quote(name)}; name a newer $schema"
            diagnostics.append((location / "format").warning(message))
        elif guesses := intended_words(name, draft.formats):
            message = f"{quote(name)} is not a format; did you mean {quote(guesses[0])}?"
            diagnostics.append((location / "format").warning(message))
    if is_secret(schema) and not is_secret(kept):
        kept[SECRET_MARK] = True
    return kept


def _metaschema_errors(schema: dict[str, Any], draft: Draft) -> list[InputError]:
    """Validate one schema object against its metaschema, without looking into its subschemas."""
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
    errors = {each.path: each for each in validator_errors(draft.metaschema, shallow)}
    for flag, bound in _EXCLUSIVE_BOUNDS.items():
        # A flag that is invalid itself does not also need its bound.
        if (flag,) in errors and bound not in schema:
            errors.pop((bound,), None)
    return list(errors.values())


def not_a_schema(location: Location) -> Diagnostic:
    """Return the error for a value that stands where a schema should, with a likely remedy."""
    value, remedy = location.value, 'an object, such as {"type": "string"}'
    if isinstance(value, str):
        if location.steps[-2:-1] == ("dependencies",):
            remedy = quote([value])
        elif (name := _TYPE_HINTS.get(value, value)) in _TYPES:
            remedy = quote({"type": name})
        elif value.startswith("#") or value.partition("#")[0].endswith(SUFFIXES):
            remedy = quote({"$ref": value})
    return location.error(f"{quote(value)} is not a schema; write {remedy}")


def _explain(error: InputError, schema: dict[str, Any], draft: Draft) -> str:
    """Turn a metaschema error into a message that suggests a remedy."""
    keyword, value = error.path[0] if error.path else "", follow(schema, error.path)[1]
    if error.kind == "missing":
        return f"{draft.name} needs {error.path[-1]} here, beside its exclusive flag; add it"
    if keyword == "type" and isinstance(value, list):
        value = next((each for each in value if each not in _TYPES), value)
    if keyword in _EXCLUSIVE_BOUNDS:
        bound = _EXCLUSIVE_BOUNDS[str(keyword)]
        if draft.number == 4 and isinstance(value, int | float):
            written = f'"{bound}": {value}, "{keyword}": true'
            return f"{keyword} is a flag in {draft.name}; write {written}"
        if isinstance(value, bool):
            remedy = (
                f'write "{keyword}": {schema[bound]}' if value and bound in schema else "remove it"
            )
            return f"{keyword} is a number in {draft.name}; {remedy}"
    if keyword == "type" and isinstance(value, str):
        remedy = did_you_mean(
            _TYPE_HINTS.get(value, value), _TYPES, f"use one of {', '.join(_TYPES)}"
        )
        return f"{quote(value)} is not a type; {remedy}"
    if keyword == "type" and value is None:
        return 'null is not a type; write "null" in quotes'
    if keyword == "$ref" and value is None:
        return "$ref is empty, since # starts a comment in YAML; put the reference in quotes"
    if keyword == "required" and isinstance(value, bool) and len(error.path) == 1:
        remedy = 'move this name into the enclosing object\'s "required"' if value else "remove it"
        return f"required is a list of names; {remedy}"
    if keyword == "items" and isinstance(value, list) and draft is LATEST:
        return 'items is one schema in 2020-12; did you mean "prefixItems"?'
    rule = error.message.replace("Input", "it", 1)
    return f"{quote(value)} is not valid for {keyword} in {draft.name}: {rule}; correct the value"


def _unknown_keyword_warning(keyword: str, schema: dict[str, Any], draft: Draft) -> str | None:
    """Return a warning if a keyword that the draft does not know looks like a mistake."""
    value = schema[keyword]
    if keyword in KEYWORDS:
        if keyword in ("id", "$id"):
            return None
        return f"{quote(keyword)} has no effect in {draft.name}; name the $schema that you mean"
    if value is None and (name := keyword.partition(":")[0]) in KEYWORDS:
        return f"{quote(keyword)} is read as one key; put an ordinary space after {name}:"
    if keyword == "nullable" and value is True:
        is_plain = "type" in schema and schema.keys().isdisjoint(_RULES_ON_NULL)
        remedy = (
            'add "null" to the type'
            if is_plain
            else 'write {"anyOf": [THE REST, {"type": "null"}]}'
        )
        return f'"nullable" is not a keyword; remove it, and {remedy}'
    if keyword == "x-job" or (keyword.startswith("x-") and not keyword.lower().startswith("x-job")):
        return None
    for guess in intended_words(keyword, {*draft.keywords, "x-job"}):
        if guess.lower() == keyword.lower() or _could_be_value_of(guess, value, draft):
            return f"{quote(keyword)} is not a keyword; did you mean {quote(guess)}?"
    return None


def _could_be_value_of(keyword: str, value: Any, draft: Draft) -> bool:
    # Draft 4 allows an exclusive flag only beside its bound.
    bounds = {"minimum": 0, "maximum": 0}
    checker = LATEST if keyword in ANNOTATIONS else draft
    if not all(isinstance(each, dict | bool) for _, each in subschemas(keyword, value)):
        return False
    return not _metaschema_errors(bounds | {keyword: value}, checker)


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
