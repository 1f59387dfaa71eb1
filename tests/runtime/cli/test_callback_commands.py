"""`callbacks`, and what `status` and `prune` say about callbacks."""

import json
import shlex
from datetime import UTC, datetime

import pytest
from jobshape import App, testing
from support.runs import HOUR, reap

from generated.jobs import harvest

NAME = "the webhook"
REMEDY = (
    "run `jobshape callbacks replay 'the webhook'` or `jobshape callbacks discard 'the webhook'`"
)
ERROR = "ConnectionError: down \\x1b[2J"


@pytest.fixture
def app(url_of, monkeypatch):
    monkeypatch.setenv("JOBSHAPE_DATABASE_URL", url_of("sqlite"))
    made = App()
    made.handler(harvest)(lambda job, ctx: None)
    yield made
    made.close()


class Receiver:
    def __init__(self, app):
        self.is_down, self.received = True, []
        app.on("queued", name=NAME)(self.receive)

    def receive(self, event):
        if self.is_down:
            raise ConnectionError("down \x1b[2J")
        self.received.append(event.handle)


def fail_for_a_day(app):
    testing.drain(app, raise_errors=False)
    testing.advance_clock(app, 25 * HOUR)
    testing.drain(app, raise_errors=False)


def row(output):
    """Return the waiting, retrying and failed counts and the last error, as printed."""
    return next(line for line in output.splitlines() if line.startswith(NAME)).split(None, 5)[2:]


@pytest.mark.parametrize("command", [["status"], ["callbacks", "list"]])
def test_a_callback_is_shown_with_its_error_and_remedy_as_it_falls_behind(app, project, command):
    Receiver(app)
    reap(app)
    output = project.run(*command).output
    assert (row(output), "run a worker that has this" in output) == (["1", "0", "0", "-"], True)

    testing.drain(app, raise_errors=False)
    output = project.run(*command).output
    assert (row(output), "is being retried" in output) == (["0", "1", "0", ERROR], True)

    fail_for_a_day(app)
    output = project.run(*command).output
    assert (row(output), REMEDY in output) == (["0", "0", "1", ERROR], True)


def test_the_remedy_for_a_retrying_callback_ends_its_backoff(app, project):
    receiver = Receiver(app)
    handle = reap(app)
    testing.advance_clock(app, HOUR / 12)  # By the command's clock, the next try is minutes away.
    testing.drain(app, raise_errors=False)
    receiver.is_down = False
    remedy = shlex.split(project.run("callbacks", "list").output.split("`")[1])[1:]
    assert project.run(*remedy, "--scope", "other").output == "Made 0 retrying events due now.\n"
    assert project.run(*remedy).output == "Made 1 retrying event due now.\n"
    assert app.callbacks()[0].next_try <= datetime.now(UTC)
    testing.drain(app)
    assert receiver.received == [handle]


def test_only_the_list_shows_a_callback_that_is_up_to_date(app, project):
    app.counts()
    assert project.run("callbacks", "list").output == "No callbacks.\n"
    Receiver(app)
    app.counts()
    assert row(project.run("callbacks", "list").output) == ["0", "0", "0", "-"]
    assert json.loads(project.run("callbacks", "list", "--json").output)[0]["name"] == NAME
    assert project.run("status").output == "No runs.\n"


def test_replay_delivers_the_failed_events_of_one_scope_or_of_all(app, project):
    receiver = Receiver(app)
    handles = [reap(app, scope=scope) for scope in "abc"]
    fail_for_a_day(app)
    receiver.is_down = False
    for options, message, received in (
        (["--scope", "b"], "Queued 1 failed event for replay.\n", handles[1:2]),
        ([], "Queued 2 failed events for replay.\n", handles),
    ):
        assert project.run("callbacks", "replay", NAME, *options).output == message
        testing.drain(app)
        assert sorted(receiver.received) == sorted(received)


def test_prune_names_the_command_that_releases_runs_with_failed_events(app, project):
    Receiver(app)
    reap(app, scope="a"), reap(app, scope="b")
    fail_for_a_day(app)
    prune = ("prune", "--older-than", "0s", "--all-scopes")
    kept = project.run(*prune).output
    assert kept == f"Pruned 0 runs.\nKept 2 runs that {NAME} has not handled; {REMEDY}.\n"
    discard = shlex.split(kept.split("`")[3])[1:]
    assert project.run(*discard, "--scope", "a").output == "Discarded 1 failed event.\n"
    assert project.run(*prune).output.startswith("Pruned 1 run.\nKept 1 run")
    assert project.run(*discard).output == "Discarded 1 failed event.\n"
    assert project.run(*prune).output == "Pruned 1 run.\n"


@pytest.mark.parametrize("command", ["try-now", "replay", "discard"])
def test_an_unknown_callback_is_an_error_that_lists_the_known_ones(app, project, command):
    Receiver(app)
    reap(app)
    result = project.run("callbacks", command, "webhok")
    assert (result.exit_code, f"the database has: {NAME}" in result.stderr) == (1, True)
