"""The operations that read, cancel and dismiss runs. The view's buttons call the same functions."""

from __future__ import annotations

from collections.abc import Callable

from starlette.responses import Response

from jobshape.http._endpoint import Call
from jobshape.http._responses import json_response
from jobshape.http._selection import Selection
from jobshape.openapi import Changed, Failures


def list_runs(call: Call) -> Response:
    values = call.values
    return json_response(Selection(call, values).page(values.get("after"), values["limit"]))


def list_failures(call: Call) -> Response:
    return json_response(Failures(Selection(call, call.values).failures(call.values["limit"])))


def get_run(call: Call) -> Response:
    return json_response(call.run())


def cancel_runs(call: Call) -> Response:
    selection = Selection(call, call.values)
    return json_response(Changed(selection.cancel(dry_run=call.values["dry_run"])))


def dismiss_runs(call: Call) -> Response:
    selection, dry_run = Selection(call, call.values), call.values["dry_run"]
    return json_response(Changed(selection.change(call.app.dismiss, dry_run=dry_run)))


def cancel_run(call: Call) -> Response:
    return _change_one(call, call.app.cancel)


def dismiss_run(call: Call) -> Response:
    return _change_one(call, call.app.dismiss)


def run_now(call: Call) -> Response:
    return _change_one(call, call.app.run_now)


def _change_one(call: Call, action: Callable[..., list[str]]) -> Response:
    if call.site.hides_jobs:
        call.run()  # This raises 404 for a run of a job that is not served.
    if not (handles := action([call.handle], scope=call.scope)):
        call.run()  # This raises 404 for an unknown run, unlike one that needed no change.
    return json_response(Changed(call.served(handles)))
