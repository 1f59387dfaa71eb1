"""Workers list themselves, and with `keep` they prune."""

import os
import socket
import threading
from contextlib import ExitStack
from datetime import timedelta

import pytest
from jobshape import ALL_SCOPES, App
from jobshape._queue.store.queue import prune
from jobshape.testing import advance_clock
from support.runs import HOUR, ask, eventually, reap, working

from generated.jobs import harvest

DAY = timedelta(days=1)


def remaining(app):
    return {each.handle for each in app.runs(scope=ALL_SCOPES)}


def ended(app, *sources, **options):
    handles = [reap(app, source, **options) for source in sources]
    app.cancel(handles, scope=ALL_SCOPES)
    return handles


def test_workers_prune_every_scope_and_keep_what_is_still_needed(open_app, monkeypatch):
    monkeypatch.setattr(prune, "_GENTLE_BATCH", 2)
    app, by_default, listener = open_app(keep=DAY), open_app(), open_app()
    ended(app, "a", "b", "c")
    ended(app, "d", scope="theirs")
    [predecessor] = ended(app, "e")
    follower = reap(app, "f", after=predecessor, when="ended", debounce=9 * DAY)
    listener.on("cancelled", name="elsewhere")(lambda event: None)
    [unseen] = ended(listener, "g")
    for each in (app, by_default):
        each.handler(harvest)(lambda job, ctx: None)
        advance_clock(each, DAY + HOUR)

    by_default.work(until_idle=True)
    assert len(remaining(app)) == 7
    recent = reap(app, "h")
    app.work(until_idle=True)
    assert remaining(app) == {predecessor, follower, unseen, recent}


@pytest.mark.parametrize("timing", ["", "DEFERRABLE INITIALLY DEFERRED"])
def test_runs_that_a_foreign_key_protects_hold_back_no_others(open_app, caplog, timing):
    app = open_app(keep=DAY)
    app.handler(harvest)(lambda job, ctx: None)
    handles = ended(app, *"abcdefg")
    protected = {handles[0], handles[3], handles[4]}
    with app.engine.begin() as connection:
        table = harvest.storage.table.name
        connection.exec_driver_sql(f"CREATE TABLE notes (run text REFERENCES {table} {timing})")
        for handle in protected:
            connection.exec_driver_sql(f"INSERT INTO notes VALUES ('{handle}')")
    advance_clock(app, DAY + HOUR)
    app.work(until_idle=True)
    assert remaining(app) == protected
    assert "Kept 3 old runs" in caplog.text
    assert app.prune(DAY).runs == 0


def add_notes(app, key, *values):
    with app.engine.begin() as connection:
        connection.exec_driver_sql(f"CREATE TABLE notes (run text REFERENCES {key})")
        for value in values:
            connection.exec_driver_sql(f"INSERT INTO notes VALUES ('{value}')")


@pytest.mark.parametrize(("action", "left"), [("CASCADE", []), ("SET NULL", [None])])
def test_pruning_carries_out_a_foreign_keys_action(app, action, left):
    [old], waiting = ended(app, "a"), reap(app, "b")
    add_notes(app, f"harvest_v1 ON DELETE {action}", old, waiting)
    assert app.prune(timedelta(0)).runs == 1
    with app.engine.connect() as connection:
        notes = connection.exec_driver_sql("SELECT run FROM notes").scalars()
        assert set(notes) == {waiting, *left}


def test_pruning_leaves_sqlites_foreign_keys_off_so_that_a_rebuild_cannot_cascade(memory):
    add_notes(memory, "harvest_v1", ended(memory, "a", "b")[0])
    assert memory.prune(timedelta(0)).runs == 1
    with ExitStack() as stack:
        pooled = [stack.enter_context(memory.engine.connect()) for _ in range(3)]
        assert not any(each.exec_driver_sql("PRAGMA foreign_keys").scalar() for each in pooled)


def test_a_foreign_key_that_sqlite_cannot_check_holds_back_only_its_own_job(memory, caplog):
    [kept] = ended(memory, "a")
    memory.cancel(ask(memory, "de"))
    add_notes(memory, "harvest_v1 (source)", "a")  # That column is not unique.
    assert (memory.prune(timedelta(0)).runs, remaining(memory)) == (1, {kept})
    assert "foreign key mismatch" in caplog.text


def test_a_failure_to_prune_does_not_stop_the_worker(caplog, monkeypatch):
    app = App("memory://", keep=DAY)
    app.handler(harvest)(lambda job, ctx: None)
    monkeypatch.setattr(prune, "prune", lambda *given, **options: 1 / 0)
    handle = reap(app)
    app.work(until_idle=True)
    assert (app.get(handle).status, "Pruning failed" in caplog.text) == ("delivered", True)
    app.close()


@pytest.mark.parametrize("keep", [timedelta(0), -DAY, 30])
def test_keep_must_be_a_positive_timedelta(keep):
    with pytest.raises(ValueError, match="keep should be"):
        App("memory://", keep=keep)


def test_a_live_worker_is_listed_with_its_slots(open_app):
    app, release = open_app(), threading.Event()
    app.handler(harvest)(lambda job, ctx: release.wait(30) and None)
    reap(app)
    with working(app, concurrency=3):
        [worker] = eventually(lambda: [each for each in app.workers() if each.running])
        release.set()
    assert (worker.host, worker.pid) == (socket.gethostname(), os.getpid())
    assert (worker.jobs, worker.slots, worker.running) == (("harvest",), 3, 1)
    assert app.workers() == []
