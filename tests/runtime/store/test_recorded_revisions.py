"""A new process reads old runs of a job without baselines, by the revisions that were recorded."""

import pytest
from jobshape import testing
from jobshape._queue.store.migrate.setup import Setup
from support.projects import closed

from generated.jobs import harvest

TEXT = {"type": "string"}


@pytest.fixture
def revise(project):
    def revised(**properties):
        project.write("schema/job.json", closed(properties))
        project.generate()
        return project.module("jobs").job

    return revised


@pytest.fixture
def old_run(open_app, revise):
    """The handle of a cancelled run, whose job has since gained a property."""
    first = open_app()
    first.on("cancelled", name="watch")(lambda event: None)
    [run] = first.enqueue(revise(name=TEXT), {"name": "old"})
    first.cancel(run.handle)
    open_app().migrate(revise(name=TEXT, more=TEXT))
    return run.handle


def seen_by_a_callback(app, handle):
    seen = []
    app.on("cancelled", name="watch")(seen.append)
    testing.drain(app)
    return seen[0]


READERS = {
    "get": lambda app, handle: app.get(handle),
    "list": lambda app, handle: app.list().items[0],
    "runs": lambda app, handle: app.runs().items[0],
    "retry": lambda app, handle: app.get(app.retry(handle)[0].handle),
    "callback": seen_by_a_callback,
}


@pytest.mark.parametrize("reader", READERS)
def test_a_new_app_reads_the_input_of_an_earlier_revision(open_app, old_run, reader):
    assert READERS[reader](open_app(), old_run).input.name == "old"


def test_a_revision_that_stays_unknown_is_looked_up_once(open_app, old_run, monkeypatch):
    app, look_ups = open_app(), []
    monkeypatch.setattr(Setup, "learn_revisions", lambda *given: look_ups.append(given))
    assert [app.get(old_run).input for _ in range(3)] == [None] * 3
    assert len(look_ups) == 1


def test_a_revision_that_is_recorded_after_a_look_up_is_learnt_by_the_next(open_app, revise):
    old, new, app = revise(name=TEXT), revise(name=TEXT, more=TEXT), open_app()
    app.migrate(harvest)
    assert app.runs(stranded=True).items == []  # This filter looks up the revisions.
    [run] = open_app().enqueue(old, {"name": "old"})
    open_app().migrate(new)
    assert app.get(run.handle).input.name == "old"
