"""Empty databases of both kinds, with every write made durable."""

import itertools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import psycopg
from support.databases import cluster

Empty = Callable[[], str]
"""Gives a URL. The database that it gave before is gone, so no vacuum of it slows the next."""


def on_empty(empty: Empty, measure: Callable[..., float], *more: object) -> Callable[[], float]:
    """Return a function that calls `measure` with a new database's URL and the other arguments."""
    return lambda: measure(empty(), *more)


def sqlite(folder: Path) -> Empty:
    numbers = itertools.count()
    return lambda: f"sqlite:///{folder}/{next(numbers)}.db"


@contextmanager
def postgresql() -> Iterator[Empty]:
    with cluster(durable=True) as (url, _):
        server = url.set(drivername="postgresql")

        def empty() -> str:
            with psycopg.connect(server.render_as_string(False), autocommit=True) as connection:
                connection.execute("DROP DATABASE IF EXISTS bench WITH (FORCE)")
                connection.execute("CREATE DATABASE bench")
            return str(server.set(database="bench").render_as_string(False))

        yield empty
