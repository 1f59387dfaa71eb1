"""Reads a request's query and headers, and validates them against the OpenAPI document."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Iterable, Mapping
from typing import Any

import jsonschema_rs
from starlette.requests import Request

from jobshape._operate.filters import FILTERS, checked_value
from jobshape._operate.times import as_rfc_3339
from jobshape.http._responses import Source, invalid
from jobshape.openapi import RESPONSE_SCHEMAS, ErrorDetail

_SCALAR = re.compile(r"true|false|-?(0|[1-9][0-9]{0,999})(\.[0-9]+)?([eE][-+]?[0-9]+)?")
_QUOTED = re.compile(r'"((?:[^"\\]|\\["\\])*)"')


class Parameters:
    """The query and header parameters that one operation declares."""

    def __init__(self, operation: Mapping[str, Any], document: Mapping[str, Any]):
        shared = document["components"]["parameters"]
        self._declared: dict[Source, dict[str, Any]] = {"query": {}, "header": {}}
        self._required = set[str]()
        listed = operation.get("parameters", ())
        keys = [each.get("$ref", "").rpartition("/")[2] for each in listed]
        for each in map(shared.get, keys, listed):
            if each["in"] != "path":
                self._declared[each["in"]][each["name"]] = each["schema"]
                self._required.update([each["name"]] if each.get("required") else ())
        # The table of filters checks its own values, and takes more spellings than a schema states.
        self._filters = {name for name in FILTERS if f"by.{name}" in keys}
        root = {"components": {"schemas": RESPONSE_SCHEMAS}}  # A parameter may refer to these.
        self._validators = {
            source: jsonschema_rs.Draft202012Validator(
                root | {"properties": {k: s for k, s in schemas.items() if k not in self._filters}},
                validate_formats=True,
                offline=True,
                mask="Input",
            )
            for source, schemas in self._declared.items()
        }

    @property
    def query(self) -> Mapping[str, Any]:
        """The schema of each query parameter, by name."""
        return self._declared["query"]

    def from_request(self, request: Request) -> dict[str, Any]:
        """Return the request's query and header values, or raise a 422 Problem."""
        names, headers = self._declared["header"], request.headers
        sent = [(name, _unquoted(value)) for name in names for value in headers.getlist(name)]
        # A GET that declares no query may have any, since an EventSource can pass a credential to
        # the `authorize` hook only there.
        is_validated = self._declared["query"] or request.method == "POST"
        query = request.query_params.multi_items() if is_validated else []
        return self.read("query", query) | self.read("header", sent)

    def read(self, source: Source, pairs: Iterable[tuple[str, str]]) -> dict[str, Any]:
        """Convert names and texts to typed values with their defaults, or raise a 422 Problem.

        An unknown name is an error, because a misspelled filter would cancel too much.
        """
        declared, values, errors = self._declared[source], dict[str, Any](), list[ErrorDetail]()
        for name, text in pairs:
            if (schema := declared.get(name)) is None:
                errors.append(ErrorDetail(source, [name], "unknown", "There is no such parameter"))
            elif items := schema.get("items"):
                is_time = items.get("format") == "date-time"  # Only a job's field has this.
                value = as_rfc_3339(text) if is_time else _typed(text, items)
                values.setdefault(name, []).append(value)
            elif name in values:
                errors.append(ErrorDetail(source, [name], "repeated", "Give this parameter once"))
            else:
                values[name] = _typed(text, schema)
        errors += (
            ErrorDetail(source, [name], "missing", "Give this parameter")
            for name in sorted(self._required & (declared.keys() - values.keys()))
        )
        errors += (
            ErrorDetail(source, error.instance_path[:1], error.kind.name, error.message)
            for error in self._validators[source].iter_errors(values)
        )
        for name in sorted(values.keys() & self._filters):
            try:
                values[name] = checked_value(name, values[name])
            except ValueError:
                message = f"Input should be {FILTERS[name].kind.wanted}"
                errors.append(ErrorDetail(source, [name], "value_error", message))
        if errors:
            raise invalid(*errors)
        return {name: s["default"] for name, s in declared.items() if "default" in s} | values


def _unquoted(header: str) -> str:
    """Read a header's value, which may be bare, or quoted as a structured field (RFC 8941)."""
    found = _QUOTED.fullmatch(header)
    return re.sub(r"\\(.)", r"\1", found[1]) if found else header


def _typed(text: str, schema: Mapping[str, Any]) -> Any:
    value = text if schema["type"] == "string" else scalar(text)
    is_whole = schema["type"] == "integer" and isinstance(value, float) and value.is_integer()
    return int(value) if is_whole else value


def scalar(text: str) -> Any:
    """Return the number or boolean that the text spells, or else the text itself."""
    value = json.loads(text) if _SCALAR.fullmatch(text) else text
    return text if isinstance(value, float) and not math.isfinite(value) else value
