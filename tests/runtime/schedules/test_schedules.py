"""Each due instant fires once, and a retired schedule runs only through the gate."""

import asyncio
import json
import sys
import threading
import time
from datetime import UTC, date, datetime, timedelta
from itertools import islice, pairwise

import pytest
from jobshape import ALL_SCOPES, App, GateRefused
from jobshape._features.schedules import sql as stored_schedules
from jobshape._features.schedules.cadence import make_cadence
from jobshape._features.schedules.ticker import Ticker
from jobshape.testing import advance_clock
from support.compilers import REPOSITORY
from support.databases import run_script
from support.processes import processes
from support.projects import closed
from support.runs import HOUR, Hand, dispositions, eventually, reap, request, working

from generated.jobs import harvest, translate

SOURCE = {"source": "a"}
MINUTE = timedelta(minutes=1)


def utc(text):
    return datetime.fromisoformat(f"2031-{text}").replace(tzinfo=UTC)


def set_clock(app, moment):
    advance_clock(app, moment - app._store.now())


def work_at(app, *moments):
    for each in moments:
        set_clock(app, utc(each) if isinstance(each, str) else each)
        app.work(until_idle=True)


def ticks(app, name="s"):
    return [(each.due, each.outcome) for each in reversed(app.ticks(name, limit=1000))]


@pytest.fixture
def app(app):
    set_clock(app, utc("01-01 00:30"))
    return app


@pytest.fixture
def seen(app):
    found = []
    app.handler(harvest)(lambda job, ctx: found.append(job))
    return found


def test_a_tick_fires_once_with_the_input_of_its_due_time(app, seen):
    app.schedule(
        "s", harvest, lambda due: {**SOURCE, "since": due}, cron="0 * * * *", timezone="Asia/Tokyo"
    )
    work_at(app, "01-01 00:59", "01-01 01:00:01", "01-01 01:59")
    assert [each.since.isoformat() for each in seen] == ["2031-01-01T10:00:00+09:00"]
    run = app.get(app.ticks("s")[0].handle)
    assert (run.trigger, run.schedule) == ("schedule", "s")
    [listed] = app.schedules()
    assert (listed.last_fire, listed.next_fire) == (utc("01-01 01:00"), utc("01-01 02:00"))


@pytest.mark.parametrize("cadence", [{"cron": "* * * * *"}, {"every": MINUTE}])
def test_after_downtime_one_run_catches_up(app, seen, cadence):
    app.schedule("s", harvest, SOURCE, **cadence)
    work_at(app, "01-01 00:30:10", "12-01 07:07:30", "12-01 07:07:40")
    assert ticks(app) == [(utc("12-01 07:07"), "fired")]


@pytest.mark.parametrize(
    ("cron", "day", "expected"),
    [
        ("30 2 * * *", "03-30", ["01:00"]),  # 02:30 does not exist.
        ("0,30 2,3 * * *", "03-30", ["01:00", "01:30"]),
        ("30 2 * * *", "10-26", ["00:30"]),  # It comes twice.
        ("30 * * * *", "10-26", ["00:30", "01:30", "02:30"]),
        ("30 * * * *", "03-30", ["00:30", "01:30", "02:30"]),
    ],
)
def test_a_change_of_daylight_saving_neither_drops_nor_repeats_a_tick(
    app, seen, cron, day, expected
):
    start = utc(f"{day} 00:01")
    set_clock(app, start)
    app.schedule("s", harvest, SOURCE, cron=cron, timezone="Europe/Oslo")
    work_at(app, *(start + 15 * step * MINUTE for step in range(12)))
    assert ticks(app) == [(utc(f"{day} {each}"), "fired") for each in expected]


@pytest.mark.parametrize(("day", "hours"), [(date(2031, 3, 30), 23), (date(2031, 10, 26), 25)])
def test_a_days_plan_is_that_of_its_own_time_zone(day, hours):
    due = make_cadence("0 * * * *", None, None, "Europe/Oslo").on(day)
    assert (len(due), {b - a for a, b in pairwise(due)}) == (hours, {HOUR})


