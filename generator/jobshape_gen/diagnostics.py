"""Errors and warnings about a user's files. The runtime defines them, for its own commands too."""

from jobshape.codegen import (
    Diagnostic,
    DiagnosticError,
    did_you_mean,
    error_at,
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
