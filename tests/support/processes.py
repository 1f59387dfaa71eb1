"""Real processes on one database, with their output in files."""

import os
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress

from support.compilers import REPOSITORY


def signal_all(process, number):
    """It and its children."""
    with suppress(ProcessLookupError):
        os.killpg(process.pid, number)


class Processes:
    def __init__(self, folder, url, **variables):
        self.folder, self.started = folder, []
        paths = os.pathsep.join(map(str, (REPOSITORY, REPOSITORY / "tests", folder)))
        self._environment = {
            **os.environ,
            "JOBSHAPE_DATABASE_URL": url,
            "PYTHONPATH": paths,
            **variables,
        }

    def start(self, name, *arguments, **variables):
        stem = self.folder / f"{name}-{len(self.started)}"
        with stem.with_suffix(".out").open("w") as out, stem.with_suffix(".log").open("w") as log:
            options = {
                "cwd": self.folder,
                "env": self._environment | variables,
                "stdout": out,
                "stderr": log,
            }
            self.started.append(
                subprocess.Popen(
                    [sys.executable, "-m", *arguments], start_new_session=True, **options
                )
            )
        return self.started[-1]

    def worker(self, app, *options):
        return self.start("worker", "jobshape", "worker", "--app", app, *options)

    def celery(self, app, *options):
        quiet = ("--without-mingle", "--without-gossip", "--loglevel", "INFO")
        name = f"node{len(self.started)}@test"
        return self.start(
            "worker", "celery", "-q", "-A", app, "worker", "-n", name, *quiet, *options
        )

    def lines(self, pattern):
        """Whole ones, since a killed process may have written half of its last."""
        return [
            line for path in self.folder.glob(pattern) for line in path.read_text().split("\n")[:-1]
        ]


@contextmanager
def processes(folder, url, **variables):
    group = Processes(folder, url, **variables)
    try:
        yield group
    finally:
        for each in group.started:
            signal_all(each, signal.SIGKILL)
            each.wait()


def run_python(folder, arguments, variables, status=0):
    """Run Python to its end, check its exit status, and return its stderr and then its stdout."""
    done = subprocess.run(
        [sys.executable, *arguments],
        cwd=folder,
        env=os.environ | variables,
        capture_output=True,
        text=True,
        check=False,
        timeout=300,
    )
    assert done.returncode == status, done.stdout + done.stderr
    return done.stderr + done.stdout
