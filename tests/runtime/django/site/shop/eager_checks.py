"""Tests that use the fixture, the eager mode and faked clocks, under pytest-django."""

from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import partial

import pytest
import time_machine
from django.db import IntegrityError, connection, transaction
from django.test import TestCase
from freezegun import freeze_time
from jobshape import App, testing
from jobshape.django import database_url

from generated.jobs import harvest
from shop.checks import names
from shop.models import Order
from shop.plain_checks import order

PAST, HOUR = datetime(2020, 1, 1, tzinfo=UTC), timedelta(hours=1)
app, elsewhere = App(database_url()), App("sqlite:///never.db")
queue, eager = testing.fixture(app), testing.fixture(app, eager=True)
in_memory = testing.fixture(elsewhere, eager=True)


@app.handler(harvest, max_attempts=1)
@elsewhere.handler(harvest)
def take_order(job, ctx):
    Order.objects.create(name=job.source)
    if job.source == "parent":
        ctx.enqueue(harvest, {"source": "child"}, expires_at=datetime.now(UTC) + HOUR)
        order(app, "nested", connection=connection)
        transaction.on_commit(partial(order, app, "later"))
    if job.source == "bad":
        Order.objects.create(name=None)


@pytest.mark.parametrize("source", "ab")
def test_the_fixture_gives_an_empty_queue_in_the_tests_transaction(queue, source):
    order(app, source, idempotency_key="once", connection=connection)
    assert names() == []
    testing.drain(app)
    assert names() == [source]


def test_a_queue_in_memory_runs_handlers_on_the_tests_connection(in_memory, db):
    order(elsewhere)
    assert names() == ["tea"]


@pytest.mark.parametrize(
    "is_transactional", [False, pytest.param(True, marks=pytest.mark.django_db(transaction=True))]
)
def test_an_eager_job_runs_at_once_and_is_undone_with_its_block(eager, is_transactional):
    assert connection.in_atomic_block != is_transactional
    with suppress(KeyError), transaction.atomic():
        order(app, "parent", connection=connection)
        assert sorted(names()) == ["child", "later", "nested", "parent"]
        raise KeyError
    order(app, "kept")
    assert (names(), len(app.runs().items)) == (["kept"], 1)


def test_an_eager_error_is_raised_and_leaves_the_transaction_usable(eager):
    with pytest.raises(IntegrityError):
        order(app, "bad", connection=connection)
    order(app, "good")
    assert names() == ["good"]


@pytest.mark.parametrize("freeze", [freeze_time, partial(time_machine.travel, tick=False)])
def test_the_queue_takes_the_tests_time(queue, freeze):
    with freeze(PAST) as clock:
        order(app, "parent")
        order(app, "delayed", run_at=PAST + HOUR, connection=connection)
        late = order(app, "late", run_at=PAST + HOUR, expires_at=PAST + 2 * HOUR)
        testing.drain(app, ignore_delays=False)
        assert sorted(names()) == ["child", "later", "nested", "parent"]
        clock.move_to(PAST + 3 * HOUR)
        testing.drain(app, ignore_delays=False)
    assert ("delayed" in names(), app.get(late).status) == (True, "cancelled")


@freeze_time(PAST)
class EagerTests(TestCase):
    def setUp(self):
        self.enterContext(testing.eager(app))

    def test_a_plain_test_case_may_be_eager_and_frozen(self):
        assert app.get(order(app, "parent")).ended_at == PAST
        assert len(names()) == 4
