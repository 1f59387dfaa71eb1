"""`jobshape import --celery`, on a Django project and against Celery's own behaviour."""

import json
import shutil
import socket
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta
from pathlib import Path
from zoneinfo import ZoneInfo

import pytest
from celery import Celery
from celery.exceptions import SoftTimeLimitExceeded
from celery.schedules import BaseSchedule, crontab
from jobshape import App
from jobshape_gen.adopt.celery.beat import StaysInBeat, read_entry
from jobshape_gen.adopt.celery.options import UNLIMITED, read_options
from support.processes import run_python
from support.projects import Project

from generated.jobs import harvest

SITE = Path(__file__).parent / "celery_site"
IMPORT = ("-m", "jobshape", "import", "--celery")
STORE = "store.celeryconf:app"


def python(project, *arguments, broker="memory://", status=0):
    variables = {"STORE_BROKER": broker, "JOBSHAPE_DATABASE_URL": "memory://"}
    return run_python(project.root, arguments, variables, status)


def losses_in(report):
    """Each subject of the report's losses, with all that is said of it."""
    found, loss = {}, ""
    for line in report.partition("Not carried over:\n")[2].partition("Not imported")[0].split("\n"):
        if line.startswith("    "):
            found[line.strip()] = found.get(line.strip(), "") + loss
        else:
            loss = line
    return found


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    """The site after its import, which must leave the broker alone, and `generate`."""
    project = Project(shutil.copytree(SITE, tmp_path_factory.mktemp("celery") / "site"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        broker = f"redis://127.0.0.1:{listener.getsockname()[1]}"
        project.report = python(project, *IMPORT, STORE, broker=broker, status=1)
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()
    assert "warning" not in project.generate().output
    # The site sends a message when it is imported, and the tests have no result backend.
    settings = project.read("store/settings.py") + "CELERY_RESULT_BACKEND = None\n"
    project.write("store/settings.py", settings)
    return project


def in_store(store, code):
    """Run code with the written module's names, and return the JSON that it prints."""
    prelude = "import json\nfrom celery_jobs import *\nfrom jobshape import testing\n"
    for database in store.root.glob("store.db*"):
        database.unlink()
    return json.loads(python(store, "-c", prelude + code).splitlines()[-1])


@pytest.mark.slow
def test_every_task_gets_a_job_and_clashes_are_named_by_module(store):
    jobs = {path.name.partition(".")[0] for path in (store.root / "schema").iterdir()}
    assert {"order_send_email", "product_send_email", "export_csv", "export_xml"} < jobs
    assert {"expire", "backfill", "five", "hostile"} < jobs
    assert len(jobs) == 20
    assert "created celery_jobs.py, with 20 handlers and 4 schedules" in store.report
    assert json.loads(store.read("schema/expire.schema.json"))["x-job"] == {
        "version": 1,
        "rate": {"by": [], "limit": 1, "seconds": 6},
    }


@pytest.mark.slow
def test_it_goes_on_past_failures_and_lists_them(store):
    failed = store.report.partition("Not imported")[2]
    assert "store.broken.tasks: RuntimeError: no licence key" in failed
    assert "store.broken.tasks.early: its module cannot be imported" in failed
    assert "store.nowhere: ModuleNotFoundError" in failed
    assert "store.product.tasks.anything: has no named parameters" in failed


@pytest.mark.slow
def test_it_lists_what_does_not_carry_over(store):
    losses = losses_in(store.report)
    expected = {
        "every job": "the base class store.guards.RestrictWriterTask",
        "backfill": "its on_failure method",
        "product_send_email": "its return value",
        "product_send_email.product_id": "no type is declared",
        "reindex": "raising Ignore",
        "reindex.filters": "datetime, date, time, Decimal, UUID",
        "reindex.picture": "bytes are now text",
        "expire": "rate_limit was for each worker",
        "by_helper": "check max_attempts",
        "store.product.tasks.reindex": "it was not sent now",
        "the beat entry nightly": "the beat option expires",
        "the beat entry conditional": "store.guards.WhenDirty decides when it is due",
        "the beat entry lazy": "computes an argument",
        "the beat entry ill-typed": "do not fit the job's schema",
        "the beat entry too-many": "do not fit the task",
        "the beat entry keyed": "its api_key looks secret",
        "the beat entry foreign": "elsewhere.task, was not imported",
    }
    assert {k: v for k, v in expected.items() if v not in losses.get(k, "")} == {}
    assert losses.keys() - expected.keys() == {"charge.password", "charge.at"}
    written = store.read("celery_jobs.py") + store.read("schema/charge.schema.json")
    assert "hunter2" not in written + store.report and "from-the-environment" not in written


@pytest.mark.slow
def test_each_job_gets_as_many_attempts_as_its_task_did(store):
    on_celery, as_jobs = in_store(
        store,
        """
from store.guards import RestrictWriterTask
from store.webhook import tasks

del RestrictWriterTask.__call__
names = [each.rpartition(".")[2] for each in celery.tasks if ".webhook." in each]
for name in names:
    getattr(tasks, name).apply()
on_celery = dict(tasks.attempts)
tasks.attempts.clear()
handles = [app.enqueue(getattr(jobs, name), {})[0].handle for name in names]
testing.drain(app, raise_errors=False)
assert {app.get(each).status for each in handles} == {"failed"}
print(json.dumps([on_celery, tasks.attempts]))
""",
    )
    assert as_jobs == on_celery
    assert (len(as_jobs), as_jobs["plain"], as_jobs["five"], as_jobs["by_hand"]) == (11, 1, 6, 7)


@pytest.mark.slow
def test_tasks_get_their_arguments_and_users_text_stays_text(store):
    cadences = in_store(
        store,
        """
from datetime import date
from decimal import Decimal
from uuid import uuid4
from jobshape.celery import attach
from store.order.tasks import calls
from store.settings import HOSTILE

token, at, lines = uuid4(), datetime.now(UTC), [{"sku": "a", "price": Decimal("1.50")}]
app.enqueue(jobs.charge, {"token": token, "at": at, "lines": lines})
app.enqueue(jobs.expire, {})
for each in app.schedules():
    if each.job == "hostile" or "send_email(7)" in each.name:
        app.trigger(each.name)
testing.drain(app)
charged = token, at, lines, "from-the-environment"
assert calls == [charged, ("sqlite", "store", 0), HOSTILE, (7, "en")], calls

attach(celery, app, queues=QUEUES)
queues = {job.name: queue for job, queue in QUEUES.items()}
assert (queues["hostile"], queues["charge"], queues["five"]) == (HOSTILE, "money", "hooks")
assert "expire" not in queues
monthly = app._schedules.named("first-monday")
inputs = [monthly.input_at(datetime(2031, 3, day, 8, tzinfo=UTC)) for day in (2, 3)]
assert inputs == [None, {"order_id": 1, "language": "de"}]
print(json.dumps([each.cadence for each in app.schedules()]))
""",
    )
    assert cadences == [
        "30 2 * * * (Europe/Oslo)",
        "0 9 1-7 * * (Europe/Oslo)",
        "every 1:00:00",
        "every 0:01:30",
    ]


@pytest.mark.slow
def test_a_conditional_entry_can_ask_the_orm_and_leaves_no_connection_open(store):
    code = """
from django.db import connections

used = []

def when_dirty(due):
    used.append(connections["default"])
    used[0].ensure_connection()

app.schedule("dirty", jobs.expire, when_dirty, at=datetime.now(UTC) - timedelta(hours=1))
app.work(until_idle=True, jobs=["plain"])
print(json.dumps([app.ticks("dirty")[0].outcome, used[0].connection is None]))
"""
    assert in_store(store, code) == ["skipped", True]


@pytest.mark.slow
@pytest.mark.parametrize("first", ["celery_jobs", "store.celeryconf, django; django.setup()"])
def test_the_written_module_can_be_djangos_app_whichever_is_loaded_first(store, tmp_path, first):
    site = Project(shutil.copytree(store.root, tmp_path / "site"))
    added = "INSTALLED_APPS = [*INSTALLED_APPS, 'jobshape.django', 'later']\n"
    added += "JOBSHAPE_APP = 'celery_jobs:app'\n"
    site.write("store/settings.py", site.read("store/settings.py") + added)
    site.write("later/jobs.py", "from celery_jobs import app")
    check = "from django.core.management import call_command; call_command('check')"
    assert "no issues" in python(site, "-c", f"import {first}\n{check}")


@pytest.mark.slow
def test_a_second_import_adds_what_failed_and_replaces_nothing(store, tmp_path):
    again = Project(shutil.copytree(store.root, tmp_path / "again"))
    assert "kept celery_jobs.py" in python(again, *IMPORT, STORE, status=1)
    again.write("celery_jobs.py", again.read("celery_jobs.py") + "# Edited.\n")
    again.write("schema/five.schema.json", again.read("schema/five.schema.json") + "\n")
    again.write("schema/early.yaml", "type: object")
    again.write("store/nowhere.py", "")
    for module, old, new in (("broken", "raise ", ""), ("product", "*args, **kwargs", "")):
        path = f"store/{module}/tasks.py"
        again.write(path, again.read(path).replace(old, new))
    before = again.files()
    assert "kept 20 schemas" in python(again, *IMPORT, STORE)
    after = again.files()
    assert before.items() < after.items()
    assert after.keys() - before.keys() == {
        "celery_jobs_2.py",
        "schema/anything.schema.json",
        "schema/broken_early.schema.json",
    }


BAD_DJANGO = """
import os, celery
os.environ["DJANGO_SETTINGS_MODULE"] = "tasks"
INSTALLED_APPS, app = ["missing"], celery.Celery()
"""
AWKWARD = """
from celery import Celery
celery = Celery(broker="memory://")

class Retry(Exception): pass
def local():
    class Hidden(Exception): pass
    return Hidden

@celery.task(autoretry_for=(Retry,))
def app(job: int, ctx: int = 2): print("ran", job, ctx)
@celery.task(autoretry_for=(local(),), max_retries=None, serializer="pickle")
def jobs(pair: tuple[int, int] = (1, 2)): pass
@celery.task(bind=True)
def Import(self): pass
@celery.task
def positional(a: int, /): pass
"""


@pytest.mark.slow
def test_awkward_names_run_on_the_projects_own_app_and_package(project):
    settings = '[tool.jobshape]\nout = "src/shop/made"\napp = "shop.queue:own"\n'
    project.write("pyproject.toml", settings)
    project.write("src/shop/queue.py", "import jobshape\nown = jobshape.App()")
    project.write("app.py", AWKWARD)
    report = python(project, *IMPORT, "app:celery", status=1)
    assert "app.positional: has positional-only parameters" in report
    assert "a class that pickle kept" in losses_in(report)["jobs.pair"]
    assert project.run("generate").exit_code == 0
    use = """
import sys; sys.path.append("src")
import celery_jobs
from shop.made import jobs
from shop.queue import own
own.enqueue(jobs.app, {"job": 1})
own.work(until_idle=True)
"""
    assert python(project, "-c", use) == "ran 1 2\n"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("code", "said"),
    [
        ("app = 1", "is a int, not a Celery app"),
        ("import celery\napp = celery.Celery()", "has no tasks"),
        (BAD_DJANGO, "cannot set Django up: ModuleNotFoundError"),
    ],
)
def test_an_app_that_cannot_be_loaded_writes_nothing(project, code, said):
    project.write("tasks.py", code)
    assert said in python(project, *IMPORT, "tasks:app", status=1)
    assert list(project.files()) == ["tasks.py"]


def idle():
    pass


def make_task(function=idle, settings=(), **options):
    celery = Celery(set_as_current=False)
    celery.conf.update(dict(settings))
    return celery.task(function, name="task", shared=False, lazy=False, **options)


def catches():
    with suppress(SoftTimeLimitExceeded):
        pass


def seconds(**options):
    return {name: timedelta(seconds=each) for name, each in options.items()}


AUTO = {"autoretry_for": (KeyError,), "acks_late": True}
FOUR = {"max_attempts": 4, "retry_on": (KeyError,)}
ONCE = {"max_attempts": 1, "max_crashes": 1}


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({}, ONCE),
        ({"settings": {"task_acks_late": True}}, {"max_attempts": 1}),
        (AUTO, FOUR | seconds(backoff=180, max_backoff=180)),
        (AUTO | {"max_retries": 0}, {"max_attempts": 1}),
        (AUTO | {"retry_kwargs": {"countdown": 0}}, FOUR | seconds(backoff=0, max_backoff=0)),
        (AUTO | {"retry_backoff": 2.5}, FOUR | seconds(backoff=2, max_backoff=600)),
        (
            AUTO | {"max_retries": None, "retry_backoff": True, "retry_backoff_max": 9},
            FOUR | {"max_attempts": UNLIMITED} | seconds(backoff=1, max_backoff=9),
        ),
        ({"settings": {"task_time_limit": 9}}, ONCE | seconds(timeout=9)),
        ({"soft_time_limit": 5, "time_limit": 9}, ONCE | seconds(timeout=5)),
        ({"function": catches, "soft_time_limit": 5, "time_limit": 9}, ONCE | seconds(timeout=9)),
    ],
)
def test_options_keep_their_meaning(given, expected):
    assert read_options(make_task(**given), lambda loss: None).handler == expected


