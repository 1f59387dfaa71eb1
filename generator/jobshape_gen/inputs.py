"""Reads files of inputs, which hold one JSON object, one JSON array of them, or JSON Lines."""

from __future__ import annotations

import io
import json
import re
import sys
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any, NamedTuple, TextIO, TypeVar

from jobshape.codegen import too_large
from pydantic import ValidationError

from jobshape_gen.diagnostics import Diagnostic, DiagnosticError, error_at, file_error, quote
from jobshape_gen.load.json_syntax import parse_json
from jobshape_gen.load.parsed import Parsed

T = TypeVar("T")

# The size limit applies to compact JSON. Indentation and escapes make a file longer than that, so
# this many characters are read for each byte of the limit.
_TEXT_PER_BYTE = 16
_CHUNK = 65_536
# A string may lack its closing quote, because it is malformed or only partly read.
_STRING_OR_PUNCTUATION = re.compile(r'"(?:[^"\\\n]++|\\.)*+"?|[\[\]{},]')
_SPACE = " \t\r\n"
_FIRST_KEY_LINE = re.compile(r"(?<=the one on line )\d+(?=; remove one of them$)")

Validate = Callable[[Any], T]
"""Makes something of an input's JSON value, or raises ValidationError."""


class _Piece(NamedTuple):
    """The text of one input and its position in the file, or an error in the text around it."""

    line: int
    column: int
    text: str | None = None  # None if the input is too long to read, or there is an error.
    error: str | None = None

    def after(self, text: str) -> _Piece:
        """Return the position that is reached by reading `text` from this one."""
        breaks = text.count("\n")
        column = len(text) - text.rfind("\n") if breaks else self.column + len(text)
        return _Piece(self.line + breaks, column)

    def locate(self, diagnostic: Diagnostic) -> Diagnostic:
        """Move a diagnostic from its position in this input's text to its position in the file."""
        lines = self.line - 1
        return replace(
            diagnostic,
            line=diagnostic.line + lines,
            column=diagnostic.column + (self.column - 1 if diagnostic.line == 1 else 0),
            message=_FIRST_KEY_LINE.sub(lambda n: str(int(n[0]) + lines), diagnostic.message),
        )


def check_file(
    validate: Validate[T], name: str, limit: int
) -> Iterator[tuple[T | None, list[Diagnostic]]]:
    """Validate each input in a file, one at a time. The name `-` means standard input."""
    return _read_file(name, limit, partial(check_text, validate, limit))


def read_objects(name: str, limit: int) -> Iterator[tuple[dict[str, Any] | None, list[Diagnostic]]]:
    """Yield each input in a file as a plain dict, or None if it is not one, with its diagnostics.

    `limit` is the size of the largest input in bytes, and the name `-` means standard input.
    """
    return _read_file(name, limit, partial(_read_object, limit))


def _read_object(
    limit: int, source: str | None, label: str
) -> tuple[dict[str, Any] | None, list[Diagnostic]]:
    """Parse the JSON text of one input, and report errors under the file name `label`."""
    parsed, diagnostics = _parse(source, label, limit)
    if parsed is None or isinstance(parsed.value, dict):
        return parsed.value if parsed else None, diagnostics
    message = "an input should be an object; give each value a name, as keyword arguments have"
    return None, [Diagnostic(label, *parsed.locate(()), message)]


def _read_file(
    name: str, limit: int, read: Callable[[str | None, str], tuple[T | None, list[Diagnostic]]]
) -> Iterator[tuple[T | None, list[Diagnostic]]]:
    """Pass the text of each input to `read`, and locate the diagnostics that it returns."""
    label = "<stdin>" if name == "-" else name
    is_empty = True
    try:
        stream: Any = sys.stdin.buffer if name == "-" else io.FileIO(name)
        if stream.closed:
            raise OSError(0, "it is named twice")
        with io.BufferedReader(stream) as file:
            text = io.TextIOWrapper(file, json.detect_encoding(file.peek(4)[:4]), "surrogateescape")
            by_line = name.lower().endswith((".jsonl", ".ndjson"))
            for piece in _split(text, limit * _TEXT_PER_BYTE, by_line=by_line):
                is_empty = False
                value, found = (
                    _rejected(label, piece.error) if piece.error else read(piece.text, label)
                )
                yield value, list(map(piece.locate, found))
    except OSError as error:
        yield _rejected(label, f"cannot be read: {error.strerror}")
    except UnicodeError:
        yield _rejected(label, "is not valid Unicode text; save the file as UTF-8")
    else:
        if is_empty:
            remedy = "write one JSON object, an array of them, or one a line"
            yield _rejected(label, f"holds no input; {remedy}")


def _rejected(label: str, message: str) -> tuple[None, list[Diagnostic]]:
    return None, file_error(label, message).diagnostics


