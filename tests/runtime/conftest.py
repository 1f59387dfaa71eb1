"""One contract, held on each kind of database."""

import math
import time
from contextlib import ExitStack, closing
from functools import cache

import pytest
import sqlalchemy as sa
from jobshape import App
from jobshape._queue.store.query import news
from jobshape._queue.worker.attempts import RunningAttempt
from support.counting import check_counts
from support.databases import empty_postgres
from support.servers import redis_url, through_pgbouncer
from support.through_celery import CeleryApp, Fleet

# The modules whose `app` tests are also held through Celery and through PgBouncer.
CONTRACT = {
    "test_lifecycle",
    "test_coalescing",
    "test_control",
    "test_corrected_retries",
    "test_failures",
    "test_follow_ups",
    "test_limits_and_turns",
    "test_worker",
    "test_callbacks",
    "test_callback_retries",
    "test_stalls",
    "test_ledger",
    "test_tracing",
    "test_results",
    "test_hooks",
    "test_pipelines",
    "test_steering",
}


def pytest_generate_tests(metafunc):
    if "backend" in metafunc.fixturenames:
        kinds = ["memory", "sqlite", "postgresql"]
        if metafunc.module.__name__ in CONTRACT:
            is_own = metafunc.definition.get_closest_marker("built_in_worker")
            kinds += ["pgbouncer"] if is_own else ["pgbouncer", "celery"]
        metafunc.parametrize("backend", kinds)


@pytest.fixture(scope="session")
def redis():
    with redis_url() as url:
        yield url


@pytest.fixture(scope="module")
def fleet(redis):
    with Fleet(redis).running() as running:
        yield running


@pytest.fixture
def url_of(request, tmp_path):
    def url(kind):
        if kind in ("memory", "sqlite"):
            return "memory://" if kind == "memory" else f"sqlite:///{tmp_path}/jobs.db"
        found = stack.enter_context(empty_postgres(request.getfixturevalue("postgres"))).url
        if kind == "pgbouncer":
            found = stack.enter_context(through_pgbouncer(found))
        return found.render_as_string(hide_password=False)

    with ExitStack() as stack:
        yield url


@pytest.fixture
def app(request, backend, url_of):
    is_celery = backend == "celery"
    made = (
        CeleryApp(url_of(backend), request.getfixturevalue("fleet"))
        if is_celery
        else App(url_of(backend))
    )
    yield made
    with closing(made):
        if sa.inspect(made.engine).has_table("jobshape_counts"):
            check_counts(made)


@pytest.fixture
def memory():
    app = App("memory://")
    yield app
    app.close()


@pytest.fixture(params=["sqlite", "postgresql"])
def url(request, url_of):
    """Of a database that several Apps or processes can share."""
    return url_of(request.param)


@pytest.fixture
def open_app(url):
    apps = []

    def opened(**options):
        apps.append(App(url, **options))
        return apps[-1]

    yield opened
    for each in apps:
        each.close()


@pytest.fixture
def start_timeout(monkeypatch):
    """Hold back each attempt's timeout until its handler calls `start_timeout(ctx)`.

    Otherwise a short timeout could pass before the handler has reached the place where it hangs.
    """
    begin, attempts = RunningAttempt.begin, {}

    def begin_without_timeout(attempt, now):
        call = begin(attempt, now)
        attempts[id(attempt._context)], attempt._times_out = attempt, math.inf
        return call

    monkeypatch.setattr(RunningAttempt, "begin", begin_without_timeout)
    return lambda ctx: begin(attempts[id(ctx)], time.monotonic())


@pytest.fixture
def quick_renewals(monkeypatch):
    """Have workers renew their leases, and look for expired ones, every 50 ms."""
    monkeypatch.setattr("jobshape._queue.worker.lease._MOST_SECONDS_BETWEEN_RENEWALS", 0.05)


@pytest.fixture
def two_events_at_a_time(monkeypatch):
    """Limit news to two events of a run. The cached SQL holds that limit, so it is replaced too."""
    monkeypatch.setattr(news, "MOST_EVENTS", 2)
    monkeypatch.setattr(news, "_statements", cache(news._statements.__wrapped__))


@pytest.fixture
def job_of(project):
    def generate(schema, **options):
        project.generate(job={**schema, "x-job": options})
        return project.module("jobs").job

    return generate
