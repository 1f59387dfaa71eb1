"""Parses dates, UUIDs and integers so that they dump exactly as the input wrote them.

A value that Python would write differently becomes a subclass that keeps the original in
`spelling`. Anything computed from it is a new object without that attribute, so a changed value
never dumps as the old text.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from datetime import date, datetime
from typing import Any, SupportsIndex
from uuid import UUID

from pydantic_core import PydanticCustomError, SchemaSerializer, core_schema

_DATE_TIME = re.compile(r"(\d{4}-\d\d-\d\dT\d\d:\d\d):(\d\d)(\.\d+)?(Z|[+-]\d\d:\d\d)", re.ASCII)
_DATE = re.compile(r"\d{4}-\d\d-\d\d", re.ASCII)
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.ASCII | re.IGNORECASE)

# Python writes text of these forms back unchanged, so Pydantic's faster parsers can read it.
USUAL_DATE_TIME = (
    r"^[1-9][0-9]{3}-[0-9]{2}-[0-9]{2}T[0-9]{2}:[0-9]{2}:[0-5][0-9](\.[0-9]{5}[1-9])?"
    r"(Z|[+-](0[1-9]|1[0-9]):[0-9]{2})$"
)
USUAL_DATE = r"^[1-9][0-9]{3}-[0-9]{2}-[0-9]{2}$"
USUAL_UUID = r"^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$"

YEAR_LIMIT = "year_out_of_range"


def spell(value: date | UUID | int) -> str | int | float:
    """Return the JSON value that this was parsed from, or else its standard JSON form."""
    spelling: str | float | None = getattr(value, "spelling", None)
    if spelling is not None:
        return spelling
    if isinstance(value, date):
        text = value.isoformat()
        return text[:-6] + "Z" if text.endswith("+00:00") else text
    return str(value) if isinstance(value, UUID) else int(value)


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


class SpelledDateTime(_Spelled, datetime):
    def __reduce_ex__(self, protocol: SupportsIndex) -> tuple[Any, ...]:
        return (*super().__reduce_ex__(protocol), vars(self))

    def __repr__(self) -> str:
        return repr(datetime.combine(self.date(), self.timetz()))


class SpelledUUID(_Spelled, UUID):
    def __reduce__(self) -> tuple[Callable[[str], UUID], tuple[str]]:
        return read_uuid, (str(spell(self)),)

    def __repr__(self) -> str:
        return f"UUID('{self}')"


class SpelledInt(_Spelled, int):
    pass


def read_date_time(text: str) -> datetime:
    """Parse an RFC 3339 date-time.

    A leap second becomes the last microsecond before it, and digits past microseconds are cut off.
    """
    capitals = text.upper()
    match = _DATE_TIME.fullmatch(capitals)
    if match is None:
        raise ValueError("not a date-time")
    minute, second, fraction, offset = match.groups("")
    _check_year(text)
    # Python writes no fraction or six digits that are not all zero, and `spell` writes UTC as Z.
    keeps_fraction = not fraction or (len(fraction) == 7 and fraction != ".000000")
    if keeps_fraction and text == capitals and second != "60" and offset[1:] != "00:00":
        return datetime.fromisoformat(text)
    seconds = "59.999999" if second == "60" else second + fraction[:7]
    spelled = SpelledDateTime.fromisoformat(f"{minute}:{seconds}{offset}")
    spelled.spelling = text
    return spelled


def read_date(text: str) -> date:
    if _DATE.fullmatch(text) is None:
        raise ValueError("not a date")
    _check_year(text)
    return date.fromisoformat(text)


def read_uuid(text: str) -> UUID:
    if _UUID.fullmatch(text) is None:
        raise ValueError("not a uuid")
    if text == text.lower():
        return UUID(text)
    spelled = SpelledUUID(text)
    vars(spelled)["spelling"] = text
    return spelled


def read_integer(number: float) -> int:
    """Convert a whole float to an int, since JSON Schema counts 4.0 as an integer."""
    if not number.is_integer():
        raise ValueError("not an integer")
    if abs(number) < 2**53:
        return int(number)
    spelled = SpelledInt(number)  # 1e23 would otherwise dump as 99999999999999991611392.
    spelled.spelling = number
    return spelled


def _check_year(text: str) -> None:
    if text.startswith("0000"):
        raise PydanticCustomError(YEAR_LIMIT, "Dates are limited to the years 1 to 9999")
