"""Runs this process's command line in a child, and starts it again whenever the code changes."""

from __future__ import annotations

import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import closing, suppress
from datetime import timedelta
from importlib.util import cache_from_source
from pathlib import Path

from jobshape._cli.diagnostics import printable
from jobshape._cli.terminal import say
from jobshape._clock import monotonic
from jobshape._queue.worker.signals import calling_on_signal

_PARENT = "JOBSHAPE_RELOADER_PID"  # This variable tells the child to ignore its own --reload.
_POLL_SECONDS, _MAX_REST_SECONDS = 0.2, 5
_REST_PER_SCAN = 10  # A large project is scanned less often, so that watching it stays cheap.
_SECONDS_TO_END = 15  # How long after its grace a worker that has not ended is killed.
_IGNORED = ("__pycache__", "node_modules", "site-packages")

_Code = dict[Path, tuple[int, int]]  # The time of each file's last change, and its size.


def is_child() -> bool:
    """Return whether a reloader started this process."""
    return _PARENT in os.environ


def stop_with_parent() -> None:
    """Stop this process if its reloader is killed, or loses its terminal."""

    def watch(parent: int) -> None:
        while os.getppid() == parent:
            time.sleep(_POLL_SECONDS)
        os.kill(os.getpid(), signal.SIGTERM)

    if os.name == "posix":  # On Windows, a launcher stands between the two.
        parent = int(os.environ[_PARENT])
        threading.Thread(target=watch, args=[parent], name="jobshape-parent", daemon=True).start()


def run_until_stopped(root: Path, grace: timedelta) -> None:
    """Keep a child running the code that is now under `root`, until SIGTERM or SIGINT."""
    child = _Child(grace.total_seconds() + _SECONDS_TO_END)
    say(printable(f"Watching {root} for changes to Python files."), aside=True)
    with calling_on_signal(child.stop), closing(child):
        code, seconds = _scan(root), 0.0
        child.start()
        while not child.is_stopped:
            time.sleep(min(_POLL_SECONDS + _REST_PER_SCAN * seconds, _MAX_REST_SECONDS))
            before, began = code, monotonic()
            code = _scan(root)
            seconds = monotonic() - began
            if changed := {path for path, _ in before.items() ^ code.items()}:
                name = min(changed).relative_to(root)
                say(printable(f"{name} has changed; restarting the worker."), aside=True)
                child.close()
                for path in changed:  # Bytecode would hide a second edit within one second.
                    with suppress(OSError):
                        Path(cache_from_source(path)).unlink()
                child.start()
            child.report_if_ended()


class _Child:
    """The worker's process, of which at most one runs at a time."""

    def __init__(self, seconds_to_end: float):
        self._seconds_to_end = seconds_to_end
        self._process: subprocess.Popen[bytes] | None = None
        self._is_signalled = self.is_stopped = False

    def start(self) -> None:
        if not self.is_stopped:
            self._is_signalled = False
            # In this session it would get Ctrl-C twice, and a second signal ends a worker's grace.
            self._process = subprocess.Popen(
                [sys.executable, *sys.orig_argv[1:]],
                env={**os.environ, _PARENT: str(os.getpid())},
                start_new_session=True,
            )

    def stop(self) -> None:
        """Pass a signal on to the process, and start no other."""
        self.is_stopped = True
        if self._process:
            self._is_signalled = True
            self._process.terminate()

    def close(self) -> None:
        """End the process, letting it finish its attempts."""
        if process := self._process:
            if not self._is_signalled:
                process.terminate()
            try:
                process.wait(self._seconds_to_end)
            except subprocess.TimeoutExpired:
                process.kill()
                process.wait()
            self._process = None

    def report_if_ended(self) -> None:
        if self._process and self._process.poll() is not None and not self.is_stopped:
            self._process = None
            say("The worker has ended, and starts again at the next change.", aside=True)


def _is_code(name: str) -> bool:
    return (name.endswith(".py") or name == "pyproject.toml") and not name.startswith(".")


def _scan(root: Path) -> _Code:
    """Return the project's code, without hidden folders and installed packages."""
    code = _Code()
    for folder, below, files in os.walk(root):
        if "pyvenv.cfg" in files and Path(folder) != root:
            below.clear()
            continue
        below[:] = (each for each in below if not each.startswith(".") and each not in _IGNORED)
        for path in (Path(folder, each) for each in filter(_is_code, files)):
            with suppress(OSError):
                status = path.stat()
                code[path] = status.st_mtime_ns, status.st_size
    return code
