"""Describes a column, and converts values between their JSON form and the column's cells."""

from __future__ import annotations

import sys
from dataclasses import KW_ONLY, dataclass
from datetime import UTC, date, datetime
from typing import Any, Literal, TypeAlias
from uuid import UUID

from jobshape.model._spelling import read_date_time, spell

HANDLE = "_handle"
REST = "_rest"

INT64 = range(-(2**63), 2**63)

Kind: TypeAlias = Literal[
    "text", "integer", "wide integer", "number", "boolean", "date-time", "date", "uuid", "json"
]


@dataclass(frozen=True)
class Column:
    """The column that stores one top-level property. No limit here is stricter than the schema."""

    name: str
    kind: Kind
    _: KW_ONLY
    wire: str | None = None  # The property's name, where it differs from the column's.
    not_null: bool = False
    default: Any = None  # The DEFAULT as a JSON value, or None if the column has none.
    json_types: tuple[str, ...] | None = None  # The JSON Schema types that a json column holds.
    enum: tuple[Any, ...] | None = None
    minimum: float | None = None
    maximum: float | None = None
    exclusive_minimum: float | None = None
    exclusive_maximum: float | None = None
    min_length: int | None = None  # Lengths count characters of text, or items of an array.
    max_length: int | None = None
    comment: str | None = None

    @property
    def property_name(self) -> str:
        """Return the name of the property that this column stores."""
        return self.name if self.wire is None else self.wire

    def encode(self, value: Any) -> Any:
        """Convert a JSON value to the nearest cell. Rounding keeps order, so bounds still hold."""
        if value is None:
            return None
        match self.kind:
            case "text":  # PostgreSQL rejects U+0000, and SQLite's length() stops at it.
                return value.replace("\0", "\ufffd")
            case "integer" | "wide integer":
                return int(value)
            case "number":
                return float(max(-sys.float_info.max, min(value, sys.float_info.max))) + 0.0
            case "date-time":
                return in_utc(read_date_time(value))
            case "date":
                return date.fromisoformat(value)
            case "uuid":
                return UUID(value)
            case "boolean" | "json":
                return value

    def decode(self, cell: Any) -> Any:
        """Convert a cell to its JSON value."""
        if self.kind == "number" and isinstance(cell, float):
            return int(cell) if cell.is_integer() and abs(cell) < 2**53 else cell
        if isinstance(cell, datetime):
            return spell(in_utc(cell))
        return spell(cell) if isinstance(cell, date | UUID) else cell


def in_utc(moment: datetime) -> datetime:
    """Convert to a plain datetime in UTC, clamped to Python's years. A naive one counts as UTC."""
    if moment.tzinfo is UTC and type(moment) is datetime:
        return moment
    if moment.tzinfo is None:
        return datetime.combine(moment, moment.time(), UTC)
    plain = datetime.combine(moment, moment.time(), moment.tzinfo)
    try:
        return plain.astimezone(UTC)
    except OverflowError:
        return (datetime.min if moment.year == 1 else datetime.max).replace(tzinfo=UTC)
