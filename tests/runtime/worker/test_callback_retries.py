"""A callback that fails is retried for a day, and then keeps the event until someone decides."""

import threading
from datetime import UTC, datetime, timedelta

import pytest
from fastapi.testclient import TestClient
from jobshape import testing
from jobshape._queue.rules import callbacks as rules
from jobshape.http import standalone
from support.runs import HOUR, ask, eventually, reap, working

from generated.jobs import harvest, translate

DOWN = "ConnectionError: the receiver is down"


class Receiver:
    def __init__(self, app, refuses=lambda event: True):
        self.refuses, self.calls, self.received = refuses, [], []
        app.on("delivered", name="webhook")(self.receive)
        for job in (harvest, translate):
            app.handler(job)(lambda job, ctx: None)

    def receive(self, event):
        self.calls.append(event.target)
        if self.refuses(event):
            raise ConnectionError("the receiver is down")
        self.received.append((event.handle, event.target))

    def recover(self):
        self.refuses = lambda event: False


def backlog(app):
    [callback] = app.callbacks()
    return callback.waiting, callback.retrying, callback.failed


def fail_for_a_day(app):
    testing.drain(app, raise_errors=False)
    testing.advance_clock(app, 25 * HOUR)
    testing.drain(app, raise_errors=False)


def test_the_backoff_doubles_from_a_second_to_ten_minutes_for_a_day():
    began = now = datetime(2030, 1, 1, tzinfo=UTC)
    delivery, waits = rules.Delivery(1, "h", began), []
    while not (delivery := rules.fail(delivery, "no", now, ignore_delays=False)).failed:
        waits.append((delivery.retry_at - now).total_seconds())
        now = delivery.retry_at
    assert waits[:12] == [1, 2, 4, 8, 16, 32, 64, 128, 256, 512, 600, 600]
    assert 24 * HOUR <= now - began < 24 * HOUR + timedelta(minutes=10)


def test_no_event_is_dropped_while_the_receiver_is_down(app):
    receiver = Receiver(app)
    handles = [reap(app) for _ in range(10)]
    with working(app):
        eventually(lambda: len(receiver.calls) >= 20)
        for _ in range(3):
            tries = len(receiver.calls)
            testing.advance_clock(app, timedelta(seconds=20))
            eventually(lambda tries=tries: len(receiver.calls) > tries)
        receiver.recover()
        testing.advance_clock(app, timedelta(minutes=2))
        eventually(lambda: backlog(app) == (0, 0, 0))
    assert sorted(handle for handle, _ in receiver.received) == sorted(handles)


def test_a_failing_event_holds_back_only_the_later_events_of_its_run(app):
    receiver = Receiver(app, lambda event: event.target == "de")
    stuck = ask(app, "de", "fr", "it")
    testing.drain(app, raise_errors=False)
    assert (receiver.calls, backlog(app)) == (["de"] * 3, (2, 1, 0))
    assert app.callbacks()[0].last_error == DOWN

    other = reap(app)
    testing.drain(app, raise_errors=False)
    assert receiver.received == [(other, None)]
    receiver.recover()
    testing.drain(app)
    assert receiver.received[1:] == [(stuck, "de"), (stuck, "fr"), (stuck, "it")]
    assert backlog(app) == (0, 0, 0)


def test_a_failed_event_holds_back_pruning_until_it_is_replayed(app):
    receiver = Receiver(app, lambda event: event.target == "de")
    handle = ask(app, "de", "fr")
    testing.drain(app, raise_errors=False)
    assert app.prune(timedelta(0)).held_back == {"webhook": 1}
    fail_for_a_day(app)
    assert (receiver.received, backlog(app)) == ([(handle, "fr")], (0, 0, 1))
    assert [(e.target, error) for e, error in app.callbacks()[0].failures] == [("de", DOWN)]
    assert app.prune(timedelta(0)).held_back == {"webhook": 1}

    receiver.recover()
    assert app.replay_callback("webhook", scope="another") == 0
    assert app.replay_callback("webhook") == 1
    testing.drain(app)
    assert receiver.received == [(handle, "fr"), (handle, "de")]
    assert app.prune(timedelta(0)).runs == 1


def test_replayed_events_of_one_run_keep_their_order(app):
    receiver = Receiver(app)
    handle = ask(app, "de", "fr", "it")
    fail_for_a_day(app)
    assert backlog(app) == (0, 0, 3)
    receiver.recover()
    app.replay_callback("webhook")
    testing.drain(app)
    assert receiver.received == [(handle, target) for target in ("de", "fr", "it")]


def test_discarding_drops_failed_events_but_not_those_still_being_retried(app):
    Receiver(app)
    reap(app, "old")
    fail_for_a_day(app)
    reap(app, "new")
    testing.drain(app, raise_errors=False)
    assert (app.discard_callback_failures("webhook"), backlog(app)) == (1, (0, 1, 0))
    assert app.prune(timedelta(0)).runs == 1
    with pytest.raises(LookupError, match="no callback 'webhok'; the database has: webhook"):
        app.replay_callback("webhok")


def test_until_idle_makes_three_tries_and_leaves_the_rest_to_a_later_worker(open_app):
    receiver = Receiver(app := open_app())
    handle = reap(app)
    app.work(until_idle=True)
    assert (len(receiver.calls), backlog(app)) == (3, (0, 1, 0))

    receiver = Receiver(later := open_app(), lambda event: False)
    testing.advance_clock(later, timedelta(minutes=1))
    later.work(until_idle=True)
    assert receiver.received == [(handle, None)]


def test_a_callback_that_hangs_on_one_run_still_gets_the_others(memory, monkeypatch):
    monkeypatch.setattr("jobshape._queue.worker.callbacks._TIMEOUT_SECONDS", 0.3)
    release = threading.Event()
    receiver = Receiver(memory, lambda event: event.target == "de" and release.wait(60))
    with working(memory):
        memory.wait(ask(memory, "de"), 30)
        other = reap(memory)
        eventually(lambda: set(receiver.received) == {(other, None)})  # It may time out too.
        assert eventually(lambda: memory.callbacks()[0].last_error).startswith("TimeoutError")
        release.set()


def test_a_callback_that_changes_its_input_changes_no_other_call(memory):
    seen = []
    for name in ("first", "second"):
        memory.on("queued", name=name)(lambda event: seen.append(event.input.target_locales.pop()))
    ask(memory, "de", "fr")
    testing.drain(memory)
    assert seen == ["fr"] * 4


def test_metrics_count_the_failed_events_of_the_callers_scope(memory):
    Receiver(memory)
    for scope in ("acme", "acme", "other"):
        reap(memory, scope=scope)
    fail_for_a_day(memory)
    api = standalone(memory, authorize=lambda request: "acme", loopback=False, operator=True)
    metric = 'jobshape_callback_events{callback="webhook",state="failed"} 2.0'
    assert metric in TestClient(api).get("/metrics").text
