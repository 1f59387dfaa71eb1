"""Callbacks are fed from the log: at least once, in order, and by one worker."""

import threading

import pytest
from jobshape import App, testing
from jobshape._queue.registry import ANNOUNCEMENTS
from jobshape._queue.store.events.callbacks import take_free
from support.processes import processes
from support.runs import HOUR, Hand, ask, eventually, reap, working

from generated.jobs import harvest, translate


def recorder(app, kind, name="recorder", **options):
    seen = []
    app.on(kind, name=name, **options)(seen.append)
    return seen


def test_callbacks_get_each_announcement_in_order_with_the_typed_input(app, monkeypatch):
    # Separate callbacks keep one order only while none of them counts as slow.
    monkeypatch.setattr("jobshape._queue.worker.callbacks._SLOW_SECONDS", 60)
    seen = []
    for kind in ANNOUNCEMENTS:

        @app.on(kind, name=kind)
        async def callback(event):
            seen.append(event)

    handle = ask(app, "de", "fr", "it", "es")
    Hand(app, max_attempts=2).attempt("error", "delivered", "degraded", "error", "error")
    app.cancel([handle])
    app.work(until_idle=True)
    assert [(e.kind, e.target, e.reason, e.error) for e in seen] == [
        *(("queued", target, None, None) for target in ("de", "fr", "it", "es")),
        ("delivered", "de", None, None),
        ("degraded", "fr", "degraded!", None),
        ("failed", "it", "error!", "error!"),
        ("cancelled", "es", None, None),
    ]
    assert {(e.handle, e.input.document_id) for e in seen} == {(handle, "1")}


def test_a_callback_crosses_scopes_and_can_be_for_one_job(app):
    seen = recorder(app, "queued", job=harvest)
    ask(app, "de")
    handle = reap(app, scope="acme")
    testing.drain(app)
    assert [(event.handle, event.scope) for event in seen] == [(handle, "acme")]


def test_a_callback_starts_at_the_logs_end_and_then_keeps_its_place_by_name(open_app):
    producer, first, second = open_app(), open_app(), open_app()
    reap(producer)
    seen = recorder(first, "queued")
    testing.drain(first)
    while_away = reap(producer)
    later = recorder(second, "queued")
    for _ in range(2):
        testing.drain(second)
    assert (seen, [event.handle for event in later]) == ([], [while_away])


def test_several_workers_feed_a_callback_once(open_app):
    apps, seen = [open_app() for _ in range(3)], []
    for app in apps:
        app.on("delivered")(seen.append)
        app.handler(harvest)(lambda job, ctx: None)
    with working(apps[0]), working(apps[1]), working(apps[2]):
        answers = apps[0].enqueue_many(harvest, [{"source": "a"}] * 250)
        eventually(
            lambda: apps[0].counts()["delivered"] == 250 and not apps[0].callbacks()[0].waiting
        )
    assert sorted(event.handle for event in seen) == sorted(each.handle for [each] in answers)


def test_no_event_is_lost_to_the_crash_of_the_worker_that_fed_it(app):
    seen = recorder(app, "queued")
    handle, dead = reap(app), Hand(app, "dead")
    take_free(dead.store.database, "dead", ["recorder"])
    testing.advance_clock(app, 48 * HOUR)
    app.work(until_idle=True)
    assert [event.handle for event in seen] == [handle]


def test_no_event_is_lost_when_postgresql_commits_out_of_order(url_of):
    app = App(url_of("postgresql"))
    seen = recorder(app, "queued")
    with app.engine.begin() as slow:
        first = reap(app, connection=slow)
        second = reap(app)
        testing.drain(app)
        page = app.feed()
    testing.drain(app)
    assert app.events(first)[0].sequence < app.events(second)[0].sequence
    for events in (seen, [*page, *app.feed(after=page.cursor)]):
        assert [event.handle for event in events] == [second, first]
    app.close()


def test_a_slow_callback_holds_up_no_job(app):
    release = threading.Event()
    app.on("queued")(lambda event: release.wait(120))
    app.handler(harvest)(lambda job, ctx: None)
    with working(app, concurrency=1):
        assert [app.wait(reap(app), 30).status for _ in range(2)] == ["delivered"] * 2
        release.set()


def test_until_idle_runs_what_a_callback_enqueues(app):
    for job in (harvest, translate):
        app.handler(job)(lambda job, ctx: None)
    app.on("delivered", job=harvest)(lambda event: ask(app, "de"))
    reap(app)
    app.work(until_idle=True)
    assert app.counts()["delivered"] == 2


def test_registering_the_same_callback_twice_does_nothing():
    app = App("memory://")
    seen = recorder(app, "queued")
    app.on("queued", name="recorder")(seen.append)
    reap(app)
    testing.drain(app)
    assert len(seen) == 1
    with pytest.raises(ValueError, match="give one a name="):
        recorder(app, "queued")
    with pytest.raises(ValueError, match="no callback for 'done'"):
        app.on("done")


def test_a_slow_callback_holds_up_no_other_and_is_seen_through_on_stopping(app):
    release, slow = threading.Event(), []
    app.on("queued", name="a")(lambda event: (release.wait(120), slow.append(event.target)))
    quick = recorder(app, "queued", "b")
    ask(app, "de", "fr")
    with working(app, grace=HOUR) as thread:
        eventually(lambda: len(quick) == 2)
        app.stop()
        release.set()
        thread.join(30)
    testing.drain(app)
    assert slow == ["de", "fr"]


def test_older_code_does_not_narrow_what_a_callback_waits_for(open_app):
    new, old = open_app(), open_app()
    for app, kind in ((new, "failed"), (new, "queued"), (old, "failed")):
        recorder(app, kind)
    reap(new)
    assert old.callbacks()[0].waiting == 1


DEADLY = """
import os, time
from datetime import timedelta
from generated.jobs import harvest
from jobshape import App

app = App(lease=timedelta(seconds=0.5))

@app.handler(harvest)
def handler(job, ctx):
    time.sleep(0.5)

@app.on("queued")
def callback(event):
    if event.input.source == "poison":
        time.sleep(0.1)
        os._exit(9)

if __name__ == "__main__":
    app.enqueue(harvest, {"source": "poison"})
"""


def test_a_callback_that_kills_its_worker_gets_three_tries_and_fails_no_run(open_app, url, project):
    project.write("deadly.py", DEADLY)
    with processes(project.root, url) as group:
        assert group.start("producer", "deadly").wait(60) == 0
        exits = [group.worker("deadly:app", "--until-idle").wait(60) for _ in range(4)]
    app = open_app()
    [callback] = app.callbacks()
    assert (exits, callback.name, callback.waiting) == ([9, 9, 9, 0], "deadly.callback", 0)
    assert [error for _, error in callback.failures] == [
        "RuntimeError: its worker was lost during each try"
    ]
    assert app.counts()["delivered"] == 1
