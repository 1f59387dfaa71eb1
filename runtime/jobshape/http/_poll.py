"""The one database poll that all of an App's open streams share.

A stream asks for news only after it has sent the previous news. So nothing is queued for a slow
reader, and no other stream waits for one.
"""

from __future__ import annotations

import asyncio
import contextvars
import time
from dataclasses import dataclass
from datetime import datetime

from jobshape import ALL_SCOPES, App, Event, News, Run, TargetState
from jobshape.http._responses import is_unavailable, log

_MIN_SECONDS = 0.2  # Workers store progress no more often than this.
_MAX_SECONDS = 2.0
# The pause is this many times as long as the poll, so that streams leave time for other requests.
_REST_FACTOR = 4

# A poll is listed here only while it has streams.
_POLLS: dict[tuple[App, asyncio.AbstractEventLoop], _Poll] = {}


@dataclass(frozen=True)
class Position:
    """The last events, progress report and wait that a stream has sent."""

    handle: str
    sent: tuple[Event, ...]  # The last two events, or as many as there are.
    wait: tuple[datetime | None, str | None]  # When the run is due, and why it waits.
    running: TargetState | None = None

    @property
    def sequence(self) -> int:
        """Where to read from. The last event is read again, to see that it is still stored."""
        return self.sent[0].sequence if len(self.sent) == 2 else 0

    def unsent(self, events: tuple[Event, ...]) -> tuple[Event, ...] | None:
        """Return the events that follow the last one sent, or None if that is not among them."""
        if not self.sent:
            return events
        return events[events.index(self.sent[-1]) + 1 :] if self.sent[-1] in events else None


def wait_of(state: News | Run) -> tuple[datetime | None, str | None]:
    """Return the parts of a run's state that can change without an event."""
    return state.run_at, state.waiting


async def news_after(app: App, position: Position) -> News | None:
    """Wait for news of a run after `position`, or return None if the run no longer exists.

    The poll reads every scope, so the caller must already have checked access to the run.
    """
    key = app, asyncio.get_running_loop()
    poll = _POLLS.get(key) or _POLLS.setdefault(key, _Poll(*key))
    future: asyncio.Future[News | None] = asyncio.Future()
    poll.waiting[future] = position
    try:
        news = await future
    finally:
        del poll.waiting[future]
    if news and news.more and position.unsent(news.events) is None:  # Another stream is behind.
        return await news_now(app, position)
    return news


async def news_now(app: App, position: Position) -> News | None:
    """Read what `news_after` would return, without the shared poll and without waiting."""
    found = await app.aio.news({position.handle: position.sequence}, scope=ALL_SCOPES)
    return found.get(position.handle)


class _Poll:
    def __init__(self, app: App, loop: asyncio.AbstractEventLoop):
        self.waiting: dict[asyncio.Future[News | None], Position] = {}
        self._app, self._is_unavailable = app, False
        # The task outlives the request that starts it, so it must not carry that request's context.
        self._task = loop.create_task(self._run(), context=contextvars.Context())

    async def _run(self) -> None:
        try:
            while self.waiting:
                start = time.monotonic()
                await self._poll_once()
                rest = _REST_FACTOR * (time.monotonic() - start)
                await asyncio.sleep(min(max(rest, _MIN_SECONDS), _MAX_SECONDS))
        except Exception:  # noqa: BLE001
            log.exception("The streams' poll has failed")
        finally:  # No stream may be left waiting for a poll that has ended.
            del _POLLS[self._app, asyncio.get_running_loop()]
            for future in self.waiting:
                if not future.done():
                    future.set_result(None)

    async def _poll_once(self) -> None:
        waiting, seen = dict(self.waiting), dict[str, int]()
        for position in waiting.values():
            seen[position.handle] = min(
                position.sequence, seen.get(position.handle, position.sequence)
            )
        try:
            found = await self._app.aio.news(seen, scope=ALL_SCOPES)
        except Exception as error:
            if not is_unavailable(error):
                raise
            if not self._is_unavailable:
                log.warning("Streams wait for the database: %s", str(error).partition("\n")[0])
            self._is_unavailable = True
            return
        self._is_unavailable = False
        for future, position in waiting.items():
            news = found.get(position.handle)
            if news is not None and position.unsent(news.events) == ():
                is_same = (news.running, wait_of(news)) == (position.running, position.wait)
                if is_same and not (news.more or news.ended):
                    continue
            if not future.done():
                future.set_result(news)
