"""Sessions, handlers and an App for the tests of the archive."""

import os
import sys
import time
import uuid
from datetime import timedelta

from cassandra.cluster import EXEC_PROFILE_DEFAULT, Cluster, ExecutionProfile
from cassandra.policies import ConstantReconnectionPolicy, RoundRobinPolicy
from cassandra.query import dict_factory
from jobshape import ALL_SCOPES, App, Degraded
from jobshape.cassandra import archive

from generated.jobs import harvest, ingest, translate
from support.runs import ask, eventually, reap

RESULT = {
    "big": -(10**40),
    "text": "nul \0 é 日本 😀 @'\"",
    "nested": [{"a": [1.5, None, True]}, {}],
}


def connect(address, **options):
    """Return a Session whose defaults, dict rows and LOCAL_ONE, do not suit the archive."""
    host, _, port = address.partition(":")
    profile = ExecutionProfile(load_balancing_policy=RoundRobinPolicy(), row_factory=dict_factory)
    return Cluster(
        [host],
        port=int(port or 9042),
        protocol_version=4,
        execution_profiles={EXEC_PROFILE_DEFAULT: profile},
        reconnection_policy=ConstantReconnectionPolicy(0.5, None),
        connect_timeout=30,
        control_connection_timeout=30,
        **options,
    ).connect()


def create_keyspace(session):
    name = f"Test_{uuid.uuid4().hex}"
    replication = "{'class': 'SimpleStrategy', 'replication_factor': 1}"
    session.execute(f'CREATE KEYSPACE "{name}" WITH replication = {replication}', timeout=60)
    return name


def register_handlers(app):
    @app.handler(translate, backoff=timedelta(0), max_attempts=2)
    def translate_some(job, ctx):
        ctx.progress(1, total=3, message="half é")
        if ctx.target == "fr" or (ctx.target == "es" and ctx.attempt == 1):
            raise RuntimeError("no glossary \0 é")
        ctx.set_result(RESULT)

    @app.handler(ingest)
    def leak(job, ctx):
        ctx.progress(1, message=f"using {job.token}")
        ctx.set_result({"echo": job.token})
        return Degraded(f"no access with {job.token}")

    @app.handler(harvest)
    def wait_if_slow(job, ctx):
        ctx.progress(2, total=5)
        while job.source == "slow":
            ctx.raise_if_cancelled()
            time.sleep(0.01)

    return app


def is_caught_up(app):
    return not any(each.waiting for each in app.callbacks())


def prune(app):
    return app.prune(timedelta(0), scope=ALL_SCOPES)


def app_from_environment():
    app = register_handlers(App())
    address, keyspace = os.environ["ARCHIVE"].split("/")
    archive(app, lambda: connect(address), keyspace=keyspace)
    return app


if __name__ == "__main__":  # Ends with one run finished and one unfinished, in the way asked for.
    app = app_from_environment()
    print(ask(app, "de"))
    app.work(until_idle=True)
    print(reap(app, "slow"), flush=True)
    if sys.argv[1] == "hang":
        eventually(lambda: is_caught_up(app))
        app.work()