@pytest.mark.parametrize(
    ("cron", "expected"),
    [
        ("@hourly", ["2031-01-01 01", "2031-01-01 02"]),
        ("@daily", ["2031-01-02 00", "2031-01-03 00"]),
        (" @MIDNIGHT ", ["2031-01-02 00", "2031-01-03 00"]),
        ("@weekly", ["2031-01-05 00", "2031-01-12 00"]),
        ("@monthly", ["2031-02-01 00", "2031-03-01 00"]),
        ("@yearly", ["2032-01-01 00", "2033-01-01 00"]),
        ("@annually", ["2032-01-01 00", "2033-01-01 00"]),
        ("0 0 * * sat-sun", ["2031-01-04 00", "2031-01-05 00", "2031-01-11 00"]),
        ("0 0 * * 6-0,thu", ["2031-01-02 00", "2031-01-04 00", "2031-01-05 00"]),
        ("0 0 * * FRI-SUN/2", ["2031-01-03 00", "2031-01-05 00", "2031-01-10 00"]),
        ("0 0 * * sun-sun", ["2031-01-05 00", "2031-01-12 00"]),
        ("0 0 * * 0-0", ["2031-01-05 00", "2031-01-12 00"]),
    ],
)
def test_crons_nicknames_and_ranges_up_to_sunday_are_understood(cron, expected):
    due = make_cadence(cron, None, None, None).after(utc("01-01 00:30"))  # That is a Wednesday.
    assert [f"{each:%Y-%m-%d %H}" for each in islice(due, len(expected))] == expected


@pytest.mark.parametrize("has_another", [False, True])
def test_a_schedule_that_is_added_to_a_running_worker_fires(app, seen, has_another):
    if has_another:
        app.schedule("other", harvest, SOURCE, every=HOUR)
    with working(app):
        app.wait(reap(app), 30)
        app.schedule("s", translate, request("de"), every=HOUR)  # Its table does not exist yet.
        eventually(lambda: "s" in app._store.read(stored_schedules.states)[1])
        advance_clock(app, HOUR)
        [tick] = eventually(lambda: app.ticks("s"))
    assert (tick.due, app.get(tick.handle).job) == (utc("01-01 01:00"), "translate")


def test_a_single_moment_fires_once_however_late(app, seen):
    app.schedule(
        "s", harvest, SOURCE, at=utc("01-01 01:00").replace(tzinfo=None), timezone="Europe/Oslo"
    )
    work_at(app, "01-01 00:31", "02-01 00:00")
    assert (ticks(app), app.schedules()[0].next_fire) == ([(utc("01-01 00:00"), "fired")], None)


def test_a_new_cadence_makes_up_for_nothing(open_app):
    for cron, moments in (
        ("0 3 * * *", ["01-01 00:00", "01-01 03:01"]),
        ("0 9 * * *", ["01-01 15:00"]),
    ):
        app = open_app()
        set_clock(app, utc(moments[0]))
        app.schedule("s", harvest, SOURCE, cron=cron)
        work_at(app, *moments)
    assert ticks(app) == [(utc("01-01 03:00"), "fired")]


def test_a_tick_is_skipped_while_the_last_run_is_unfinished(app):
    app.schedule("s", harvest, SOURCE, every=HOUR)
    work_at(app, "01-01 01:01", "01-01 02:01")
    skipped, first = app.ticks("s")
    assert (skipped.outcome, first.handle in skipped.reason) == ("skipped", True)
    Hand(app).attempt("degraded")
    app.trigger("s", dry_run=True)
    work_at(app, "01-01 03:01")
    [listed] = app.schedules()
    assert ({k: n for k, n in listed.runs.items() if n}, listed.skipped) == (
        {"degraded": 1, "pending": 1},
        1,
    )


def test_a_run_that_a_tick_joined_holds_back_the_next(app):
    app.enqueue(translate, request("de"))
    app.schedule("s", translate, request("de"), every=HOUR)
    work_at(app, "01-01 01:01", "01-01 02:01")
    assert ([each for _, each in ticks(app)], len(app.list())) == (["fired", "skipped"], 1)


def test_a_stranded_run_holds_back_no_tick(project, open_app):
    old, new = project.release(closed({"a": True})), project.release(closed({}), version=2)
    for job, given, moment in ((old, {"a": 1}, "01-01 01:01"), (new, {}, "01-01 02:01")):
        app = open_app()
        app.schedule("s", job, given, every=HOUR)
        if job is new:
            app.upgrade_stored(new)
        work_at(app, moment)
    assert [each for _, each in ticks(app)] == ["fired", "fired"]