@pytest.mark.parametrize(
    ("given", "limit", "window"),
    [("100/s", 100, 1), ("0.5/s", 1, 2), ("7/m", 1, 8.571), ("2/h", 1, 1800), (2.5, 2, 0.8)],
)
def test_a_rate_limit_keeps_its_pace(given, limit, window):
    rate = read_options(make_task(rate_limit=given), lambda loss: None).rate
    assert rate == {"by": [], "limit": limit, "seconds": window}


@pytest.mark.parametrize(
    ("given", "said"),
    [
        ({"autoretry_for": (OSError,), "time_limit": 9}, "is now retried"),
        ({"rate_limit": "0.01/h"}, "cannot express"),
        ({"expires": 60}, "give expires_at="),
        ({"settings": {"task_routes": [lambda name, args, *_, **__: args[0]]}}, "IndexError"),
        ({"settings": {"task_routes": {"*": {"routing_key": "a"}}}}, "by exchange or routing key"),
    ],
)
def test_an_option_without_an_equal_is_listed(given, said):
    read_options(make_task(**given), (losses := []).append)
    assert said in " ".join(losses)


@pytest.mark.parametrize(
    "fields",
    [
        {"minute": "*/25", "hour": "3,22-1", "day_of_week": "sun"},
        {"minute": 0, "hour": "*/5", "day_of_week": "fri-mon"},
        {"minute": 5, "hour": 0, "day_of_month": "*/2"},
        {"minute": 0, "hour": 9, "day_of_month": "1-7,13", "day_of_week": "0,5"},
        {"minute": 0, "hour": 9, "day_of_month": "1-31", "day_of_week": "*/2"},
        {"minute": "10-40/15", "hour": 23, "day_of_month": [1, 31], "month_of_year": "*/2"},
    ],
    ids=str,
)
def test_a_crontab_is_due_when_celery_says(fields):
    zone, end = ZoneInfo("Asia/Kolkata"), date(2031, 3, 5)
    task, now = (
        make_task(settings={"timezone": zone.key}),
        datetime(2030, 12, 31, 23, 59, tzinfo=zone),
    )
    entry = read_entry({"schedule": crontab(**fields)}, task, {}, pytest.fail)
    celerys, expected = crontab(**fields, nowfun=lambda: now, app=task.app), []
    while (now := now + celerys.remaining_estimate(now)).date() < end:
        expected.append(now.astimezone(UTC))

    app = App("memory://")
    app.schedule("s", harvest, {"source": "a"}, **entry.when)
    days = (date(2031, 1, 1) + timedelta(n) for n in range((end - date(2031, 1, 1)).days))
    due = [each for day in days for each in app.plan(day)["s"]]
    app.close()
    assert expected
    assert [e for e in due if e.isoweekday() in (entry.weekdays or range(8))] == expected


@pytest.mark.parametrize("times", [BaseSchedule(), 0.01])
def test_times_that_no_schedule_has_stay_in_beat(times):
    with pytest.raises(StaysInBeat):
        read_entry({"schedule": times}, make_task(), {}, pytest.fail)
