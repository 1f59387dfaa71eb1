"""Moves an input into a row and back, losing nothing."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, Generic, TypeVar

from jobshape._errors import UnstorableValue
from jobshape.model import Model
from jobshape.model._properties import declared_properties
from jobshape.model._reader import Reader
from jobshape.model._wire import to_wire
from jobshape.table._column import INT64, REST, Column
from jobshape.table._definition import define_table
from jobshape.table._layout import Layout

M = TypeVar("M", bound=Model)

# A PostgreSQL index entry holds 2,704 bytes. SQLite gets the same limit, so that an input
# accepted in development is accepted in production.
MAX_INDEX_BYTES = 2600
_CONVERTED = ("number", "date-time", "date", "uuid")  # Other cells are wire values as they are.


class Storage(Generic[M]):
    """One version of a job's table.

    `_rest` is NULL, or an object with up to two members, both keyed by wire name: `extra` has
    the properties that have no column, and `exact` those whose cell is only the nearest value.
    """

    def __init__(
        self,
        model: type[M],
        name: str,
        *,
        columns: Sequence[Column],
        indexes: Sequence[Sequence[str]] = (),
        comment: str | None = None,
    ):
        self.model = model
        self.columns = tuple(columns)
        self.layout = Layout(name, self.columns, tuple(map(tuple, indexes)), comment)
        self.table = define_table(self.layout)
        self._cells = [
            (c.name, c.property_name, c.decode if c.kind in _CONVERTED else None) for c in columns
        ]
        self._read = Reader(model, stored=True).read
        self._required_nulls = [
            member.wire
            for member in declared_properties(model).by_wire.values()
            if member.required and member.nullable
        ]

    def to_row(self, model: M) -> dict[str, Any]:
        """Every column but `_handle`, with defaults written in. Validates the model again."""
        if not isinstance(model, self.model):
            raise TypeError(f"expected a {self.model.__name__}, not a {type(model).__name__}")
        return self.row_of(model.with_defaults())

    def row_of(self, filled: M) -> dict[str, Any]:
        """`to_row` for a model that `with_defaults()` has just returned."""
        return self.row_of_wire(to_wire(filled)[0])

    def row_of_wire(self, wire: Mapping[str, Any]) -> dict[str, Any]:
        extra = dict(wire)
        row: dict[str, Any] = {}
        exact = {}
        for column in self.columns:
            name = column.property_name
            present, value = name in extra, extra.pop(name, None)
            cell = row[column.name] = column.encode(value)
            if column.kind == "integer" and cell is not None and cell not in INT64:
                raise UnstorableValue(
                    f"{name} does not fit a 64-bit column; "
                    "give it a minimum or maximum beyond 64 bits to get a wider one",
                    (name,),
                )
            if present and (value is None or not _same(column.decode(cell), value)):
                exact[name] = value
        for index in self.layout.indexes:
            if sum(_index_bytes(row[name]) for name in index) > MAX_INDEX_BYTES:
                largest = max(
                    self.columns, key=lambda c: (c.name in index, _index_bytes(row[c.name]))
                )
                limit = f"is limited to {MAX_INDEX_BYTES:,} bytes a row"
                message = f"the index on {', '.join(index)} {limit}"
                raise UnstorableValue(message, (largest.property_name,))
        rest = {part: values for part, values in (("extra", extra), ("exact", exact)) if values}
        return row | {REST: rest or None}

    def from_row(self, row: Mapping[Any, Any]) -> M:
        """`row` is a mapping that SQLAlchemy read through `table`, or that `to_row` gave."""
        data = {
            name: cell if decode is None else decode(cell)
            for key, name, decode in self._cells
            if (cell := row[key]) is not None
        }
        if rest := row[REST]:
            data = self._with_leftovers(data, rest.get("extra", {}), rest.get("exact", {}))
        for name in self._required_nulls:
            data.setdefault(name, None)
        return self._read(data)

    def _with_leftovers(
        self, cells: dict[str, Any], extra: dict[str, Any], exact: dict[str, Any]
    ) -> dict[str, Any]:
        data = dict(extra)
        for column in self.columns:
            name = column.property_name
            if name in extra:  # Its writer did not know the column, so the cell is a mere DEFAULT.
                continue
            # A cell that no longer matches its leftover was edited by hand, and wins.
            if name in exact and _same(column.decode(column.encode(exact[name])), cells.get(name)):
                data[name] = exact[name]
            elif name in cells:
                data[name] = cells[name]
        return data


def _same(one: Any, other: Any) -> bool:
    """Stricter than `==`, to which 1.0 is 1."""
    return type(one) is type(other) and one == other


def _index_bytes(cell: Any) -> int:
    if isinstance(cell, str):
        return len(cell.encode()) + 8
    return 16 + (cell.bit_length() // 6 if isinstance(cell, int) else 0)
