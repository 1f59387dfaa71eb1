"""Finds the App and the jobs that a command is about, and reports its failures by their cause."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal

import sqlalchemy as sa
from jobshape import App, Job, TableMismatch
from jobshape._store.query.filters import Filter, filterable_columns

from jobshape_gen.cli.terminal import fail, reporting, say
from jobshape_gen.description import TYPED_FORMATS
from jobshape_gen.diagnostics import did_you_mean, quote
from jobshape_gen.names import job_name
from jobshape_gen.packages import import_object, open_package
from jobshape_gen.settings import Settings, find_settings

# To "act" takes what only the user's App has: its steps or its schedules.
Purpose = Literal["work", "write", "look", "offline", "act"]


class Session:
    def __init__(self, reference: str | None, purpose: Purpose):
        settings = find_settings()
        reference = reference or settings.app
        if reference is None and purpose in ("work", "act"):
            fail("name the App with --app module:app, or set app in [tool.jobshape]")
        self.jobs = generated_jobs(settings)
        self.app = _default_app(purpose) if reference is None else import_app(settings, reference)
        self.jobs |= {name: each.job for name, each in self.app._registry.handlers.items()}
        if purpose not in ("work", "offline") and self.app._database.is_in_memory:
            fail("the database is in memory, so no worker shares it; name a file or a server")

    def only_job(self, names: Sequence[str] | None) -> Job[Any, Any] | None:
        if names and len(names) > 1:
            fail("give --job once")
        return self.job(names[0]) if names else None

    def job(self, name: str) -> Job[Any, Any]:
        if job_name(name) not in self.jobs:
            known = (
                f"the jobs are {', '.join(self.jobs)}" if self.jobs else "run `jobshape generate`"
            )
            fail(f"there is no job {quote(name)}; {did_you_mean(name, self.jobs, known)}")
        return self.jobs[job_name(name)]

    def filter(
        self,
        names: Sequence[str] | None,
        statuses: Sequence[Any] | None,
        where: Sequence[str] | None,
        version: int | None = None,
        stranded: bool = False,
    ) -> Filter:
        job = self.only_job(names)
        values: dict[str, list[Any]] = {}
        for each in where or ():
            field, equals, text = each.partition("=")
            if job is None or not equals:
                fail("write --where FIELD=VALUE, together with --job")
            column = filterable_columns(job).get(field)
            is_text = column is None or column.kind in ("text", *TYPED_FORMATS)
            values.setdefault(field, []).append(text if is_text else _json_or_text(text))
        return Filter(
            job=job,
            status=statuses or None,
            where=values or None,
            version=version,
            stranded=stranded or None,
        )


@contextmanager
def session(reference: str | None, purpose: Purpose = "look") -> Iterator[Session]:
    with reporting():
        found = None
        try:
            found = Session(reference, purpose)
            yield found
        except (LookupError, TableMismatch, TypeError, ValueError, sa.exc.ArgumentError) as error:
            fail(str(error))
        except sa.exc.DBAPIError as error:
            place = found.app.engine.url if found else "the database"
            fail(f"{place}: {str(error.orig).strip().splitlines()[0]}")


def _default_app(purpose: Purpose) -> App:
    app = App()
    if not os.environ.get("JOBSHAPE_DATABASE_URL") and purpose != "offline":
        remedy = "for another, give --app, set app in [tool.jobshape], or set JOBSHAPE_DATABASE_URL"
        if purpose == "look" and not Path(str(app.engine.url.database)).exists():
            fail(f"there is no database ./jobshape.db; {remedy}")
        say(f"Using ./jobshape.db; {remedy}.", aside=True)
    return app


def _json_or_text(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError:
        return text


def generated_jobs(settings: Settings) -> dict[str, Job[Any, Any]]:
    if not (settings.root / settings.out / "jobs.py").is_file():
        return {}
    module = open_package(settings.root / settings.out)("jobs")
    return {job.name: job for job in vars(module).values() if isinstance(job, Job)}


def import_app(settings: Settings, reference: str) -> App:
    module, _, attribute = reference.partition(":")
    found = import_object(settings, module, attribute or "app")
    if not isinstance(found, App):
        fail(f"{reference} is a {type(found).__name__}, not a jobshape App")
    return found
