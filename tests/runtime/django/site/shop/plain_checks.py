"""Tests as Django teams write them, with no set-up. They run in any order."""

import asyncio
import threading
import time
from contextlib import nullcontext, suppress
from datetime import timedelta
from unittest import skipUnless

from asgiref.sync import sync_to_async
from django.db import IntegrityError, connection, transaction
from django.test import SimpleTestCase, TestCase, TransactionTestCase
from jobshape import App, testing
from jobshape.django import database_url

from generated.jobs import harvest, merge_pages, scan_page, translate
from shop.checks import DOCUMENT, names
from shop.jobs import app
from shop.models import Order


def order(on, source="tea", **options):
    return on.enqueue(harvest, {"source": source}, **options)[0].handle


def app_with(handler, **options):
    own = App(database_url())
    own.handler(harvest, **{"max_attempts": 1} | options)(handler)
    return own


class Isolation:
    """Each of these tests fails if the other one's runs, key, pause or clock outlast it."""

    def leave_traces(self, source):
        assert (app.runs().items, app.paused(), names()) == ([], [], [])
        assert not any(app.counts().values())
        handle = order(app, source, idempotency_key="once")
        assert app.get(handle).created_at.timestamp() < time.time() + 3600
        testing.drain(app)
        assert (names(), app.get(handle).status) == ([source], "delivered")
        order(app, "left")
        app.pause(harvest)
        testing.advance_clock(app, timedelta(days=1))

    def test_one(self):
        self.leave_traces("one")

    def test_two(self):
        self.leave_traces("two")


class RolledBackTests(Isolation, TestCase):
    pass


class FlushedTests(Isolation, TransactionTestCase):
    pass


class PartlyFlushedTests(Isolation, TransactionTestCase):
    available_apps = ("shop",)


class RestoredTests(Isolation, TransactionTestCase):
    serialized_rollback = True


class NoDatabaseTests(SimpleTestCase):
    def test_the_queue_is_forbidden_like_the_orm(self):
        with self.assertRaisesRegex((AssertionError, RuntimeError), "not allowed"):
            order(app)


class EnqueueTests(TestCase):
    def test_a_rolled_back_block_leaves_no_job(self):
        with suppress(KeyError), transaction.atomic():
            undone = [order(app, "a", connection=connection), order(app, "b")]
            raise KeyError
        order(app, "kept", connection=connection)
        testing.drain(app)
        assert (names(), [app.get(each) for each in undone]) == (["kept"], [None, None])

    def test_the_queues_statements_are_not_counted_as_the_tests(self):
        with self.assertNumQueries(1):
            order(app)
            testing.drain(app)

    def test_pruning_does_not_commit_the_tests_transaction(self):
        with suppress(KeyError), transaction.atomic():
            order(app)
            testing.drain(app)
            testing.advance_clock(app, timedelta(days=1))
            assert app.prune(timedelta(0)).runs == 1
            raise KeyError
        assert names() == []

    async def test_an_async_test_uses_the_same_transaction(self):
        [queued] = await app.aio.enqueue(harvest, {"source": "tea"})
        assert (await sync_to_async(app.get)(queued.handle)).status == "pending"
        await app.aio.work(until_idle=True)
        assert (await app.aio.wait(queued.handle, 10)).status == "delivered"
        assert (await Order.objects.aget()).name == "tea"

    async def test_an_async_tests_worker_sees_its_rows_with_the_queue_in_memory(self):
        with testing.use_database(app):
            await app.aio.enqueue(harvest, {"source": "tea"})
            await app.aio.work(until_idle=True)
        assert (await Order.objects.aget()).name == "tea"

    def test_another_database_for_the_queue_still_lets_handlers_see_the_tests_rows(self):
        Order.objects.create(name="before")
        seen = []
        own = app_with(lambda job, ctx: seen.append(names()))
        for database in ("memory://", database_url()):
            with testing.use_database(own, database):
                order(own)
                testing.drain(own)
        assert seen == [["before"], ["before"]]


