"""Lists a job's fields in a text table, after checking that the generated files agree."""

from __future__ import annotations

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import sqlalchemy as sa
from jobshape import Job
from jobshape.codegen import (
    DIALECTS,
    RESULT,
    Property,
    declared_properties,
    models_within,
    retarget,
)
from jobshape.model import Concurrency, Result
from jobshape.openapi import for_client_generators
from jobshape.table import Column, create_statements

from jobshape_gen.describe.columns import MAX_COLUMNS
from jobshape_gen.describe.nodes import Tree, annotation, closure
from jobshape_gen.description import TYPED_FORMATS
from jobshape_gen.diagnostics import printable
from jobshape_gen.names import ascii_name, module_name
from jobshape_gen.packages import open_package
from jobshape_gen.settings import Settings
from jobshape_gen.vocabulary import python_types, typescript_types
from jobshape_gen.vocabulary.typescript_types import Declarations

_HEADINGS = ("field", "required", "default", "Python", "column", "TypeScript")
# The widths are fixed, so that one long entry does not change other lines in a diff.
_WIDTHS = (22, 8, 11, 36, 34, 0)
_COLUMN_KINDS = {
    "integer": "number",
    "wide integer": "number",
    "number": "number",
    "boolean": "boolean",
}


class Vocabularies:
    """Builds the vocabulary of any job in a project, importing the generated package once."""

    def __init__(self, settings: Settings):
        self._out = settings.root / settings.out
        self._typescript = settings.root / settings.typescript_folder
        self._jobs = open_package(self._out)("jobs")
        self._components = json.loads(_read(self._out / "openapi.json"))["components"]["schemas"]

    def of(self, name: str) -> str:
        """Return the vocabulary of the job `name` as a text table.

        Raises:
            AssertionError: The job's models, table, DDL, OpenAPI and TypeScript disagree.
        """
        module = module_name(name)
        job: Job[Any, Any] | None = getattr(self._jobs, module, None)
        if job is None:
            raise AssertionError(f"{name} is not in jobs.py. Run `jobshape generate`.")
        typescript = Declarations(_read(self._typescript / module / "types.ts"))
        columns = {column.property_name: column for column in job.storage.columns}
        component = self._components.get(ascii_name(job.model.__name__))
        disagreements = [
            *_ddl_disagreements(job.storage.table, self._out / module),
            *_root_disagreements(job, columns, component),
            *_typescript_disagreements(job, typescript),
            *(
                _result_disagreements(job.result, typescript, self._components)
                if job.result
                else ()
            ),
        ]
        if disagreements:
            raise AssertionError(f"{name}: {'; '.join(disagreements)}. Run `jobshape generate`.")

        facts = {
            "job": f"{job.name}, version {job.version}",
            "model": job.model.__name__,
            "table": job.storage.table.name,
            "targets": job.targets,
            "coalesce": job.coalesce,
            "concurrency": job.concurrency and _concurrency(job.concurrency),
            "result": job.result and _result(job.result),
        }
        rows = [_HEADINGS, *_rows(job, columns, typescript)]
        lines = [
            *(f"{label}: {value}" for label, value in facts.items() if value),
            *(f"index: {', '.join(index)}" for index in job.storage.layout.indexes),
            "",
            *("  ".join(map(str.ljust, row, _WIDTHS)) for row in rows),
            *(
                f"type {k} = {typescript_types.show(v)}"
                for k, v in sorted(typescript.aliases.items())
            ),
            *(
                f"case of {name}: {typescript_types.show(case)}"
                for name, cases in sorted(typescript.cases.items())
                for case in cases
            ),
        ]
        return "".join(printable(line) + "\n" for line in lines)


def _concurrency(limit: Concurrency) -> str:
    return f"{limit.limit} at once, by {', '.join(['scope', *limit.by])}"


def _result(result: Result[Any]) -> str:
    member = declared_properties(result.holder).by_wire[RESULT]
    python = python_types.show(member.annotation)
    return result.name + f" = {python}" * (python != result.name) + " (writeOnly)" * member.secret


