"""The options with which commands select runs: a filter, or handles."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import wraps
from inspect import signature
from typing import Annotated, Any

from typer import Option

from jobshape import App, Job, Scope
from jobshape._cli import assignments
from jobshape._cli.diagnostics import quote
from jobshape._cli.internals import Filter, filterable_columns, handle_ending, run_exists
from jobshape._cli.options import AllScopes, JobName, ScopeName, past_moment, scope_of
from jobshape._cli.session import Session
from jobshape._cli.terminal import fail

_TEXT_KINDS = ("text", "date-time", "date", "uuid", "decimal", "timedelta", "time")
_HANDLE_LENGTH, _MAX_CANDIDATES = 32, 5


@dataclass(frozen=True)
class Selection:
    """A filter and a scope, as given on the command line. Each field is one option."""

    job: JobName = None
    status: Annotated[list[str] | None, Option(help="Only this status; repeatable.")] = None
    where: Annotated[
        list[str] | None,
        Option(metavar="FIELD=VALUE", help="Only this value of a field; repeatable."),
    ] = None
    version: Annotated[int | None, Option(help="Only this version of the job.")] = None
    stranded: Annotated[bool, Option("--stranded", help="Only stranded runs.")] = False
    stranded_reason: Annotated[
        str | None, Option(metavar="REASON", help="Only runs stranded for this reason of `status`.")
    ] = None
    unresolved: Annotated[
        bool, Option("--unresolved", help="Only failures that are neither dismissed nor retried.")
    ] = False
    error: Annotated[
        str | None, Option(metavar="KEY", help="Only this group of `jobshape failures`.")
    ] = None
    since: Annotated[
        datetime | None,
        Option(parser=past_moment, metavar="TIME", help="Ended or created since, such as 1h."),
    ] = None
    until: Annotated[
        datetime | None,
        Option(parser=past_moment, metavar="TIME", help="Ended or created before this."),
    ] = None
    handle: Annotated[str | None, Option(help="Only runs whose handle ends in this.")] = None
    scope: ScopeName = ""
    all_scopes: AllScopes = False

    def resolve(self, session: Session) -> tuple[Filter, Scope]:
        """Return the filter and the scope to pass to the App."""
        job = session.only_job(self.job)
        values: dict[str, list[Any]] = {}
        for each in self.where or ():
            if job is None or "=" not in each:
                fail("write --where FIELD=VALUE, together with --job")
            field, text, is_json = assignments.split("--where", each)
            value = assignments.parse_json(field, text) if is_json else _typed(job, field, text)
            values.setdefault(field, []).append(value)
        statuses: Any = self.status  # The App rejects a status that does not exist.
        only = Filter(
            job=job,
            status=statuses or None,
            where=values or None,
            version=self.version,
            stranded=self.stranded or None,
            stranded_reason=self.stranded_reason,
            unresolved=self.unresolved or None,
            error=self.error,
            since=self.since,
            until=self.until,
            handle=self.handle,
        )
        return only, scope_of(self.scope, self.all_scopes)


def with_selection(command: Callable[..., None]) -> Callable[..., None]:
    """Show Typer a command's `selection` parameter as the options that a Selection holds."""
    options, own = signature(Selection).parameters, signature(command, eval_str=True)

    @wraps(command)
    def run(**given: Any) -> None:
        command(selection=Selection(**{name: given.pop(name) for name in options}), **given)

    parameters = [
        each.replace(kind=each.KEYWORD_ONLY)
        for name, parameter in own.parameters.items()
        for each in (options.values() if name == "selection" else [parameter])
    ]
    vars(run)["__signature__"] = own.replace(parameters=parameters)
    return run


def whole_handle(app: App, given: str, scope: Scope) -> str:
    """Return the handle of the one run that a shortened handle names, or else fail."""
    try:
        ending = handle_ending(given)
    except ValueError:
        fail(not_found(given))
    if len(ending) == _HANDLE_LENGTH:  # The run may be in the archive.
        return ending
    page = app.runs(scope=scope, handle=ending, limit=_MAX_CANDIDATES)
    if not (found := [each.handle for each in page]):
        fail(not_found(given))
    if len(found) > 1 or page.cursor:
        listing = ", ".join(found + ["..."] * bool(page.cursor))
        fail(f"several handles end in {ending}: {listing}; give more characters")
    return found[0]


def stored_handles(app: App, given: Sequence[str] | None, scope: Scope) -> list[str] | None:
    """Return whole handles. Fail if one is unknown, so that a typo is noticed before any change."""
    handles = [whole_handle(app, each, scope) for each in given or ()]
    for handle in handles:
        if not run_exists(app, handle, scope):
            if app.get(handle, scope=scope):
                fail(f"the run {handle} is only in the archive, so it cannot be changed")
            fail(not_found(handle))
    return handles or None


def not_found(handle: str) -> str:
    return f"there is no run {quote(handle)}; if it has a scope, give --scope or --all-scopes"


def _typed(job: Job[Any, Any], field: str, text: str) -> Any:
    """Read a value as the newest version that has the field would store it."""
    columns = (filterable_columns(version).get(field) for version in reversed(job.versions))
    column = next((each for each in columns if each), None)
    if column is None or column.kind in _TEXT_KINDS:
        return text
    try:
        return json.loads(text)
    except ValueError:
        return text
