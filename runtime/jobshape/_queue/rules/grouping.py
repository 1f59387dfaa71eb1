"""Decides which failures have the same cause, by the text of their errors."""

from __future__ import annotations

import re
from hashlib import sha256

_EXCEPTION_NAME = re.compile(r"[A-Za-z_][\w.]*(?=: |$)")
_VALUE = re.compile(
    r"""
    (?<!\w) b? (?: '[^'\n]*' | "[^"\n]*" | `[^`\n]*` )  # Quoted, but not the apostrophe in "can't".
    | (?<![\w.+-]) [\w.+-]++ @ [\w.-]+                  # An email address.
    | (?<![\w-]) [\w-]*? \d [\w-]*                      # A number, or an id with a digit in it.
    """,
    re.VERBOSE,
)
_VALUES = re.compile(r"#(?:[.,:+/] ?#)+")  # Such as a decimal, a time, an address or a list.


def error_key(job: str, error: str) -> str:
    """Return a key that a job's errors share if they differ only in numbers, ids or quoted text."""
    name = found[0] if (found := _EXCEPTION_NAME.match(error)) else ""
    pattern = _VALUES.sub("#", _VALUE.sub("#", error[len(name) :]))
    return sha256(f"{job}\n{name}{pattern}".encode()).hexdigest()[:16]
