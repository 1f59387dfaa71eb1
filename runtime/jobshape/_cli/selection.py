"""The options with which `runs`, `cancel` and `retry` select runs."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from functools import wraps
from inspect import signature
from typing import Annotated, Any

from typer import Option

from jobshape import Scope
from jobshape._cli.internals import Filter, filterable_columns
from jobshape._cli.options import AllScopes, JobName, ScopeName, scope_of
from jobshape._cli.session import Session
from jobshape._cli.terminal import fail

_TEXT_KINDS = ("text", "date-time", "date", "uuid")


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
    scope: ScopeName = ""
    all_scopes: AllScopes = False

    def resolve(self, session: Session) -> tuple[Filter, Scope]:
        """Return the filter and the scope to pass to the App."""
        job = session.only_job(self.job)
        values: dict[str, list[Any]] = {}
        for each in self.where or ():
            field, equals, text = each.partition("=")
            if job is None or not equals:
                fail("write --where FIELD=VALUE, together with --job")
            column = filterable_columns(job).get(field)
            is_text = column is None or column.kind in _TEXT_KINDS
            values.setdefault(field, []).append(text if is_text else _json_or_text(text))
        statuses: Any = self.status  # The App rejects a status that does not exist.
        only = Filter(
            job=job,
            status=statuses or None,
            where=values or None,
            version=self.version,
            stranded=self.stranded or None,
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


def _json_or_text(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError:
        return text