def test_a_paused_schedule_fires_nothing_and_does_not_catch_up(app, seen):
    app.schedule("s", harvest, SOURCE, every=HOUR)
    app.pause_schedule("s")
    work_at(app, "01-01 05:30")
    assert (app.schedules()[0].paused, app.schedules()[0].next_fire) == (True, None)
    app.resume_schedule("s")
    work_at(app, "01-01 05:31", "01-01 06:01")
    assert ticks(app) == [(utc("01-01 06:00"), "fired")]


def test_an_input_that_cannot_be_made_or_stored_costs_only_its_tick(app, seen):
    inputs = iter([{"source": "NOT VALID"}, SOURCE, SOURCE, {"source": "b"}])
    app.schedule("s", harvest, lambda due: next(inputs), every=HOUR)
    app.migrate(harvest)
    run_script(app.engine, "CREATE UNIQUE INDEX mine ON harvest_v1 (source)")
    work_at(app, *(f"01-01 0{hour}:01" for hour in range(1, 6)))
    assert [each for _, each in ticks(app)] == ["error", "fired", "error", "fired", "error"]
    assert "ValidationError: source: " in app.ticks("s")[-1].reason


def test_the_gate_holds_both_ways(app, seen):
    app.schedule("live", harvest, SOURCE, cron="0 0 1 6 *")
    app.schedule("old", harvest, SOURCE, every=HOUR, retired="it was archived")
    for options in ({}, {"force_full": True}, {"dry_run": True}):
        with pytest.raises(GateRefused, match=r"it was archived.*--backfill"):
            app.trigger("old", **options)
    with pytest.raises(GateRefused, match="--force-full"):
        app.trigger("live", backfill=True)
    work_at(app, "01-02 00:00")
    assert seen == []

    answers = app.trigger("old", backfill=True), app.trigger("live"), app.enqueue(harvest, SOURCE)
    found = [app.get(each.handle) for [each] in answers]
    assert [(each.trigger, each.overrode) for each in found] == [
        ("backfill", "it was archived"),
        ("manual", None),
        ("api", None),
    ]


@pytest.mark.parametrize("option", ["dry_run", "force_full", "backfill"])
def test_dry_forced_and_backfill_runs_never_coalesce_nor_do_their_retries(app, option):
    app.schedule(
        "s", translate, request("de"), every=HOUR, retired="why" if option == "backfill" else None
    )
    [first] = app.trigger("s", **{option: True})
    [plain] = app.enqueue(translate, request("de"))
    assert dispositions([plain, *app.trigger("s", **{option: True})]) == [("de", "queued")] * 2

    app.cancel([first.handle, plain.handle])
    [again] = app.retry(first.handle)
    assert dispositions(app.enqueue(translate, request("de"))) == [("de", "queued")]
    old, new = app.get(first.handle), app.get(again.handle)
    assert (new.trigger, new.dry_run, new.force_full, new.overrode) == (
        "retry",
        old.dry_run,
        old.force_full,
        old.overrode,
    )


def test_a_schedule_belongs_to_its_scope(app):
    app.schedule("s", harvest, SOURCE, every=HOUR, scope="t")
    [answer] = app.trigger("s")
    assert (app.get(answer.handle), app.schedules()) == (None, [])
    assert len(app.schedules(scope="t")) == len(app.schedules(scope=ALL_SCOPES)) == 1


