"""Asks the `authorize` hook again while a stream is open, and ends the stream if it refuses."""

from __future__ import annotations

import asyncio
import logging
import time
from collections.abc import AsyncIterator
from weakref import WeakValueDictionary

from starlette.exceptions import HTTPException

from jobshape.http._access import scope_of
from jobshape.http._endpoint import Call
from jobshape.http._problems import Problem

log = logging.getLogger("jobshape.http")

INTERVAL_SECONDS = 3.0
HOOK_TIMEOUT_SECONDS = 10.0
MAX_CONCURRENT_CHECKS = 16  # Of Starlette's 40 threads, so that requests keep the rest.

_LIMITS = WeakValueDictionary[asyncio.AbstractEventLoop, asyncio.Semaphore]()


async def while_authorized(call: Call, frames: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    """Pass on frames for as long as the hook gives the scope that the stream opened with.

    Nothing is sent while a check is due, so a slow hook delays a stream but never extends access.
    """
    loop = asyncio.get_running_loop()
    limit = _LIMITS.setdefault(loop, asyncio.Semaphore(MAX_CONCURRENT_CHECKS))
    check_at = time.monotonic() + INTERVAL_SECONDS
    while True:
        coming = asyncio.ensure_future(anext(frames, b""))
        try:
            while not coming.done():
                await asyncio.wait([coming], timeout=check_at - time.monotonic())
                if time.monotonic() >= check_at:
                    async with limit:
                        if not await _is_authorized(call):
                            return
                    check_at = time.monotonic() + INTERVAL_SECONDS
        finally:
            coming.cancel()
        if not (frame := coming.result()):
            return
        yield frame
        del frame  # A large run's snapshot is not kept for as long as its stream.


async def _is_authorized(call: Call) -> bool:
    # In a task, since cancelling a plain hook would wait for its thread.
    asking = asyncio.ensure_future(_gives_same_scope(call))
    try:
        if not (await asyncio.wait([asking], timeout=HOOK_TIMEOUT_SECONDS))[0]:
            log.warning("Ended a stream, since authorize took over %g s", HOOK_TIMEOUT_SECONDS)
        return asking.done() and asking.result()
    finally:
        asking.cancel()


async def _gives_same_scope(call: Call) -> bool:
    try:
        return await scope_of(call.request, call.site.authorize) == call.scope
    except (Problem, HTTPException):
        return False
    except Exception as error:  # noqa: BLE001 - The host's handlers cannot answer a begun response.
        # The error's text may quote a credential.
        log.warning("Ended a stream, since authorize raised %s", type(error).__name__)
        return False
