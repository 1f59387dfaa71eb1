"""Emits openapi.json, the document that the server serves for these jobs, with names for Go."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import groupby

from jobshape.openapi import Interface, document
from jobshape.table import Column

from jobshape_gen.description import JobDescription, Record
from jobshape_gen.emit.go_names import add_go_names
from jobshape_gen.emit.json_text import JsonFormatter, Paragraphs

_format = JsonFormatter(
    width=200, open_depth=3, joined={"get", "post", "content", "application/json", "schema"}
)


def emit_openapi(jobs: Sequence[JobDescription]) -> str:
    """Return the document, laid out so that git can merge changes to different jobs."""
    whole = document(map(interface_of, jobs))
    add_go_names(whole)
    parameters = whole["components"]["parameters"]
    groups = [(job, list(names)) for job, names in groupby(parameters, _job_of)]
    whole["components"]["parameters"] = Paragraphs(
        {name: parameters[name] for name in names} for _, names in groups
    )
    for item in whole["paths"].values():
        for operation in item.values():
            listed = operation.get("parameters", ())
            if listed and listed[0].get("$ref", "").endswith("/by.job"):  # It takes the filters.
                parts: dict[str, list[object]] = {job: [] for job, _ in groups}
                for each in listed:
                    key = _job_of(each["$ref"]) if "$ref" in each else "(its own)"
                    parts.setdefault(key, []).append(each)
                operation["parameters"] = Paragraphs(parts.values())
    return _format(whole)


def _job_of(parameter: str) -> str:
    """Return the job in a parameter's name, such as `by.JOB.FIELD`, or else an empty string."""
    return "".join(parameter.split(".")[1:-1])


def interface_of(job: JobDescription) -> Interface:
    """Return the facts about a job that the OpenAPI document is built from."""
    tables = tuple(map(_public_columns, reversed(job.versions)))
    schemas = {each.version: each.input.document for each in job.versions}
    results = {each.version: each.result.document for each in job.versions if each.result}
    return Interface(job.name, job.input_name, schemas, tables, results, job.table.indexes)


def _public_columns(job: JobDescription) -> tuple[Column, ...]:
    root = job.input.types[job.input_name]
    assert isinstance(root, Record)
    secret = {field.wire for field in root.fields if field.secret}
    return tuple(each for each in job.table.columns if each.property_name not in secret)
