"""What the view and the API show as hours and days pass, with the process's clock faked."""

import re
from datetime import UTC, datetime, timedelta
from html import unescape

import pytest
import time_machine
from jobshape import ALL_SCOPES
from support.runs import HOUR, reap
from support.serving import client_of, problem

from generated.jobs import harvest

START = datetime(2031, 1, 1, tzinfo=UTC)
MINUTE = timedelta(minutes=1)


@pytest.fixture
def clock():
    with time_machine.travel(START, tick=False) as traveller:
        yield traveller


@pytest.fixture
def app(clock, open_app):
    made = open_app()
    made.handler(harvest)(lambda job, ctx: None)
    return made


@pytest.fixture
def client(app):
    return client_of(app, lambda _: ALL_SCOPES)


def cell(client, path, label):
    """Return the words of a page's first table cell with this label."""
    html = re.search(f'<td data-label="{label}".*?</td>', client.get(path).text, re.DOTALL)[0]
    return " ".join(unescape(re.sub("<[^>]*>", "", html)).split())


class Webhook:
    """A callback whose error says which call it was."""

    def __init__(self, app, client):
        self.calls, self.is_down, self._client = 0, True, client
        app.on("delivered", name="hook")(self._call)

    def _call(self, event):
        self.calls += 1
        if self.is_down:
            raise ConnectionError(f"call {self.calls}")

    def state(self):
        """Return the counts and the next try, having checked them and the error everywhere."""
        [sent] = self._client.get("/callbacks").json()["callbacks"]
        metrics, chips = self._client.get("/metrics").text, self.shown("Events")
        counts = {state: sent[state] for state in ("waiting", "retrying", "failed")}
        for state, number in counts.items():
            assert f'events{{callback="hook",state="{state}"}} {number}.0' in metrics
            assert re.findall(rf"(\d+) {state}", chips) == [str(number)] * bool(number)
        error = f"ConnectionError: call {self.calls}" if any(counts.values()) else None
        assert (sent["last_error"], self.shown("Latest error")) == (error, error or "–")
        return *counts.values(), sent["next_try"] and datetime.fromisoformat(sent["next_try"])

    def shown(self, label):
        return cell(self._client, "/queue/overview", label)

    def buttons(self):
        return re.findall(r"/callbacks/([\w-]+)\?", self._client.get("/queue/overview").text)


@pytest.mark.slow
def test_a_callbacks_whole_day_of_retries(app, client, clock):
    hook, now, waits = Webhook(app, client), START, []
    reap(app)
    app.work(until_idle=True)
    # Ten tries lead to the longest backoff. The worker then returns only every few hours.
    later = [hours * HOUR for hours in (1, 6, 12, 18)] + [24 * HOUR - 5 * MINUTE]
    for elapsed in [None] * 10 + later + [None]:
        *counts, next_try = hook.state()
        assert (counts, hook.calls) == ([0, 1, 0], len(waits) + 1)
        waits.append((next_try - now).total_seconds())
        if elapsed:
            assert hook.shown("Events") == "1 retrying Next try: in 10 min"
            assert hook.buttons() == ["try-now"]
        clock.move_to(now := START + elapsed if elapsed else next_try)
        app.work(until_idle=True)
    assert waits == [1, 2, 4, 8, 16, 32, 64, 128, 256, 512] + [600] * 6
    assert (hook.state(), hook.buttons()) == ((0, 0, 1, None), ["replay"])

    assert client.post("/queue/callbacks/replay?name=hook").status_code == 200
    assert (hook.state(), hook.buttons()) == ((1, 0, 0, None), [])
    hook.is_down = False
    app.work(until_idle=True)
    assert (hook.state(), hook.shown("Events")) == ((0, 0, 0, None), "up to date")


def test_the_latest_error_is_that_of_the_latest_try_whichever_event_it_was(app, client, clock):
    hook = Webhook(app, client)
    for moment, is_new in ((0, True), (0.5, True), (1, False)):
        clock.move_to(START + timedelta(seconds=moment))
        if is_new:
            reap(app)
        app.work(until_idle=True)
    assert (hook.calls, hook.state()) == (3, (0, 2, 0, START + timedelta(seconds=1.5)))
    clock.move_to(START + 25 * HOUR)
    app.work(until_idle=True)
    [callback] = app.callbacks()
    assert (callback.failed, callback.last_error) == (2, callback.failures[0][1])


def test_try_now_ends_a_backoff(app, client):
    hook = Webhook(app, client)
    reap(app)
    app.work(until_idle=True)
    assert client.post("/callbacks/try-now?name=hook").json() == {"events": 1}
    app.work(until_idle=True)
    assert (hook.calls, hook.state()) == (2, (0, 1, 0, START + timedelta(seconds=2)))
    problem(client.post("/callbacks/try-now?name=other"), 404)
    problem(client_of(app).post("/callbacks/try-now?name=hook"), 403)
    hook.is_down = False
    client.post("/queue/callbacks/try-now?name=hook")
    app.work(until_idle=True)
    assert hook.state() == (0, 0, 0, None)


@pytest.mark.parametrize(("button", "elapsed"), [("try-now", 0 * HOUR), ("replay", 25 * HOUR)])
def test_a_second_submit_does_not_repeat_a_callback(app, client, clock, button, elapsed):
    hook = Webhook(app, client)
    reap(app)
    for moment in (START, START + elapsed):
        clock.move_to(moment)
        app.work(until_idle=True)
    assert hook.buttons() == [button]
    hook.calls, hook.is_down = 0, False
    for submits in (2, 1):  # The last one arrives after the worker has acted on the others.
        for _ in range(submits):
            assert client.post(f"/queue/callbacks/{button}?name=hook").status_code == 200
        app.work(until_idle=True)
    assert (hook.calls, hook.state()) == (1, (0, 0, 0, None))


