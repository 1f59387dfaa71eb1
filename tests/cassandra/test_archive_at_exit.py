"""A queue in memory writes its last records as it closes, or as Python exits."""

import os
import socket
import subprocess
import sys

import pytest
from jobshape import App
from jobshape.cassandra import archive
from support.cassandra_archive import connect
from support.compilers import REPOSITORY
from support.databases import free_port
from support.runs import ask, eventually, reap

from generated.jobs import translate

START = """
import os, threading
from support.cassandra_archive import app_from_environment, reap

app = app_from_environment()
"""
ENDINGS = {
    "at once": "print(reap(app))",
    "in a forked process": "os.wait() if os.fork() else print(reap(app))",
    "in a thread that outlasts the main one": """
def later():
    threading.main_thread().join()
    print(reap(app))

threading.Thread(target=later).start()
""",
}


def run_to_its_end(ending, address, keyspace):
    variables = {
        "JOBSHAPE_DATABASE_URL": "memory://",
        "ARCHIVE": f"{address}/{keyspace}",
        "PYTHONPATH": str(REPOSITORY / "tests"),
    }
    command = [sys.executable, "-c", START + ending]
    options = {"capture_output": True, "text": True, "timeout": 120}
    return subprocess.run(
        command, cwd=REPOSITORY, env=os.environ | variables, check=True, **options
    )


@pytest.mark.parametrize("ending", ENDINGS)
def test_its_last_run_is_archived(open_app, address, keyspace, ending):
    reader = open_app()
    done = run_to_its_end(ENDINGS[ending], address, keyspace)
    run = reader.get(done.stdout.strip())
    assert run and run.interrupted, done.stderr


def test_it_ends_and_says_what_was_lost_while_cassandra_is_unreachable():
    done = run_to_its_end(ENDINGS["at once"], f"127.0.0.1:{free_port()}", "jobs")
    assert "is unreachable" in done.stderr and "stopped before it had caught up" in done.stderr


def test_a_function_that_is_not_ready_yet_is_called_again(open_app, session, keyspace):
    app, sessions = open_app(attach=False), []
    archive(app, lambda: sessions[0], keyspace=keyspace)
    sessions.append(session)
    handle, reader = reap(app), open_app()
    eventually(lambda: reader.get(handle))


def test_a_queue_on_disk_connects_only_on_first_use(address, keyspace, tmp_path):
    app, sessions = App(f"sqlite:///{tmp_path}/jobs.db"), []
    archive(app, lambda: sessions.append(connect(address)), keyspace=keyspace)
    app.close()
    assert not sessions


def test_closing_waits_for_a_socket_that_is_full(open_app, address, keyspace, request):
    narrow = connect(address, sockopts=[(socket.SOL_SOCKET, socket.SO_SNDBUF, 65536)])
    request.addfinalizer(narrow.cluster.shutdown)
    app, result = App("memory://"), "x" * 900_000
    app.handler(translate)(lambda job, ctx: ctx.set_result(result))
    handle = ask(app, *(f"a{letter}" for letter in "abcdefghijklmnop"))
    app.work(until_idle=True)
    archive(app, narrow, keyspace=keyspace)
    app.counts()
    app.close()
    run = open_app().get(handle)
    assert run and [each.result == result for each in run.assignments] == [True] * 16
