"""The command that runs handlers, and replaces its own process when too many of them hang."""

import logging
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from pathlib import Path
from typing import Annotated

import typer

from jobshape import WorkerExhausted
from jobshape._cli import reloading
from jobshape._cli.options import OwnApp, duration
from jobshape._cli.session import open_session
from jobshape._cli.settings import find_settings
from jobshape._cli.terminal import log_to_stderr, reporting
from jobshape._queue.worker.config import GRACE

commands = typer.Typer()


@commands.command()
def worker(
    app: OwnApp = None,
    concurrency: Annotated[int, typer.Option(min=1, help="The most attempts at once.")] = 10,
    jobs: Annotated[list[str] | None, typer.Option(help="Only these; a,b or repeated.")] = None,
    grace: Annotated[
        timedelta,
        typer.Option(
            parser=duration, metavar="TIME", show_default="20s", help="How long SIGTERM drains."
        ),
    ] = GRACE,
    until_idle: Annotated[
        bool, typer.Option("--until-idle", help="End when nothing is due or backing off.")
    ] = False,
    reload: Annotated[
        bool, typer.Option("--reload", help="Restart when the code changes; for development.")
    ] = False,
) -> None:
    """Run the App's handlers, callbacks and schedules."""
    if reload:
        if not reloading.is_child():
            with reporting():
                return reloading.run_until_stopped(find_settings().root, grace)
        reloading.stop_with_parent()
    with restarting_if_exhausted(), open_session(app, "work") as session:
        log_to_stderr()
        names = [session.job(name) for each in jobs for name in each.split(",")] if jobs else None
        session.app.work(until_idle=until_idle, concurrency=concurrency, jobs=names, grace=grace)


@contextmanager
def restarting_if_exhausted() -> Iterator[None]:
    """On WorkerExhausted, run the same command again in this process, to end its hung threads."""
    # The App may change both, and the command must find the same App again.
    folder, environment = Path.cwd(), dict(os.environ)
    try:
        yield
    except WorkerExhausted:
        logging.getLogger("jobshape").warning("Replacing this worker's process")
        for stream in (sys.stdout, sys.stderr):
            with suppress(OSError, ValueError):  # A closed stream must not prevent the restart.
                stream.flush()
        os.chdir(folder)
        os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], environment)
