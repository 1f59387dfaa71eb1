"""Calls `authorize` again while a stream is open, and ends the stream when access is lost."""

from __future__ import annotations

import asyncio
import time
from collections.abc import AsyncIterator
from weakref import WeakValueDictionary

from starlette.exceptions import HTTPException

from jobshape.http._access import access_of
from jobshape.http._endpoint import Call
from jobshape.http._responses import Problem, log

INTERVAL_SECONDS = 3.0
HOOK_TIMEOUT_SECONDS = 10.0
MAX_CONCURRENT_CHECKS = 16  # Starlette has 40 threads, and requests need the rest.

_LIMITS = WeakValueDictionary[asyncio.AbstractEventLoop, asyncio.Semaphore]()


async def while_authorized(call: Call, frames: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    """Pass on frames for as long as the hook gives the scope that the stream opened with.

    Nothing is sent while a check is due, so a slow hook delays a stream but never extends access.
    """
    loop = asyncio.get_running_loop()
    limit = _LIMITS.setdefault(loop, asyncio.Semaphore(MAX_CONCURRENT_CHECKS))
    check_at = time.monotonic() + INTERVAL_SECONDS
    while True:
        next_frame = asyncio.ensure_future(anext(frames, b""))
        try:
            while not next_frame.done():
                await asyncio.wait([next_frame], timeout=check_at - time.monotonic())
                if time.monotonic() >= check_at:
                    async with limit:
                        if not await _is_authorized(call):
                            return
                    check_at = time.monotonic() + INTERVAL_SECONDS
        finally:
            next_frame.cancel()
        if not (frame := next_frame.result()):
            return
        yield frame
        del frame  # Otherwise a large snapshot would stay in memory until the next frame.


async def _is_authorized(call: Call) -> bool:
    # The hook runs in a task, because cancelling a plain `def` directly would wait for its thread.
    check = asyncio.ensure_future(_gives_same_scope(call))
    try:
        if not (await asyncio.wait([check], timeout=HOOK_TIMEOUT_SECONDS))[0]:
            log.warning("Ended a stream, since authorize took over %g s", HOOK_TIMEOUT_SECONDS)
        return check.done() and check.result()
    finally:
        check.cancel()


async def _gives_same_scope(call: Call) -> bool:
    try:
        scope, _ = await access_of(call.request, call.site.authorize)
        return scope == call.scope
    except (Problem, HTTPException):
        return False
    except Exception as error:  # noqa: BLE001 - The response has begun, so nobody else can act.
        # The error's text may quote a credential.
        log.warning("Ended a stream, since authorize raised %s", type(error).__name__)
        return False
