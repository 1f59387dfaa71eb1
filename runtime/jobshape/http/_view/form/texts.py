"""Converts between a value and the text of one control, as browsers treat that text."""

from __future__ import annotations

import json
import re
from contextlib import suppress
from datetime import datetime
from typing import Any

from pydantic_core import from_json

from jobshape.http._view.form.shapes import Editor, spelled

# A browser replaces NUL and carriage returns, and other control characters cannot be seen.
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f]")
_DATE = "[0-9]{4}-[0-9]{2}-[0-9]{2}"
_PICKABLE = {"date": _DATE, "date-time": _DATE + "T([01][0-9]|2[0-3]):[0-9]{2}:[0-9]{2}Z"}
_MAX_INDENTED = 20_000  # Indenting longer JSON could take the form past its size limit.


def is_one_line(text: str) -> bool:
    """Return whether an `<input>` can hold the text, and would not be blank."""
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
        case "number", int() | float() if not isinstance(value, bool):
            return spelled(value)
        case "text", str() if value.strip() and not _CONTROL.search(value):
            return value  # Text of only spaces would look blank, so it is shown as JSON.
        case "date" | "date-time", str() if re.fullmatch(_PICKABLE[editor.kind], value):
            with suppress(
                ValueError
            ):  # A picker drops a leap second, or a day that does not exist.
                datetime.fromisoformat(value)
                return value.removesuffix("Z")
    return None


def from_text(editor: Editor, text: str) -> Any:
    """Return the value of a control that is not blank. A ValueError says what to type instead."""
    if editor.kind in ("text", "date"):
        return text
    if editor.kind == "date-time":  # A picker leaves out seconds that are zero.
        return f"{text}:00Z" if text.count(":") == 1 else f"{text}Z"
    try:
        value = from_json(text, allow_inf_nan=False)
    except ValueError as error:
        if editor.kind != "number":
            raise ValueError(f"This is not JSON: {error}") from None
        value = None
    if editor.kind == "number" and type(value) not in (int, float):
        raise ValueError("Write a number, such as 42 or -0.5")
    return value
