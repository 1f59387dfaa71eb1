"""Makes text that is safe to store, also from exceptions whose own methods fail."""

from __future__ import annotations

import traceback
from collections.abc import Callable


def type_name(error: BaseException) -> str:
    """Return the name of the exception's class, with its module unless it is built in."""
    kind = type(error)
    name = _first_text(lambda: f"{kind.__module__}.{kind.__qualname__}", otherwise="Exception")
    return name.removeprefix("builtins.").replace("jobshape._context.", "jobshape.")


def message_of(error: BaseException) -> str:
    return _first_text(lambda: str(error), otherwise="")


def summary_of(error: BaseException) -> str:
    """Return the last part of a traceback: the exception's type, message and notes."""
    return _first_text(
        lambda: "".join(traceback.format_exception_only(error)).strip(),
        lambda: f"{type_name(error)}: {error}",
        otherwise=f"{type_name(error)}: <exception str() failed>",
    )


def traceback_of(error: BaseException) -> str:
    return _first_text(
        lambda: "".join(traceback.format_exception(error)),
        lambda: "".join([*traceback.format_tb(error.__traceback__), summary_of(error)]),
        otherwise=type_name(error),
    )


def _first_text(*ways: Callable[[], str], otherwise: str) -> str:
    for way in ways:
        try:
            return str.__str__(way())  # A subclass of str would bring its own methods along.
        except BaseException:  # noqa: BLE001, S112 - Even SystemExit must only spoil the text.
            continue
    return otherwise


def storable(text: str | None, limit: int = 20_000) -> str | None:
    """Return text that both databases accept. Past `limit`, only its two ends are kept."""
    if text is None:
        return None
    if len(text) > limit:
        text = f"{text[: limit // 2]} [...] {text[-limit // 2 :]}"
    return text.encode(errors="backslashreplace").decode().replace("\0", "\\x00")
