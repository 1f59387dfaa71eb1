"""Finds where a job's models, table, DDL, OpenAPI and TypeScript disagree."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import Any

from jobshape import Job
from jobshape.codegen import DIALECTS, RESULT, Property, declared_properties, retarget, rewrite
from jobshape.model import Result
from jobshape.openapi import for_client_generators
from jobshape.table import Column, Layout, create_statements

from jobshape_gen.describe.columns import MAX_COLUMNS
from jobshape_gen.emit.go_names import GO_KEYWORDS
from jobshape_gen.names import ascii_name
from jobshape_gen.vocabulary import python_types
from jobshape_gen.vocabulary.typescript_types import Declarations

_COLUMN_KINDS = {
    "integer": "number",
    "wide integer": "number",
    "number": "number",
    "boolean": "boolean",
}


def typescript_disagreements(models: Iterable[Any], typescript: Declarations) -> Iterator[str]:
    for model in models:
        members, properties = (
            declared_properties(model).by_wire,
            typescript.objects.get(model.__name__, {}),
        )
        in_python = {wire: (each.required, _kinds(each)) for wire, each in members.items()}
        in_typescript = {
            wire: (each.required, typescript.kinds(each.type)) for wire, each in properties.items()
        }
        for wire in in_python | in_typescript:
            if in_python.get(wire) != in_typescript.get(wire):
                yield f"{model.__name__}.{wire} differs between models.py and types.ts"


def result_disagreements(result: Result[Any], typescript: Declarations) -> Iterator[str]:
    member = declared_properties(result.holder).by_wire[RESULT]
    if _kinds(member) != typescript.kinds([result.name]):
        yield f"{result.name} differs between models.py and types.ts"


def _kinds(member: Property) -> set[str]:
    return python_types.kinds(member.annotation) - (set() if member.nullable else {"null"})


def ddl_disagreements(table: Layout, folder: Path, outputs: Collection[str]) -> Iterator[str]:
    for dialect in (each for each in DIALECTS if each in outputs):
        ddl = (folder / f"{dialect}.sql").read_text(encoding="utf-8")
        if not all(statement in ddl for statement in create_statements(table, dialect)):
            yield f"{dialect}.sql does not create the table of table.py"


def table_disagreements(job: Job[Any, Any], columns: dict[str, Column]) -> Iterator[str]:
    members = declared_properties(job.model).by_wire
    if columns.keys() - members.keys() or len(columns) != min(len(members), MAX_COLUMNS):
        yield "models.py and table.py have different fields"
    for wire in columns.keys() & members.keys():
        column, kinds = columns[wire], _kinds(members[wire])
        fits = column.kind == "json" or kinds - {"null"} == {
            _COLUMN_KINDS.get(column.kind, "string")
        }
        if not fits or column.not_null != (members[wire].required and not members[wire].nullable):
            yield f"{wire} differs between models.py and table.py"


def openapi_disagreements(job: Job[Any, Any], components: dict[str, Any]) -> Iterator[str]:
    if result := job.result:
        component = components.get(ascii_name(result.name))
        source = for_client_generators(result.schema)
        if component is None or _without_references(source) != _without_references(component):
            yield f"{result.name} differs between schema.py and openapi.json"

    members = declared_properties(job.model).by_wire
    component = components.get(ascii_name(job.model.__name__))
    if component is None:
        yield f"openapi.json has no {job.model.__name__}"
        return
    declared, required = component.get("properties", {}), component.get("required", [])
    if declared.keys() - members.keys() or any(
        n not in members or not members[n].required for n in required
    ):
        yield "models.py and openapi.json have different fields"
    source = for_client_generators(job.model.__schema__.schema.document)
    if _without_references(source) != _without_references(component):
        yield "schema.py and openapi.json have different schemas"


def _without_references(schema: dict[str, Any]) -> Any:
    own = {key: value for key, value in schema.items() if key not in ("$schema", "$defs")}
    own = rewrite(own, lambda each: {k: v for k, v in each.items() if k not in GO_KEYWORDS})
    return retarget(own, lambda _: "")
