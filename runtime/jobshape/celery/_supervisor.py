"""Keeps one process running beside a Celery worker, whose own children come and go."""

from __future__ import annotations

import os
import signal
import sys
import time
from collections.abc import Callable
from contextlib import suppress

from jobshape._log import log

_POLL_SECONDS, _SECONDS_TO_RESTART = 0.1, 1


def supervise(work: Callable[[], object]) -> Callable[[], None]:
    """Run `work` in a process that is restarted if it ends, and return a function to stop it.

    Call this before the Celery worker has connections or threads, since it forks.
    """
    parent = os.getpid()
    supervisor = _fork(lambda: _keep(work, parent))
    return lambda: _stop(supervisor)


def _keep(work: Callable[[], object], parent: int) -> None:
    signals: list[int] = []
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda number, _: signals.append(number))
    child, start_at = 0, 0.0
    while not signals and os.getppid() == parent:
        if child and os.waitpid(child, os.WNOHANG)[0]:
            child, start_at = 0, time.monotonic() + _SECONDS_TO_RESTART
        if not child and time.monotonic() >= start_at:
            child = _fork(work)
        time.sleep(_POLL_SECONDS)
    if child:
        _stop(child)


def _fork(work: Callable[[], object]) -> int:
    sys.stdout.flush()
    if pid := os.fork():
        return pid
    try:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        work()
    except Exception:  # noqa: BLE001 - The cause, such as an old table, may be fixed soon.
        log.exception("The sweep has stopped, and will start again")
    finally:
        with suppress(Exception):
            sys.stdout.flush()
        os._exit(0)


def _stop(pid: int) -> None:
    with suppress(ChildProcessError, ProcessLookupError):
        os.kill(pid, signal.SIGTERM)
        os.waitpid(pid, 0)
