"""Actions on many runs that a database failure interrupts, or that two requests carry out."""

import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from functools import partial

import pytest
from jobshape._queue.store.connections import sqlite
from jobshape._queue.store.db.database import chunks
from jobshape._queue.store.queue import control
from jobshape._queue.store.waiting import followups
from playwright.sync_api import expect
from support.counting import check_counts
from support.databases import own_database, refusing_connections
from support.runs import HOUR, ask, reap
from support.serving import client_of
from support.submitting import submit

from generated.jobs import harvest

PAST = {"retry": "retried", "dismiss": "dismissed", "cancel": "cancelled"}


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    monkeypatch.setattr(control, "chunks", partial(chunks, size=2))
    monkeypatch.setattr(sqlite, "BUSY_SECONDS", 0.05)


@pytest.fixture
def url_of(request, url_of):
    """Give PostgreSQL tests a whole database, so that it can refuse connections."""
    if "postgresql" not in request.node.name:
        yield url_of
        return
    with own_database(request.getfixturevalue("postgres")) as url:
        yield lambda kind: url


@contextmanager
def broken(app):
    """Hold SQLite's write lock, or shut a PostgreSQL database and end its connections."""
    url = app.engine.url
    if app.engine.name == "sqlite":
        other = sqlite3.connect(url.database, check_same_thread=False)
        with pytest.MonkeyPatch.context() as patch, closing(other):
            patch.setattr(sqlite, "LOCK_SECONDS", 0.1)
            other.execute("BEGIN IMMEDIATE")
            yield
    else:
        with refusing_connections(url):
            yield


def five_runs(app, action):
    handles = [reap(app, f"source-{each}") for each in range(5)]
    if action != "cancel":
        app.cancel(handles)
    return handles


def changed(app, action, handles):
    """Return how many of the runs the action has changed."""
    runs = [app.get(each) for each in handles]
    done = {"retry": "retried_as", "dismiss": "dismissed", "cancel": "ended_at"}[action]
    return sum(bool(getattr(run, done)) for run in runs)


@pytest.mark.slow
@pytest.mark.parametrize("action", PAST)
def test_an_interrupted_action_says_how_far_it_got_and_can_be_finished(view, action, monkeypatch):
    app, verb, past = view.app, action.title(), PAST[action]
    handles, write, batches = five_runs(app, action), app._store.database.write, []
    page = view.open(f"/all/{action}?job=harvest")
    address, late = page.url, reap(app, "late")

    with ExitStack() as outage:

        def fail_in_second_batch(*given):
            batches.append(given)
            if len(batches) == 2:
                outage.enter_context(broken(app))
            return write(*given)

        monkeypatch.setattr(app._store.database, "write", fail_in_second_batch)
        submit(page, f"{verb} 5 runs")
        expect(page.get_by_role("heading")).to_have_text(f"“{verb} all” was interrupted")
        expect(page.get_by_role("alert")).to_have_text("The database is unreachable.")
        can_read = app.engine.name == "sqlite"
        said = f"2 of 5 runs have been {past}" if can_read else f"may have been {past}"
        expect(page.locator("form")).to_contain_text(said)
        submit(page, "Go on")
        expect(page.locator("form")).to_contain_text(said)

    assert changed(app, action, handles) == 2
    view.press("See what has been done")
    assert page.url == address
    expect(page.locator(".notice").first).to_have_text(f"2 of 5 runs have been {past} so far.")
    submit(page, f"{verb} 3 runs")
    expect(page.get_by_role("heading")).to_have_text(f"All 5 runs have been {past}")
    assert (changed(app, action, handles), changed(app, action, [late])) == (5, 0)
    assert sum(app.run_counts().values()) == (11 if action == "retry" else 6)
    check_counts(app)


def test_a_cancel_that_stopped_among_the_follow_ups_can_be_finished(open_app, monkeypatch):
    app = open_app()
    first = ask(app, "de")
    follow_ups = [reap(app, f"source-{each}", after=[first]) for each in range(4)]
    client = client_of(app)
    address = client.get("/queue/all/cancel?job=translate").url
    monkeypatch.setattr(followups, "MOST_ROWS", 2)
    with ExitStack() as outage:
        read = app._store.database.read

        def fail_once_it_is_cancelled(work):
            result = read(work)
            if getattr(work, "__name__", "") == "find_all":
                outage.enter_context(broken(app))
            return result

        with monkeypatch.context() as patch:
            patch.setattr(app._store.database, "read", fail_once_it_is_cancelled)
            assert client.post(address).status_code == 503
    assert changed(app, "cancel", follow_ups) == 1
    assert "<h1>Cancel 3 runs?</h1>" in client.get(address).text
    assert "<h1>All 5 runs have been cancelled</h1>" in client.post(address).text


@pytest.mark.parametrize("action", PAST)
def test_two_requests_that_race_act_once_and_both_report_everything(open_app, action, monkeypatch):
    apps = open_app(), open_app()
    handles, clients = five_runs(apps[0], action), [client_of(each) for each in apps]
    address = clients[0].get(f"/queue/all/{action}?job=harvest").url
    find, both_have_searched = control.find, threading.Barrier(2, timeout=30)

    def find_together(*given):
        found = find(*given)
        if len(found) == 5:
            both_have_searched.wait()
        return found

    monkeypatch.setattr(control, "find", find_together)
    with ThreadPoolExecutor(2) as pool:
        pages = list(pool.map(lambda client: client.post(address).text, clients))
    assert all(f"<h1>All 5 runs have been {PAST[action]}</h1>" in each for each in pages)
    assert changed(apps[0], action, handles) == 5
    assert sum(apps[0].run_counts().values()) == (10 if action == "retry" else 5)


def test_requests_that_race_to_run_a_schedule_enqueue_once(open_app):
    app, together = open_app(), threading.Barrier(2, timeout=30)
    app.schedule("s", harvest, lambda due: {"source": f"s-{together.wait()}"}, every=HOUR)
    client = client_of(app)
    address = client.get("/queue/schedules/run?name=s").url
    with ThreadPoolExecutor(2) as pool:
        pages = list(pool.map(lambda _: client.post(address, data={"a": "b"}).url.path, "ab"))
    [run] = app.runs()
    assert pages == [f"/queue/runs/{run.handle}"] * 2
    assert len(app.ticks("s")) == 1
