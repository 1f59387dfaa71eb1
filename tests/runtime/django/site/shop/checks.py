"""Tests in which the App has connections of its own, as it has in production."""

import sqlite3
import threading
import traceback
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from unittest import skipUnless

from asgiref.sync import async_to_sync
from django.db import DatabaseError, IntegrityError, connection, connections, transaction
from django.test import TransactionTestCase
from jobshape import ALL_SCOPES, App, is_outage, testing
from jobshape.django import database_url

from generated.jobs import harvest, ingest, translate
from shop.jobs import app, drop_connection
from shop.models import Order

DOCUMENT = {"collection": "orders", "document_id": "1", "source_locale": "en"}


def order(source, **options):
    options = {"connection": connection} | options
    return app.enqueue(harvest, {"source": source}, **options)[0].handle


def names():
    return sorted(Order.objects.values_list("name", flat=True))


class JobTests(TransactionTestCase):
    def setUp(self):
        self.enterContext(testing.use_database(app, database_url()))
        self.addCleanup(app.cancel, scope=ALL_SCOPES, status="pending")
        app.migrate()

    def test_a_run_commits_and_rolls_back_with_djangos_transaction(self):
        with transaction.atomic():
            kept = order("kept")
            with suppress(KeyError), transaction.atomic():
                undone = order("savepoint")
                raise KeyError
            order("later", connection=connections["default"])
            assert app.get(kept) is None
        with suppress(KeyError), transaction.atomic():
            Order.objects.create(name="never")
            rolled_back = order("whole")
            raise KeyError
        assert (app.get(undone), app.get(rolled_back)) == (None, None)
        testing.drain(app)
        assert names() == ["kept", "later"]

    def test_outside_atomic_a_run_is_stored_at_once(self):
        assert app.get(order("now")).status == "pending"
        assert connection.get_autocommit()

    def test_requests_that_read_stored_runs_work_and_leave_the_connection_as_it_was(self):
        later = datetime.now(UTC) + timedelta(days=1)
        options = {"connection": connection, "run_at": later}
        with transaction.atomic():
            [first] = app.enqueue(translate, DOCUMENT | {"target_locales": ["it"]}, **options)
            [second] = app.enqueue(translate, DOCUMENT | {"target_locales": ["es"]}, **options)
            assert order("a", idempotency_key="k") == order("a", idempotency_key="k")
            with self.assertRaises(ValueError):
                order("b", idempotency_key="k")
            Order.objects.create(name="Abc")
        assert (second.handle, second.disposition) == (first.handle, "appended")
        assert app.get(first.handle).run_at == later
        assert Order.objects.filter(name__iregex="^a").count() == 1

    def test_aio_joins_the_transaction_of_the_orms_thread(self):
        with transaction.atomic():
            [each] = async_to_sync(app.aio.enqueue)(harvest, {"source": "a"}, connection=connection)
            transaction.set_rollback(True)
        assert app.get(each.handle) is None

    def test_a_connection_to_another_database_is_refused(self):
        with self.assertRaisesRegex(ValueError, "the App's database is"):
            App("memory://").enqueue(harvest, {"source": "a"}, connection=connection)

    def test_an_error_on_djangos_connection_is_djangos_and_shows_no_secret(self):
        given = testing.example(ingest, token="hunter2-hunter2")
        app.enqueue(ingest, testing.example(ingest))
        refusal = {
            "postgresql": "ALTER TABLE ingest_v1 ADD CHECK (token IS NULL)",
            "sqlite": "CREATE TRIGGER no BEFORE INSERT ON ingest_v1"
            " BEGIN SELECT RAISE(ABORT, 'no'); END",
        }
        with transaction.atomic(), connection.cursor() as cursor:
            cursor.execute(refusal[connection.vendor])
            with self.assertRaises(IntegrityError) as caught:
                app.enqueue(ingest, given, connection=connection)
            assert names() == []  # The transaction can go on.
            transaction.set_rollback(True)
        assert "hunter2" not in "".join(traceback.format_exception(caught.exception))
        assert not is_outage(caught.exception)

    @skipUnless(connection.vendor == "postgresql", "SQLite has no connection to lose")
    def test_a_lost_connection_raises_djangos_error_which_is_an_outage(self):
        self.addCleanup(connection.close)
        order("first")
        with self.assertRaises(DatabaseError) as caught, transaction.atomic():
            connection.cursor().execute(
                "CREATE FUNCTION die() RETURNS trigger LANGUAGE plpgsql AS"
                " 'BEGIN PERFORM pg_terminate_backend(pg_backend_pid()); RETURN NEW; END';"
                " CREATE TRIGGER die BEFORE INSERT ON harvest_v1"
                " FOR EACH ROW EXECUTE FUNCTION die()"
            )
            order("a")
        assert is_outage(caught.exception)

    def test_an_atomic_hook_covers_plain_and_async_handlers(self):
        own = App(database_url())
        self.enterContext(testing.use_database(own, database_url()))
        own.around(lambda ctx: transaction.atomic())

        @own.handler(harvest, max_attempts=1)
        def plain(job, ctx):
            assert Order.objects.create(name=job.source).name == "kept"

        @own.handler(translate, max_attempts=1)
        async def on_loop(job, ctx):
            assert (await Order.objects.acreate(name=ctx.target)).name == "fr"

        own.enqueue_many(harvest, [{"source": "undone"}, {"source": "kept"}])
        own.enqueue(translate, DOCUMENT | {"target_locales": ["de", "fr"]})
        testing.drain(own, raise_errors=False)
        assert names() == ["fr", "kept"]

    @skipUnless(connection.vendor == "sqlite", "only SQLite has one write lock")
    def test_an_enqueue_waits_for_another_writer(self):
        other = sqlite3.connect(connection.settings_dict["NAME"], check_same_thread=False)
        self.addCleanup(other.close)
        order("first")
        other.execute("INSERT INTO shop_order (name) VALUES ('other')")
        threading.Timer(0.3, other.commit).start()
        assert app.get(order("second"))

    @skipUnless(connection.vendor == "postgresql", "SQLite has no connection to lose")
    def test_a_dropped_connection_fails_only_its_own_attempt_or_callback(self):
        own = App(database_url())
        self.enterContext(testing.use_database(own, database_url()))
        for job in (harvest, translate):
            own.handler(job, max_attempts=1)(app._registry.handlers[job.name].function)
        drops = [drop_connection]

        @own.on("delivered", name="audit")
        def audit(event):
            if drops:
                drops.pop()()
            Order.objects.create(name="seen")

        own.enqueue_many(harvest, [{"source": "drop"}, {"source": "a"}, {"source": "b"}])
        own.enqueue(translate, DOCUMENT | {"target_locales": ["de", "fr"]})
        testing.drain(own, raise_errors=False)
        assert names() == ["a", "b", "fr", "seen", "seen", "seen"]
