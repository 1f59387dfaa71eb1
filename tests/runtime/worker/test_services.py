"""The Service protocol, and a core that works without any feature."""

import math
import sqlite3
import subprocess
import sys
import threading
from dataclasses import replace

import pytest
from jobshape._queue.worker.lease import Lease
from jobshape._queue.worker.services import Service
from sqlalchemy.exc import OperationalError
from support.runs import harvest, reap

WITHOUT_FEATURES = """
import importlib, pkgutil, sys
from datetime import timedelta

sys.modules["jobshape._features"] = None  # Importing it now fails.
import jobshape._queue

for each in pkgutil.walk_packages(jobshape._queue.__path__, "jobshape._queue."):
    importlib.import_module(each.name)

from jobshape import ALL_SCOPES
from jobshape._queue.catalog import Catalog
from jobshape._queue.store import Store
from jobshape._queue.store.queue.prune import prune

store = Store("memory://", Catalog(), {}, [], create_tables=True)
store.setup.ensure([], {})
assert prune(store, None, ALL_SCOPES, timedelta(0), (), dry_run=False).runs == 0
assert store.setup.reset([], store.observers) == 0
"""

ONLY_ALEMBIC = """
import sqlalchemy as sa
from jobshape.alembic import include_object

for name in "runs", "ticks", "ledger_entries":
    assert not include_object(sa.Table(f"jobshape_{name}", sa.MetaData())), name
"""


@pytest.mark.slow
@pytest.mark.parametrize("program", [WITHOUT_FEATURES, ONLY_ALEMBIC], ids=["core", "alembic"])
def test_the_core_needs_no_feature_and_alembic_knows_the_tables_of_all(program):
    subprocess.run([sys.executable, "-c", program], check=True)


class Scripted(Service):
    """Runs each of the given functions in turn, and is then never due again."""

    def __init__(self, *rounds):
        self.rounds = list(rounds)

    def run(self, worker):
        self.rounds.pop(0)()
        self.due_at = 0 if self.rounds else math.inf


def work_with(app, service):
    app.handler(harvest)(lambda job, ctx: None)
    config = app._worker_config(until_idle=True)
    with app._worker(replace(config, services=[service])) as worker:
        worker.run()


def test_an_idle_worker_waits_for_a_service_and_repeats_it_after_an_outage(memory):
    def meet_an_outage():
        locked = sqlite3.OperationalError("database is locked")
        locked.sqlite_errorcode = sqlite3.SQLITE_BUSY
        raise OperationalError("", None, locked)

    done = []
    work_with(memory, Scripted(meet_an_outage, lambda: done.append(True)))
    assert done == [True]


def test_any_other_error_in_a_service_stops_the_worker(memory):
    with pytest.raises(ZeroDivisionError):
        work_with(memory, Scripted(lambda: 1 / 0))
    assert memory.workers() == []


def test_callbacks_run_while_a_worker_drains_its_very_first_claims(memory, monkeypatch):
    def exchange_then_stop(*arguments):
        monkeypatch.undo()
        memory.stop()
        return Lease.exchange(*arguments)

    called, answers = threading.Event(), []
    memory.on("queued", name="audit")(lambda event: called.set())
    memory.handler(harvest)(lambda job, ctx: answers.append(called.wait(10)))
    reap(memory)
    monkeypatch.setattr(Lease, "exchange", exchange_then_stop)
    memory.work()
    assert answers == [True]