class HandlerTests(TestCase):
    @classmethod
    def setUpTestData(cls):
        Order.objects.create(name="first", number=1)

    def test_children_results_and_follow_ups(self):
        import scans.jobs  # noqa: F401 - Without the Django app, nothing else imports it.

        def fan_out(job, ctx):
            pages = [{"document_id": "first", "page": page} for page in (1, 2, 3)]
            scans = [ctx.enqueue(scan_page, each)[0].handle for each in pages]
            ctx.enqueue(merge_pages, {"document_id": "first"}, after=scans)

        own = app_with(fan_out)
        order(own)
        testing.drain(own)
        testing.drain(app)
        assert names() == ["FIRST FIRST FIRST", "first"]
        assert app.counts()["delivered"] == 5

    @skipUnless(connection.vendor == "postgresql", "SQLite has no such settings")
    def test_the_connections_settings_are_left_as_they_were(self):
        def settings():
            with connection.cursor() as cursor:
                cursor.execute("SELECT name, setting FROM pg_settings")
                return cursor.fetchall()

        before = settings()
        self.test_children_results_and_follow_ups()
        app.summary()
        assert settings() == before
        with connection.cursor() as cursor:  # Constraints are still deferred.
            cursor.execute("CREATE TEMP TABLE once (n int UNIQUE DEFERRABLE INITIALLY DEFERRED)")
            cursor.execute("INSERT INTO once VALUES (1), (1)")
            cursor.execute("DELETE FROM once")

    def test_an_async_handler_sees_the_tests_rows_and_the_queue(self):
        async def handler(job, ctx):
            first, run = await Order.objects.aget(), await own.aio.get(ctx.handle)
            await Order.objects.acreate(name=f"{first.name} {run.status}")
            assert await ctx.publish("key", {}, lambda key, record: None)
            ctx.enqueue(translate, DOCUMENT | {"target_locales": ["fr"]})

        order(own := app_with(handler))
        testing.drain(own)
        testing.drain(app)
        assert names() == ["first", "first running", "fr"]

    def test_a_handler_reads_enqueues_and_publishes_on_the_same_connection(self):
        def handler(job, ctx):
            if ctx.publish("key", {}, lambda key, record: None):
                order(own, "second", connection=connection)
                order(own, "third")
            Order.objects.create(name=f"{job.source} {own.get(ctx.handle).status}")

        order(own := app_with(handler))
        testing.drain(own)
        assert names() == ["first", "second running", "tea running", "third running"]

    def test_a_database_error_is_raised_and_leaves_the_test_able_to_go_on(self):
        own = app_with(lambda job, ctx: Order.objects.create(name="again", number=1))
        handle = order(own)
        with self.assertRaises(IntegrityError):
            testing.drain(own)
        assert (own.get(handle).status, names()) == ("failed", ["first"])

    def test_a_database_error_is_retried_and_another_error_keeps_the_writes_before_it(self):
        def handler(job, ctx):
            Order.objects.create(name=f"try {ctx.attempt}", number=ctx.attempt)
            assert ctx.attempt == 3

        handle = order(own := app_with(handler, max_attempts=3))
        testing.drain(own, raise_errors=False)
        assert (own.get(handle).status, names()) == ("delivered", ["first", "try 2", "try 3"])

    def test_a_swallowed_database_error_does_not_lose_writes_in_silence(self):
        def handler(job, ctx):
            Order.objects.create(name=job.source)
            block = transaction.atomic() if job.source == "careful" else nullcontext()
            with suppress(IntegrityError), block:
                Order.objects.create(name="again", number=1)

        order(own := app_with(handler), "careless")
        with self.assertRaisesRegex(transaction.TransactionManagementError, "atomic"):
            testing.drain(own)
        order(own, "careful")
        testing.drain(own)
        assert names() == ["careful", "first"]

    def test_a_handlers_blocks_may_be_durable_and_its_commit_hooks_run_once(self):
        def handler(job, ctx):
            with transaction.atomic(durable=True):
                transaction.on_commit(lambda: Order.objects.create(name="committed"))

        own = app_with(handler)
        with self.captureOnCommitCallbacks(execute=True):
            order(own)
            testing.drain(own)
        assert names() == ["committed", "first"]

    def test_a_handlers_rollback_undoes_none_of_the_workers_writes(self):
        def handler(job, ctx):
            with suppress(KeyError), transaction.atomic():
                ctx.progress(1, 2)
                threading.Event().wait(0.05)  # The callback's turn would come now.
                raise KeyError

        own, seen = app_with(handler), []
        own.on("delivered", name="audit")(lambda event: seen.append(Order.objects.create().pk))
        own.enqueue_many(harvest, [{"source": each} for each in "abcde"])
        testing.drain(own)
        assert Order.objects.filter(pk__in=seen).count() == len(seen) == 5

    def test_a_handler_may_drain_another_app(self):
        def handler(job, ctx):
            order(inner, "inner")
            testing.drain(inner)
            Order.objects.create(name=f"after {len(names())}")

        own = App(database_url())
        inner = app_with(lambda job, ctx: Order.objects.create(name=job.source) and None)
        own.handler(translate)(handler)
        own.enqueue(translate, DOCUMENT | {"target_locales": ["fr"]})
        testing.drain(own)
        assert names() == ["after 2", "first", "inner"]

    def test_handlers_time_out_and_drain_waits_for_them(self):
        def plain(job, ctx):
            while not ctx.cancelled:
                threading.Event().wait(0.01)
            Order.objects.create(name="late")

        async def on_loop(job, ctx):
            await asyncio.Event().wait()

        for handler in (plain, on_loop):
            handle = order(own := app_with(handler, timeout=timedelta(seconds=0.05)))
            testing.drain(own)
            assert own.get(handle).assignments[0].reason.startswith("TimeoutError")
        assert names() == ["first", "late"]

    def test_async_hooks_and_wrapped_handlers_share_the_handlers_turn(self):
        async def handler(job, ctx):
            await Order.objects.acreate(name="inside")

        own = app_with(lambda job, ctx: handler(job, ctx))

        @own.around
        async def hook(ctx):
            await Order.objects.acreate(name="hook")
            yield

        order(own)
        own.work(until_idle=True)
        assert names() == ["first", "hook", "inside"]


