"""Emits the query over the tables of all a job's versions, as SQL and for SQLAlchemy."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import starmap
from typing import NamedTuple

from jobshape.codegen import cells_by_version
from jobshape.table import Kind

from jobshape_gen.description import JobDescription
from jobshape_gen.emit.common_kinds import converted
from jobshape_gen.emit.layout import DATA_WIDTH, Code, Group, fill, prefixed
from jobshape_gen.emit.python_text import call, lay_out_data, string
from jobshape_gen.emit.reuse import once_per_description
from jobshape_gen.emit.templating import render_template
from jobshape_gen.secret_columns import Risk, SecretColumns


class _Columns(NamedTuple):
    """The columns of the query, and a line of comment on each column that is left out."""

    sources: dict[str, dict[int, str]]
    conversions: dict[str, tuple[Kind, dict[Kind, tuple[str, str]]]]
    notes: list[str]


def emit_all_versions_sql(job: JobDescription, dialect: str) -> str:
    """Return the query without a semicolon, so that it can be the body of a view or a model."""
    sources, conversions, notes = _columns(job)
    layouts = {each.version: each.table for each in job.versions}
    query = "\nUNION ALL\n".join(
        _select(layout.name, [f'{cell.sql[dialect]} AS "{cell.name}"' for cell in cells])
        for layout, cells in cells_by_version(layouts, sources, conversions)
    )
    return "".join(f"-- {note}\n" for note in notes) + f"\n{query}\n"


def _select(table: str, cells: list[str]) -> str:
    lines = fill((f"{each}," for each in cells), "    ", DATA_WIDTH)
    return "SELECT\n" + "\n".join(lines).removesuffix(",") + f'\nFROM "{table}"'


def emit_all_versions(job: JobDescription) -> str:
    sources, conversions, notes = _columns(job)
    layouts = (f"{each.version}: v{each.version}.layout" for each in job.versions)
    columns = (
        prefixed(
            f"{string(name)}: ", Group("{", (f"{v}: {string(c)}" for v, c in each.items()), "}")
        )
        for name, each in sources.items()
    )
    query = call(
        "all_versions = select_versions",
        Group("{", layouts, "}"),
        Group("{", columns, "}", filled=True),
        *([Group("{", starmap(_conversion, conversions.items()), "}")] if conversions else []),
    )
    return render_template("all_versions.py", job=job, notes=notes, query=lay_out_data(query))


def _conversion(name: str, conversion: tuple[Kind, dict[Kind, tuple[str, str]]]) -> Code:
    common, forms = conversion
    pairs = (
        prefixed(f"{string(kind)}: ", Group("(", map(string, form), ")"))
        for kind, form in forms.items()
    )
    return prefixed(f"{string(name)}: ", Group("(", [string(common), Group("{", pairs, "}")], ")"))


@once_per_description
def _columns(job: JobDescription) -> _Columns:
    secrets = {each.version: SecretColumns(each.input) for each in job.versions}
    columns = {v.version: {c.property_name: c for c in v.table.columns} for v in job.versions}
    found = _Columns({}, {}, [])
    for column in job.table.columns:
        wires = dict(sorted(_names_of(column.property_name, job)))
        risks = {version: secrets[version].risks(wire) for version, wire in wires.items()}
        every = set[Risk]().union(*risks.values())
        # An older version cannot be edited, so today's opt-out covers its free-form data too.
        is_vouched_for = not risks[job.version] and secrets[job.version].is_shown(
            column.property_name
        )
        if Risk.SECRET in every:
            found.notes.append(f"{column.name} is left out, since it can hold a secret.")
        elif every and not is_vouched_for:
            found.notes.append(
                f"{column.name} is left out, since its free-form data lacks writeOnly: false."
            )
        else:
            held = {v: columns[v][wire] for v, wire in wires.items() if wire in columns[v]}
            found.sources[column.name] = {version: each.name for version, each in held.items()}
            if len(kinds := {each.kind for each in held.values()}) > 1:
                found.conversions[column.name] = converted(kinds)
    return found


def _names_of(wire: str, job: JobDescription) -> Iterator[tuple[int, str]]:
    """Yield the name that one of today's properties has in each version, latest first."""
    for version in reversed(job.versions):
        yield version.version, wire
        old_names = {each.new: each.old for each in version.renames if not each.path}
        if wire not in old_names and wire in old_names.values():
            return  # Until this version, the name belonged to another property.
        wire = old_names.get(wire, wire)
