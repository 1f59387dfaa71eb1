"""The JSON Schema drafts, and which keywords each one has."""

from __future__ import annotations

import re
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import jsonschema_rs
from jobshape.codegen import SCHEMA_KEYWORDS, SCHEMA_LIST_KEYWORDS, SCHEMA_MAP_KEYWORDS
from jobshape.codegen import Path as Steps

# Annotations do not affect validation, so they are kept in every draft, even beside a $ref.
ANNOTATIONS = frozenset({
    "$comment", "default", "deprecated", "description", "examples", "readOnly", "title",
    "writeOnly",
})  # fmt: skip
CONTAINERS = frozenset({"$defs", "definitions"})
_MAP_KEYWORDS = SCHEMA_MAP_KEYWORDS | {"definitions", "dependencies"}
_HOLD_SUBSCHEMAS = SCHEMA_KEYWORDS | SCHEMA_LIST_KEYWORDS | _MAP_KEYWORDS | {"additionalItems"}

_IN_4 = frozenset({
    "$ref", "$schema", "additionalItems", "additionalProperties", "allOf", "anyOf",
    "dependencies", "enum", "exclusiveMaximum", "exclusiveMinimum", "format", "id", "items",
    "maxItems", "maxLength", "maxProperties", "maximum", "minItems", "minLength", "minProperties",
    "minimum", "multipleOf", "not", "oneOf", "pattern", "patternProperties", "properties",
    "required", "type", "uniqueItems",
}) | ANNOTATIONS | CONTAINERS  # fmt: skip
_IN_6 = _IN_4 - {"id"} | {"$id", "const", "contains", "propertyNames"}
_IN_7 = _IN_6 | {"contentEncoding", "contentMediaType", "else", "if", "then"}
_IN_2019 = _IN_7 | {
    "$anchor", "$recursiveAnchor", "$recursiveRef", "$vocabulary", "contentSchema",
    "dependentRequired", "dependentSchemas", "maxContains", "minContains", "unevaluatedItems",
    "unevaluatedProperties",
}  # fmt: skip
_IN_2020 = _IN_2019 - {"$recursiveAnchor", "$recursiveRef", "additionalItems"} | {
    "$dynamicAnchor", "$dynamicRef", "prefixItems",
}  # fmt: skip
KEYWORDS = _IN_4 | _IN_2019 | _IN_2020


@dataclass(frozen=True, eq=False)
class Draft:
    """One version of the JSON Schema specification."""

    name: str
    number: int  # The number that jsonschema-rs uses for the draft.
    uri: str
    keywords: frozenset[str]

    @property
    def id_keyword(self) -> str:
        return "id" if self.number == 4 else "$id"

    @property
    def ref_stands_alone(self) -> bool:
        """Whether the draft ignores the other keywords beside a `$ref`."""
        return self.number <= 7 or self is OPENAPI_3_0

    @cached_property
    def formats(self) -> frozenset[str]:
        """The formats that are validated. `uuid` always is, because models convert it to a UUID."""
        return frozenset(jsonschema_rs.known_formats(self.number)) | {"uuid"}

    @cached_property
    def metaschema(self) -> jsonschema_rs.Validator:
        schema = {"$schema": self.uri, "$ref": self.uri}
        return jsonschema_rs.validator_for(
            schema, offline=True, validate_formats=False, mask="Input"
        )


LATEST = Draft("2020-12", 20, "https://json-schema.org/draft/2020-12/schema", _IN_2020)
DRAFTS = (
    Draft("draft 4", 4, "http://json-schema.org/draft-04/schema#", _IN_4),
    Draft("draft 6", 6, "http://json-schema.org/draft-06/schema#", _IN_6),
    Draft("draft 7", 7, "http://json-schema.org/draft-07/schema#", _IN_7),
    Draft("2019-09", 19, "https://json-schema.org/draft/2019-09/schema", _IN_2019),
    LATEST,
)
# OpenAPI 3.0's own keywords are translated first. Newer keywords, such as `const`, are common in
# real documents, and ignoring them would accept inputs that their authors rule out.
OPENAPI_3_0 = Draft("OpenAPI 3.0", LATEST.number, LATEST.uri, _IN_2020)


def draft_named(uri: object) -> Draft | None:
    """Return the draft that a `$schema` value names, or None if it is unknown."""

    def plain(text: object) -> str:
        return re.sub(r"^https?://|#$", "", str(text))

    return next((draft for draft in DRAFTS if plain(draft.uri) == plain(uri)), None)


def subschemas(keyword: str, value: Any) -> list[tuple[Steps, Any]]:
    """List each subschema in a keyword's value with its path from that value, in any draft."""
    if keyword not in _HOLD_SUBSCHEMAS:
        return []
    if isinstance(value, list) and (keyword in SCHEMA_LIST_KEYWORDS or keyword == "items"):
        return [((index,), each) for index, each in enumerate(value)]
    if isinstance(value, dict) and keyword in _MAP_KEYWORDS:
        return [
            ((name,), each)
            for name, each in value.items()
            if keyword != "dependencies" or not isinstance(each, list)
        ]
    return [((), value)] if keyword in SCHEMA_KEYWORDS or keyword == "additionalItems" else []
