"""Faults as a Pydantic ValidationError that quotes no writeOnly value."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cache
from typing import Any

from pydantic import BaseModel
from pydantic_core import InitErrorDetails, PydanticCustomError, ValidationError

from ._faults import Fault, Path, follow
from ._members import REDACTED, holds_secret, members_of, models_within


def refusal(model: type[BaseModel], faults: Iterable[Fault], wire: Any) -> ValidationError:
    """`wire` holds only JSON values, so that a web framework can send the errors as they are."""
    secrets = _secrets_of(model)
    details = []
    for fault in faults:
        value = follow(wire, fault.path)[1]
        # An unknown key may be a secret's name, misspelled; a whole object may hold one.
        is_quotable = fault.kind != "extra_forbidden" and not isinstance(value, dict | list)
        path, is_secret = secrets.shorten(fault.path)
        names_values = is_secret and fault.kind in ("const", "enum")
        details.append(
            InitErrorDetails(
                type=PydanticCustomError(
                    fault.kind, "Input is not an allowed value" if names_values else fault.message
                ),
                loc=path,
                input=(value if is_quotable else None)
                if secrets.are_clear_of(fault.path)
                else REDACTED,
            )
        )
    return ValidationError.from_exception_data(model.__name__, details)


class _Secrets:
    def __init__(self, model: type[BaseModel]):
        self._any = holds_secret(model)
        self._clear = {
            member.wire
            for member in members_of(model).by_wire.values()
            if self._any and not member.secret and not holds_secret(member.annotation)
        }
        members = [m for each in models_within(model) for m in members_of(each).by_wire.values()]
        self._secret_extras = any(members_of(each).secret_extras for each in models_within(model))
        self._declared = {member.wire for member in members}
        self._secret = {member.wire for member in members if member.secret}

    def are_clear_of(self, path: Path) -> bool:
        return not self._any or (bool(path) and path[0] in self._clear)

    def shorten(self, path: Path) -> tuple[Path, bool]:
        """Stops before the keys of a writeOnly map. Also says if the path is within a secret."""
        inside = False
        for index, step in enumerate(path):
            is_extra = isinstance(step, str) and step not in self._declared
            if inside and is_extra:
                return path[:index], True
            inside = inside or step in self._secret or (is_extra and self._secret_extras)
        return path, inside


_secrets_of = cache(_Secrets)
