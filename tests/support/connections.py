"""Apps on a URL or on an Engine of the test's own, closed when the test ends."""

from contextlib import ExitStack

import sqlalchemy as sa
from jobshape import App


class Opener(ExitStack):
    def engine(self, url, **options):
        engine = sa.create_engine(url, **options)
        self.callback(engine.dispose)
        return engine

    def app(self, database, given="url", **options):
        app = App(self.engine(database) if given == "engine" else database, **options)
        self.callback(app.close)
        return app


def count_sessions(engine, name, condition="true"):
    """Count the PostgreSQL sessions that have this `application_name` and meet a condition."""
    named = f"application_name = '{name}'"
    return scalar(engine, f"SELECT count(*) FROM pg_stat_activity WHERE {named} AND {condition}")


def is_listening(engine, name):
    """Return whether the worker with this `application_name` would now receive a NOTIFY."""
    return count_sessions(engine, name, "state = 'idle' AND query ~ '^LISTEN'") > 0


def watch_for_a_blocked_writer(holder):
    """Return a function that tells whether a later user of an Engine needs a connection's lock."""
    engine = holder.engine
    if engine.name == "postgresql":
        pid = holder.exec_driver_sql("SELECT pg_backend_pid()").scalar()
        blocked = f"SELECT count(*) FROM pg_stat_activity WHERE {pid} = ANY(pg_blocking_pids(pid))"
        return lambda: scalar(engine, blocked) > 0
    begun = []  # SQLite traces a statement before it waits for the lock.
    sa.event.listen(engine, "checkout", lambda driver, *_: driver.set_trace_callback(begun.append))
    return lambda: "BEGIN IMMEDIATE" in begun


def scalar(engine, sql):
    with engine.begin() as connection:
        return connection.exec_driver_sql(sql).scalar()
