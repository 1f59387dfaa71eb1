"""The facts about a job that the document is built from, in the generator or in a server."""

from __future__ import annotations

import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from jobshape._job import Job
from jobshape.table import Column
from jobshape.table._column import INT64

_SCHEMA_BY_KIND: dict[str, dict[str, Any]] = {
    "text": {"type": "string"},
    "integer": {"type": "integer", "minimum": INT64[0], "maximum": INT64[-1]},
    "wide integer": {"type": "integer"},
    "number": {"type": "number"},
    "boolean": {"type": "boolean"},
    **{kind: {"type": "string", "format": kind} for kind in ("date-time", "date", "uuid")},
}


@dataclass(frozen=True)
class Interface:
    """A job as the HTTP API presents it."""

    name: str
    input_name: str
    schemas: Mapping[int, Mapping[str, Any]]  # The input's schema in each version.
    columns: tuple[Column, ...]  # The present version's columns, without the secret ones.
    # The result's schema in each version that has one.
    results: Mapping[int, Mapping[str, Any]] = field(default_factory=dict)

    @classmethod
    def of(cls, job: Job[Any, Any]) -> Interface:
        """Describe a generated job, for a running server."""
        # The generator imports this module too, and must not load the store.
        from jobshape._rules.selection import filterable_columns

        schemas = {each.version: each.schema for each in job.versions}
        columns = {each.name: each for each in filterable_columns(job).values()}
        results = {each.version: each.result.schema for each in job.versions if each.result}
        return cls(job.name, job.model.__name__, schemas, tuple(columns.values()), results)

    @property
    def version(self) -> int:
        """Return the job's present version."""
        return max(self.schemas)

    def component(self, version: int) -> str:
        """Return the component name of one version's input, such as `MailInput` or `MailInputV1`.

        No input's own name ends in a digit, so an older version's name cannot clash with one.
        """
        return component_name(self.input_name) + ("" if version == self.version else f"V{version}")

    def result_component(self, version: int) -> str:
        """Return the component name of one version's result, such as `MailResult`."""
        stem, _, suffix = self.component(version).rpartition("Input")
        return f"{stem}Result{suffix}"

    @property
    def filters(self) -> dict[Column, dict[str, Any]]:
        """Map each column that holds no object or array to the schema of a filter's value."""
        return {
            column: self._filter_schema(column)
            for column in self.columns
            if column.kind != "json"
            or not {"array", "object"} & {*(column.json_types or ["array"])}
        }

    def _filter_schema(self, column: Column) -> dict[str, Any]:
        # With several versions, an older run may hold a value that the enum no longer lists.
        if column.kind == "text" and column.enum and len(self.schemas) == 1:
            return {"type": "string", "enum": list(column.enum)}
        return _SCHEMA_BY_KIND.get(column.kind, _SCHEMA_BY_KIND["text"])


def component_name(identifier: str) -> str:
    """Spell an identifier in ASCII, so that a JSON pointer to it needs no escaping."""
    plain = unicodedata.normalize("NFKD", identifier)
    return "".join(
        c if c.isascii() else f"U{ord(c):04X}" for c in plain if not unicodedata.combining(c)
    )
