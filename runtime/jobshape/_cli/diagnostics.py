"""Errors and warnings about a user's files, as values that the command line prints."""

from __future__ import annotations

import json
from collections.abc import Iterable
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Any


@dataclass(frozen=True, order=True)
class Diagnostic:
    """An error or warning at one position in a file."""

    file: str
    line: int
    column: int
    message: str
    is_warning: bool = False

    def __str__(self) -> str:
        label = "warning: " if self.is_warning else ""
        return printable(f"{self.file}:{self.line}:{self.column}: {label}{self.message}")


class DiagnosticError(Exception):
    """The user's files have errors, listed in `diagnostics`, so nothing was written."""

    def __init__(self, *diagnostics: Diagnostic):
        self.diagnostics = sorted(set(diagnostics))
        super().__init__("\n".join(map(str, self.diagnostics)))


def file_error(file: object, message: str) -> DiagnosticError:
    """Return the exception for an error that concerns a whole file or folder."""
    return DiagnosticError(Diagnostic(str(file), 1, 1, message))


def printable(text: str) -> str:
    """Escape line breaks and control characters, so that text is safe to print on a terminal."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def quote(value: Any) -> str:
    """Format a value as JSON for a message, shortened to at most 100 characters."""
    text = json.dumps(value, ensure_ascii=False)
    return text if len(text) <= 100 else text[:97] + "..."


def did_you_mean(word: str, known: Iterable[str], otherwise: str = "", cutoff: float = 0.7) -> str:
    """Suggest the known word closest to a misspelled one, or return `otherwise` if none is."""
    by_lower = {each.lower(): each for each in known}
    matches = get_close_matches(word.lower(), by_lower, n=1, cutoff=cutoff)
    return f"did you mean {quote(by_lower[matches[0]])}?" if matches else otherwise
