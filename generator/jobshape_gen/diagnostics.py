"""Errors and warnings about a user's files. The runtime defines them, for its own commands too."""

from jobshape.codegen import (
    Diagnostic,
    DiagnosticError,
    did_you_mean,
    file_error,
    printable,
    quote,
)

__all__ = [
    "Diagnostic",
    "DiagnosticError",
    "did_you_mean",
    "error_at",
    "file_error",
    "printable",
    "quote",
]


def error_at(file: str, text: str, offset: int, message: str) -> Diagnostic:
    """Return an error located at a character offset in a file's text."""
    line, column = text.count("\n", 0, offset) + 1, offset - text.rfind("\n", 0, offset)
    return Diagnostic(file, line, column, message)
