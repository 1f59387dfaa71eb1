"""Gives Go names to the parts of the document that oapi-codegen would name alike, or not at all.

That tool puts all types and constants in one package, and derives their names from the document's.
Other tools ignore the keywords that are added here.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Any

from jobshape.openapi import RESPONSE_SCHEMAS, listed_values

Schema = dict[str, Any]

GO_KEYWORDS = frozenset({"x-go-name", "x-go-type-name", "x-enum-varnames"})

# The tool declares these for every document, and the next ones for each operation.
_DECLARED = frozenset({
    "Client", "ClientInterface", "ClientOption", "ClientWithResponses",
    "ClientWithResponsesInterface", "EchoRouter", "GetSpec", "GetSpecJSON", "GetSwagger",
    "HttpRequestDoer", "NewClient", "NewClientWithResponses", "PathToRawSpec", "RegisterHandlers",
    "RegisterHandlersOptions", "RegisterHandlersWithBaseURL", "RegisterHandlersWithOptions",
    "RequestEditorFn", "ServerInterface", "ServerInterfaceWrapper", "WithBaseURL",
    "WithHTTPClient", "WithRequestEditorFn",
})  # fmt: skip
_FOR_OPERATION = (
    "{}Params", "{}Response", "{}JSONBody", "{}JSONRequestBody", "New{}Request", "Parse{}Response",
)  # fmt: skip
_WORD_START = re.compile(r"(?:^|(?<=[-#@!$&=.+:;_~ (){}\[\]]))\w")
_NOT_ALPHANUMERIC = re.compile("[^A-Za-z0-9]+")


def add_go_names(document: Mapping[str, Any]) -> None:
    """Name whatever would clash, by changing the document's components in place."""
    schemas, parameters = (document["components"][each] for each in ("schemas", "parameters"))
    taken = set(_DECLARED)
    for item in document["paths"].values():
        for operation in item.values():
            name = _go_name(operation["operationId"])
            taken.update(each.format(name) for each in _FOR_OPERATION)
    _name_filters(parameters, taken)
    enums = [(_go_name(k), each["schema"].get("items", {})) for k, each in parameters.items()]
    ours = {key: schemas[key] for key in RESPONSE_SCHEMAS}
    theirs = {k: each for k, each in schemas.items() if k not in ours and isinstance(each, dict)}
    for group in (ours, theirs):  # Whatever comes first keeps its name.
        for key, schema in group.items():
            enums += _name_parts(_go_name(key), schema, taken)
        for key, schema in group.items():
            _claim(_go_name(key), taken, schema, "x-go-name")
    # The tool itself keeps constants apart from these types.
    structs = {_go_name(k) for k, s in (ours | theirs).items() if "properties" in s} - _DECLARED
    for name, schema in enums:
        _name_constants(name, schema, taken, structs)


def _name_parts(name: str, schema: Schema, taken: set[str]) -> list[tuple[str, Schema]]:
    """Name the fields and the types within a component, and return its enums with their names."""
    enums = []
    for inner, each in _subschemas(name, schema):
        fields = {"AdditionalProperties"}
        for key, field in each.get("properties", {}).items():
            _claim(_go_name(key), fields, field, "x-go-name", "Field")
        if listed_values(each):
            enums.append((inner, each))
            if each is not schema:
                _claim(inner, taken, each, "x-go-type-name")
        elif inner != name and inner[-1].isdigit():  # A branch of a union is a type too.
            taken.add(inner)
    return enums


@lru_cache(maxsize=4096)
def _camel(text: str) -> str:
    """Join a text's words as the tool does. It drops the letters that have no case."""
    capitals = _WORD_START.sub(lambda found: found[0].upper(), text)
    if capitals.isascii():
        return _NOT_ALPHANUMERIC.sub("", capitals)
    return "".join(c for c in capitals if c.isupper() or c.islower() or c.isdecimal())


def _go_name(text: str) -> str:
    """Return the tool's name for a text, without the word that it has for a leading symbol."""
    return "N" * text[:1].isdecimal() + _camel(text)


def _subschemas(name: str, schema: Any) -> Iterator[tuple[str, Schema]]:
    """Yield a schema and those within it, each with the name that it would have as a type."""
    if not isinstance(schema, dict):
        return
    yield name, schema
    for key, each in schema.get("properties", {}).items():
        yield from _subschemas(name + _camel(key), each)
    for keyword in ("oneOf", "anyOf"):
        for number, each in enumerate(schema.get(keyword, ())):
            yield from _subschemas(f"{name}{number}", each)
    for each in (schema.get("items"), schema.get("additionalProperties"), *schema.get("allOf", ())):
        if isinstance(each, dict):
            yield from _subschemas(name, each)


def _claim(name: str, taken: set[str], holder: Schema, keyword: str, suffix: str = "Type") -> None:
    """Take a name, or else a free one like it, which `holder` then gives under `keyword`."""
    free = name if name[:1].isupper() else f"X{name}"  # Go exports only capitalized names.
    while free in taken:
        free += suffix
    if free != name:
        holder[keyword] = free
    taken.add(free)


def _name_filters(parameters: Mapping[str, Schema], taken: set[str]) -> None:
    """Name the parameters, each of which is a type and a field of its operations' options."""
    fields = {"DryRun"}
    for key, each in parameters.items():
        field, type_name = _go_name(each["name"]), _go_name(key)
        if key.startswith("by.") and (type_name in taken or field in fields):
            while type_name in taken or type_name in fields:
                type_name += "Field"
            field = each["x-go-name"] = type_name
        fields.add(field)
        taken.add(type_name)


def _name_constants(enum: str, schema: Schema, taken: set[str], structs: set[str]) -> None:
    """Name an enum's values if one would have the name of a type, with or without a prefix."""
    names = [_go_name(str(each)) for each in listed_values(schema)]
    if any((each in taken and each not in structs) or enum + each in taken for each in names):
        unique: list[str] = []
        for each in names:
            name = f"{enum}{each}Value"
            while name in taken:
                name += "X"
            taken.add(name)
            unique.append(name)
        schema["x-enum-varnames"] = unique
