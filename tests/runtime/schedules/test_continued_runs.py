"""A job that continues itself with `ctx.enqueue` holds back its schedule, as one long run would."""

from datetime import timedelta

import pytest
from jobshape._features.schedules import sql as schedules
from jobshape.testing import advance_clock
from support.counting import note_work
from support.runs import HOUR, request

from generated.jobs import harvest, merge_pages, translate

DAY = timedelta(days=1)


def tick(app):
    """Work until the next hourly tick has been dealt with, and return its outcome."""
    advance_clock(app, HOUR)
    app.work(until_idle=True)
    return app.ticks("s")[0].outcome


def schedule_pages(app, pages):
    """Schedule a job that reads one page each hour, and enqueues itself for the next."""

    @app.handler(harvest)
    def read_page(job, ctx):
        if job.limit < pages:
            later = app._store.now() + HOUR * 1.5
            ctx.enqueue(harvest, {"source": "a", "limit": job.limit + 1}, run_at=later)

    app.schedule("s", harvest, {"source": "a", "limit": 1}, every=HOUR)


@pytest.mark.parametrize("prunes", [False, True])
def test_a_tick_is_skipped_until_the_whole_chain_has_ended(app, prunes):
    schedule_pages(app, 3)
    outcomes = []
    while outcomes.count("fired") < 2:
        outcomes.append(tick(app))
        assert app.counts()["pending"] <= 1
        if prunes:
            app.prune(timedelta(0))
    # The last page is due together with the fifth tick, and either may be first.
    assert outcomes[:4] == ["fired", "skipped", "skipped", "skipped"]
    assert len(outcomes) <= 6


def test_a_continuation_shows_its_schedule_and_is_named_by_the_skipped_tick(app):
    schedule_pages(app, 2)
    assert [tick(app), tick(app)] == ["fired", "skipped"]
    run = app.get(app.runs(status="pending").items[0].handle)
    assert (run.trigger, run.schedule) == ("api", "s")
    assert run.handle in app.ticks("s")[0].reason
    app.cancel(run.handle)
    assert tick(app) == "fired"


@pytest.mark.parametrize(("continues", "outcome"), [(False, "fired"), (True, "skipped")])
def test_only_children_of_the_same_job_hold_back_a_tick(app, continues, outcome):
    @app.handler(harvest)
    def split(job, ctx):
        [other] = ctx.enqueue(merge_pages, {"document_id": "d"})
        if continues:
            ctx.enqueue(harvest, {"source": "b"}, after=other.handle)

    app.schedule("s", harvest, {"source": "a"}, every=HOUR)
    assert [tick(app), tick(app)] == ["fired", outcome]


def test_a_chain_that_someone_else_began_holds_back_nothing(app):
    @app.handler(harvest)
    def continue_others(job, ctx):
        if job.source == "other":
            ctx.enqueue(harvest, {"source": "a"}, run_at=app._store.now() + DAY)

    app.schedule("s", harvest, {"source": "a"}, every=HOUR)
    app.enqueue(harvest, {"source": "other"})
    assert [tick(app), tick(app)] == ["fired", "fired"]


def test_a_backfills_continuation_can_be_retried(app):
    app.handler(harvest)(
        lambda job, ctx: ctx.enqueue(harvest, job, after=[], when="failed") and None
    )
    app.schedule("s", harvest, {"source": "a"}, every=HOUR, retired="closed")
    app.trigger("s", backfill=True)
    app.work(until_idle=True)
    [again] = app.retry(run_status="cancelled")
    assert app.get(again.handle).overrode == "closed"


def test_a_tick_does_not_read_the_backlog_from_before_the_last_one(app, monkeypatch):
    app.handler(harvest)(lambda job, ctx: None)
    app.schedule("s", harvest, {"source": "a"}, every=HOUR)
    app.enqueue_many(translate, [request("de", document_id=str(n)) for n in range(2000)])
    tick(app)
    work = note_work(monkeypatch, schedules, "_unfinished")
    assert tick(app) == "fired"
    assert max(work) < 1000