def test_registering_the_same_schedule_twice_does_nothing():
    app = App("memory://")
    for _ in range(2):
        app.schedule("a", harvest, SOURCE, cron="0 * * * *")
        app.schedule("b", harvest, lambda due: SOURCE, every=HOUR)
    for given, cron in (({"source": "b"}, "0 * * * *"), (SOURCE, "1 * * * *")):
        with pytest.raises(ValueError, match="another schedule is called a"):
            app.schedule("a", harvest, given, cron=cron)
    with pytest.raises(LookupError, match="this App has: a, b"):
        app.trigger("c")
    app.close()


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"cron": "61 * * * *"}, "'61 * * * *' is not valid: bad minute"),
        ({"cron": "@reboot"}, "'@reboot' should have five fields"),
        ({"cron": "0 0 * * sat-mon"}, "'0 0 * * sat-mon' is not valid: bad day-of-week"),
        ({"cron": "0 0 30 2 *"}, "'0 0 30 2 *' is not valid"),
        ({"cron": "0 0 * * *", "timezone": "Mars/Olympus"}, "'Mars/Olympus' is not a time zone"),
        ({"cron": "0 0 * * *", "timezone": "Europe"}, "'Europe' is not a time zone"),
        ({"every": 60}, "every should be a timedelta"),
        ({"at": utc("01-01").replace(tzinfo=None)}, "with a time zone"),
        ({}, "give one of"),
        ({"at": datetime.max, "timezone": "America/Lima"}, "out of range"),
        ({"every": HOUR, "retired": True}, "retired should be the reason"),
        ({"every": HOUR, "input": {"source": "a", "limit": 0}}, "its input is not valid: limit"),
        ({"every": HOUR, "input": lambda: SOURCE}, "should take (due time)"),
    ],
)
def test_a_bad_schedule_is_an_error_that_names_it(options, named):
    app = App("memory://")
    with pytest.raises((TypeError, ValueError), match=r"^the schedule nightly: ") as raised:
        app.schedule("nightly", harvest, **{"input": SOURCE, **options})
    assert named in str(raised.value)
    app.close()


TICKING = """
from datetime import timedelta
from jobshape import App
from generated.jobs import harvest

app = App()
app.handler(harvest)(lambda job, ctx: print(job.since.isoformat(), flush=True))
every = timedelta(seconds=0.2)
app.schedule("s", harvest, lambda due: {"source": "a", "since": due}, every=every)
"""


def test_three_workers_fire_each_tick_once(url, open_app, tmp_path):
    (tmp_path / "tasks.py").write_text(TICKING)
    app = open_app()
    app.schedule("s", harvest, SOURCE, every=HOUR)
    with processes(tmp_path, url) as group:
        workers = [group.worker("tasks:app") for _ in range(3)]
        eventually(lambda: sum("Working on" in each for each in group.lines("*.log")) == 3, 60)
        wanted = len(group.lines("*.out")) + 12
        eventually(lambda: len(group.lines("*.out")) >= wanted, 60)
        app.pause_schedule("s")
        eventually(lambda: not app.counts()["pending"])
        for each in workers:
            each.terminate()
        assert [each.wait(30) for each in workers] == [0] * 3
    due = [moment for moment, _ in ticks(app)]
    assert len(due) == len(set(due))
    fired = [moment.isoformat() for moment, outcome in ticks(app) if outcome == "fired"]
    assert sorted(group.lines("*.out")) == sorted(fired)


def test_the_commands_run_the_harvest_example(project, url, monkeypatch):
    monkeypatch.setenv("JOBSHAPE_DATABASE_URL", url)
    monkeypatch.delitem(sys.modules, "examples.app", raising=False)
    monkeypatch.syspath_prepend(REPOSITORY)
    project.write("pyproject.toml", '[tool.jobshape]\napp = "examples.app:app"')

    def schedule(*arguments):
        return project.run("schedule", *arguments)

    def shown(*options):
        [answer] = json.loads(schedule("run", "county", "--json", *options).stdout)
        assert project.run("worker", "--until-idle").exit_code == 0
        return project.run("show", answer["handle"]).stdout

    assert "02:30 CEST" in schedule("plan", "--date", "2031-07-07").stdout
    assert "county" not in schedule("plan", "--date", "2031-07-07").stdout
    assert schedule("pause", "city").exit_code == 0
    assert schedule("plan").stdout.startswith("Nothing is due")
    refused = schedule("run", "county")
    assert (refused.exit_code, "archived its register" in refused.stderr) == (1, True)
    assert "this App has: city, county" in schedule("run", "town").stderr

    assert "2 would be published, 0 unchanged" in shown("--backfill", "--dry-run")
    assert not (project.root / "output").exists()
    assert "overrode   the county archived" in shown("--backfill")
    assert "2 published, 0 unchanged" in shown("--backfill", "--force-full")
    assert len(project.files("output/records")) == 2
    assert schedule("resume", "city").stdout == "Resumed city.\n"
    city, county = schedule("list").stdout.splitlines()[1:]
    assert (city.split()[-1], "2 delivered" in county) == ("live", True)
    sys.modules.pop("examples.app").app.close()


