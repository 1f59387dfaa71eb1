"""Builds Pydantic's ValidationError from an input's errors, without quoting a secret."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cache
from typing import Any

from pydantic import BaseModel
from pydantic_core import InitErrorDetails, PydanticCustomError, ValidationError

from ._credentials import is_paired_credential, leads_to_credential, mentions_credential
from ._errors import InputError, Path, any_of_these, follow
from ._properties import REDACTED, declared_properties, holds_secret, models_within, names_within
from ._redaction import secrecy_of

_QUOTING_THE_SCHEMA = ("const", "contains", "enum", "not", "oneOf")


def validation_error(
    model: type[BaseModel], errors: Iterable[InputError], wire: Any
) -> ValidationError:
    """Build the exception that rejects an input.

    `wire` is the input, from which values are quoted. It must hold only JSON values, so that a web
    framework can send the errors as they are.
    """
    secrets = _secret_paths_of(model)
    details = []
    for error in errors:
        value = follow(wire, error.path)[1]
        # An unknown key may be a secret's name, misspelled; a whole object may hold one.
        is_quotable = error.kind != "extra_forbidden" and not isinstance(value, dict | list)
        path, _, message, _ = secrets.without_secrets(error)
        quoted = value if is_quotable else None
        # A number where text was wanted is still a password, but any other number is a count.
        may_be_text = isinstance(quoted, str) or (quoted is not None and error.kind == "type")
        if not secrets.is_safe_to_quote(error.path) or (
            may_be_text
            and (secrets.is_credential(error.path, wire) or mentions_credential(str(quoted)))
        ):
            quoted = REDACTED
        details.append(
            InitErrorDetails(
                type=PydanticCustomError(error.kind, message),  # pyright: ignore[reportArgumentType]
                loc=path,
                input=quoted,
            )
        )
    return ValidationError.from_exception_data(model.__name__, details)


class _SecretPaths:
    """Tells which locations in a model's input may hold a secret."""

    def __init__(self, model: type[BaseModel]):
        self._has_secret = holds_secret(model)
        self._without_secrets = {
            member.wire
            for member in declared_properties(model).by_wire.values()
            if self._has_secret and not member.secret and not holds_secret(member.annotation)
        }
        self._names = names_within(model)
        self._never_by_name = self._names.declared - {
            member.wire
            for each in models_within(model)
            for member, how in secrecy_of(each).declared.items()
            if how.goes_by_name
        }

    def is_credential(self, path: Path, wire: Any) -> bool:
        owners = ((follow(wire, path[:index])[1], step) for index, step in enumerate(path))
        return leads_to_credential(path, self._never_by_name) or any(
            isinstance(owner, dict) and is_paired_credential(owner, step) for owner, step in owners
        )

    def is_safe_to_quote(self, path: Path) -> bool:
        return not self._has_secret or (bool(path) and path[0] in self._without_secrets)

    def without_secrets(self, error: InputError, parent: Path = ()) -> InputError:
        """Return an error that shows no key of a secret, and none of its allowed values.

        The error's path starts at `parent`.
        """
        whole = parent + error.path
        path, is_secret = self._shorten(whole)
        message = error.message
        if error.options:
            message = any_of_these(self.without_secrets(each, whole) for each in error.options)
        elif is_secret and error.kind in _QUOTING_THE_SCHEMA:
            message = "Input is not an allowed value"
        return InputError(path[len(parent) :], error.kind, message)

    def _shorten(self, path: Path) -> tuple[Path, bool]:
        """Cut a path before any key of a writeOnly map, and say whether it is inside a secret."""
        inside = False
        for index, step in enumerate(path):
            if isinstance(step, str):
                if inside and step not in self._names.declared:
                    return path[:index], True
                inside = inside or self._names.is_secret(step)
        return path, inside


_secret_paths_of = cache(_SecretPaths)
