"""GET /runs/HANDLE/events, which streams a run's stored log as server-sent events."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager

from sse_starlette import EventSourceResponse, ServerSentEvent
from starlette.responses import Response

from jobshape import Run
from jobshape.http._endpoint import Call
from jobshape.http._poll import Position, news_after, news_now, wait_of
from jobshape.http._reauthorizing import while_authorized
from jobshape.http._responses import Problem, encode, is_unavailable, log

KEEP_ALIVE_SECONDS = 15.0  # Proxies close a connection that is silent for much longer.
SEND_TIMEOUT_SECONDS = 30.0  # A reader that takes nothing for this long is dropped, and may resume.

_RECONNECT_MILLISECONDS = 1000
_DAY_MILLISECONDS = 86_400_000  # An EventSource reconnects even after `done`, unless it is closed.


async def follow_run(call: Call) -> Response:
    # This uses asyncio's threads, so that many reconnections cannot use up Starlette's.
    snapshot, position = await asyncio.to_thread(_start, call, call.values.get("Last-Event-ID"))
    frames = while_authorized(call, _frames(call, [snapshot], position))
    return EventSourceResponse(
        frames, ping=KEEP_ALIVE_SECONDS, send_timeout=SEND_TIMEOUT_SECONDS, sep="\n"
    )


@contextmanager
def _ending_quietly() -> Iterator[None]:
    """End the stream on an error that the reader will be told of when it reconnects."""
    try:
        yield
    except Exception as error:
        if not (isinstance(error, Problem) or is_unavailable(error)):
            raise
        log.info("A stream has ended early: %s", str(error).partition("\n")[0])


async def _frames(call: Call, first: list[bytes], start: Position) -> AsyncIterator[bytes]:
    """Yield the snapshot that `first` holds, then events and progress, and finally `done`.

    If the stream ends without `done`, the reader reconnects and gets the error then.
    """
    yield first.pop()  # Popping frees a large snapshot while the stream stays open.
    position = start
    with _ending_quietly():
        news = await news_after(call.app, position)
        while news is not None:
            if (events := position.unsent(news.events)) is None:
                # The database has lost the last event in a failover, so the stream starts again.
                snapshot, position = await asyncio.to_thread(_start, call, None)
                yield snapshot
                start, news = position, await news_now(call.app, position)
                continue
            frames = [_frame("event", each, id=str(each.sequence)) for each in events]
            running = position.running if news.more else news.running
            if running and running.progress and running != position.running:
                frames.append(_frame("progress", running))
            # The first events may be older than the snapshot, and so explain no change since.
            is_replay = position is start and not (news.running or news.ended)
            if position.wait != wait_of(news) and (is_replay or not events):
                # No event records that a run was made due or paused, so send the run again.
                frames.append(await asyncio.to_thread(lambda: _snapshot(call.run())))
            if frames:
                yield b"".join(frames)

            position = Position(call.handle, (position.sent + events)[-2:], wait_of(news), running)
            if news.more:
                # Catching up through the shared poll would hold back the run's other readers.
                news = await news_now(call.app, position)
            elif news.ended:
                yield await asyncio.to_thread(lambda: _done(call.run()))
                return
            else:
                news = await news_after(call.app, position)
        if frame := await asyncio.to_thread(_rest_from_archive, call, position):
            yield frame


def _rest_from_archive(call: Call, position: Position) -> bytes:
    """Return the remaining frames for a run that has ended and is no longer in the queue."""
    if not ((run := call.run()).archived and run.ended_at):
        return b""
    logged = tuple(call.app.events(call.handle, scope=call.scope))
    events = logged if (unsent := position.unsent(logged)) is None else unsent
    frames = [_frame("event", each, id=str(each.sequence)) for each in events]
    return b"".join([*frames, _done(run)])


def _start(call: Call, last_id: str | None) -> tuple[bytes, Position]:
    """Return a snapshot, and the position after an event, or the start if the run lacks that."""
    run, seen = call.run(), int(last_id or 0)
    logged = call.app.events(call.handle, scope=call.scope) if seen else []
    sent = next(
        (logged[: n + 1][-2:] for n, each in enumerate(logged) if each.sequence == seen), []
    )
    return _snapshot(run), Position(call.handle, tuple(sent), wait_of(run))


def _snapshot(run: Run) -> bytes:
    return _frame("snapshot", run, retry=_RECONNECT_MILLISECONDS)


def _done(run: Run) -> bytes:
    return _frame("done", run, retry=_DAY_MILLISECONDS)


def _frame(name: str, record: object, id: str | None = None, retry: int | None = None) -> bytes:
    return ServerSentEvent(
        encode(record).decode(), event=name, id=id, retry=retry, sep="\n"
    ).encode()
