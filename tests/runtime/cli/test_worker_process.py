"""A real worker process replaces itself when its threads hang, and obeys a second signal."""

import os
import signal
import subprocess
from datetime import timedelta

import pytest
import sqlalchemy as sa
from jobshape import App
from support.databases import free_port
from support.processes import processes
from support.runs import ask, eventually
from support.servers import Proxy
from support.serving import connect, serve

from generated.jobs import harvest

HANGING_APP = """
import os, sys, threading
from datetime import timedelta
from generated.jobs import harvest, translate
from jobshape import App

print(os.getpid(), os.getcwd(), os.environ.get("CHANGED"), sys.argv[1:])
app = App()

@app.handler(harvest, max_attempts=1, timeout=timedelta(seconds=float(os.environ["TIMEOUT"])))
def handler(job, ctx):
    os.chdir(os.sep)
    os.environ["CHANGED"] = "yes"
    threading.Event().wait()

app.handler(translate)(lambda job, ctx: None)
"""

# A worker whose connection is silent may be unable to log that it is stopping.
REPORT_STOPS = """
from jobshape._queue.worker.worker import Worker

stop = Worker.stop
Worker.stop = lambda worker: stop(worker) or os.write(2, b"Got a signal\\n")
"""

SIGNAL_BEFORE_WORK = """
import signal

work = app.work
app.work = lambda: signal.raise_signal(signal.SIGTERM) or work()
"""


@pytest.fixture
def app(url_of, monkeypatch):
    monkeypatch.setenv("JOBSHAPE_DATABASE_URL", url_of("sqlite"))
    made = App()
    yield made
    made.close()


@pytest.fixture
def group(app, project):
    project.write("hanging.py", HANGING_APP)
    with processes(project.root, os.environ["JOBSHAPE_DATABASE_URL"], TIMEOUT="0.5") as started:
        yield started


def hang(app, number):
    app.enqueue_many(harvest, [{"source": "hangs", "limit": n + 1} for n in range(number)])


def logged(group, text):
    return sum(text in line for line in group.lines("*.log"))


def assert_replaced_once(app, group, process):
    eventually(lambda: logged(group, "Working on harvest") == 2, 120)
    assert app.wait(ask(app, "de"), 60).status == "delivered"
    process.terminate()
    assert process.wait(60) == 0
    first, second = group.lines("*.out")
    assert (second, first.split()[0]) == (first, str(process.pid))


def test_a_worker_whose_threads_hang_replaces_its_process_and_goes_on(app, group):
    hang(app, 4)
    worker = group.worker("hanging:app", "--concurrency", "1")
    assert_replaced_once(app, group, worker)
    assert app.counts()["failed"] == 4


def test_a_server_whose_threads_hang_replaces_its_process_on_the_same_port(app, group):
    hang(app, 40)
    server, url = serve(group, "--worker", "--app", "hanging:app", port=free_port())
    eventually(lambda: logged(group, f"Serving {url}/queue") == 2, 120)
    with connect(url) as client:
        assert len(client.get("/runs?status=failed").json()["items"]) == 40
    assert_replaced_once(app, group, server)


def test_a_server_obeys_a_signal_that_comes_just_before_its_worker_starts(group, project):
    project.write("hanging.py", HANGING_APP + SIGNAL_BEFORE_WORK)
    options = "--worker", "--app", "hanging:app", "--port", "0"
    assert group.start("serve", "jobshape", "serve", *options).wait(60) == 0


def test_status_shows_abandoned_threads_even_when_there_are_no_runs(app, group, project):
    project.write("hanging.py", HANGING_APP.replace("App()", "App(lease=timedelta(seconds=6))"))
    hang(app, 2)
    group.worker("hanging:app")
    eventually(lambda: app.counts()["failed"] == app.summary().abandoned_threads == 2, 120)
    assert app.prune(timedelta(0)).runs == 2
    output = project.run("status").output
    assert (output.startswith("No runs."), "\n2 abandoned threads still running" in output) == (
        True,
        True,
    )


@pytest.mark.parametrize("second", [signal.SIGTERM, signal.SIGINT], ids=lambda each: each.name)
def test_a_second_signal_ends_a_worker_whose_connections_are_silent(project, url_of, second):
    project.write("hanging.py", HANGING_APP + REPORT_STOPS)
    app = App(url := url_of("postgresql"))
    with Proxy(sa.make_url(url)) as proxy:
        through = proxy.url.render_as_string(hide_password=False)
        with processes(project.root, through, TIMEOUT="3600") as group:
            hang(app, 1)
            worker = group.worker("hanging:app", "--grace", "1h")
            eventually(lambda: app.counts()["running"] == 1, 120)
            app.close()
            proxy.is_hung = True
            proxy.silence()

            worker.terminate()
            eventually(lambda: logged(group, "Got a signal"))  # Two pending signals count as one.
            with pytest.raises(subprocess.TimeoutExpired):
                worker.wait(1)
            worker.send_signal(second)
            assert worker.wait(60) == 0