class CallbackTests(TestCase):
    """The App outlasts each test, whose rollback takes the callbacks' registration with it."""

    own = app_with(lambda job, ctx: None)

    @staticmethod
    @own.on("delivered", name="plain")
    def plain(event):
        Order.objects.create(name=f"plain {event.input.source}")

    @staticmethod
    @own.on("delivered", name="async")
    async def on_loop(event):
        await Order.objects.acreate(name=f"async {event.input.source}")

    def are_called(self, source):
        order(self.own, source)
        assert {each.name for each in self.own.callbacks()} == {"plain", "async"}
        testing.drain(self.own)
        assert names() == [f"async {source}", f"plain {source}"]

    def test_one(self):
        self.are_called("one")

    def test_two(self):
        self.are_called("two")


class ScheduleTests(TestCase):
    def test_an_input_function_sees_the_tests_rows(self):
        def if_ordered(due):
            return {"source": "tick"} if Order.objects.exists() else None

        own = app_with(lambda job, ctx: Order.objects.create(name=job.source) and None)
        own.schedule("hourly", harvest, if_ordered, every=timedelta(hours=1))
        Order.objects.create(name="tea")
        testing.drain(own, schedules=True)
        testing.advance_clock(own, timedelta(hours=1))
        testing.drain(own, schedules=True)
        assert names() == ["tea", "tick"]
