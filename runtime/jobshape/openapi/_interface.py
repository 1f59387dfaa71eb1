"""What the document says of a job, whether a generator or a running process describes it."""

from __future__ import annotations

import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from jobshape._job import Job
from jobshape.table import Column
from jobshape.table._column import INT64

_VALUES: dict[str, dict[str, Any]] = {
    "text": {"type": "string"},
    "integer": {"type": "integer", "minimum": INT64[0], "maximum": INT64[-1]},
    "wide integer": {"type": "integer"},
    "number": {"type": "number"},
    "boolean": {"type": "boolean"},
    **{kind: {"type": "string", "format": kind} for kind in ("date-time", "date", "uuid")},
}


@dataclass(frozen=True)
class Interface:
    name: str
    input_name: str
    schemas: Mapping[int, Mapping[str, Any]]  # By version.
    columns: tuple[Column, ...]  # Of the present version, without those that are writeOnly.

    @classmethod
    def of(cls, job: Job[Any, Any]) -> Interface:
        """Describe a generated job, for a running server."""
        # The generator imports this module too, and must not load the store.
        from jobshape._rules.selection import filterable_columns

        schemas = {each.version: each.schema for each in job.versions}
        columns = {each.name: each for each in filterable_columns(job).values()}
        return cls(job.name, job.model.__name__, schemas, tuple(columns.values()))

    @property
    def version(self) -> int:
        return max(self.schemas)

    def component(self, version: int) -> str:
        """No job's own name ends in a digit, so an older version's can clash with none."""
        return component_name(self.input_name) + ("" if version == self.version else f"V{version}")

    @property
    def filters(self) -> dict[Column, dict[str, Any]]:
        """The columns that hold no object or array, each with the schema of a value to match."""
        return {
            column: self._value(column)
            for column in self.columns
            if column.kind != "json"
            or not {"array", "object"} & {*(column.json_types or ["array"])}
        }

    def _value(self, column: Column) -> dict[str, Any]:
        if column.kind == "text" and column.enum and len(self.schemas) == 1:
            return {"type": "string", "enum": list(column.enum)}  # An older run may have another.
        return _VALUES.get(column.kind, _VALUES["text"])


def component_name(identifier: str) -> str:
    """In ASCII, so that it needs no escaping in a pointer."""
    plain = unicodedata.normalize("NFKD", identifier)
    return "".join(
        c if c.isascii() else f"U{ord(c):04X}" for c in plain if not unicodedata.combining(c)
    )
