"""Parses JSON with the standard library, and scans for positions only when one is needed."""

from __future__ import annotations

import json
import re
from functools import cache
from typing import Any

from jobshape.codegen import MAX_DEPTH, MAX_DIGITS, within_limits
from jobshape.codegen import Path as Steps
from pydantic_core import to_json

from jobshape_gen.diagnostics import Diagnostic, DiagnosticError, error_at
from jobshape_gen.load.parsed import (
    TOO_DEEP,
    Parsed,
    Position,
    duplicate_key,
    nearest_position,
    scalar_error,
)

_TOKEN = re.compile(r'"(?:[^"\\]++|\\.)*+"|[{}\[\],\n]|[^\s"{}\[\],:]+')


def parse_json(text: str, label: str) -> Parsed:
    """Parse JSON text, or raise DiagnosticError with errors under the file name `label`."""
    has_duplicates = False

    def build(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        nonlocal has_duplicates
        built = dict(pairs)
        has_duplicates |= len(built) < len(pairs)
        return built

    scan = cache(lambda: _scan(text, label))
    try:
        value = json.loads(text, object_pairs_hook=build)
        compact = to_json(value)
    except json.JSONDecodeError as error:
        raise DiagnosticError(_syntax_error(error, label)) from None
    except (RecursionError, ValueError):
        raise DiagnosticError(*scan()[1], *scan()[2]) from None
    suspect = b"NaN" in compact or b"Infinity" in compact
    if (suspect or not within_limits([value], compact, len(compact))) and scan()[2]:
        raise DiagnosticError(*scan()[1], *scan()[2])
    return Parsed(
        value, lambda steps: nearest_position(scan()[0], steps), scan()[1] if has_duplicates else []
    )


def _syntax_error(error: json.JSONDecodeError, label: str) -> Diagnostic:
    # Python versions differ on whether they point at a trailing comma, or past it.
    start = len(error.doc[: error.pos].rstrip().removesuffix(","))
    if comma := re.compile(r"\s*(,)\s*[}\]]").match(error.doc, start):
        return error_at(
            label, error.doc, comma.start(1), "JSON allows no trailing comma; remove it"
        )
    return Diagnostic(label, error.lineno, error.colno, _likely_cause(error))


def _likely_cause(error: json.JSONDecodeError) -> str:
    after = error.doc[error.pos :]
    if re.search(r"^[ \t]*```", error.doc, re.MULTILINE):
        return "the JSON is in a Markdown code fence; remove the ``` lines and all outside them"
    if after.startswith(("//", "/*", "#")):
        return "JSON has no comments; remove this one"
    if after.startswith(("'", "\u201c", "\u201d", "\u2018")):
        return 'JSON text goes in straight double quotes (")'
    if "escape" in error.msg:
        return "a backslash starts an escape in JSON; write two for a real one"
    if not after:
        return "the JSON ends too early; close each open bracket"
    if after[0].isspace() and not after[0].isascii():
        return f"U+{ord(after[0]):04X} is not white space in JSON; replace it with a plain space"
    return f"invalid JSON: {error.msg.removesuffix(' at').lower()}; correct the syntax here"


def _scan(
    text: str, label: str
) -> tuple[dict[Steps, Position], list[Diagnostic], list[Diagnostic]]:
    """Return the position of each value, the duplicate-key errors, and the fatal errors."""
    positions: dict[Steps, Position] = {}
    duplicates, errors = [], []
    path: list[str | int] = []
    # This stack holds the keys seen in each open object, and None for each open array.
    keys: list[dict[str, Position] | None] = []
    line, line_start, wants_key = 1, 0, False
    for match in _TOKEN.finditer(text):
        token, here = match[0], (line, match.start() - line_start + 1)
        if token == "\n":
            line, line_start = line + 1, match.end()
        elif token in "}]":
            del path[-1:], keys[-1:]
        elif token == ",":
            wants_key = keys[-1] is not None
            if not wants_key:
                path[-1] = int(path[-1]) + 1
        elif wants_key and (seen := keys[-1]) is not None:
            path[-1] = key = json.loads(token)
            if key in seen:
                duplicates.append(Diagnostic(label, *here, duplicate_key(key, seen[key])))
            if message := scalar_error(key):
                errors.append(Diagnostic(label, *here, message))
            seen.setdefault(key, here)
            positions[tuple(path)], wants_key = here, False
        else:
            if not keys or keys[-1] is None:
                positions[tuple(path)] = here
            if token in "{[":
                if len(path) == MAX_DEPTH:
                    errors.append(Diagnostic(label, *here, TOO_DEEP))
                    break
                wants_key = token == "{"
                path.append(0)
                keys.append({} if wants_key else None)
            elif message := _token_error(token):
                errors.append(Diagnostic(label, *here, message))
    return positions, duplicates, errors


def _token_error(token: str) -> str | None:
    try:
        return scalar_error(json.loads(token))
    except ValueError:
        return f"this number is past the limit of {MAX_DIGITS} digits; shorten it"
