"""Prints results on standard output, and errors, notes and logs on standard error."""

from __future__ import annotations

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NoReturn

import typer

from jobshape._cli.diagnostics import DiagnosticError, file_error, printable
from jobshape._log import AttemptFormatter


def say(text: object, *, aside: bool = False) -> None:
    """Print a line on standard output, or with `aside` on standard error, in any encoding."""
    stream = sys.stderr if aside else sys.stdout
    encoding = stream.encoding or "utf-8"
    print(str(text).encode(encoding, "backslashreplace").decode(encoding), file=stream)


def fail(message: str) -> NoReturn:
    """Print an error and end the command with exit status 1."""
    say(f"jobshape: {printable(message)}", aside=True)
    raise typer.Exit(1)


def log_to_stderr() -> None:
    handler = logging.StreamHandler()
    layout = "%(asctime)s %(levelname)s %(jobshape_attempt)s%(message)s"
    handler.setFormatter(AttemptFormatter(layout))
    logging.basicConfig(level=logging.INFO, handlers=[handler])


def count(number: int, noun: str) -> str:
    """Format a number with its noun, such as "1 run" or "2,000 runs"."""
    return f"{number:,} {noun}{'s' * (number != 1)}"


@contextmanager
def reporting() -> Iterator[None]:
    """Turn an error in the user's files into a message and exit status 1."""
    try:
        yield
    except DiagnosticError as error:
        say(error, aside=True)
        raise typer.Exit(1) from None
    except BrokenPipeError:
        raise  # Typer then exits without a message, which is right for `| head`.
    except OSError as error:
        say(file_error(error.filename or "jobshape", error.strerror or str(error)), aside=True)
        raise typer.Exit(1) from None
