"""The SQLAlchemy type of each kind of column, the same in Python on both databases."""

from __future__ import annotations

import json
from collections.abc import Callable
from datetime import datetime, time, timedelta
from decimal import Decimal
from typing import Any, TypeVar
from uuid import UUID

import sqlalchemy as sa
from pydantic_core import from_json
from sqlalchemy.dialects import postgresql
from sqlalchemy.sql import operators
from sqlalchemy.types import TypeDecorator, TypeEngine, UserDefinedType

from jobshape.table._column import Kind, as_interval, in_utc, interval_text, time_in_utc
from jobshape.table._sortable import read_sortable, sortable_text

T = TypeVar("T", bound=type)

_ARITHMETIC = (operators.add, operators.sub, operators.mul, operators.truediv, operators.neg)


def json_text(value: Any) -> str:
    """Serialize a value as the compact JSON that both databases store."""
    return json.dumps(value, ensure_ascii=False, allow_nan=False, separators=(",", ":"))


def _in_revisions(plain: str) -> Callable[[T], T]:
    """Make Alembic write a type as the SQLAlchemy type with the same DDL, such as `Text()`.

    Alembic writes a type's module and repr, and a revision must not depend on a private module.
    """

    def decorate(kind: T) -> T:
        members = {
            "__module__": "sqlalchemy.types",
            "__repr__": lambda self: plain,
            "__reduce__": lambda self: (_unpickle, (type(self).__name__,)),
        }
        for name, member in members.items():
            setattr(kind, name, member)
        return kind

    return decorate


def _unpickle(name: str) -> object:
    """Return a type by its class's name, since pickle would look for that in the wrong module."""
    with_variants = {type(each).__name__: each for each in TYPES.values()}
    return with_variants[name] if name in with_variants else globals()[name]()


@_in_revisions("Text()")
class JsonText(TypeDecorator[Any]):
    """JSON stored as text, because SQLite's JSON affinity would round big numbers."""

    impl = sa.Text
    cache_ok = True

    def process_bind_param(self, value: Any, dialect: sa.Dialect) -> str | None:
        return None if value is None else json_text(value)

    def process_result_value(self, value: str | None, dialect: sa.Dialect) -> Any:
        return None if value is None else from_json(value)


@_in_revisions("JSON()")
class PostgresJson(UserDefinedType[Any]):
    """PostgreSQL's json type, since jsonb rejects U+0000.

    The text is the same as on SQLite, so that SQL can compare values as text.
    """

    cache_ok = True

    def get_col_spec(self, **_: Any) -> str:
        return "JSON"

    def bind_processor(self, dialect: sa.Dialect) -> Callable[[Any], str | None]:
        return lambda value: None if value is None else json_text(value)


@_in_revisions("Text()")
class IntegerText(TypeDecorator[int]):
    """An integer of any size, stored as text on SQLite."""

    impl = sa.Text
    cache_ok = True

    def process_bind_param(self, value: int | None, dialect: sa.Dialect) -> str | None:
        return None if value is None else str(value)

    def process_result_value(self, value: str | None, dialect: sa.Dialect) -> int | None:
        return None if value is None else int(value)


@_in_revisions("Numeric()")
class IntegerNumeric(UserDefinedType[int]):
    """An integer of any size on PostgreSQL. SQLAlchemy's Numeric could round it through a float."""

    cache_ok = True

    def get_col_spec(self, **_: Any) -> str:
        return "NUMERIC"

    def result_processor(self, dialect: sa.Dialect, coltype: object) -> Callable[[Any], int | None]:
        return lambda value: None if value is None else int(value)


@_in_revisions("Text()")
class UuidText(TypeDecorator[UUID]):
    """A UUID stored as text with hyphens, so that SQL can compare it with the usual spelling."""

    impl = sa.Text
    cache_ok = True

    def process_bind_param(self, value: UUID | None, dialect: sa.Dialect) -> str | None:
        return None if value is None else str(value).lower()

    def process_result_value(self, value: str | None, dialect: sa.Dialect) -> UUID | None:
        return None if value is None else UUID(value)


@_in_revisions("DateTime(timezone=True)")
class Instant(TypeDecorator[datetime]):
    """A datetime in UTC, which SQLite stores as text without a zone."""

    impl = sa.DateTime(timezone=True)
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: sa.Dialect) -> datetime | None:
        return None if value is None else in_utc(value)

    def process_result_value(self, value: datetime | None, dialect: sa.Dialect) -> datetime | None:
        return None if value is None else in_utc(value)