def _models(job: Job[Any, Any]) -> list[Any]:
    """List the input's classes, with the root first, and then the result's."""
    models = sorted(models_within(job.model), key=lambda m: (m is not job.model, m.__name__))
    if job.result is None:
        return models
    of_result = set(models_within(job.result.holder)) - {job.result.holder}
    return models + sorted(of_result, key=lambda model: model.__name__)


def _rows(
    job: Job[Any, Any], columns: dict[str, Column], typescript: Declarations
) -> Iterator[tuple[str, ...]]:
    for model in _models(job):
        members = declared_properties(model)
        prefix = "" if model is job.model else f"{model.__name__}."
        for wire, member in members.by_wire.items():
            yield (
                prefix + wire,
                "yes" if member.required else "no",
                json.dumps(member.default, ensure_ascii=False) if member.has_default else "-",
                _python(member) + _format(model, wire),
                "-" if prefix else _column(columns.get(wire), job.storage.table),
                typescript_types.show(typescript.objects[model.__name__][wire].type),
            )
        if members.extras is not None:
            extras = python_types.show(members.extras)
            yield f"{prefix}(any other)", "no", "-", extras, "-" if prefix else "_rest", "-"


def _typescript_disagreements(job: Job[Any, Any], typescript: Declarations) -> Iterator[str]:
    for model in _models(job):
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


def _result_disagreements(
    result: Result[Any], typescript: Declarations, components: dict[str, Any]
) -> Iterator[str]:
    member = declared_properties(result.holder).by_wire[RESULT]
    if _kinds(member) != typescript.kinds([result.name]):
        yield f"{result.name} differs between models.py and types.ts"
    component = components.get(ascii_name(result.name))
    source = for_client_generators(result.schema)
    if component is None or _without_references(source) != _without_references(component):
        yield f"{result.name} differs between schema.py and openapi.json"


def _read(path: Path) -> str:
    return path.read_text(encoding="utf-8")


def _kinds(member: Property) -> set[str]:
    return python_types.kinds(member.annotation) - (set() if member.nullable else {"null"})


def _python(member: Property) -> str:
    attribute = "" if member.attribute == member.wire else f"{member.attribute}: "
    return attribute + python_types.show(member.annotation) + " (writeOnly)" * member.secret


def _format(model: Any, wire: str) -> str:
    """Return " (FORMAT)" if a property has a format that its Python type does not show."""
    rules = model.__schema__
    tree = Tree(rules.schema.document)
    atoms = closure(map(tree.node, rules.pointers))
    name = annotation(tuple(node for atom in atoms for node in atom.for_property(wire)), "format")
    return "" if name in (None, *TYPED_FORMATS) else f" ({name})"


def _column(column: Column | None, table: sa.Table) -> str:
    if column is None:
        return "_rest"
    dialect = sa.make_url("postgresql://").get_dialect()()
    kind = table.c[column.name].type.compile(dialect).replace(" WITH TIME ZONE", "TZ")
    return f"{column.name} {kind}{' NOT NULL' * column.not_null}"


def _ddl_disagreements(table: sa.Table, folder: Path) -> Iterator[str]:
    for dialect in DIALECTS:
        ddl = _read(folder / f"{dialect}.sql")
        if not all(statement in ddl for statement in create_statements(table, dialect)):
            yield f"{dialect}.sql does not create the table of table.py"


def _root_disagreements(
    job: Job[Any, Any], columns: dict[str, Column], component: dict[str, Any] | None
) -> Iterator[str]:
    model: Any = job.model
    members = declared_properties(model).by_wire
    if columns.keys() - members.keys() or len(columns) != min(len(members), MAX_COLUMNS):
        yield "models.py and table.py have different fields"
    for wire in columns.keys() & members.keys():
        column, kinds = columns[wire], _kinds(members[wire])
        fits = column.kind == "json" or kinds - {"null"} == {
            _COLUMN_KINDS.get(column.kind, "string")
        }
        if not fits or column.not_null != (members[wire].required and not members[wire].nullable):
            yield f"{wire} differs between models.py and table.py"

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
    return retarget(own, lambda _: "")
