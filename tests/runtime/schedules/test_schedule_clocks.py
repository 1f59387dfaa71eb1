"""Schedules keep time in any library's zones, and when a clock is wrong."""

from datetime import UTC, date, datetime, timedelta, timezone
from zoneinfo import ZoneInfo

import pytest
import pytz
from dateutil import tz
from jobshape._features.schedules.cadence import make_cadence
from jobshape._queue.store.db.transaction import Transaction
from jobshape.testing import advance_clock
from support.runs import HOUR, reap

from generated.jobs import harvest

SOURCE = {"source": "a"}
DAY = timedelta(days=1)


def utc(text):
    return datetime.fromisoformat(f"2031-{text}").replace(tzinfo=UTC)


def set_clock(app, moment):
    advance_clock(app, utc(moment) - app._store.now())


def work_at(app, *moments):
    for each in moments:
        set_clock(app, each)
        app.work(until_idle=True)


def fired(app):
    return [each.due for each in reversed(app.ticks("s")) if each.outcome == "fired"]


def warnings(caplog, text="The clock has gone back: the schedule s "):
    return sum(text in each for each in caplog.messages)


@pytest.fixture
def app(open_app):
    made = open_app()
    made.handler(harvest)(lambda job, ctx: None)
    set_clock(made, "01-01 00:30")
    return made


def localized(name):
    return pytz.timezone(name).localize(datetime(2031, 7, 1)).tzinfo


@pytest.mark.parametrize("zone_of", [pytz.timezone, localized, tz.gettz])
@pytest.mark.parametrize("name", ["Europe/Oslo", "America/Santiago", "Australia/Lord_Howe"])
def test_a_zone_of_another_library_gives_the_ticks_of_the_standard_one(zone_of, name):
    zone, year = ZoneInfo(name), [date(2031, 1, 1) + n * DAY for n in range(366)]
    offsets = [datetime(*day.timetuple()[:3], 12, tzinfo=zone).utcoffset() for day in year]
    changes = [n for n in range(1, 366) if offsets[n] != offsets[n - 1]]
    assert len(changes) == 2
    for cron in ("30 2 * * *", "0 0 * * *", "45 1,23 * * *", "*/20 * * * *", "10 */2 * * *"):
        theirs, ours = (make_cadence(cron, None, None, each) for each in (zone_of(name), name))
        for day in (year[n + step] for n in changes for step in (-1, 0, 1)):
            assert theirs.on(day) == ours.on(day), (cron, day)


@pytest.mark.parametrize(
    "zone",
    [pytz.timezone("Europe/Oslo"), pytz.FixedOffset(60), tz.tzoffset(None, 3600), timezone(HOUR)],
)
def test_cron_at_plan_and_run_at_keep_the_time_of_any_zone(app, zone):
    naive, expected = utc("01-01 03:00").replace(tzinfo=None), utc("01-01 02:00")
    app.schedule("s", harvest, SOURCE, cron="0 3 * * *", timezone=zone)
    app.schedule("naive", harvest, SOURCE, at=naive, timezone=zone)
    app.schedule("attached", harvest, SOURCE, at=naive.replace(tzinfo=zone))
    assert list(app.plan(date(2031, 1, 1)).values()) == [[expected]] * 3
    assert app.get(reap(app, run_at=naive.replace(tzinfo=zone))).run_at == expected
    work_at(app, "01-01 01:59", "01-01 02:01")
    assert fired(app) == [expected]


def test_a_localized_time_keeps_its_instant(app):
    repeated = utc("10-26 02:30").replace(tzinfo=None)
    for is_dst, expected in ((True, "10-26 00:30"), (False, "10-26 01:30")):
        moment = pytz.timezone("Europe/Oslo").localize(repeated, is_dst=is_dst)
        assert make_cadence(None, None, moment, None).rule == utc(expected)
        assert app.get(reap(app, run_at=moment)).run_at == utc(expected)


@pytest.mark.parametrize("cadence", [{"cron": "0 * * * *"}, {"every": HOUR}])
def test_a_schedule_resumes_after_a_jump_and_repeats_no_tick(app, caplog, cadence):
    app.schedule("s", harvest, SOURCE, **cadence)
    work_at(app, "01-01 01:01", "01-02 01:02")
    set_clock(app, "01-01 01:03")
    [listed] = app.schedules()
    assert (listed.last_fire, listed.next_fire) == (utc("01-01 01:00"), utc("01-01 02:00"))
    work_at(app, "01-01 01:03", "01-01 02:01", "01-02 01:01", "01-02 02:01")
    expected = ["01-01 01:00", "01-02 01:00", "01-01 02:00", "01-02 02:00"]
    assert fired(app) == list(map(utc, expected))
    assert (warnings(caplog), warnings(caplog, "that tick already fired")) == (1, 1)


def test_a_tick_that_came_before_the_correction_was_noticed_is_made_up_for(app):
    app.schedule("s", harvest, SOURCE, every=HOUR)
    work_at(app, "01-02 00:31", "01-01 01:01")
    assert fired(app) == [utc("01-02 00:00"), utc("01-01 01:00")]


@pytest.mark.parametrize("event", ["registered", "started", "resumed"])
def test_a_schedule_that_began_while_the_clock_was_ahead_resumes(app, caplog, event):
    if event == "resumed":
        app.schedule("s", harvest, SOURCE, every=HOUR)
        app.pause_schedule("s")
    set_clock(app, "01-02 00:30")
    app.schedule("s", harvest, SOURCE, every=HOUR)
    if event == "resumed":
        app.resume_schedule("s")
    if event == "started":
        app.work(until_idle=True)
    work_at(app, "01-01 00:31", "01-01 01:01")
    assert (fired(app), warnings(caplog)) == ([utc("01-01 01:00")], 1)


@pytest.mark.parametrize("cadence", [{"every": HOUR}, {"at": utc("01-01 01:00")}])
@pytest.mark.parametrize("corrected", ["01-01 00:59:50", "01-01 00:45"])
def test_a_small_correction_fires_no_tick_twice(app, cadence, corrected):
    app.schedule("s", harvest, SOURCE, **cadence)
    work_at(app, "01-01 01:00:01", corrected, "01-01 01:00:02")
    assert fired(app) == [utc("01-01 01:00")]


def test_a_run_that_was_made_while_the_clock_was_ahead_blocks_no_tick(app, open_app):
    without_handler = open_app()
    set_clock(without_handler, "01-01 00:30")
    for each in (app, without_handler):
        each.schedule("s", harvest, SOURCE, every=HOUR)
    work_at(without_handler, "01-02 00:31")
    work_at(app, "01-01 00:32", "01-01 01:01")
    assert (len(fired(app)), app.counts()["delivered"]) == (2, 2)


@pytest.mark.parametrize("difference", [DAY, -DAY])
def test_the_machines_own_clock_does_not_matter(open_app, monkeypatch, difference):
    read_clock = Transaction.read_clock
    monkeypatch.setattr(Transaction, "read_clock", lambda self: read_clock(self) + difference)
    app = open_app()
    set_clock(app, "01-01 00:30")
    app.schedule("s", harvest, SOURCE, every=HOUR)
    work_at(app, "01-01 00:31", "01-01 01:01")
    assert fired(app) == [utc("01-01 01:00")]
