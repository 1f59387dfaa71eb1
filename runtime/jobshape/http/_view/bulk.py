"""Retries, cancels or dismisses all the runs that a filter matches, after asking."""

from __future__ import annotations

from starlette.concurrency import run_in_threadpool
from starlette.responses import Response

from jobshape.http._endpoint import Call
from jobshape.http._parameters import Parameters
from jobshape.http._responses import as_conflict
from jobshape.http._selection import Selection
from jobshape.http._view import filtering
from jobshape.http._view.enqueueing import read_controls
from jobshape.http._view.rendering import page, redirect

MAX_RUNS = 20_000  # The form holds each handle, and must fit the 1 MB body that proxies allow.


def ask(action: str, filters: Parameters, call: Call) -> Response:
    handles = _would_change(action, filters, call)
    return page(
        call,
        "confirm",
        action=action,
        asked=filtering.asked(call),
        handles=handles[:MAX_RUNS],
        total=len(handles),
    )


async def confirm(action: str, filters: Parameters, call: Call) -> Response:
    confirmed = set((await read_controls(call)).get("handles", "").split())
    return await run_in_threadpool(_apply, action, filters, call, confirmed)


def _apply(action: str, filters: Parameters, call: Call, confirmed: set[str]) -> Response:
    """Change the confirmed runs that still match, and none that has begun to match since."""
    handles = [each for each in _would_change(action, filters, call) if each in confirmed]
    with as_conflict():
        changed = call.served(_handles(getattr(call.app, action)(handles, scope=call.scope)))
    done = f"{action}-{len(changed)}-{len(confirmed)}"
    return redirect(call, "", filtering.asked(call) | {"done": [done]})


def _would_change(action: str, filters: Parameters, call: Call) -> list[str]:
    selection = Selection(call, filtering.read(filters, filtering.asked(call)))
    return _handles(selection.change(action, dry_run=True))


def _handles(changed: list[object]) -> list[str]:
    """Return the distinct handles in an action's result, oldest first."""
    return sorted({str(getattr(each, "handle", each)) for each in changed})
