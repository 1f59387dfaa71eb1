"""Describes a column, and converts values between their JSON form and the column's cells."""

from __future__ import annotations

import sys
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from typing import Any, Literal, TypeAlias
from uuid import UUID

from jobshape.model._spelling import (
    read_date_time,
    read_decimal,
    read_time,
    read_timedelta,
    spell,
)

HANDLE = "_handle"
REST = "_rest"

INT64 = range(-(2**63), 2**63)
_MAX_FLOAT = sys.float_info.max
_MAX_INTERVAL = timedelta(microseconds=INT64[-1])  # SQLite holds about 292,000 years.

Kind: TypeAlias = Literal[
    "text", "integer", "wide integer", "number", "boolean", "date-time", "date", "uuid", "json",
    "decimal", "timedelta", "time",
]  # fmt: skip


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
        encode = ENCODERS.get(self.kind)
        return value if encode is None or value is None else encode(value)

    def decode(self, cell: Any) -> Any:
        """Convert a cell to its JSON value."""
        decode = DECODERS.get(self.kind)
        return cell if decode is None else decode(cell)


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


def time_in_utc(value: time) -> time:
    """Convert to a plain time of day in UTC, without a zone. A naive one counts as UTC."""
    return in_utc(datetime.combine(date(2000, 1, 2), value)).time()


def as_interval(value: timedelta) -> timedelta:
    """Convert to a plain timedelta, clamped to what both databases hold."""
    return max(-_MAX_INTERVAL, min(value + timedelta(), _MAX_INTERVAL))


def interval_text(value: timedelta) -> str:
    """Write a duration for PostgreSQL, which rejects a sign before the P and has longer years."""
    size, sign = abs(as_interval(value)), "-" * (value.days < 0)
    return f"P{sign}{size.days}DT{sign}{size.seconds}.{size.microseconds:06}S"


def as_numeric(number: Decimal) -> Decimal:
    """Return a number as PostgreSQL keeps it, with no exponent and no sign on a zero."""
    return Decimal(f"{number if number else number.copy_abs():f}")


def _encode_number(number: float) -> float:
    if not -_MAX_FLOAT <= number <= _MAX_FLOAT:
        return _MAX_FLOAT if number > 0 else -_MAX_FLOAT
    return number + 0.0  # Adding zero makes a float, and turns -0.0 into 0.0.


def _decode_number(cell: Any) -> Any:
    is_whole = isinstance(cell, float) and cell.is_integer() and abs(cell) < 2**53
    return int(cell) if is_whole else cell


def _decode_date_time(cell: Any) -> Any:
    if not isinstance(cell, datetime):
        return cell
    moment = in_utc(cell)
    naive = datetime.combine(moment, moment.time())  # Python is slow to write a time zone.
    return naive.isoformat() + "Z"


# A kind that is missing from one of these tables needs no conversion in that direction.
ENCODERS: dict[Kind, Callable[[Any], Any]] = {
    # PostgreSQL rejects U+0000, and SQLite's length() stops at it.
    "text": lambda text: text.replace("\0", "\ufffd"),
    "integer": int,
    "wide integer": int,
    "number": _encode_number,
    "date-time": lambda text: in_utc(read_date_time(text)),
    "date": date.fromisoformat,
    "uuid": UUID,
    "decimal": lambda text: as_numeric(read_decimal(text)),
    "timedelta": lambda text: as_interval(read_timedelta(text)),
    "time": lambda text: time_in_utc(read_time(text)),
}
DECODERS: dict[Kind, Callable[[Any], Any]] = {
    "number": _decode_number,
    "date-time": _decode_date_time,
    "date": lambda cell: cell.isoformat() if isinstance(cell, date) else cell,
    "uuid": lambda cell: str(cell) if isinstance(cell, UUID) else cell,
    "decimal": lambda cell: f"{cell:f}" if isinstance(cell, Decimal) else cell,
    "timedelta": lambda cell: spell(cell) if isinstance(cell, timedelta) else cell,
    "time": lambda cell: cell.isoformat() if isinstance(cell, time) else cell,
}
