"""The options with which commands select runs: a filter, or handles."""

import json
from collections.abc import Callable, Sequence
from functools import wraps
from inspect import Parameter, signature
from typing import Annotated, Any, NamedTuple

from typer import BadParameter, Option

from jobshape import ALL_SCOPES, App, Job, Scope
from jobshape._cli import assignments
from jobshape._cli.diagnostics import quote
from jobshape._cli.options import DEFAULT_SCOPE_HINT, AllScopes, ScopeName, scope_of
from jobshape._cli.session import Session
from jobshape._cli.terminal import fail, say
from jobshape._operate.filters import FILTERS, checked_value
from jobshape._operate.times import as_rfc_3339
from jobshape._queue.rules.selection import filterable_columns
from jobshape._queue.store.query.reads import has_ended

_TEXT_KINDS = ("text", "date", "uuid", "decimal", "timedelta", "time")
_HANDLE_LENGTH, _MAX_CANDIDATES = 32, 5


class Selection(NamedTuple):
    """A scope and the filters' checked options. `job` and `where` are still as they were typed."""

    scope: Scope
    given: dict[str, Any]

    def only(self, session: Session) -> dict[str, Any]:
        """Return the filter to pass to the App."""
        job = session.job(self.given["job"]) if "job" in self.given else None
        values: dict[str, list[Any]] = {}
        for each in self.given.get("where", ()):
            if job is None or "=" not in each:
                fail("write --where FIELD=VALUE, together with --job")
            field, text, is_json = assignments.split("--where", each)
            value = assignments.parse_json(field, text) if is_json else _typed(job, field, text)
            values.setdefault(field, []).append(value)
        return self.given | {"job": job, "where": values or None}


def with_selection(command: Callable[..., None]) -> Callable[..., None]:
    """Show Typer a command's `selection` parameter as an option for each filter, and the scope."""
    own = signature(command, eval_str=True)
    options = [_option(name, _annotation(name), None) for name in FILTERS]
    options += [_option("scope", ScopeName, ""), _option("all_scopes", AllScopes, False)]

    @wraps(command)
    def run(*, scope: str, all_scopes: bool, **rest: Any) -> None:
        typed = {name: rest.pop(name) for name in FILTERS}
        given = {k: option_value(k, each) for k, each in typed.items() if each not in (None, [])}
        command(selection=Selection(scope_of(scope, all_scopes), given), **rest)

    parameters = [
        each.replace(kind=each.KEYWORD_ONLY)
        for name, parameter in own.parameters.items()
        for each in (options if name == "selection" else [parameter])
    ]
    vars(run)["__signature__"] = own.replace(parameters=parameters)
    return run


def _option(name: str, annotation: Any, default: object) -> Parameter:
    return Parameter(name, Parameter.KEYWORD_ONLY, default=default, annotation=annotation)


def _annotation(name: str) -> Any:
    """Return the type of a filter's option. It is a list, so that a repeat cannot go unnoticed."""
    row = FILTERS[name]
    kind = {"boolean": bool, "integer": list[int]}.get(row.kind.schema.get("type", ""), list[str])
    text = row.description + " Repeatable." * row.kind.is_list
    metavar = None if kind is bool else row.kind.metavar
    return Annotated[kind | None, Option(metavar=metavar, help=text)]


def option_value(name: str, given: Any) -> Any:
    """Return the checked value of a filter's option, or end the command with a usage error."""
    option = f"--{name.replace('_', '-')}"
    if isinstance(given, list) and not FILTERS[name].kind.is_list:
        if len(given) > 1:
            fail(f"give {option} once")
        [given] = given
    try:
        return checked_value(name, given)
    except ValueError:
        raise BadParameter(f"it should be {FILTERS[name].kind.wanted}", param_hint=option) from None


def whole_handle(app: App, given: str, scope: Scope) -> str:
    """Return the handle of the one run that a shortened handle names, or else fail."""
    try:
        ending = checked_value("handle", given)
    except ValueError:
        fail(not_found(given))
    if len(ending) == _HANDLE_LENGTH:  # The run may be in the archive.
        return str(ending)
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
        if app._ready().read(has_ended, handle, scope) is None:
            if app.get(handle, scope=scope):
                fail(f"the run {handle} is only in the archive, so it cannot be changed")
            fail(not_found(handle))
    return handles or None


def mention_other_scopes(app: App, scope: Scope) -> None:
    """Say so if a command works in the default scope, and other scopes have runs."""
    if scope != "":
        return
    # The total is read first, or a run that is enqueued meanwhile would pass for a tenant's.
    total, own = (sum(app.run_counts(scope=each).values()) for each in (ALL_SCOPES, scope))
    if total > own:
        say(DEFAULT_SCOPE_HINT, aside=True)


def not_found(handle: str) -> str:
    return f"there is no run {quote(handle)}; if it has a scope, give --scope or --all-scopes"


def _typed(job: Job[Any, Any], field: str, text: str) -> Any:
    """Read a value as the newest version that has the field would store it."""
    columns = (filterable_columns(version).get(field) for version in reversed(job.versions))
    column = next((each for each in columns if each), None)
    if column is None or column.kind in _TEXT_KINDS:
        return text
    if column.kind == "date-time":
        return as_rfc_3339(text)
    try:
        return json.loads(text)
    except ValueError:
        return text
