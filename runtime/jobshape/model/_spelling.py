"""Parses dates, times, UUIDs and numbers so that they dump exactly as the input wrote them.

A value that Python would write differently becomes a subclass that keeps the original in
`spelling`. Anything computed from it is a new object without that attribute, so a changed value
never dumps as the old text.
"""

from __future__ import annotations

import re
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Any, SupportsIndex, TypeVar
from uuid import UUID

from pydantic_core import PydanticCustomError, SchemaSerializer, core_schema, to_jsonable_python

S = TypeVar("S", bound="_Spelled")

_DATE_TIME = re.compile(
    r"\d{4}-\d\d-\d\d[Tt]\d\d:\d\d:\d\d(?:\.\d+)?([Zz]|[+-]\d\d:\d\d)", re.ASCII
)
_DATE = re.compile(r"\d{4}-\d\d-\d\d", re.ASCII)
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.ASCII | re.IGNORECASE)
_DECIMAL = re.compile(r"-?\d{1,1000}(\.\d{1,1000})?([Ee][+-]?\d{1,4})?", re.ASCII)
_CLOCK = r"([01]\d|2[0-3]):[0-5]\d"
_TIME = re.compile(rf"{_CLOCK}(:[0-5]\d(\.\d+)?)?(Z|[+-]{_CLOCK})?", re.ASCII)
_DURATION = re.compile(
    r"(-?)P(?!$)(?:(\d+)Y)?(?:(\d+)W)?(?:(\d+)D)?"
    r"(?:T(?!$)(?:(\d+)H)?(?:(\d+)M)?(?:(\d+)(?:\.(\d+))?S)?)?",
    re.ASCII,
)
# The seconds in each of a duration's units. Pydantic writes 365 days as a year.
_UNITS = (365 * 86400, 7 * 86400, 86400, 3600, 60, 1)
_MAX_PLAIN_PLACES = 1000
_NO_OFFSET = timedelta(0)

# The text that the reader of each `x-type` takes. A schema's own patterns are stricter.
X_TYPE_PATTERNS = {
    name: f"^{each.pattern}$"
    for name, each in (("decimal", _DECIMAL), ("timedelta", _DURATION), ("time", _TIME))
}

# These leave out a fraction or an offset of zero, since neither is written back as digits.
_FRACTION = "|".join(f"0{{{zeros}}}[1-9][0-9]{{{5 - zeros}}}" for zeros in range(6))
_OFFSET = "00:(0[1-9]|[1-5][0-9])|(0[1-9]|[12][0-9]):[0-5][0-9]"

# Python writes text of these forms back unchanged, so Pydantic's faster parsers can read it.
USUAL_DATE_TIME = (
    r"^[0-9]{4}-[0-9]{2}-[0-9]{2}T[0-9]{2}:[0-9]{2}:[0-5][0-9]"
    rf"(\.({_FRACTION}))?(Z|[+-]({_OFFSET}))$"
)
USUAL_DATE = r"^[1-9][0-9]{3}-[0-9]{2}-[0-9]{2}$"
USUAL_UUID = r"^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$"
USUAL_DECIMAL = r"^-?([1-9][0-9]{0,29}(\.[0-9]{1,30})?|0(\.[0-9]{1,6})?)$"

YEAR_LIMIT = "year_out_of_range"


def spell(value: date | time | timedelta | UUID | int | Decimal) -> str | int | float:
    """Return the JSON value that this was parsed from, or else its standard JSON form."""
    if type(value) is UUID or (type(value) is datetime and value.utcoffset() == _NO_OFFSET):
        # Pydantic writes the same text for these as the code below, several times faster.
        return to_jsonable_python(value)  # type: ignore[no-any-return]
    spelling: str | float | None = getattr(value, "spelling", None)
    if spelling is not None:
        return spelling
    if isinstance(value, Decimal):
        if "E" not in (text := Decimal.__str__(value)).upper():
            return text
        # Without an exponent, a small number has the same digits, and fits a schema's own pattern.
        is_plain = -_MAX_PLAIN_PLACES <= int(value.as_tuple().exponent) <= 0
        return f"{value:f}" if is_plain else text
    if isinstance(value, (date, time)):
        text = value.isoformat()
        return text[:-6] + "Z" if text.endswith("+00:00") else text
    if isinstance(value, timedelta):
        return _duration_text(value)
    return str(value) if isinstance(value, UUID) else int(value)


def _duration_text(value: timedelta) -> str:
    """Write an ISO 8601 duration. It has no years, whose length other readers would not know."""
    size = abs(value)
    seconds = f"{size.seconds % 60}.{size.microseconds:06}".rstrip("0").rstrip(".")
    parts = f"{size.seconds // 3600}H", f"{size.seconds // 60 % 60}M", f"{seconds}S"
    clock = "".join(each for each in parts if each[:-1] != "0")
    text = (f"{size.days}D" if size.days else "") + (f"T{clock}" if clock else "")
    return f"{'-' * (value.days < 0)}P{text or 'T0S'}"


