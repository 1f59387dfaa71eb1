"""The one poll that all of an App's open streams share.

A stream asks only once it has sent what it had. So nothing is queued for a slow reader, and
nothing waits for one.
"""

from __future__ import annotations

import asyncio
import contextvars
import logging
import time
from dataclasses import dataclass, replace

from jobshape import ALL_SCOPES, App, News, TargetState
from jobshape.http._problems import is_unavailable

log = logging.getLogger("jobshape.http")

_SECONDS = 0.2  # As often as a worker stores progress.
_MOST_SECONDS = 2.0
_REST = 4  # Times as long as a poll took, so that many streams leave time for other requests.

_POLLS: dict[tuple[App, asyncio.AbstractEventLoop], _Poll] = {}  # While it has streams.


@dataclass(frozen=True)
class Place:
    """What a stream has sent."""

    handle: str
    sequence: int
    running: TargetState | None = None


async def news_after(app: App, place: Place) -> News | None:
    """Waits for some; None once the run is gone. The caller has checked the run's scope."""
    key = app, asyncio.get_running_loop()
    poll = _POLLS.get(key) or _POLLS.setdefault(key, _Poll(*key))
    future: asyncio.Future[News | None] = asyncio.Future()
    poll.waiting[future] = place
    try:
        return await future
    finally:
        del poll.waiting[future]


class _Poll:
    def __init__(self, app: App, loop: asyncio.AbstractEventLoop):
        self.waiting: dict[asyncio.Future[News | None], Place] = {}
        self._app, self._is_away = app, False
        # It outlives the request that starts it, so it must not carry that request's context.
        self._task = loop.create_task(self._run(), context=contextvars.Context())

    async def _run(self) -> None:
        try:
            while self.waiting:
                start = time.monotonic()
                await self._once()
                rest = _REST * (time.monotonic() - start)
                await asyncio.sleep(min(max(rest, _SECONDS), _MOST_SECONDS))
        except Exception:
            log.exception("The streams' poll has failed")
        finally:  # No stream may be left waiting for a poll that has ended.
            del _POLLS[self._app, asyncio.get_running_loop()]
            for future in self.waiting:
                if not future.done():
                    future.set_result(None)

    async def _once(self) -> None:
        asking, seen = dict(self.waiting), dict[str, int]()
        for place in asking.values():
            seen[place.handle] = min(place.sequence, seen.get(place.handle, place.sequence))
        try:
            found = await self._app.aio.news(seen, scope=ALL_SCOPES)
        except Exception as error:
            if not is_unavailable(error):
                raise
            if not self._is_away:
                log.warning("Streams wait for the database: %s", str(error).partition("\n")[0])
            self._is_away = True
            return
        self._is_away = False
        for future, place in asking.items():
            news = found.get(place.handle)
            if news is not None:
                unseen = tuple(each for each in news.events if each.sequence > place.sequence)
                if not (unseen or news.ended or news.running != place.running):
                    continue
                news = replace(news, events=unseen)
            if not future.done():
                future.set_result(news)
