"""Server-sent events, from a real server."""

import socket
from contextlib import ExitStack
from datetime import UTC, datetime
from itertools import islice
from logging import ERROR

import pytest
import sqlalchemy as sa
from jobshape import App
from jobshape.http import _poll, _streams
from support.projects import closed
from support.runs import HOUR, Hand, ask, eventually, reap
from support.serving import client_of, frames, listening, problem


@pytest.fixture(autouse=True)
def quick_poll(monkeypatch):
    monkeypatch.setattr(_poll, "_MIN_SECONDS", 0.01)


@pytest.fixture
def app(url_of):
    made = App(url_of("sqlite"))
    yield made
    made.close()


def ids(received):
    return [int(each["id"]) for each in received if "id" in each]


def sequences(app, handle):
    return [each.sequence for each in app.events(handle)]


def waiting():
    return sum(len(poll.waiting) for poll in list(_poll._POLLS.values()))


def test_a_stream_gives_a_snapshot_each_event_of_another_app_and_done(open_app):
    served, elsewhere = open_app(), open_app()
    handle = ask(elsewhere, "de", "fr")
    with listening(served) as client, client.stream("GET", f"/runs/{handle}/events") as response:
        stream = frames(response)
        received = list(islice(stream, 3))
        Hand(elsewhere).attempt("error", "delivered", "degraded")
        received += stream
    assert [each["event"] for each in received] == ["snapshot", *["event"] * 8, "done"]
    assert ids(received) == sequences(served, handle)
    assert [received[at]["data"]["status"] for at in (0, -1)] == ["pending", "degraded"]


@pytest.mark.parametrize("is_resuming", [False, True])
def test_a_change_just_after_the_snapshot_brings_another(app, monkeypatch, is_resuming):
    async def news_after_a_change(seen, **options):
        if changes:
            changes.pop(0)(handle)
        return await read(seen, **options)

    handle, read = reap(app, run_at=datetime.now(UTC) + HOUR), app.aio.news
    changes = [app.run_now, app.cancel]
    monkeypatch.setattr(app.aio, "news", news_after_a_change)
    headers = {"Last-Event-ID": str(sequences(app, handle)[-1])} if is_resuming else {}
    received = frames(client_of(app).get(f"/runs/{handle}/events", headers=headers))
    waits = [each["data"]["waiting"] for each in received if each["event"] == "snapshot"]
    assert waits == ["delayed", "no worker"]


def test_it_resumes_after_any_event_and_through_a_long_log(app, two_events_at_a_time):
    client, handle = client_of(app), ask(app, "de", "fr", "it")
    app.cancel([handle])
    logged = sequences(app, handle)
    for index, seen in enumerate(["", *logged]):
        response = client.get(f"/runs/{handle}/events", headers={"Last-Event-ID": str(seen)})
        received = list(frames(response))
        assert (ids(received), received[-1]["event"]) == (logged[index:], "done")
    for wrong in (b"x", b"-1", b"9" * 19, b"\xb2"):
        problem(client.get(f"/runs/{handle}/events", headers={"Last-Event-ID": wrong}), 422)


def test_a_quiet_stream_is_kept_alive_and_ends_if_its_run_is_pruned(app, monkeypatch):
    monkeypatch.setattr(_streams, "KEEP_ALIVE_SECONDS", 0.05)
    handle = reap(app)
    with listening(app) as client, client.stream("GET", f"/runs/{handle}/events") as response:
        stream = frames(response)
        assert next(each for each in stream if "" in each)[""].startswith("ping")
        with app.engine.begin() as connection:  # In one step, as if between two polls.
            connection.execute(sa.text("DELETE FROM jobshape_runs"))
        assert "done" not in [each.get("event") for each in stream]


def test_streams_share_one_poll_that_ends_with_the_last_of_them(app, monkeypatch):
    handles, asked, read = [reap(app) for _ in range(20)], [], app.aio.news
    monkeypatch.setattr(
        app.aio, "news", lambda seen, **options: asked.append(len(seen)) or read(seen, **options)
    )
    with listening(app) as client:
        with ExitStack() as stack:
            for handle in handles:
                stack.enter_context(client.stream("GET", f"/runs/{handle}/events"))
            eventually(lambda: asked[-5:] == [20] * 5)
        eventually(lambda: not _poll._POLLS)


def test_readers_of_one_run_at_different_places_get_nothing_twice(app):
    handle = ask(app, "de", "fr")
    path = f"/runs/{handle}/events"
    with listening(app) as client, client.stream("GET", path) as early:
        stream = frames(early)
        received = list(islice(stream, 3))
        with client.stream("GET", path) as late:
            behind = frames(late)
            caught_up = list(islice(behind, 3))
            app.cancel([handle])
            assert ids([*received, *stream]) == ids([*caught_up, *behind]) == sequences(app, handle)


def test_streams_outlast_an_outage(app, monkeypatch):
    handle, failures = reap(app), []

    async def away(seen, **options):
        failures.append(1)
        raise sa.exc.OperationalError("", None, OSError("away"))

    with listening(app) as client, client.stream("GET", f"/runs/{handle}/events") as response:
        with monkeypatch.context() as outage:
            outage.setattr(app.aio, "news", away)
            eventually(lambda: len(failures) > 2)
        app.cancel([handle])
        assert ids(frames(response)) == sequences(app, handle)


def test_a_reader_that_stops_reading_stalls_nobody_and_is_dropped(app, job_of, monkeypatch, caplog):
    names = {"type": "array", "items": {"type": "string"}}
    job = job_of(closed({"names": names}, "names"), targets="names", coalesce="live")
    long = {"names": [f"{number:01000}" for number in range(300)]}
    handle = app.enqueue_many(job, [long] * 30)[0][0].handle  # More than sockets can buffer.
    with listening(app) as client, socket.socket() as stalled:
        stalled.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1024)
        stalled.connect(("127.0.0.1", client.base_url.port))
        with monkeypatch.context() as impatient:
            impatient.setattr(_streams, "SEND_TIMEOUT_SECONDS", 0.2)
            stalled.sendall(
                f"GET /runs/{handle}/events HTTP/1.1\r\nHost: localhost\r\n\r\n".encode()
            )
            assert stalled.recv(12) == b"HTTP/1.1 200"
        with client.stream("GET", f"/runs/{handle}/events") as response:
            stream = frames(response)
            received = list(islice(stream, 9001))
            # Uvicorn logs an error when the stalled reader's response is given up.
            eventually(lambda: ("uvicorn.error", ERROR) in [r[:2] for r in caplog.record_tuples])
            eventually(lambda: waiting() == 1)
            app.cancel([handle])
            received += stream
        assert ids(received) == sequences(app, handle)
        stalled.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 2**20)
        stalled.settimeout(30)
        with stalled.makefile("rb") as rest:
            assert b'"kind":"cancelled"' not in rest.read()