class _Spelled:
    spelling: str | float
    __pydantic_serializer__ = SchemaSerializer(
        core_schema.any_schema(
            serialization=core_schema.plain_serializer_function_ser_schema(
                lambda value, info: spell(value) if info.mode_is_json() else value,
                info_arg=True,
            )
        )
    )

    def __reduce_ex__(self, protocol: SupportsIndex) -> tuple[Any, ...]:
        return (*super().__reduce_ex__(protocol)[:2], vars(self))


class SpelledDateTime(_Spelled, datetime):
    def __repr__(self) -> str:
        return repr(datetime.combine(self.date(), self.timetz()))


class SpelledUUID(_Spelled, UUID):
    def __reduce_ex__(self, protocol: SupportsIndex) -> tuple[Any, ...]:
        return read_uuid, (self.spelling,)

    def __repr__(self) -> str:
        return f"UUID('{self}')"


class SpelledInt(_Spelled, int):
    pass


class SpelledDecimal(_Spelled, Decimal):
    pass


class SpelledTimedelta(_Spelled, timedelta):
    def __repr__(self) -> str:
        return repr(timedelta(self.days, self.seconds, self.microseconds))


class SpelledTime(_Spelled, time):
    def __repr__(self) -> str:
        return repr(time.fromisoformat(self.isoformat()))


def _with_spelling(value: S, spelling: str | float) -> S:
    vars(value)["spelling"] = spelling  # A UUID rejects ordinary assignment.
    return value


def read_date_time(text: str) -> datetime:
    """Parse an RFC 3339 date-time.

    A leap second becomes the last microsecond before it, and digits past microseconds are cut off.
    """
    return datetime.fromisoformat(_as_iso_format(text))


def read_spelled_date_time(text: str) -> SpelledDateTime:
    """Parse a date-time as `read_date_time` does, and keep its text."""
    return _with_spelling(SpelledDateTime.fromisoformat(_as_iso_format(text)), text)


def _as_iso_format(text: str) -> str:
    if (match := _DATE_TIME.fullmatch(text)) is None:
        raise ValueError("not a date-time")
    _check_year(text)
    is_leap_second = text[17:19] == "60"
    return (f"{text[:17]}59.999999{match[1]}" if is_leap_second else text).upper()


def read_date(text: str) -> date:
    if _DATE.fullmatch(text) is None:
        raise ValueError("not a date")
    _check_year(text)
    return date.fromisoformat(text)


def read_uuid(text: str) -> UUID:
    if _UUID.fullmatch(text) is None:
        raise ValueError("not a uuid")
    return UUID(text) if text == text.lower() else _with_spelling(SpelledUUID(text), text)


def read_decimal(text: str) -> Decimal:
    if _DECIMAL.fullmatch(text) is None:
        raise ValueError("not a decimal")
    number = Decimal(text)
    if str(number) == text and "E" not in text.upper():
        return number
    return _with_spelling(SpelledDecimal(text), text)


def read_timedelta(text: str) -> timedelta:
    """Parse an ISO 8601 duration that has no months.

    Digits past microseconds are cut off, and a length past Python's limit becomes that limit.
    """
    if (match := _DURATION.fullmatch(text)) is None:
        raise ValueError("not a duration")
    sign, *counts, fraction = match.groups("")
    seconds = sum(int(count) * unit for count, unit in zip(counts, _UNITS, strict=True) if count)
    microseconds = seconds * 1_000_000 + int(fraction[:6].ljust(6, "0"))
    try:
        value = timedelta(microseconds=-microseconds if sign else microseconds)
    except OverflowError:
        value = timedelta.min if sign else timedelta.max
    if spell(value) == text == to_jsonable_python(value):
        return value
    return _with_spelling(SpelledTimedelta(value.days, value.seconds, value.microseconds), text)


def read_time(text: str) -> time:
    """Parse a time of day, with or without an offset. Digits past microseconds are cut off."""
    if _TIME.fullmatch(text) is None:
        raise ValueError("not a time")
    if spell(value := time.fromisoformat(text)) == text:
        return value
    return _with_spelling(SpelledTime.fromisoformat(text), text)


def read_integer(number: float) -> int:
    """Convert a whole float to an int, since JSON Schema counts 4.0 as an integer."""
    if not number.is_integer():
        raise ValueError("not an integer")
    # Without its spelling, 1e23 would dump as 99999999999999991611392.
    return int(number) if abs(number) < 2**53 else _with_spelling(SpelledInt(number), number)


def _check_year(text: str) -> None:
    if text.startswith("0000"):
        raise PydanticCustomError(YEAR_LIMIT, "Dates are limited to the years 1 to 9999")
