"""The queue says how long its runs have waited, which lack a worker, and which hold a limit."""

import pytest
from jobshape import ALL_SCOPES, App
from jobshape._queue.store.claiming import leases
from support.projects import closed
from support.runs import LEASE, Hand, eventually, reap, scan, working
from support.serving import client_of

from generated.jobs import harvest, scan_page

TEXT = {"type": "string"}


def test_a_run_names_those_that_hold_its_key_until_they_end(open_app):
    app = open_app()
    first, second, third, fourth, fifth = (scan(app) for _ in range(5))
    other = scan(app, "another document")
    hand = Hand(app, jobs=[scan_page])
    abilities = (), scan_page.digests, {"scan_page": None}, 4
    app._store.write(leases.open_lease, "host:7:x", LEASE, *abilities)
    assert set(hand.claim(6)) == {first, second, other}
    assert set(app.get(fifth).held_by) == {first, second}
    assert app.get(first).held_by == ()

    hand.finish(handle=first), hand.finish(handle=second)
    run = app.get(fifth)  # The places have gone to runs that wait for a slot.
    assert (run.waiting, run.held_by, app.get(third).held_by) == ("limit", (third, fourth), ())


def test_a_caller_sees_only_its_own_runs_among_those_that_fill_max_running(open_app):
    app, started = open_app(), []
    own, theirs = reap(app), reap(app, scope="theirs")

    @app.handler(harvest, max_running=2)
    def hold(job, ctx):
        started.append(job)
        eventually(lambda: ctx.cancelled)

    with working(app):
        eventually(lambda: len(started) == 2)
        waiting, stranger = reap(app), reap(app, scope="third")
        assert set(app.get(waiting, scope=ALL_SCOPES).held_by) == {own, theirs}
        run = app.get(stranger, scope="third")
        assert (run.waiting, run.held_by) == ("limit", ())
        client = client_of(app)
        assert client.get(f"/runs/{waiting}").json()["held_by"] == [own]
        page = client.get(f"/queue/runs/{waiting}").text
        assert (f'/queue/runs/{own}"' in page, theirs[-8:] in page) == (True, False)
        app.cancel(job=harvest, scope=ALL_SCOPES)


def test_a_stranded_run_counts_in_the_oldest_wait(open_app, project):
    app = open_app()
    [first] = app.enqueue(project.release(closed({"name": TEXT})), {"name": "a"})
    new = project.release(closed({"title": TEXT}), version=2)
    app.upgrade(new, from_version=1)(lambda input: 1 / 0)
    app.upgrade_stored(new)
    run = app.get(first.handle)
    assert run.stranded
    assert [each.due_since for each in app.summary().tallies] == [run.run_at]


@pytest.fixture
def deploying(project, monkeypatch):
    """Return an App whose only worker is older than two of its three pending runs."""
    app = App(url := f"sqlite:///{project.root}/jobs.db")
    monkeypatch.setenv("JOBSHAPE_DATABASE_URL", url)
    old = project.release(closed({"name": TEXT}))
    app.handler(old)(lambda job, ctx: None)
    app.pause(old), app.enqueue(old, {})
    with working(app):
        eventually(lambda: any(each.jobs for each in app.workers()))
        newer = App(url)
        newer.enqueue_many(project.release(closed({"name": TEXT}), version=2), [{}, {}])
        yield newer
        newer.close()
    app.close()


def test_runs_that_no_live_worker_can_read_are_counted_in_every_interface(deploying, project):
    assert [(t.version, t.without_worker) for t in deploying.summary().tallies] == [(1, 0), (2, 2)]
    assert "paused, no worker for 2" in project.run("status").output
    client = client_of(deploying)
    assert 'jobshape_runs_without_worker{job_name="job"} 2.0' in client.get("/metrics").text
    states = {each["job"]: each for each in client.get("/overview").json()["jobs"]}
    assert (states["job"]["pending"], states["job"]["without_worker"]) == (3, 2)
    assert ">no worker for 2<" in client.get("/queue/overview").text
