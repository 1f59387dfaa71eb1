"""Removes secrets from inputs, text and results."""

from __future__ import annotations

import re
import threading
from collections.abc import Iterator, Mapping
from decimal import Decimal
from typing import Any
from urllib.parse import unquote

from pydantic import BaseModel

from jobshape._secrets.search import SEPARATOR, Finder, spans_of
from jobshape.model._conversions import FIELD_DEPENDENT
from jobshape.model._credentials import URL_PASSWORD, has_url_password
from jobshape.model._properties import REDACTED, attributes_of
from jobshape.model._redaction import redact
from jobshape.model._spelling import spell
from jobshape.model._wire import to_wire

__all__ = ["Scrubber", "redact", "secrets_of"]

_MIN_VALUE = 3  # A value in a result that equals a secret is hidden from this length on.
_MIN_PASSWORD = 4  # A URL's password that is shorter is looked for together with its user.
_MIN_KEY = 16  # A shorter key of a secret object is taken to be a name, such as "password".
_MARGIN = 500  # How far past a cut the search reads, to recognise a secret that the cut divides.
_CUT = " [...] "


def secrets_of(value: object) -> list[str]:
    """Return each secret string or number in a model or in plain data, as text."""
    found: list[Any] = []
    redact(value, found)
    return list(_spellings(found)) if found else []


def _spellings(value: Any) -> Iterator[str]:
    if isinstance(value, BaseModel):
        yield from _spellings([*attributes_of(value).values(), value.model_extra])
    elif isinstance(value, dict):
        yield from (key for key in value if len(key) >= _MIN_KEY)
        yield from _spellings(list(value.values()))
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _spellings(item)
    elif type(value) is str:
        yield value
        if has_url_password(value):
            yield from _spellings(list(URL_PASSWORD.finditer(value)))
    elif isinstance(value, re.Match):
        yield from (password := value["password"], unquote(password))
        if len(password) < _MIN_PASSWORD:
            yield value[0].removeprefix("://")
    elif isinstance(value, FIELD_DEPENDENT):
        yield from (str(value), repr(value), str(spell(value)))
        if isinstance(value, Decimal):
            yield from (f"{value:,}", repr(float(value)))
    elif value is not None and not isinstance(value, bool):
        yield from (str(value), str(to_wire(value)[0]))
        if isinstance(value, int | float) and abs(value) >= 1000 and value == int(value):
            yield from (str(abs(int(value))), f"{int(value):,}")


def _removed(exact: Any, shown: Any) -> Iterator[str]:
    """Yield the texts that redaction took out of a JSON value."""
    if exact == shown:
        return
    if isinstance(exact, str) and isinstance(shown, str):
        yield from _gaps(exact, shown.split(REDACTED))
    elif isinstance(exact, list) and isinstance(shown, list):
        for pair in zip(exact, shown, strict=False):
            yield from _removed(*pair)
    elif isinstance(exact, dict) and isinstance(shown, dict):
        for key in exact.keys() & shown.keys():
            yield from _removed(exact[key], shown[key])
        # A key that held a secret was renamed, and may have been numbered.
        renamed = [key for key in shown if key not in exact]
        for old, new in zip([key for key in exact if key not in shown], renamed, strict=False):
            yield from _removed([old, exact[old]], [new, shown[new]])
    else:
        yield from _spellings(exact)


def _gaps(text: str, pieces: list[str]) -> Iterator[str]:
    """Yield what lies between the pieces of a text, or all the rest once a piece is not found."""
    rest = text.removeprefix(pieces[0]).removesuffix(pieces[-1])
    start = 0
    for piece in pieces[1:-1]:
        if (end := rest.find(piece, start + _MIN_VALUE)) < 0:
            break
        yield rest[start:end]
        start = end + len(piece)
    yield rest[start:]


class Scrubber:
    """Hides the secrets of some inputs in text and in results. docs/secrets.md has the rules.

    The constructor collects the secrets, so make a Scrubber before user code can change the input.
    The first search builds an index, which is slow for large secrets: keep searches off the
    worker's thread and off event loops.
    """

    def __init__(self, *models: BaseModel | None):
        self._secrets: set[str] = set()
        self._indexed = 0  # How many secrets the finder has.
        self._finder: Finder | None = None
        self._lock = threading.Lock()
        if models:
            self.add(*models)

    def add(self, *values: object) -> None:
        """Also hide the secrets of these models, or of this plain data."""
        for value in values:
            if found := secrets_of(value):
                self._secrets.update({each for each in found if len(each) >= _MIN_VALUE})

    def add_removed(self, exact: Any, shown: Any) -> None:
        """Also hide whatever was taken out of the JSON value `exact` to make `shown`."""
        self._secrets.update({e for e in _removed(exact, shown) if len(e) >= _MIN_VALUE})

    @property
    def has_secrets(self) -> bool:
        return bool(self._secrets)

    def __call__(self, text: str, limit: int = 20_000) -> str:
        """Return `text` without secrets. Text longer than `limit` keeps only its two ends."""
        if len(text) <= limit:
            return _hide(text, self._mask(text)) if self._secrets else text
        half = (limit - len(_CUT)) // 2
        head = self._mask(text[: half + _MARGIN])[:half]
        tail = self._mask(text[-half - _MARGIN :])[-half:]
        cut = bytes([head[-1] & tail[0]]) * len(_CUT)
        return _hide(text[:half] + _CUT + text[-half:], head + cut + tail)

    def data(self, value: Any) -> Any:
        """Return a JSON value without secrets: the same object if it holds none, or else a copy."""
        if not self._secrets:
            return value
        texts = dict.fromkeys(_texts_in(value))
        mask, start, shown = self._mask(SEPARATOR.join(texts)), 0, {}  # One search for them all.
        for text in texts:
            end = start + len(text)
            if text in self._secrets:
                shown[text] = REDACTED
            elif mask.find(1, start, end) >= 0:
                shown[text] = _hide(text, mask[start:end])
            start = end + 1
        return _replace(value, shown) if shown else value

    def _mask(self, text: str) -> bytearray:
        if not self._secrets:
            return bytearray(len(text))
        with self._lock:
            if self._finder is None or self._indexed < len(self._secrets):
                secrets = self._secrets.copy()  # Another thread may add more meanwhile.
                self._finder, self._indexed = Finder(secrets), len(secrets)
            finder = self._finder
        return finder.mask(text)


def _hide(text: str, mask: bytearray) -> str:
    pieces, reached = [], 0
    for start, end in spans_of(mask):
        pieces += [text[reached:start], REDACTED]
        reached = end
    return "".join(pieces) + text[reached:]


def _texts_in(value: Any) -> Iterator[str]:
    """Yield each key, string and number of a JSON value, as text."""
    if isinstance(value, dict):
        yield from value
        value = list(value.values())
    if isinstance(value, list):
        for item in value:
            yield from _texts_in(item)
    elif value is not None and not isinstance(value, bool):
        yield str(value)


def _replace(value: Any, shown: Mapping[str, str]) -> Any:
    if isinstance(value, list):
        return [_replace(item, shown) for item in value]
    if isinstance(value, dict):
        copy, number = {}, 1
        for key, item in value.items():
            name = shown.get(key, key)
            while key in shown and (name in copy or name in value):  # Keep every entry.
                number += 1
                name = f"{shown[key]} ({number})"
            copy[name] = _replace(item, shown)
        return copy
    if isinstance(value, str):
        return shown.get(value, value)
    is_number = value is not None and not isinstance(value, bool)
    return REDACTED if is_number and str(value) in shown else value
