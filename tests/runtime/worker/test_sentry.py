"""With Sentry's default set-up, a target's final failure is one event, which has no secret."""

import json
import subprocess
import sys

import pytest
from support.projects import Project, closed

pytestmark = pytest.mark.slow

TEXT = {"type": "string"}
SCHEMA = closed(
    {
        "case": TEXT,
        "to": {"type": "array", "items": TEXT},
        "answer": TEXT | {"writeOnly": True},
        "config": {"type": "object"},
    },
    "to",
    **{"x-job": {"targets": "to"}},
)
# Sentry patches threads and many libraries for good, so it runs in a process of its own.
PROGRAM = """
import json, sys, threading
from datetime import timedelta

import sentry_sdk
from generated.jobs import awaited, plain, slow
from jobshape import App, Degraded, Fail, GiveUp, RetryAfter
from jobshape._queue.rules.leases import Renewal
from jobshape._queue.rules.starting import Capabilities
from jobshape._queue.store import Demand

events, deferred, SECRET = [], set(), "hunter" + "2"


class Capturing(sentry_sdk.Transport):
    def capture_envelope(self, envelope):
        events.extend(filter(None, [envelope.get_event()]))


class Ignored(Exception):
    pass


sentry_sdk.init("https://key@sentry.invalid/1", transport=Capturing, ignore_errors=[Ignored])
sentry_sdk.set_tag("service", "shop")
app = App("memory://")


def log_in(word):
    shouted = word.upper()
    raise PermissionError(f"{word} was refused")


def handle(job, ctx):
    sentry_sdk.set_tag("case", job.case)
    sentry_sdk.set_extra("sent", {"bytes": job.answer.encode(), "config": job.config})
    sentry_sdk.add_breadcrumb(message=f"{job.case} GET /?a={job.answer}")
    match job.case:
        case "retried" if ctx.target == "a" or ctx.attempt == 1:
            try:
                log_in(job.answer)
            except PermissionError as error:
                raise ValueError(f"could not use {job.config}") from error
        case "fail":
            raise Fail(f"no {job.answer}")
        case "give up":
            raise GiveUp("never")
        case "group":
            raise ExceptionGroup("both", [KeyError(job.answer), OSError("disk")])
        case "misused":
            return 5
        case "degraded":
            return Degraded("partly")
        case "deferred" if ctx.handle not in deferred:
            deferred.add(ctx.handle)
            raise RetryAfter(timedelta(0))
        case "child refused":
            ctx.enqueue(slow, {"to": ["refused"]})
        case "ignored":
            raise Ignored
        case "captured":
            try:
                raise Fail(f"no {job.answer}")
            except Fail:
                sentry_sdk.capture_exception()
                raise


async def handle_async(job, ctx):
    return handle(job, ctx)


app.handler(plain, max_attempts=3, backoff=timedelta(0))(handle)
app.handler(awaited, max_attempts=3, backoff=timedelta(0))(handle_async)
app.handler(slow, max_attempts=1, max_crashes=1, timeout=timedelta(seconds=0.05))(
    lambda job, ctx: handle(job, ctx) or threading.Event().wait()
)
data = {"answer": SECRET + "-answer", "config": {"password": SECRET + "-config"}}
cases = {app.enqueue(slow, data | {"to": ["a"]})[0].handle: "slow lost"}
from jobshape._queue.store.claiming import leases
store, day = app._ready(slow), timedelta(days=1)
store.write(leases.open_lease, "lost", day)
able = Capabilities({"slow": app._registry.handlers["slow"].policy}, app._catalog.digests(slow))
store.exchange(able, Renewal("lost", day, store.now(), False), {}, Demand(1))
store.write(leases.close_lease, "lost")
with app.engine.begin() as connection:
    connection.exec_driver_sql(
        "CREATE TRIGGER refuse BEFORE INSERT ON slow_v1 WHEN NEW.answer IS NULL "
        "BEGIN SELECT RAISE(ABORT, 'no'); END"
    )
for job, names in ((plain, sys.argv[1:]), (awaited, sys.argv[1:]), (slow, ["timeout"])):
    for case in names:
        to = ["a", "b"] if case in ("retried", "give up") else ["a"]
        cases[app.enqueue(job, data | {"case": case, "to": to})[0].handle] = f"{job.name} {case}"


def stop_when_all_have_ended():
    try:
        for each in cases:
            app.wait(each, 30)
    finally:
        app.stop()


threading.Thread(target=stop_when_all_have_ended).start()
app.work()
found = {name: [] for name in cases.values()}
for event in events:
    found.setdefault(cases.get(event["tags"].get("jobshape.handle"), "other"), []).append(event)
print(json.dumps(found))
"""
COUNTS = {
    **dict.fromkeys(["retried", "fail", "give up", "group", "misused", "captured"], 1),
    "child refused": 1,
    **dict.fromkeys(["delivered", "degraded", "deferred", "ignored"], 0),
}
KINDS = pytest.mark.parametrize("kind", ["plain", "awaited"])


