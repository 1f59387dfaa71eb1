"""Finds secrets in text, in time and memory that are linear in the text and the secrets.

The search does not list every way in which a secret can be written. It removes quoting from both
the text and the secrets, decodes the text as base64, and maps each match back to the original.
"""

from __future__ import annotations

import binascii
import html
import re
import string
import sys
from array import array
from bisect import bisect_right
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress

MIN_WORD = 4  # A shorter secret is not searched for: hiding each "1" would only give it away.
MIN_ANYWHERE = 6  # A shorter secret counts only as a whole word.
FRAGMENT = 12  # Any part of a secret that is this long counts too.
SEPARATOR = "\udfff"  # No valid input holds a lone surrogate, so no match spans this character.

_ROUNDS = 3  # Removing one kind of quoting can uncover another, as in `%26amp%3B`.
_FEW = 200  # Up to this many patterns, one `str.find` for each is faster than one pass in Python.

Span = tuple[int, int]


class Finder:
    """An index of some secrets. Threads may share it."""

    def __init__(self, secrets: Iterable[str]):
        forms = set()
        for secret in secrets:
            for form in {secret, secret.strip(), _unquote(secret)[0]}:
                # Decoded base64 is read as Latin-1, which keeps one character for each byte.
                as_bytes = form.encode(errors="replace").decode("latin-1")
                if len(form) >= MIN_WORD:
                    forms |= {_fold(form), _fold(as_bytes)}
        self._patterns = {form for form in forms if len(form) < FRAGMENT}
        self._fragments: _Fragments | None = None
        long = forms - self._patterns
        if sum(len(form) - FRAGMENT + 1 for form in long) <= _FEW:
            self._patterns.update(*map(_fragments_of, long))
        else:
            self._fragments = _Fragments(long)
        self._lengths: dict[str, set[int]] = {}  # The patterns' lengths, by their prefix.
        for pattern in self._patterns:
            self._lengths.setdefault(pattern[:MIN_WORD], set()).add(len(pattern))

    def mask(self, text: str) -> bytearray:
        """Return one byte for each character of `text`: 1 if it belongs to a secret, or else 0."""
        mask = self._match(text, whole_words=True)
        plain, rewrites = _unquote(text)
        if rewrites:
            _mark(mask, spans_of(self._match(plain, whole_words=True)), rewrites)
        unwrapped = _Rewrite(plain, _LINE_WRAP, lambda _: "")
        _mark(mask, self._in_base64(unwrapped.text), [*rewrites, unwrapped])
        return mask

    def _in_base64(self, text: str) -> Iterator[Span]:
        """Decode the whole text from each of the four offsets at which a group can begin."""
        digits = text.encode("ascii", "replace").translate(_TO_BASE64)
        for offset in range(min(4, len(digits))):
            padding = b"/" * ((offset - len(digits)) % 4)
            decoded = binascii.a2b_base64(digits[offset:] + padding).decode("latin-1")
            for start, end in spans_of(self._match(decoded, whole_words=False)):
                yield offset + start * 4 // 3, min(offset + (end * 4 + 2) // 3, len(text))

    def _match(self, text: str, *, whole_words: bool) -> bytearray:
        text, mask = _fold(text), bytearray(len(text))
        for start, end in self._occurrences(text):
            is_in_word = text[start - 1 : start].isalnum() or text[end : end + 1].isalnum()
            if end - start >= MIN_ANYWHERE or not (whole_words and is_in_word):
                mask[start:end] = b"\1" * (end - start)
        if self._fragments:
            self._fragments.mark(text, mask)
        return mask

    def _occurrences(self, text: str) -> Iterator[Span]:
        if len(self._patterns) <= _FEW:
            for pattern in self._patterns:
                start = -1
                while (start := text.find(pattern, start + 1)) >= 0:
                    yield start, start + len(pattern)
            return
        for start in range(len(text)):
            for length in self._lengths.get(text[start : start + MIN_WORD], ()):
                if start + length <= len(text) and text[start : start + length] in self._patterns:
                    yield start, start + length


class _Fragments:
    """A hash set of every fragment of some secrets, in a tenth of the memory of a `set`.

    Each slot holds the offset of a fragment in the joined secrets, or 0 if the slot is free.
    """

    def __init__(self, secrets: Collection[str]):
        joined = self._joined = SEPARATOR + SEPARATOR.join(secrets)
        size = 2 * len(joined) + 1
        slots = self._slots = array("I", [0]) * size
        offset = 1
        for secret in secrets:
            for start, fragment in enumerate(_fragments_of(secret), offset):
                slot = hash(fragment) % size
                while (taken := slots[slot]) and not joined.startswith(fragment, taken):
                    slot = (slot + 1) % size
                slots[slot] = start
            offset += len(secret) + 1

    def mark(self, text: str, mask: bytearray) -> None:
        joined, slots, size, ones = self._joined, self._slots, len(self._slots), b"\1" * FRAGMENT
        for start, fragment in enumerate(_fragments_of(text)):
            slot = hash(fragment) % size
            while taken := slots[slot]:
                if joined.startswith(fragment, taken):
                    mask[start : start + FRAGMENT] = ones
                    break
                slot = (slot + 1) % size


