"""How the commands speak: results to standard output, and everything else aside."""

from __future__ import annotations

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NoReturn

import typer

from jobshape_gen.diagnostics import DiagnosticError, file_error, printable


def say(text: object, *, aside: bool = False) -> None:
    stream = sys.stderr if aside else sys.stdout
    encoding = stream.encoding or "utf-8"
    print(str(text).encode(encoding, "backslashreplace").decode(encoding), file=stream)


def fail(message: str) -> NoReturn:
    say(f"jobshape: {printable(message)}", aside=True)
    raise typer.Exit(1)


def log_aside() -> None:
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


@contextmanager
def reporting() -> Iterator[None]:
    try:
        yield
    except DiagnosticError as error:
        say(error, aside=True)
        raise typer.Exit(1) from None
    except BrokenPipeError:
        raise  # Typer ends quietly, as befits `| head`.
    except OSError as error:
        say(file_error(error.filename or "jobshape", error.strerror or str(error)), aside=True)
        raise typer.Exit(1) from None
