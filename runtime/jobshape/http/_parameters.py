"""Reads a request's query and headers, and judges them by what the document declares."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Iterable, Mapping
from typing import Any

import jsonschema_rs
from starlette.requests import Request

from jobshape import Job
from jobshape.http._problems import Fault, Source, invalid

_SCALAR = re.compile(r"true|false|-?(0|[1-9][0-9]{0,999})(\.[0-9]+)?([eE][-+]?[0-9]+)?")


class Parameters:
    def __init__(self, operation: Mapping[str, Any], document: Mapping[str, Any]):
        shared = document["components"]["parameters"]
        self._declared: dict[Source, dict[str, Any]] = {"query": {}, "header": {}}
        for listed in operation["parameters"]:
            each = shared[listed["$ref"].rpartition("/")[2]] if "$ref" in listed else listed
            if each["in"] != "path":
                self._declared[each["in"]][each["name"]] = each["schema"]
        self._validators = {
            source: jsonschema_rs.Draft202012Validator(
                {"properties": schemas}, validate_formats=True, offline=True, mask="Input"
            )
            for source, schemas in self._declared.items()
        }

    def of(self, request: Request) -> dict[str, Any]:
        names, headers = self._declared["header"], request.headers
        sent = [(name, value) for name in names for value in headers.getlist(name)]
        # A plain read leaves its query to the hook, since an EventSource can send no header.
        is_judged = self._declared["query"] or request.method == "POST"
        query = request.query_params.multi_items() if is_judged else []
        return self.read("query", query) | self.read("header", sent)

    def read(self, source: Source, pairs: Iterable[tuple[str, str]]) -> dict[str, Any]:
        """An unknown name is a fault, since a misspelled filter would cancel too much."""
        declared, values, faults = self._declared[source], dict[str, Any](), list[Fault]()
        for name, text in pairs:
            if (schema := declared.get(name)) is None:
                faults.append(Fault(source, [name], "unknown", "There is no such parameter"))
            elif "items" in schema:
                values.setdefault(name, []).append(_typed(text, schema["items"]))
            elif name in values:
                faults.append(Fault(source, [name], "repeated", "Give this parameter once"))
            else:
                values[name] = _typed(text, schema)
        faults += (
            Fault(source, error.instance_path[:1], error.kind.name, error.message)
            for error in self._validators[source].iter_errors(values)
        )
        if faults:
            raise invalid(*faults)
        return {name: s["default"] for name, s in declared.items() if "default" in s} | values


def _typed(text: str, schema: Mapping[str, Any]) -> Any:
    value = text if schema["type"] == "string" else _scalar(text)
    is_whole = schema["type"] == "integer" and isinstance(value, float) and value.is_integer()
    return int(value) if is_whole else value


def _scalar(text: str) -> Any:
    """The number or boolean that it spells, else itself."""
    value = json.loads(text) if _SCALAR.fullmatch(text) else text
    return text if isinstance(value, float) and not math.isfinite(value) else value


def as_filter(values: Mapping[str, Any], jobs: Mapping[str, Job[Any, Any]]) -> dict[str, Any]:
    """The runtime's filter. `JOB.FIELD` matches only that job's runs."""
    only: dict[str, Any] = {name: values.get(name) for name in ("job", "version", "stranded")}
    only["run_status"] = values.get("status")
    for name, wanted in values.items():
        job_name, is_field, field = name.partition(".")
        if not is_field:
            continue
        job = jobs[job_name]
        if only["job"] not in (None, job_name) and only["job"] is not job:
            return {"run_status": []}
        # A query cannot tell 42 from "42", so where a field takes both, either matches.
        if any(c.property_name == field and c.kind == "json" for c in job.storage.columns):
            wanted = [*wanted, *map(_scalar, wanted)]
        only["job"] = job
        only.setdefault("where", {})[field] = wanted
    return only
