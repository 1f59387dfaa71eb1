"""Reads the schemas inside OpenAPI documents, which have rules of their own before version 3.1."""

from __future__ import annotations

from typing import Any

from jobshape_gen.diagnostics import Diagnostic
from jobshape_gen.load.documents import Location
from jobshape_gen.load.drafts import LATEST, OPENAPI_3_0, Draft


def openapi_draft(document: Any) -> Draft | None:
    """Return the rules for the schemas in an OpenAPI document, or None if it is not one."""
    if not isinstance(document, dict):
        return None
    version = str(document.get("openapi", document.get("swagger")))
    if version.startswith(("2.0", "3.0")):
        return OPENAPI_3_0
    return LATEST if version.startswith("3.") else None


def as_json_schema(location: Location, diagnostics: list[Diagnostic]) -> dict[str, Any]:
    """Return an OpenAPI 3.0 schema object with `nullable` and its bounds in 2020-12's terms."""
    schema = dict(location.value)
    for bound, exclusive in (("minimum", "exclusiveMinimum"), ("maximum", "exclusiveMaximum")):
        if isinstance(schema.get(exclusive), bool) and schema.pop(exclusive) and bound in schema:
            schema[exclusive] = schema.pop(bound)
    if schema.pop("nullable", None) is not True:
        return schema

    problem = None
    if "type" in schema and "$ref" not in schema:
        if isinstance(schema["type"], str) and schema["type"] != "null":
            schema["type"] = [schema["type"], "null"]
        if isinstance(schema.get("enum"), list) and None not in schema["enum"]:
            problem = "the enum does not list null; add null to it"
    elif schema.keys() & {"$ref", "allOf", "anyOf", "oneOf"}:
        problem = (
            "nullable only extends a type beside it; "
            "write anyOf with this schema and {type: object, nullable: true, enum: [null]}"
        )
    if problem:
        message = f"null is still not valid here, since in OpenAPI 3.0 {problem}"
        diagnostics.append((location / "nullable").warning(message))
    return schema
