"""A rolling deploy moves a schedule to another scope, while processes of both kinds run."""

from datetime import timedelta

from jobshape import ALL_SCOPES
from jobshape.testing import advance_clock
from support.runs import HOUR

from generated.jobs import harvest


def test_each_tick_fires_once_and_runs_and_a_pause_are_kept(open_app):
    apps = {"old": open_app(), "new": open_app()}
    for scope, app in apps.items():
        app.schedule("s", harvest, {"source": "a"}, every=HOUR, scope=scope)
        app.handler(harvest)(lambda job, ctx: None)
        app.work(until_idle=True)

    def an_hour_later(*order):
        for scope in order:
            advance_clock(apps[scope], HOUR)
        for scope in order:
            apps[scope].work(until_idle=True)

    for order in [("old", "new"), ("new", "old")] * 2:
        an_hour_later(*order)
    apps["old"].pause_schedule("s")
    an_hour_later("new", "old")
    for scope, app in apps.items():
        [schedule] = app.schedules(scope=scope)
        assert (schedule.paused, schedule.runs["delivered"]) == (True, 2)
        assert {each.handle for each in app.ticks("s")} == {
            each.handle for each in app.runs(scope=scope)
        }
    assert sum(apps["new"].run_counts(scope=ALL_SCOPES).values()) == 4


def test_ticks_without_a_run_stay_with_the_scope_that_they_were_for(open_app):
    old, new = open_app(), open_app()
    old.schedule("s", harvest, lambda due: None, every=HOUR, scope="old")
    new.schedule("s", harvest, lambda due: None, every=HOUR, scope="new")
    for app in (old, old, new):
        app.trigger("s")

    def skipped():
        return [app.schedules(scope=ALL_SCOPES)[0].skipped for app in (old, new)]

    assert skipped() == [len(old.ticks("s")), len(new.ticks("s"))] == [2, 1]
    new.prune(timedelta(0), scope="old")
    assert skipped() == [0, 1]
