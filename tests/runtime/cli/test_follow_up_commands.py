"""The commands enqueue a run that waits or expires, and say so."""

import json
import os
import re
import shutil
import socket

import pytest
from jobshape import App
from support.compilers import REPOSITORY
from support.runs import reap

from generated.jobs import harvest

ENQUEUE = ("enqueue", "harvest", '{"source": "last"}')


@pytest.fixture
def app(project, url_of, monkeypatch):
    shutil.copytree(REPOSITORY / "generated", project.root / "generated")
    monkeypatch.setenv("JOBSHAPE_DATABASE_URL", url := url_of("sqlite"))
    made = App(url)
    yield made
    made.close()


def test_runs_and_show_say_what_a_run_waits_for_and_where_it_ran(app, project):
    first, second = reap(app, "a"), reap(app, "b")
    options = ("--after", first, "--after", second, "--when", "ended", "--json")
    done = project.run(*ENQUEUE, *options, "--expires-at", "2100-01-01T01:00:00+01:00")
    handle = json.loads(done.stdout)[0]["handle"]
    app.cancel([first])
    listed = f"waits for 1 run (ended), after {first}, ...; start by 2100-01-01 00:00:00Z"
    assert listed in project.run("runs").stdout
    shown = " ".join(project.run("show", handle).stdout.split())
    assert f"00:00:00Z after {first} {second} when all have ended waits for 1 run" in shown

    app.handler(harvest)(lambda job, ctx: None)
    app.work(until_idle=True)
    shown = project.run("show", handle).stdout
    assert re.search(f"delivered +{re.escape(socket.gethostname())} +{os.getpid()}\n", shown)
    assert "waits for" not in shown + project.run("runs").stdout


def test_an_unknown_predecessor_or_a_lone_condition_enqueues_nothing(app, project):
    theirs = reap(app, "a", scope="theirs")
    unknown = project.run(*ENQUEUE, "--after", theirs)
    assert (unknown.exit_code, theirs in unknown.output) == (1, True)
    assert project.run(*ENQUEUE, "--when", "failed").exit_code == 2
    assert app.runs().items == []
