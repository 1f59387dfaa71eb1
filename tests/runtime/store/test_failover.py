"""No reader of events skips the new ones after the database has lost its latest commits."""

import asyncio
import threading
from contextlib import closing
from datetime import timedelta
from itertools import islice

import pytest
from jobshape import App
from jobshape._features.archive.archiver import Archiver
from jobshape._features.archive.backend import Saved
from jobshape._queue.store.events import callbacks
from support.databases import cluster
from support.failover import Backup, with_standby
from support.runs import Hand, ask, eventually, reap, working
from support.serving import client_of, frames, listening

from generated.jobs import harvest

pytestmark = pytest.mark.slow

LOST = 60  # PostgreSQL logs 32 numbers of a sequence ahead, so only a longer loss reuses any.
LOCALES = [a + b for a in "abcdefgh" for b in "abcde"]
# The new history may be shorter than the lost one, or may have grown past it.
GROWTH = pytest.mark.parametrize("added", [3, 2 * LOST])


@pytest.fixture(scope="module")
def origin():
    with cluster() as (url, _):
        yield url


@pytest.fixture(params=["sqlite", "postgresql"])
def database(request, tmp_path):
    if request.param == "sqlite":
        yield Backup(tmp_path)
    else:
        with with_standby(request.getfixturevalue("origin")) as servers:
            yield servers


@pytest.fixture
def app(database):
    with closing(App(database.url)) as made:
        made.migrate()
        yield made


def enqueue(app, number):
    return [each.handle for [each] in app.enqueue_many(harvest, [{"source": "a"}] * number)]


def is_caught_up(app):
    return not any(each.waiting for each in app.callbacks())


class Gate:
    """Holds up a thread of a worker, so that the worker looks only after the feed has grown."""

    def __init__(self):
        self.reached, self._opened = threading.Event(), threading.Event()

    def wait(self):
        self.reached.set()
        assert self._opened.wait(60)

    def open(self):
        self._opened.set()


@GROWTH
def test_a_live_workers_callback_gets_the_new_events(database, app, added, monkeypatch):
    def take_later(*arguments):
        gate.wait()
        return take(*arguments)

    seen, gate = [], Gate()
    app.on("queued", name="audit")(lambda event: seen.append(event.handle))
    with working(app):
        kept = reap(app)
        eventually(lambda: seen and is_caught_up(app))
        database.fall_behind()
        lost = enqueue(app, LOST)
        eventually(lambda: is_caught_up(app))
        take = callbacks.take_free
        monkeypatch.setattr(callbacks, "take_free", take_later)
        assert gate.reached.wait(30)
        database.fail_over()
        new = enqueue(app, added)
        gate.open()
        eventually(lambda: seen[-1] == new[-1])
    assert seen == [kept, *lost, *new]


@GROWTH
@pytest.mark.parametrize("fails", [False, True])
def test_a_callback_that_was_in_a_call_saves_nothing_from_the_lost_history(
    database, app, added, fails, monkeypatch
):
    # The standby has the position from which the worker read the lost events.
    monkeypatch.setattr("jobshape._queue.worker.callbacks._SLOW_SECONDS", 60)
    seen, gate = [], Gate()

    @app.on("queued", name="audit")
    def audit(event):
        seen.append(event.handle)
        if len(seen) == 101 + LOST:
            gate.wait()
            assert not fails

    with working(app):
        enqueue(app, 101)  # A worker saves its position before each of its first 100 calls.
        eventually(lambda: len(seen) == 101 and is_caught_up(app))
        database.fall_behind()
        enqueue(app, LOST)
        assert gate.reached.wait(30)
        database.fail_over()
        new = enqueue(app, added)
        gate.open()
        eventually(lambda: seen[-1] == new[-1] and is_caught_up(app))
    assert seen[101 + LOST :] == new


def test_a_callback_whose_registration_was_lost_is_registered_again(database, app):
    database.fall_behind()
    seen = []
    app.on("queued", name="audit")(lambda event: seen.append(event.handle))
    with working(app):
        eventually(app.workers)
        database.fail_over()
        eventually(app.callbacks)
        handle = reap(app)
        eventually(lambda: seen == [handle])


@GROWTH
@pytest.mark.parametrize("was_read", [False, True])
def test_an_old_feed_cursor_gives_the_new_events(database, app, added, was_read):
    kept = reap(app)
    if was_read:
        app.feed()
    database.fall_behind()
    enqueue(app, LOST)
    cursor = app.feed().cursor
    database.fail_over()
    new, found = enqueue(app, added), []
    while (page := app.feed(after=cursor, limit=50)).items:
        found += [each.handle for each in page]
        cursor = page.cursor
    # On PostgreSQL an event repeats if the standby had it, but not yet its position in the feed.
    assert found == new or (found == [kept, *new] and not was_read)


def test_a_cursor_that_waits_in_an_empty_feed_still_gives_the_new_events(database, app):
    database.fall_behind()
    enqueue(app, LOST)
    cursor = app.feed().cursor
    database.fail_over()
    page = app.feed(after=cursor)
    new = enqueue(app, 3)
    assert [each.handle for each in (*page, *app.feed(after=page.cursor))] == new


