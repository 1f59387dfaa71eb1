"""Converts between a value and the text of one control, as browsers treat that text."""

from __future__ import annotations

import json
import re
from contextlib import suppress
from datetime import datetime
from decimal import Decimal
from math import isfinite
from typing import Any

from pydantic_core import from_json

from jobshape.http._view.form.shapes import Editor, spelled

# A browser replaces NUL and carriage returns, and other control characters cannot be seen.
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f]")
_DATE = "[0-9]{4}-[0-9]{2}-[0-9]{2}"
_PICKABLE = {"date": _DATE, "date-time": _DATE + "T([01][0-9]|2[0-3]):[0-9]{2}:[0-9]{2}Z"}
_MAX_INDENTED = 20_000  # Indenting longer JSON could take the form past its size limit.
_NUMBER = re.compile(r"[+-]?([0-9]++\.?[0-9]*+|\.[0-9]++)(?P<exponent>[Ee][+-]?[0-9]{1,4})?")
_SCIENTIFIC = re.compile(r"-?(0|[1-9](\.[0-9]+)?)[Ee][+-]?[1-9][0-9]*")  # As in a valid decimal.
_GROUPED = re.compile(r"[+-]?[0-9.]*+([,'_\s][0-9.]++)++")
_MAX_DIGITS = 4000  # Python refuses to write an integer that is much longer.


def is_one_line(text: str) -> bool:
    """Return whether the text is a single line that a box can hold, and is not blank."""
    return bool(text) and "\n" not in text and not _CONTROL.search(text)


def as_json(value: Any) -> str:
    compact = json.dumps(value, ensure_ascii=False, separators=(",", ":"))
    is_long = len(compact) > _MAX_INDENTED
    return compact if is_long else json.dumps(value, ensure_ascii=False, indent=2)


def to_text(editor: Editor, value: Any) -> str | None:
    """Return the text from which the editor gives exactly this value, or None if there is none."""
    match editor.kind, value:
        case "json", _:
            return as_json(value)
        case "choice", _ if spelled(value) in editor.choices:
            return spelled(value)
        case ("number", int() | float()) | ("integer", int()) if not isinstance(value, bool):
            return spelled(value)
        case "text", str() if value.strip() and not _CONTROL.search(value):
            return value  # Text of only spaces would look blank, so it is shown as JSON.
        case "decimal", str():
            with suppress(ValueError):
                return value if is_one_line(value.strip()) and _decimal(value) == value else None
        case "date" | "date-time", str() if re.fullmatch(_PICKABLE[editor.kind], value):
            # A picker drops a leap second, or a day that does not exist.
            with suppress(ValueError):
                datetime.fromisoformat(value)
                return value.removesuffix("Z")
    return None


def from_text(editor: Editor, text: str) -> Any:
    """Return the value of a control that is not blank. A ValueError says what to type instead."""
    if editor.kind in ("text", "date"):
        return text
    if editor.kind == "date-time":  # A picker leaves out seconds that are zero.
        return f"{text}:00Z" if text.count(":") == 1 else f"{text}Z"
    if editor.kind == "decimal":
        return _decimal(text)
    if editor.kind in ("integer", "number"):
        return _number(text, prefers_integer=editor.kind == "integer")
    try:
        return from_json(text, allow_inf_nan=False)
    except ValueError as error:
        raise ValueError(f"This is not JSON: {error}") from None


def _as_typed(text: str) -> re.Match[str] | None:
    """Match a number as people write it. The error quotes nothing, since it may be a secret."""
    text = text.strip().replace("\N{MINUS SIGN}", "-")
    if not _GROUPED.fullmatch(text):
        return _NUMBER.fullmatch(text)
    if "," in text:
        raise ValueError("A comma can mark thousands or decimals. Write 1500 or 1.5, without one")
    raise ValueError("Write the digits without separators, as in 1500")


def _number(text: str, *, prefers_integer: bool) -> int | float:
    if not (number := _as_typed(text)):
        raise ValueError("Write a number, such as 42 or -0.5")
    exact, nearest = Decimal(number[0]), float(number[0])
    fits_int = exact == exact.to_integral_value() and exact.adjusted() < _MAX_DIGITS
    fits_float = isfinite(nearest) and Decimal(repr(nearest)) == exact
    looks_like_float = number["exponent"] or number[1].partition(".")[2]
    if fits_int and (prefers_integer or not (looks_like_float and fits_float)):
        return int(exact)  # As a float, 1e23 would reach a handler as 99999999999999991611392.
    if fits_float:
        return nearest
    raise ValueError("This cannot be stored exactly. Round it to 15 digits, from 1e-307 to 1e308")


def _decimal(text: str) -> str:
    """Return a decimal's text as schemas spell it, with its zeros. Other text stays as it is."""
    if not (number := _as_typed(text)):
        return text
    if not number["exponent"]:
        return f"{Decimal(number[0]):f}"
    return number[0] if _SCIENTIFIC.fullmatch(number[0]) else str(Decimal(number[0]))
