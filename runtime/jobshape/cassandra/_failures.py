"""Tells the driver's errors apart: a full socket, an outage, or a rejection that will not pass."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from cassandra import AuthenticationFailed, DriverException, RequestValidationException, protocol
from cassandra.cluster import NoHostAvailable
from cassandra.connection import ConnectionBusy, ConnectionException

from jobshape import ArchiveRefused, ArchiveUnavailable

T = TypeVar("T")

_BUSY_PAUSE_SECONDS, _MAX_BUSY_SECONDS = 0.01, 10
_DRIVER_ERRORS = (
    DriverException,
    NoHostAvailable,
    ConnectionException,
    protocol.ErrorMessage,
    OSError,
)
_REJECTIONS = (
    AuthenticationFailed,
    RequestValidationException,
    protocol.ConfigurationException,
    protocol.SyntaxException,
)
# Cassandra says this, under the code of a rejection, when too few nodes are up to look up a role.
_ROLES_UNREACHABLE = "Unable to perform auth"
# The driver says this, with no cause, when it has reached the cluster but not a Session's keyspace.
_KEYSPACE_UNUSABLE = "using keyspace"


@contextmanager
def translating_errors() -> Iterator[None]:
    """Raise ArchiveRefused for what trying again would only repeat, and else ArchiveUnavailable."""
    try:
        yield
    except _DRIVER_ERRORS as error:
        if rejection := next(filter(_is_rejection, _causes(error)), None):
            message = f"the archive in Cassandra refused a request: {_summary(rejection)}"
            raise ArchiveRefused(message) from error
        message = f"the archive in Cassandra is unreachable: {_summary(error)}"
        raise ArchiveUnavailable(message) from error


def _causes(error: Exception) -> list[Exception]:
    """Return each host's own error where the driver has kept them, or else the error itself."""
    by_host = error.errors if isinstance(error, NoHostAvailable) else None
    return list(by_host.values()) if isinstance(by_host, dict) else [error]


def _is_rejection(error: Exception) -> bool:
    if isinstance(error, NoHostAvailable):
        return _KEYSPACE_UNUSABLE in str(error)
    return isinstance(error, _REJECTIONS) and _ROLES_UNREACHABLE not in str(error)


def retry_while_busy(request: Callable[[], T]) -> T:
    """Make a request, and repeat it for as long as the socket is full, within a limit.

    The driver fails a request that it cannot send at once, which large records make common.
    """
    give_up_at = time.monotonic() + _MAX_BUSY_SECONDS
    while True:
        try:
            return request()
        except NoHostAvailable as error:
            is_busy = any(isinstance(each, ConnectionBusy) for each in _causes(error))
            if not is_busy or time.monotonic() >= give_up_at:
                raise
        time.sleep(_BUSY_PAUSE_SECONDS)


def _summary(error: Exception) -> str:
    first_line = str(error).partition("\n")[0]
    return f"{type(error).__name__}: {first_line[:300]}"