def test_a_cursor_outlasts_the_pruning_of_its_event_and_may_be_a_bare_number(app):
    kept, pruned = enqueue(app, 2)
    app.cancel(pruned)
    cursor = app.feed().cursor
    assert app.prune(timedelta(0)).runs == 1
    assert app.feed(after=cursor).items == []
    new = reap(app)
    for after in (cursor, cursor.partition(".")[0]):  # Earlier releases gave only the number.
        assert [each.handle for each in app.feed(after=after)] == [new]
    assert [each.handle for each in app.feed()] == [kept, new]


class MemoryArchive:
    """Keeps the last write of each part, as Cassandra does."""

    name = "memory"

    def __init__(self):
        self.runs, self.assignments, self.events, self.before_write = {}, {}, {}, lambda: None

    def write(self, updates):
        self.before_write()
        for each in updates:
            self.runs[each.handle] = each.run
            self.assignments.setdefault(each.handle, {}).update(each.assignments)
            self.events.setdefault(each.handle, {}).update(each.events)

    def read(self, handle, scope, detail):
        parts = (sorted(each[handle].items()) for each in (self.assignments, self.events))
        return Saved(self.runs[handle], None, *([v for _, v in each] for each in parts), None)


@GROWTH
@pytest.mark.parametrize("is_writing", [False, True])
def test_the_archive_gets_the_new_runs(database, app, added, is_writing):
    app._archiver = Archiver(app._store, archive := MemoryArchive())
    gate = Gate()
    with working(app):
        reap(app)
        eventually(lambda: is_caught_up(app))
        database.fall_behind()
        archive.before_write = gate.wait if is_writing else lambda: None
        enqueue(app, LOST)
        eventually(lambda: gate.reached.is_set() or is_caught_up(app))
        database.fail_over()
        new = enqueue(app, added)
        gate.open()
        eventually(lambda: is_caught_up(app))
    assert archive.runs.keys() >= set(new)


def test_an_archived_run_has_only_the_history_that_the_queue_kept(database, app):
    app._archiver = Archiver(app._store, MemoryArchive())
    hand, handle = Hand(app), ask(app, *LOCALES[:-1])
    database.fall_behind()
    ask(app, LOCALES[-1])
    hand.attempt(*["degraded"] * len(LOCALES))
    app.work(until_idle=True)
    database.fail_over()
    app.cancel(handle)
    app.work(until_idle=True)
    run, events = app.get(handle), app.events(handle)
    assert app.prune(timedelta(0)).runs == 1
    assert (app.get(handle).assignments, app.events(handle)) == (run.assignments, events)


def logged(received):
    return [(each["data"]["sequence"], each["data"]["kind"]) for each in received if "id" in each]


def stored(app, handle):
    return [(each.sequence, each.kind) for each in app.events(handle)]


def run_again(app, hand, handle, has_grown):
    """End a run in another way than the lost history did, with fewer events or with more."""
    hand.attempt(*["error", "degraded"] * len(LOCALES) if has_grown else ["degraded"])
    app.cancel(handle)


@pytest.mark.parametrize("has_grown", [False, True])
def test_an_open_stream_starts_again_with_a_snapshot(database, app, has_grown, monkeypatch):
    async def news_later(seen, **options):
        await asyncio.to_thread(gate.wait)
        return await news(seen, **options)

    hand, handle, gate, news = Hand(app), ask(app, *LOCALES), Gate(), app.aio.news
    database.fall_behind()
    hand.attempt(*["delivered"] * (len(LOCALES) - 1))
    with listening(app) as client, client.stream("GET", f"/runs/{handle}/events") as response:
        stream, before = frames(response), stored(app, handle)
        assert logged(islice(stream, 1 + len(before))) == before
        monkeypatch.setattr(app.aio, "news", news_later)
        assert gate.reached.wait(30)
        database.fail_over()
        run_again(app, hand, handle, has_grown)
        gate.open()
        received = [each for each in stream if "event" in each]
    assert logged(received) == stored(app, handle)
    assert (received[0]["event"], received[-1]["event"]) == ("snapshot", "done")


@pytest.mark.parametrize("has_grown", [False, True])
def test_a_follower_whose_last_event_was_lost_gets_the_log_from_its_start(database, app, has_grown):
    hand, handle = Hand(app), ask(app, "de", "fr")
    database.fall_behind()
    enqueue(app, LOST)
    hand.attempt("delivered")
    last = app.events(handle)[-1].sequence
    database.fail_over()
    hand.attempt("degraded")
    enqueue(app, 2 * LOST if has_grown else 1)
    app.cancel(handle)
    response = client_of(app).get(f"/runs/{handle}/events", headers={"Last-Event-ID": str(last)})
    assert logged(frames(response)) == stored(app, handle)
    assert list(app.news({handle: last})[handle].events) == app.events(handle)
