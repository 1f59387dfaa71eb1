"""Processes that end with their queue in memory, Celery's sweep, and a node that is killed."""

import threading
from datetime import timedelta

import pytest
from fastapi import FastAPI
from fastapi.testclient import TestClient
from jobshape import App, ArchiveUnavailable, Progress, is_outage
from jobshape.cassandra import archive
from jobshape.http import mount
from support.cassandra_archive import RESULT, connect, create_keyspace, is_caught_up, prune
from support.processes import processes
from support.runs import ask, eventually, working
from support.servers import redis_url

from generated.jobs import harvest

TASKS = "from support.cassandra_archive import app_from_environment\napp = app_from_environment()\n"


def client_of(app):
    mount(api := FastAPI(), app, authorize=lambda request: "")
    return TestClient(api)


def show(group, handle):
    """Run `jobshape show` in a new process. Return its exit code and all that it printed."""
    (group.folder / "tasks.py").write_text(TASKS)
    code = group.start("show", "jobshape", "show", handle, "--app", "tasks:app").wait(120)
    return code, "\n".join(group.lines(f"show-{len(group.started) - 1}.*"))


@pytest.mark.parametrize("ending", ["exit", "hang"])
def test_an_unfinished_run_is_interrupted_once_its_process_has_gone(
    open_app, address, keyspace, tmp_path, ending
):
    reader = open_app()
    with processes(tmp_path, "memory://", ARCHIVE=f"{address}/{keyspace}") as group:
        first = group.start("first", "support.cassandra_archive", ending)
        eventually(lambda: len(group.lines("first*.out")) == 2, 120)
        finished, unfinished = group.lines("first*.out")
        if ending == "hang":
            eventually(lambda: (run := reader.get(unfinished)) and run.assignments[0].progress)
            eventually(lambda: reader.get(unfinished).status == "running")
            eventually(lambda: reader.get(unfinished).assignments[0].attempts)
            first.kill()
        first.wait(60)

        run = reader.wait(unfinished, 30)
        assert (run.status, run.interrupted) == ("failed", True)
        assert run.assignments[0].reason.startswith("interrupted")
        if ending == "hang":
            assert run.assignments[0].progress == Progress(2, 5)
            assert [each.outcome for each in run.assignments[0].attempts] == ["crashed"]
        else:
            code, printed = show(group, unfinished)
            assert code == 0 and "failed (interrupted)" in printed
    assert "Interrupted" in client_of(reader).get(f"/queue/runs/{unfinished}").text
    run = reader.get(finished)
    assert (run.status, run.interrupted, run.assignments[0].result) == ("delivered", False, RESULT)


@pytest.mark.parametrize("url", ["postgresql"], indirect=True)
def test_celerys_sweep_archives(open_app, url, address, keyspace, tmp_path):
    with redis_url() as redis, processes(tmp_path, url, ARCHIVE=f"{address}/{keyspace}") as group:
        attaching = f"celery = Celery(broker={redis!r})\nattach(celery, app)\n"
        imports = "from celery import Celery\nfrom jobshape.celery import attach\n"
        (tmp_path / "tasks.py").write_text(imports + TASKS + attaching)
        handle, reader = ask(open_app(url, attach=False), "de"), open_app()
        group.celery("tasks:celery", "--concurrency", "1")
        eventually(lambda: reader.get(handle), 120)
        assert reader.wait(handle, 60).assignments[0].result == RESULT


def test_every_record_is_complete_after_the_node_is_killed_among_1000_runs(node, tmp_path, request):
    session = connect(address := f"127.0.0.1:{node.port}")
    request.addfinalizer(session.cluster.shutdown)
    app, keyspace = App(url := f"sqlite:///{tmp_path}/jobs.db"), create_keyspace(session)
    request.addfinalizer(app.close)
    records, killed = archive(app, session, keyspace=keyspace), threading.Event()

    @app.handler(harvest)
    def wait_at_the_middle(job, ctx):
        if job.limit > 500:
            killed.wait()
        ctx.set_result(job.limit)

    inputs = [{"source": "a", "limit": number} for number in range(1, 1001)]
    handles = [each[0].handle for each in app.enqueue_many(harvest, inputs)]
    with working(app, grace=timedelta(seconds=30)):
        try:
            eventually(lambda: app.run_counts()["delivered"] == 500 and records.runs(limit=1), 120)
            node.kill()
            killed.set()
            eventually(lambda: app.run_counts()["delivered"] == 1000, 120)
            before = [app.get(each) for each in handles]
            assert prune(app).held_back[f"cassandra:{keyspace}"] >= 500
            with pytest.raises(ArchiveUnavailable) as raised:
                app.get("0" * 32)
            assert is_outage(raised.value)
            for path in (f"/runs/{'0' * 32}", f"/queue/runs/{'0' * 32}"):
                response = client_of(app).get(path)
                assert response.status_code == 503 and "archive is unreachable" in response.text
            with processes(tmp_path, url, ARCHIVE=f"{address}/{keyspace}") as group:
                code, printed = show(group, "0" * 32)
            assert code == 1 and "is unreachable" in printed and "Traceback" not in printed
        finally:
            killed.set()
            node.kill()
            node.start()
        eventually(lambda: is_caught_up(app), 120)
    prune(app)
    assert not app.runs() and [app.get(each) for each in handles] == before
    assert [each.handle for each in records.runs(limit=1000)] == handles[::-1]