def _split(text: TextIO, longest: int, *, by_line: bool) -> Iterator[_Piece]:
    """Yield each input of a file, reading at most about `longest` characters for one.

    A file that starts with a bracket is an array of inputs. A file whose first line is a complete
    JSON value is read as JSON Lines, whatever its name.
    """
    is_first = True
    for number, line in enumerate(iter(lambda: text.readline(longest + 1), ""), 1):
        if is_first and line.lstrip(_SPACE).startswith("["):
            indent, _, rest = line.partition("[")
            yield from _split_array(text, rest, _Piece(number, len(indent) + 2), longest)
            return
        if len(line) > longest:
            for rest in chain([line], iter(lambda: text.readline(longest), "")):
                if rest.endswith("\n"):
                    break
            yield _Piece(number, 1)
        elif line.strip():
            if is_first:
                by_line = _is_json_value(line) or (by_line and line.strip() != "{")
            is_first = False
            whole = line.rstrip("\n") if by_line else line + text.read(longest)
            yield _Piece(number, 1, whole if len(whole) <= longest else None)
            if not by_line:
                return


def _split_array(text: TextIO, buffer: str, at: _Piece, longest: int) -> Iterator[_Piece]:
    """Yield the items of an array. `buffer` holds the text after its bracket, which is at `at`."""
    start, comma = 0, None
    while True:
        end = _end_of_item(buffer, start)
        # Reading as much again keeps the cost of rescanning a long item linear.
        held = len(buffer) - start
        if end is None and held <= longest and (more := text.read(max(_CHUNK, held))):
            buffer, start = buffer[start:] + more, 0
            continue
        written = buffer[start:end]
        item = written.lstrip(_SPACE)
        first, at = at.after(written[: len(written) - len(item)]), at.after(written)
        if item:
            yield first._replace(text=item if len(written) <= longest else None)
        if end is None:
            # An item that is malformed or too long has been reported already.
            if not item or (len(written) <= longest and _is_json_value(item)):
                yield at._replace(error="the JSON ends too early; close each open bracket")
            return
        if not item and buffer[end] == ",":
            yield at._replace(error="there is no input before this comma; remove it")
        elif not item and comma:
            yield comma._replace(error="JSON allows no trailing comma; remove it")
        start, comma, at = end + 1, at, at.after(buffer[end])
        if buffer[end] == "]":
            break
    for chunk in chain([buffer[start:]], iter(lambda: text.read(_CHUNK), "")):
        rest = chunk.lstrip(_SPACE)
        at = at.after(chunk[: len(chunk) - len(rest)])
        if rest:
            remedy = "write one array of inputs, or one object a line"
            yield at._replace(error=f"the file goes on after its array; {remedy}")
            return


def _end_of_item(buffer: str, start: int) -> int | None:
    """Find the comma or bracket that ends the array item at `start`, if the buffer has it."""
    depth = 0
    for token in _STRING_OR_PUNCTUATION.finditer(buffer, start):
        character = buffer[token.start()]
        if character in ",]" and not depth:
            return token.start()
        if character in "[{":
            depth += 1
        elif character in "]}" and depth:
            depth -= 1
    return None


def _is_json_value(line: str) -> bool:
    try:
        json.loads(line)
    except (ValueError, RecursionError):
        return False
    return True


def _parse(source: str | None, label: str, limit: int) -> tuple[Parsed | None, list[Diagnostic]]:
    if source is None:
        return _rejected(label, too_large(limit).message)
    if bad := re.search("[\udc80-\udcff]", source):
        return None, [
            error_at(label, source, bad.start(), "this is not UTF-8; save the file as UTF-8")
        ]
    try:
        parsed = parse_json(source, label)
    except DiagnosticError as error:
        return None, error.diagnostics
    # Duplicate keys are only warnings in an input, where the last value is used.
    return parsed, [replace(each, is_warning=True) for each in parsed.errors]


def check_text(
    validate: Validate[T], limit: int, source: str | None, label: str
) -> tuple[T | None, list[Diagnostic]]:
    """Validate the JSON text of one input, and report errors under the file name `label`.

    A `source` of None stands for an input that was too long to read.
    """
    parsed, diagnostics = _parse(source, label, limit)
    if parsed is None:
        return None, diagnostics
    try:
        return validate(parsed.value), diagnostics
    except ValidationError as error:
        for each in error.errors():
            steps = (s if re.fullmatch(r"\w+", str(s)) else quote(s) for s in each["loc"])
            message = ": ".join(filter(None, [".".join(map(str, steps)), each["msg"]]))
            diagnostics.append(Diagnostic(label, *parsed.locate(each["loc"]), message))
    return None, sorted(diagnostics)
