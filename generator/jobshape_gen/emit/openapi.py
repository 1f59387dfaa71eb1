"""Emits openapi.json, the same document that the server serves for these jobs."""

from __future__ import annotations

import json
from collections.abc import Sequence

from jobshape.openapi import Interface, document
from jobshape.table import Column

from jobshape_gen.description import JobDescription, Record


def emit_openapi(jobs: Sequence[JobDescription]) -> str:
    return json.dumps(document(map(interface_of, jobs)), ensure_ascii=False, indent=2) + "\n"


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
