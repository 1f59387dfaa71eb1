"""Faults as a Pydantic ValidationError that quotes no writeOnly value."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cache
from typing import Any

from pydantic import BaseModel
from pydantic_core import InitErrorDetails, PydanticCustomError, ValidationError

from jobshape.model._faults import Fault, Path, follow
from jobshape.model._members import REDACTED, holds_secret, members_of, models_within


def refusal(model: type[BaseModel], faults: Iterable[Fault], wire: Any) -> ValidationError:
    """`wire` holds only JSON values, so that a web framework can send the errors as they are."""
    secrets = _secrets_of(model)
    details = []
    for fault in faults:
        # A missing property's input is the object that lacks it.
        quoted = fault.path[:-1] if fault.kind == "missing" else fault.path
        details.append(
            InitErrorDetails(
                type=PydanticCustomError(fault.kind, fault.message),
                loc=secrets.shorten(fault.path),
                input=follow(wire, quoted)[1] if secrets.are_clear_of(quoted) else REDACTED,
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
        self._declared = {member.wire for member in members}
        self._secret = {member.wire for member in members if member.secret}

    def are_clear_of(self, path: Path) -> bool:
        """An undeclared key is not clear: it may be a secret's name, misspelled."""
        return not self._any or (bool(path) and path[0] in self._clear)

    def shorten(self, path: Path) -> Path:
        """Stop before the keys of a writeOnly map, which are part of its value."""
        inside = False
        for index, step in enumerate(path):
            if inside and isinstance(step, str) and step not in self._declared:
                return path[:index]
            inside = inside or step in self._secret
        return path


_secrets_of = cache(_Secrets)
