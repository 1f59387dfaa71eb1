"""The facts about a job that the document is built from, in the generator or in a server."""

from __future__ import annotations

import unicodedata
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

from jobshape._job import Job
from jobshape._queue.rules.selection import filterable_columns
from jobshape.model._credentials import is_credential, property_opts_out
from jobshape.model._nodes import root_of
from jobshape.model._spelling import X_TYPE_PATTERNS
from jobshape.table import Column
from jobshape.table._column import INT64

_SCHEMA_BY_KIND: dict[str, dict[str, Any]] = {
    "text": {"type": "string"},
    "integer": {"type": "integer", "minimum": INT64[0], "maximum": INT64[-1]},
    "wide integer": {"type": "integer"},
    "number": {"type": "number"},
    "boolean": {"type": "boolean"},
    **{kind: {"type": "string", "format": kind} for kind in ("date-time", "date", "uuid")},
    **{
        kind: {"type": "string", "x-type": kind, "pattern": pattern}
        for kind, pattern in X_TYPE_PATTERNS.items()
    },
}


@dataclass(frozen=True)
class Interface:
    """A job as the HTTP API presents it."""

    name: str
    input_name: str
    schemas: Mapping[int, Mapping[str, Any]]  # The input's schema in each version.
    # Each version's columns without the secret ones, starting with the present version's.
    tables: tuple[tuple[Column, ...], ...]
    # The result's schema in each version that has one.
    results: Mapping[int, Mapping[str, Any]] = field(default_factory=dict)
    indexes: Collection[Collection[str]] = ()  # The column names of the present version's indexes.

    @classmethod
    def of(cls, job: Job[Any, Any]) -> Interface:
        """Describe a generated job, for a running server."""
        schemas = {each.version: each.schema for each in job.versions}
        tables = tuple(
            tuple({column.name: column for column in filterable_columns(each).values()}.values())
            for each in reversed(job.versions)
        )
        results = {each.version: each.result.schema for each in job.versions if each.result}
        indexes = job.storage.layout.indexes
        return cls(job.name, job.model.__name__, schemas, tables, results, indexes)

    @property
    def columns(self) -> tuple[Column, ...]:
        """Return the present version's columns, and then those that only older versions have."""
        present = self.schemas[self.version].get("properties", {})
        found = {each.property_name: each for each in self.tables[0]}
        for each in chain(*self.tables[1:]):
            if each.property_name not in present:  # Otherwise the field has become a secret.
                found.setdefault(each.property_name, each)
        return tuple(found.values())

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
        """Map each column that a caller may filter by to the schema of the filter's value."""
        versions: dict[str, list[Column]] = {}
        for each in chain(*self.tables):
            versions.setdefault(each.property_name, []).append(each)
        return {
            column: _filter_schema(column, versions[column.property_name])
            for column in self.columns
            if column.kind != "json"
            or not {"array", "object"} & {*(column.json_types or ["array"])}
            if not self._would_confirm_guesses(column)
        }

    def _would_confirm_guesses(self, column: Column) -> bool:
        """Return whether a column holds a credential that no index declares as a filter."""
        name = column.property_name
        if column.kind not in ("text", "uuid", "json") or column.enum or not is_credential(name):
            return False
        root = root_of(self.schemas[self.version])
        return column.name not in chain(*self.indexes) and not property_opts_out([root], name)


def _filter_schema(column: Column, in_each_version: list[Column]) -> dict[str, Any]:
    # An older run may hold a value that the present version's enum no longer lists.
    if all(each.kind == "text" and each.enum for each in in_each_version):
        values = dict.fromkeys(value for each in in_each_version for value in each.enum or ())
        return {"type": "string", "enum": list(values)}
    return _SCHEMA_BY_KIND.get(column.kind, _SCHEMA_BY_KIND["text"])


def component_name(identifier: str) -> str:
    """Spell an identifier in ASCII, so that a JSON pointer to it needs no escaping."""
    if identifier.isascii():
        return identifier
    plain = unicodedata.normalize("NFKD", identifier)
    return "".join(
        c if c.isascii() else f"U{ord(c):04X}" for c in plain if not unicodedata.combining(c)
    )
