"""Validates JSON and JSON Lines files of inputs against a job's model."""

from __future__ import annotations

import io
import json
import re
import sys
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain
from typing import Any, TextIO

from jobshape.codegen import too_large
from jobshape.model import Model
from pydantic import ValidationError

from jobshape_gen.diagnostics import Diagnostic, DiagnosticError, error_at, file_error, quote
from jobshape_gen.load.json_syntax import parse_json

# The size limit applies to compact JSON. Indentation and escapes make a file longer than that, so
# this many characters are read for each byte of the limit.
_TEXT_PER_BYTE = 16

Checked = tuple[Model | None, list[Diagnostic]]
"""An input's model, or None if the input is invalid, and its errors and warnings."""


def check_file(model: type[Model], name: str) -> Iterator[Checked]:
    """Validate each input in a file, one at a time. The name `-` means standard input."""
    label = "<stdin>" if name == "-" else name
    limit = model.__schema__.schema.max_input_bytes
    is_empty = True
    try:
        stream: Any = sys.stdin.buffer if name == "-" else io.FileIO(name)
        if stream.closed:
            raise OSError(0, "it is named twice")
        with io.BufferedReader(stream) as file:
            text = io.TextIOWrapper(file, json.detect_encoding(file.peek(4)[:4]), "surrogateescape")
            by_line = name.lower().endswith((".jsonl", ".ndjson"))
            for line, source in _split(text, limit * _TEXT_PER_BYTE, by_line=by_line):
                is_empty = False
                valid, diagnostics = check_text(model, source, label)
                yield valid, [replace(each, line=each.line + line - 1) for each in diagnostics]
    except OSError as error:
        yield _rejected(label, f"cannot be read: {error.strerror}")
    except UnicodeError:
        yield _rejected(label, "is not valid Unicode text; save the file as UTF-8")
    else:
        if is_empty:
            yield _rejected(label, "holds no input; write one JSON object, or one a line")


def _rejected(label: str, message: str) -> Checked:
    return None, file_error(label, message).diagnostics


def _split(text: TextIO, longest: int, *, by_line: bool) -> Iterator[tuple[int, str | None]]:
    """Yield the first line number and the text of each input, or None as the text if too long.

    A file whose first line is a complete JSON value is read as JSON Lines, whatever its name.
    """
    is_first = True
    for number, line in enumerate(iter(lambda: text.readline(longest + 1), ""), 1):
        if len(line) > longest:
            for rest in chain([line], iter(lambda: text.readline(longest), "")):
                if rest.endswith("\n"):
                    break
            yield number, None
        elif line.strip():
            if is_first:
                by_line = _is_json_value(line) or (by_line and line.strip() not in ("[", "{"))
            is_first = False
            whole = line.rstrip("\n") if by_line else line + text.read(longest)
            yield number, whole if len(whole) <= longest else None
            if not by_line:
                return


def _is_json_value(line: str) -> bool:
    try:
        json.loads(line)
    except (ValueError, RecursionError):
        return False
    return True


def check_text(model: type[Model], source: str | None, label: str) -> Checked:
    """Validate the JSON text of one input, and report errors under the file name `label`.

    A `source` of None stands for an input that was too long to read.
    """
    if source is None:
        return _rejected(label, too_large(model.__schema__.schema.max_input_bytes).message)
    if bad := re.search("[\udc80-\udcff]", source):
        return None, [
            error_at(label, source, bad.start(), "this is not UTF-8; save the file as UTF-8")
        ]
    try:
        parsed = parse_json(source, label)
    except DiagnosticError as error:
        return None, error.diagnostics
    # Duplicate keys are only warnings in an input, where the last value is used.
    diagnostics = [replace(each, is_warning=True) for each in parsed.errors]
    try:
        return model.model_validate(parsed.value), diagnostics
    except ValidationError as error:
        for each in error.errors():
            steps = (s if re.fullmatch(r"\w+", str(s)) else quote(s) for s in each["loc"])
            message = ": ".join(filter(None, [".".join(map(str, steps)), each["msg"]]))
            diagnostics.append(Diagnostic(label, *parsed.locate(each["loc"]), message))
    return None, sorted(diagnostics)