@pytest.fixture(scope="module")
def events(tmp_path_factory):
    """The events that Sentry sent, by the name of the job and the case."""
    project = Project(tmp_path_factory.mktemp("sentry"))
    project.generate(plain=SCHEMA, awaited=SCHEMA, slow=SCHEMA)
    command = [sys.executable, project.write("program.py", PROGRAM), *COUNTS]
    ran = subprocess.run(command, cwd=project.root, capture_output=True, text=True, check=False)
    assert ran.returncode == 0, ran.stderr
    return json.loads(ran.stdout)


def exceptions_of(event):
    return [(each["type"], each["value"]) for each in event["exception"]["values"]]


@KINDS
def test_only_a_final_failure_is_an_event_and_it_is_one(events, kind):
    assert {case: len(events[f"{kind} {case}"]) for case in COUNTS} == COUNTS
    assert "other" not in events


def test_no_event_has_a_secret(events):
    text = json.dumps(events)
    assert ("<redacted>" in text, "hunter2" in text.lower()) == (True, False)


@KINDS
def test_an_event_has_the_traceback_and_says_which_attempt_failed(events, kind):
    [event] = events[f"{kind} retried"]
    assert exceptions_of(event) == [
        ("PermissionError", "<redacted> was refused"),
        ("ValueError", "could not use {'password': '<redacted>'}"),
    ]
    frames = event["exception"]["values"][0]["stacktrace"]["frames"]
    assert [(each["function"], each["in_app"]) for each in frames] == [
        ("handle", True),
        ("log_in", True),
    ]
    assert frames[-1]["context_line"].strip() == 'raise PermissionError(f"{word} was refused")'
    tags = {"jobshape.job": kind, "jobshape.target": "a", "jobshape.attempt": "3"}
    assert event["tags"].items() >= tags.items()
    assert (event["level"], event["transaction"]) == ("error", kind)


@KINDS
def test_an_event_has_its_own_attempts_breadcrumbs_and_the_programs_tags(events, kind):
    for case in ("retried", "fail", "misused"):
        [event] = events[f"{kind} {case}"]
        assert (event["tags"]["case"], event["tags"]["service"]) == (case, "shop")
        crumbs = [each["message"] for each in event["breadcrumbs"]["values"]]
        assert crumbs == [f"{case} GET /?a=<redacted>"]


def test_a_failure_that_the_store_decides_is_reported_too(events):
    [lost], [refused] = events["slow lost"], events["plain child refused"]
    assert exceptions_of(lost) == [("crashed", "its worker was lost")]
    assert "ctx.enqueue could not be stored" in exceptions_of(refused)[0][1]


def test_each_member_of_a_group_is_reported(events):
    assert exceptions_of(events["plain group"][0]) == [
        ("OSError", "disk"),
        ("KeyError", "'<redacted>'"),
        ("ExceptionGroup", "both (2 sub-exceptions)"),
    ]


def test_a_failure_without_an_exception_gives_its_reason(events):
    [timeout], [misused] = events["slow timeout"], events["plain misused"]
    assert exceptions_of(timeout) == [("TimeoutError", "the attempt took more than 0.05 s")]
    assert "the handler returned a int" in exceptions_of(misused)[0][1]