@pytest.mark.parametrize("zone", ["Australia/Lord_Howe", "Pacific/Chatham", "Antarctica/Troll"])
@pytest.mark.parametrize(
    ("cron", "hours", "minutes"), [("0 */2 * * *", 2, 60), ("*/15 * * * *", 1, 15)]
)
def test_an_expression_with_a_star_is_due_whenever_the_clock_shows_a_match(
    zone, cron, hours, minutes
):
    cadence = make_cadence(cron, None, None, zone)
    for day in ("03-29", "04-05", "09-27", "10-04", "10-25"):
        steps = [utc(day) + 15 * n * MINUTE for n in range(150)]
        shown = ((each, each.astimezone(cadence.zone)) for each in steps)
        due = [each for each, at in shown if at.hour % hours == at.minute % minutes == 0]
        for start in steps[:-20]:
            assert list(islice(cadence.after(start), 2)) == [e for e in due if e > start][:2]


def test_retiring_holds_for_older_processes_and_for_retries(open_app):
    def deploy(moment, **options):
        app = open_app()
        set_clock(app, utc(moment))
        app.schedule("s", harvest, SOURCE, every=HOUR, **options)
        app.work(until_idle=True)
        return app

    old = deploy("01-01 00:30")
    [cancelled] = old.cancel(old.trigger("s")[0].handle)
    with working(old):
        [worker] = old._workers
        [ticker] = (each for each in worker._config.services if isinstance(each, Ticker))
        eventually(lambda: ticker._registered)
        deploy("01-01 00:40", retired="archived")
        assert old.schedules()[0].next_fire is None
    for call in (lambda: old.trigger("s"), lambda: old.retry(cancelled)):
        with pytest.raises(GateRefused, match=r"archived.*--backfill"):
            call()
    assert old.retry(job=harvest) == []

    live = deploy("01-05 00:30")
    assert (len(live.ticks("s")), len(live.retry(cancelled))) == (1, 1)


def test_a_slow_input_function_keeps_no_job_or_lease_waiting(app, seen):
    entered, release = threading.Event(), threading.Event()

    def slow(due):
        entered.set()
        release.wait(30)
        raise asyncio.CancelledError

    app.schedule("s", harvest, slow, at=utc("01-01 00:00"))
    with working(app):
        assert entered.wait(30)
        assert app.wait(reap(app), 20).status == "delivered"
        release.set()
        assert eventually(lambda: app.ticks("s"))[0].outcome == "error"
    with pytest.raises(ValueError, match="the schedule s: its input could not be made"):
        app.trigger("s")


def test_a_slow_registration_does_not_fire_a_tick_from_before_it(app, seen, monkeypatch):
    lock = stored_schedules._lock
    monkeypatch.setattr(stored_schedules, "_lock", lambda *given: time.sleep(0.1) or lock(*given))
    set_clock(app, utc("01-01 00:31:00.010"))
    app.schedule("s", harvest, SOURCE, every=MINUTE)
    app.work(until_idle=True)
    assert ticks(app) == []


def test_an_input_function_skips_a_tick_by_returning_none(app, seen, caplog):
    app.schedule("s", harvest, lambda due: SOURCE if due.hour == 2 else None, every=HOUR)
    work_at(app, "01-01 00:40", "01-01 01:10", "01-01 01:20", "01-01 02:10", "01-01 03:10")
    assert [outcome for _, outcome in ticks(app)] == ["skipped", "fired", "skipped"]
    [schedule] = app.schedules()
    assert (schedule.skipped, schedule.errors, len(seen)) == (2, 0, 1)
    assert schedule.last_fire == utc("01-01 02:00")
    assert schedule.last_tick.reason == "its input function returned None"
    assert "made no run" not in caplog.text


def test_a_run_by_hand_is_skipped_too_if_the_input_function_returns_none(app):
    app.schedule("s", harvest, lambda due: None, every=HOUR)
    assert (app.trigger("s", dry_run=True), app.ticks("s")) == ([], [])
    assert app.trigger("s") == []
    assert [(each.trigger, each.outcome) for each in app.ticks("s")] == [("manual", "skipped")]
    assert app.schedules()[0].last_fire is None
