"""Corrects the two checks on which the validator departs from the standard.

The validator takes `Ada <ada@example.com>` for an email address, whatever stands before the
bracket, and divides a huge float by its binary value instead of by its digits.

Releases up to 0.2.0 stored what the uncorrected checks accept, and chose a schema's defaults by
them. Code that handles such a value therefore turns the corrections off.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from fractions import Fraction
from typing import Any, TypeVar

from jsonschema_rs import validator_for

T = TypeVar("T")

is_correcting = ContextVar("is_correcting", default=True)


@contextmanager
def uncorrected(when: bool = True) -> Iterator[None]:
    """Make every validator use its own checks inside the block, if `when` is true."""
    token = is_correcting.set(is_correcting.get() and not when)
    try:
        yield
    finally:
        is_correcting.reset(token)


def or_uncorrected(read: Callable[[Any], T], data: Any) -> T:
    """Read stored data, and try again without the corrections if that raises a ValueError."""
    try:
        return read(data)
    except ValueError:
        with uncorrected():
            return read(data)


def _email_check(name: str) -> Callable[[str], bool]:
    is_valid = validator_for({"format": name}, validate_formats=True).is_valid
    # A bracket is allowed in a quoted name before the last "@", but never after it.
    return lambda text: (
        is_valid(text) and not (">" in text.rpartition("@")[2] and is_correcting.get())
    )


EMAIL_FORMATS = {name: _email_check(name) for name in ("email", "idn-email")}


class MultipleOf:
    """Checks `multipleOf` by the digits that JSON has for both numbers."""

    def __init__(self, parent_schema: dict[str, Any], value: Any, schema_path: list[str | int]):
        self._step, self._is_valid = value, validator_for({"multipleOf": value}).is_valid

    def validate(self, instance: Any) -> None:
        if isinstance(instance, int | float) and abs(instance) > 2**53 and is_correcting.get():
            is_valid = Fraction(repr(instance)) % Fraction(repr(self._step)) == 0
        else:
            is_valid = self._is_valid(instance)
        if not is_valid:
            raise ValueError(f"Input is not a multiple of {self._step}")
