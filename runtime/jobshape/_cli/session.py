"""Finds the App and the jobs that a command is about, and reports its errors."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal

import sqlalchemy as sa

from jobshape import App, ArchiveRefused, ArchiveUnavailable, Job, TableMismatch
from jobshape._cli.diagnostics import did_you_mean, quote
from jobshape._cli.imports import generated_jobs, how_to_generate, import_app
from jobshape._cli.settings import find_settings
from jobshape._cli.terminal import fail, reporting, say

Purpose = Literal[
    "existing",  # The command uses a database that already exists.
    "record",  # The command reads one run, which may be in the archive of a database in memory.
    "create",  # The command may create the default database.
    "offline",  # The command does not connect.
    "own app",  # The command needs the user's App, for its upgrade steps or schedules.
    "work",  # The command runs the user's App, so its database may be in memory.
]


class Session:
    """The App that a command works on, and the project's jobs by name."""

    def __init__(self, reference: str | None, purpose: Purpose):
        settings = find_settings()
        reference = reference or settings.app
        if reference is None and purpose in ("work", "own app"):
            fail("name the App with --app module:app, or set app in [tool.jobshape]")
        self.jobs = generated_jobs(settings)
        self.app = _default_app(purpose) if reference is None else import_app(settings, reference)
        self.jobs |= {name: each.job for name, each in self.app._registry.handlers.items()}
        is_archived = purpose == "record" and self.app._archive is not None
        needs_sharing = purpose not in ("work", "offline") and not is_archived
        if needs_sharing and self.app._store.database.is_in_memory:
            fail("the database is in memory, so no worker shares it; name a file or a server")

    def job(self, name: str) -> Job[Any, Any]:
        """Return the job with this name, or the one whose schema file is spelled this way."""
        if name in self.jobs:
            return self.jobs[name]
        from jobshape_gen.cli.services import job_name

        if job_name(name) not in self.jobs:
            listed = ", ".join(self.jobs)
            known = f"the jobs are {listed}" if listed else how_to_generate(find_settings())
            fail(f"there is no job {quote(name)}; {did_you_mean(name, self.jobs, known)}")
        return self.jobs[job_name(name)]


@contextmanager
def open_session(reference: str | None, purpose: Purpose = "existing") -> Iterator[Session]:
    """Open a Session for the App that `--app` names, and turn expected errors into messages."""
    with reporting():
        session = None
        try:
            session = Session(reference, purpose)
            yield session
        except (LookupError, TableMismatch, TypeError, ValueError, sa.exc.ArgumentError) as error:
            fail(str(error))
        except (ArchiveRefused, ArchiveUnavailable) as error:
            fail(str(error))
        except sa.exc.DBAPIError as error:
            database = session.app.engine.url if session else "the database"
            fail(f"{database}: {str(error.orig).strip().splitlines()[0]}")


def _default_app(purpose: Purpose) -> App:
    app = App()
    if not os.environ.get("JOBSHAPE_DATABASE_URL") and purpose != "offline":
        remedy = "for another, give --app, set app in [tool.jobshape], or set JOBSHAPE_DATABASE_URL"
        if purpose in ("existing", "record") and not Path(str(app.engine.url.database)).exists():
            fail(f"there is no database ./jobshape.db; {remedy}")
        say(f"Using ./jobshape.db; {remedy}.", aside=True)
    return app