def _fragments_of(text: str) -> Iterator[str]:
    return (text[start : start + FRAGMENT] for start in range(len(text) - FRAGMENT + 1))


def _fold(text: str) -> str:
    """Make equal what quoting confuses: a plus sign and a space, and the two quotation marks."""
    return text.replace("+", " ").replace('"', "'")


def spans_of(mask: bytearray) -> Iterator[Span]:
    return (found.span() for found in re.finditer(b"\1+", mask))


def _mark(mask: bytearray, spans: Iterable[Span], rewrites: list[_Rewrite]) -> None:
    for start, end in spans:
        for rewrite in reversed(rewrites):
            start, end = rewrite.original(start), rewrite.original(end)
        mask[start:end] = b"\1" * (end - start)


class _Rewrite:
    """A text with each match of a pattern replaced, and the way back to the original's offsets."""

    def __init__(self, text: str, pattern: re.Pattern[str], replace: Callable[[str], str]):
        self._ends, self._removed = array("q", [0]), array("q", [0])

        def record(found: re.Match[str]) -> str:
            replacement = replace(found[0])
            self._removed.append(self._removed[-1] + len(found[0]) - len(replacement))
            self._ends.append(found.end() - self._removed[-1])
            return replacement

        self.text = pattern.sub(record, text)

    def original(self, offset: int) -> int:
        return offset + self._removed[bisect_right(self._ends, offset) - 1]


def _unquote(text: str) -> tuple[str, list[_Rewrite]]:
    """Remove HTML, URL and backslash escapes and doubled quotes, however often each was applied."""
    rewrites = []
    for _ in range(_ROUNDS):
        length = len(text)
        for pattern, replace in _QUOTINGS:
            if pattern.search(text):
                rewrites.append(_Rewrite(text, pattern, replace))
                text = rewrites[-1].text
        if len(text) == length:
            break
    return text, rewrites


def _one_character(prefix: str) -> str:
    """Return a pattern for the UTF-8 bytes of one character, each in hexadecimal after `prefix`."""
    digit = "[0-9a-fA-F]"
    more = f"(?:{prefix}[89abAB]{digit})"
    longer = f"[cdCD]{digit}{more}|[eE]{digit}{more}{{2}}|[fF][0-4]{more}{{3}}"
    return f"{prefix}(?:{longer}|{digit}{{2}})"


def _decode(pairs: Iterable[str]) -> str:
    data = bytes(int(pair[-2:], 16) for pair in pairs if pair)
    with suppress(UnicodeDecodeError):
        return data.decode()
    return data.decode("latin-1")


def _unescape(escape: str) -> str:
    body = escape.lstrip("\\")
    if len(body) <= 1:
        return {"n": "\n", "r": "\r", "t": "\t", "b": "\b", "f": "\f"}.get(body, body)
    if body[0].isdigit():
        return _decode(f"{int(each, 8):02x}" for each in body.split("\\") if each)
    if body[1] == "{":
        return chr(min(int(body[2:-1], 16), sys.maxunicode))
    if body[0] == "x":
        return _decode(body.split("\\"))
    data = bytes.fromhex(re.sub(r"[\\uU]", "", body))
    return data.decode("utf-16-be" if body[0] == "u" else "utf-32-be", "replace")


_BACKSLASH_ESCAPE = "|".join(
    [
        _one_character(r"\\++x"),
        r"\\++u[dD][89abAB][0-9a-fA-F]{2}\\++u[dD][c-fC-F][0-9a-fA-F]{2}",
        r"\\++3[0-7]{2}(?:\\++2[0-7]{2}){1,3}|\\++[0-3][0-7]{2}",  # The same bytes in octal.
        r"\\++(?:u\{[0-9a-fA-F]{1,6}\}|u[0-9a-fA-F]{4}|U[0-9a-fA-F]{8}|.?)",
    ]
)
_QUOTINGS: list[tuple[re.Pattern[str], Callable[[str], str]]] = [
    (re.compile("&(?:amp;|#0*38;|#x0*26;)+", re.IGNORECASE), lambda _: "&"),
    (re.compile("&(?:#[0-9]{1,8}|#[xX][0-9a-fA-F]{1,8}|[A-Za-z0-9]{2,32});"), html.unescape),
    (re.compile(_one_character("%(?:25){0,3}")), lambda escape: _decode(escape.split("%"))),
    (re.compile(_BACKSLASH_ESCAPE, re.DOTALL), _unescape),
    (re.compile("['\"]{2,}"), lambda _: "'"),  # SQL, CSV and shells write a quote as several.
]
_LINE_WRAP = re.compile(r"[\r\n](?<=[\w+/-]{40}[\r\n])\s*", re.ASCII)
_DIGITS = {ord(each): ord(each) for each in string.ascii_letters + string.digits + "+"}
# Any other character becomes "/", which is right for the URL-safe "_". A run of them decodes to
# bytes that UTF-8 never uses.
_TO_BASE64 = bytes((_DIGITS | {ord("-"): ord("+")}).get(byte, ord("/")) for byte in range(256))
