"""Converts an input to a row and back, losing nothing."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from decimal import Decimal
from typing import Any, Generic, TypeVar, cast

from jobshape._errors import UnstorableValue
from jobshape.model import Model
from jobshape.model._properties import declared_properties
from jobshape.model._reader import stored_reader_for
from jobshape.model._wire import to_wire
from jobshape.table._column import DECODERS, ENCODERS, INT64, REST, Column
from jobshape.table._definition import define_table
from jobshape.table._layout import Layout

M = TypeVar("M", bound=Model)

# A PostgreSQL index entry holds 2,704 bytes. SQLite gets the same limit, so that an input
# accepted in development is accepted in production.
MAX_INDEX_BYTES = 2600


class Storage(Generic[M]):
    """The table of one version of a job, and the conversion between its inputs and rows.

    The `_rest` column is NULL, or an object with up to two members, both keyed by property name.
    `extra` has the properties that have no column, and `exact` has the exact values of those whose
    cell holds only the nearest value.

    Args:
        model: The job's input model.
        name: The table's name.
        columns: The columns for the input's top-level properties.
        indexes: The column names of each index.
        comment: The table's comment.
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
            (c.name, c.property_name, ENCODERS.get(c.kind), DECODERS.get(c.kind)) for c in columns
        ]
        self._integers = [column for column in columns if column.kind == "integer"]
        self._required_nulls = [
            member.wire
            for member in declared_properties(model).by_wire.values()
            if member.required and member.nullable
        ]

    def to_row(self, model: M) -> dict[str, Any]:
        """Validate an input again, fill in its defaults, and convert it to a row.

        Args:
            model: An instance of the job's input model.

        Returns:
            The value of every column but `_handle`, by column name.

        Raises:
            TypeError: `model` is not an instance of this job's model.
            ValidationError: The input was changed, and is no longer valid.
            UnstorableValue: A value does not fit its column or an index.
        """
        if not isinstance(model, self.model):
            raise TypeError(f"expected a {self.model.__name__}, not a {type(model).__name__}")
        return self.row_of(model.with_defaults())

    def row_of(self, filled: M) -> dict[str, Any]:
        """Convert an input that `with_defaults()` has just returned, without validating it."""
        return self.row_of_wire(to_wire(filled)[0])

    def row_of_wire(self, wire: Mapping[str, Any]) -> dict[str, Any]:
        """Convert the JSON form of a valid input, with its defaults filled in, to a row."""
        extra = dict(wire)
        row: dict[str, Any] = {}
        exact: dict[str, Any] = {}
        for key, name, encode, decode in self._cells:
            value = row[key] = extra.pop(name, None)
            if value is None:
                if name in wire:
                    exact[name] = None
            elif encode is not None:
                cell = row[key] = encode(value)
                read_back = cell if decode is None else decode(cell)
                if read_back is not value and not _same(read_back, value):
                    exact[name] = value
        for column in self._integers:
            if row[column.name] is not None and row[column.name] not in INT64:
                raise UnstorableValue(
                    f"{column.property_name} does not fit a 64-bit column; "
                    "give it a minimum or maximum beyond 64 bits to get a wider one",
                    (column.property_name,),
                )
        for index in self.layout.indexes:
            if sum(_index_bytes(row[name]) for name in index) > MAX_INDEX_BYTES:
                largest = max(
                    self.columns, key=lambda c: (c.name in index, _index_bytes(row[c.name]))
                )
                limit = f"is limited to {MAX_INDEX_BYTES:,} bytes a row"
                message = f"the index on {', '.join(index)} {limit}"
                raise UnstorableValue(message, (largest.property_name,))
        parts = (("extra", extra), ("exact", exact))
        row[REST] = {part: values for part, values in parts if values} if extra or exact else None
        return row

    def from_row(self, row: Mapping[Any, Any]) -> M:
        """Convert a row back to the input that was stored.

        Args:
            row: A mapping that SQLAlchemy read through `table`, or that `to_row` returned.

        Returns:
            An instance of the job's input model.
        """
        data = {
            name: cell if decode is None else decode(cell)
            for key, name, _, decode in self._cells
            if (cell := row[key]) is not None
        }
        if rest := row[REST]:
            data = self._merge_rest(data, rest.get("extra", {}), rest.get("exact", {}))
        for name in self._required_nulls:
            data.setdefault(name, None)
        return cast("M", stored_reader_for(self.model)(data))

    def _merge_rest(
        self, cells: dict[str, Any], extra: dict[str, Any], exact: dict[str, Any]
    ) -> dict[str, Any]:
        """Combine the cells' values with the two members of `_rest`."""
        data = dict(extra)
        for column in self.columns:
            name = column.property_name
            if name in extra:  # The row predates the column, so the cell holds only the DEFAULT.
                continue
            # A cell that no longer matches its exact value was edited by hand, so it is used.
            if name in exact and _same(column.decode(column.encode(exact[name])), cells.get(name)):
                data[name] = exact[name]
            elif name in cells:
                data[name] = cells[name]
        return data


def _same(one: Any, other: Any) -> bool:
    """Compare two values and their types, since `==` treats 1.0 and 1 as equal."""
    return type(one) is type(other) and one == other


def _index_bytes(cell: Any) -> int:
    if isinstance(cell, str):
        return len(cell.encode()) + 8
    if isinstance(cell, Decimal):
        return 16 + len(cell.as_tuple().digits) // 2
    return 16 + (cell.bit_length() // 6 if isinstance(cell, int) else 0)
