"""Carries a run's secrets over to a corrected input, whose author has never seen them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import reduce
from operator import getitem
from typing import Any, TypeAlias

from pydantic import BaseModel, ValidationError
from pydantic_core import InitErrorDetails, PydanticCustomError

from jobshape.model._credentials import URL_PASSWORD
from jobshape.model._properties import REDACTED
from jobshape.model._redaction import redact, redacted_paths
from jobshape.model._wire import to_wire

Path: TypeAlias = tuple[str | int, ...]

_UNKNOWN = f"It is not clear which stored secret {REDACTED} stands for here; give the real one"
_EXPOSED = "The stored secret would no longer be hidden here; give a new value"


@dataclass(frozen=True)
class Kept:
    """Stands in a corrected input for the secret at this path of the stored input."""

    origin: Path


def replaced(value: Any, change: Callable[[Path, Any], Any], path: Path = ()) -> Any:
    """Copy a JSON value, passing each part and its path through `change`, outermost first."""
    value = change(path, value)
    if isinstance(value, dict):
        return {key: replaced(each, change, (*path, key)) for key, each in value.items()}
    if isinstance(value, list):
        return [replaced(each, change, (*path, index)) for index, each in enumerate(value)]
    return value


def is_redacted(value: Any) -> bool:
    """Return whether a value is what is shown for a secret, or for a URL with a password."""
    if not isinstance(value, str) or REDACTED not in value:
        return False
    passwords = {each["password"] for each in URL_PASSWORD.finditer(value)}
    return value.strip() == REDACTED or passwords == {REDACTED}


class StoredSecrets:
    """The secrets of a stored input, for one correction of it.

    What is kept and what is refused depend only on what the input shows, so neither can confirm a
    guess at a secret.
    """

    def __init__(self, stored: BaseModel):
        self._shown, self._hidden = _as_shown(stored)
        exact = to_wire(stored)[0]
        self._secrets = {path: reduce(getitem, path, exact) for path in self._hidden}
        self._origins: dict[Path, Path] = {}  # Where each kept secret was, by where it is now.
        # Redacted text that is no secret, such as a quoted error, may stay in the input.
        self._literal = {
            text for path, text in _redacted_texts(self._shown) if path not in self._hidden
        }

    def marked(self, data: Any) -> Any:
        """Return the stored input's wire form with a `Kept` for each secret text.

        Any other secret is `writeOnly`, so no change can expose it.
        """

        def mark(path: Path, value: Any) -> Any:
            is_secret = isinstance(value, str) and self._secrets.get(path) == value
            return Kept(path) if is_secret else value

        return replaced(data, mark)

    def filled(self, data: Any) -> Any:
        """Return a corrected input with the stored secret for each `Kept` and each redacted text.

        Raises:
            ValidationError: A redacted text does not stand for one particular secret.
        """
        if not self._secrets:
            return data
        origins, unknown = dict(self._find_origins(data, self._shown, (), ())), []

        def fill(path: Path, value: Any) -> Any:
            if (origin := value.origin if isinstance(value, Kept) else origins.get(path)) is None:
                if is_redacted(value) and value not in self._literal:
                    unknown.append(path)
                return value
            self._origins[path] = origin
            return self._secrets[origin]

        data = replaced(data, fill)
        # Other redacted text is only text, unless it may have been meant for a secret that is gone.
        if self._secrets.keys() - self._origins.values():
            _refuse(unknown, _UNKNOWN)
        return data

    def require_hidden(self, corrected: BaseModel) -> None:
        """Raise a ValidationError if the input would show more of a secret that `filled` kept."""
        hidden = _as_shown(corrected)[1] if self._origins else {}
        exposed = [
            path
            for path, origin in self._origins.items()
            if hidden.get(path) != self._hidden[origin]
            and all(hidden.get(path[:length]) != REDACTED for length in range(len(path) + 1))
        ]
        _refuse(exposed, _EXPOSED)

    def _find_origins(
        self, given: Any, shown: Any, path: Path, origin: Path
    ) -> Iterator[tuple[Path, Path]]:
        """Yield the path of each redacted text in `given`, and that of its secret in `shown`."""
        if origin in self._hidden:
            if isinstance(given, str) and given.strip() == shown.strip():
                yield path, origin
            return
        steps: dict[Any, Any] = {}
        if isinstance(given, dict) and isinstance(shown, dict):
            steps = {key: key for key in given if key in shown}
        elif isinstance(given, list) and isinstance(shown, list):
            steps = _former_indexes(given, shown)
        for new, old in steps.items():
            yield from self._find_origins(given[new], shown[old], (*path, new), (*origin, old))


def _former_indexes(given: list[Any], shown: list[Any]) -> dict[int, int]:
    """Return the index that each item of a list had, where that is certain.

    An unchanged item is recognised wherever it is. An edited one, or one of several that look the
    same, is known only by its index, which says nothing once an item has been moved or removed.
    """
    owners: dict[object, set[int]] = {}
    for index, item in enumerate(shown):
        for part in (_fingerprint(item), *_properties(item)):
            owners.setdefault(part, set()).add(index)
    recognised, has_moved = {}, len(given) < len(shown)
    for index, item in enumerate(given):
        alike = owners.get(_fingerprint(item), set())
        if len(alike) == 1:
            recognised[index] = min(alike)
        # An edited item has moved if it has a property that only another item had.
        hints = [owners.get(each, set()) for each in _properties(item)]
        former = alike or {min(each) for each in hints if len(each) == 1}
        has_moved = has_moved or (bool(former) and index not in former)
    # If several items look like one that was stored, the others may be edited ones.
    claims = Counter(recognised.values())
    certain = {new: old for new, old in recognised.items() if new == old or claims[old] == 1}
    return ({} if has_moved else {n: n for n in range(len(shown))}) | certain


def _properties(item: Any) -> list[tuple[Any, str]]:
    """Return the name and the fingerprint of each property of an item, if it is an object."""
    return [(k, _fingerprint(v)) for k, v in item.items()] if isinstance(item, dict) else []


def _fingerprint(value: Any) -> str:
    """Return text that is the same for equal values, in whatever order their keys are."""

    def ordered(_: Path, part: Any) -> Any:
        return {key: part[key] for key in sorted(part, key=str)} if isinstance(part, dict) else part

    return repr(replaced(value, ordered))


def _as_shown(model: BaseModel) -> tuple[Any, dict[Path, str]]:
    """Return an input's JSON as a reader gets it, and the text that is shown for each secret."""
    redacted = redact(model)
    shown = redacted.model_dump(mode="json")
    return shown, {path: reduce(getitem, path, shown) for path in redacted_paths(redacted)}


def _redacted_texts(data: Any) -> list[tuple[Path, str]]:
    found = []

    def note(path: Path, value: Any) -> Any:
        if is_redacted(value):
            found.append((path, value))
        return value

    replaced(data, note)
    return found


def _refuse(paths: list[Path], message: Any) -> None:
    if paths:
        kind = PydanticCustomError("kept_secret", message)
        errors = [InitErrorDetails(type=kind, loc=path, input=REDACTED) for path in paths]
        raise ValidationError.from_exception_data("the corrected input", errors)