def test_a_missing_name_is_an_invalid_request(client):
    assert problem(client.post("/schedules/run"), 422) == [["name"]]
    for path in ("callbacks/replay", "callbacks/try-now", "schedules/pause", "schedules/resume"):
        assert problem(client.post(f"/{path}"), 422) == [["name"]]
        assert client.post(f"/queue/{path}").status_code == 422
    assert client.get("/queue/schedules/run").status_code == 422


def test_the_oldest_wait_is_not_rounded_down_to_one_unit(app, clock):
    client = client_of(app, jobs=[harvest])
    reap(app)
    for wait, shown in ((0, "under 1 s"), (119, "1 h 59 min"), (47 * 60 + 5, "1 d 23 h")):
        clock.move_to(START + wait * MINUTE)
        assert cell(client, "/queue/overview", "Oldest wait") == shown


@pytest.mark.parametrize(
    ("cron", "start", "shown"),
    [
        (  # The clocks skip 02:30.
            "30 2 * * *",
            "03-29 00:00",
            {
                "03-29 01:30": "Sat 2031-03-29 02:30 CET",
                "03-30 01:00": "Sun 2031-03-30 03:00 CEST",
                "03-31 00:30": "Mon 2031-03-31 02:30 CEST",
            },
        ),
        (  # The clocks show 02:30 twice.
            "30 2 * * *",
            "10-25 00:00",
            {
                "10-25 00:30": "Sat 2031-10-25 02:30 CEST",
                "10-26 00:30": "Sun 2031-10-26 02:30 CEST",
                "10-27 01:30": "Mon 2031-10-27 02:30 CET",
            },
        ),
        (
            "30 * * * *",
            "10-26 00:00",
            {
                "10-26 00:30": "Sun 2031-10-26 02:30 CEST",
                "10-26 01:30": "Sun 2031-10-26 02:30 CET",
                "10-26 02:30": "Sun 2031-10-26 03:30 CET",
            },
        ),
    ],
    ids=["spring", "autumn", "hourly in autumn"],
)
def test_a_schedule_across_a_change_of_daylight_saving(app, client, clock, cron, start, shown):
    def utc(text):
        return datetime.fromisoformat(f"2031-{text}Z")

    clock.move_to(utc(start))
    app.schedule("s", harvest, {"source": "a"}, cron=cron, timezone="Europe/Berlin")
    for number, (due, text) in enumerate(shown.items(), 1):
        clock.move_to(utc(due) - 5 * MINUTE)
        app.work(until_idle=True)
        assert cell(client, "/queue/schedules", "Next") == f"{text} in 5 min"
        [sent] = client.get("/schedules").json()["schedules"]
        assert datetime.fromisoformat(sent["next_fire"]) == utc(due)
        clock.move_to(utc(due))
        app.work(until_idle=True)
        clock.move_to(utc(due) + 10 * MINUTE)
        assert cell(client, "/queue/schedules", "Runs") == f"{number} delivered"
        handle = app.runs().items[0].handle
        assert (
            cell(client, "/queue/schedules", "Last run") == f"delivered …{handle[-8:]} 10 min ago"
        )


def test_the_time_beside_a_schedules_last_run_is_that_runs(app, client, clock):
    app.schedule("s", harvest, {"source": "a"}, cron="0 0 1 6 *")
    [first] = app.cancel(app.trigger("s")[0].handle)
    clock.move_to(START + 3 * HOUR)
    [retry] = app.retry(first)
    clock.move_to(START + 4 * HOUR)
    assert cell(client, "/queue/schedules", "Last run") == f"pending …{retry.handle[-8:]} 1 h ago"
    [sent] = client.get("/schedules").json()["schedules"]
    assert datetime.fromisoformat(sent["last_created_at"]) == START + 3 * HOUR


def test_a_schedule_that_moves_to_another_tenant_leaves_its_past_behind(app, open_app, clock):
    app.schedule("s", harvest, {"source": "a"}, every=HOUR, scope="former")
    app.pause(harvest)
    for hours in (0.5, 1, 2):
        clock.move_to(START + hours * HOUR)
        app.work(until_idle=True)
    [before] = app.schedules(scope="former")
    assert (before.runs["pending"], before.skipped) == (1, 1)

    moved = open_app()
    moved.handler(harvest)(lambda job, ctx: None)
    moved.schedule("s", harvest, {"source": "a"}, every=HOUR, scope="")
    client = client_of(moved)

    def assert_no_past():
        [sent] = client.get("/schedules").json()["schedules"]
        past = [value for name, value in sent.items() if name.startswith("last_")]
        assert not any([*past, *sent["runs"].values(), sent["skipped"], *moved.ticks("s")])
        assert before.last_handle[-8:] not in client.get("/queue/schedules").text

    assert_no_past()
    moved.work(until_idle=True)
    assert_no_past()
    moved.retry(moved.cancel(before.last_handle, scope="former"), scope="former")
    assert_no_past()
    clock.move_to(START + 3 * HOUR)
    moved.work(until_idle=True)  # The former tenant's unfinished run holds back no tick.
    [after] = moved.schedules()
    assert (after.runs["pending"], after.skipped, after.last_fire) == (1, 0, START + 3 * HOUR)