@_in_revisions("DateTime(timezone=True)")
class PostgresInstant(Instant):
    """An Instant that is read in UTC, whatever the session's time zone is."""

    cache_ok = True

    def column_expression(self, column: sa.ColumnElement[datetime]) -> sa.ColumnElement[datetime]:
        # In the session's time zone, the end of year 9999 may be one that Python cannot hold.
        return sa.func.timezone(sa.literal_column("'UTC'"), column, type_=self)

    def result_processor(self, dialect: sa.Dialect, coltype: object) -> Callable[[Any], Any]:
        """Convert cells without TypeDecorator's wrapper, which costs a call for each."""
        return lambda value: value and in_utc(value)


@_in_revisions("Text(collation='RTRIM')")
class DecimalText(TypeDecorator[Decimal]):
    """An exact decimal, stored on SQLite as text that sorts by value."""

    impl = sa.Text(collation="RTRIM")
    cache_ok = True

    class Comparator(TypeDecorator.Comparator[Decimal]):
        """Does arithmetic on the column as a number, since `+` would otherwise join text."""

        def operate(self, op: Any, *other: Any, **options: Any) -> Any:
            if op in _ARITHMETIC:
                return op(sa.cast(self.expr, sa.Numeric()), *other, **options)
            return super().operate(op, *other, **options)

        def reverse_operate(self, op: Any, other: Any, **options: Any) -> Any:
            return op(other, sa.cast(self.expr, sa.Numeric()), **options)

    comparator_factory = Comparator

    def process_bind_param(self, value: Any, dialect: sa.Dialect) -> str | None:
        return None if value is None else sortable_text(Decimal(str(value)))

    def process_result_value(self, value: Any, dialect: sa.Dialect) -> Decimal | None:
        return None if value is None else read_sortable(str(value))  # A sum is not text.


@_in_revisions("Numeric()")
class DecimalNumeric(UserDefinedType[Decimal]):
    """An exact decimal on PostgreSQL. A float is compared as the digits that Python prints."""

    cache_ok = True

    def get_col_spec(self, **_: Any) -> str:
        return "NUMERIC"

    def bind_processor(self, dialect: sa.Dialect) -> Callable[[Any], Decimal | None]:
        return lambda value: None if value is None else Decimal(str(value))


@_in_revisions("BigInteger()")
class Microseconds(TypeDecorator[timedelta]):
    """A timedelta, stored on SQLite as a count of microseconds."""

    impl = sa.BigInteger
    cache_ok = True

    def coerce_compared_value(self, op: Any, value: Any) -> Any:
        return sa.Double() if isinstance(value, int | float) else self  # As in `column * 2`.

    def process_bind_param(self, value: timedelta | None, dialect: sa.Dialect) -> int | None:
        return None if value is None else as_interval(value) // timedelta.resolution

    def process_result_value(self, value: Any, dialect: sa.Dialect) -> timedelta | None:
        return None if value is None else timedelta(microseconds=value)


@_in_revisions("Interval()")
class PostgresInterval(TypeDecorator[timedelta]):
    """A timedelta that is written and read the same whatever the session's IntervalStyle is."""

    impl = postgresql.INTERVAL
    cache_ok = True

    def process_bind_param(self, value: timedelta | None, dialect: sa.Dialect) -> object:
        return None if value is None else interval_text(value)

    def column_expression(self, column: sa.ColumnElement[Any]) -> sa.ColumnElement[timedelta]:
        # The seconds and their fraction are read apart, since a double cannot hold both exactly.
        seconds = sa.func.date_part("epoch", sa.func.date_trunc("second", column))
        fraction = sa.cast(sa.func.date_part("microseconds", column), sa.BigInteger) % 1_000_000
        return sa.type_coerce(sa.cast(seconds, sa.BigInteger) * 1_000_000 + fraction, self)

    def result_processor(self, dialect: sa.Dialect, coltype: object) -> Callable[[Any], Any]:
        return lambda value: None if value is None else timedelta(microseconds=value)


@_in_revisions("Time()")
class TimeOfDay(TypeDecorator[time]):
    """A time of day without a zone. One that has an offset is stored and compared in UTC."""

    impl = sa.Time
    cache_ok = True

    def process_bind_param(self, value: time | None, dialect: sa.Dialect) -> time | None:
        return None if value is None else time_in_utc(value)


TYPES: dict[Kind, TypeEngine[Any]] = {
    "text": sa.Text(),
    "integer": sa.BigInteger(),
    "wide integer": IntegerText().with_variant(IntegerNumeric(), "postgresql"),
    "number": sa.Double(),
    "boolean": sa.Boolean(),
    "date-time": Instant().with_variant(PostgresInstant(), "postgresql"),
    "date": sa.Date(),
    "uuid": UuidText().with_variant(sa.Uuid(), "postgresql"),
    "json": JsonText().with_variant(PostgresJson(), "postgresql"),
    "decimal": DecimalText().with_variant(DecimalNumeric(), "postgresql"),
    "timedelta": Microseconds().with_variant(PostgresInterval(), "postgresql"),
    "time": TimeOfDay(),
}
