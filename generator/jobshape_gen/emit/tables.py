"""Emits table.py and the DDL for each database, all from the same columns."""

from __future__ import annotations

from dataclasses import fields

from jobshape.table import Column, create_statements

from jobshape_gen.description import JobDescription
from jobshape_gen.emit.layout import Code, Group, prefixed
from jobshape_gen.emit.python_text import call, lay_out_data, literal, string
from jobshape_gen.emit.templating import render_template

_OPTIONS = {each.name: each.default for each in fields(Column) if each.kw_only}


def emit_table(job: JobDescription) -> str:
    table = job.table
    options: dict[str, Code] = {"columns": Group("[", map(_column, table.columns), "]")}
    if table.indexes:
        options["indexes"] = literal(list(table.indexes))
    if table.comment:
        options["comment"] = string(table.comment)
    storage = call("storage = Storage", job.input_name, string(table.name), **options)
    return render_template("table.py", job=job, storage=lay_out_data(storage))


def _column(column: Column) -> Code:
    options = (
        prefixed(f"{name}=", literal(value, filled=True))
        for name, default in _OPTIONS.items()
        if (value := getattr(column, name)) is not default
    )
    return Group("Column(", [string(column.name), string(column.kind), *options], ")", filled=True)


def emit_ddl(job: JobDescription, dialect: str) -> str:
    """Return the SQL that creates a job's table."""
    return render_template("ddl.sql", statements=create_statements(job.table, dialect))
