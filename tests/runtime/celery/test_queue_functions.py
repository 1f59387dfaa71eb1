"""A function of the input chooses the queue of every message of a run, whoever sends it."""

import base64
import json
import sys

import pytest
from jobshape.celery import _broker, attach
from jobshape.celery._broker import Broker
from jobshape.testing import advance_clock
from kombu import Queue
from sqlalchemy.orm import Session
from support.projects import closed
from support.runs import HOUR, SECRET, UPLOAD, ask, eventually, working

from generated.jobs import harvest, ingest, translate


def by_source(job):
    return None if job.source == "any" else job.source


def queued(broker):
    """The handles in each queue, sorted."""

    def handles(key):
        bodies = (json.loads(each)["body"] for each in broker.lrange(key, 0, -1))
        return sorted(json.loads(base64.b64decode(body))[0][0] for body in bodies)

    return {key.decode(): handles(key) for key in broker.scan_iter(_type="list")}


def enqueue(app, source, **options):
    return app.enqueue(harvest, {"source": source}, **options)[0].handle


def resend(app, sweep):
    advance_clock(app, HOUR)
    sweep.resend_lost(app._store, app._catalog.all_digests())


def test_each_input_chooses_its_queue(open_app, celery, broker):
    attach(celery, app := open_app(), queues={harvest: by_source, translate: "slow"})
    expected = {"eu": [enqueue(app, "eu")], "us": [enqueue(app, "us")]}
    expected |= {"celery": [enqueue(app, "any")], "slow": [ask(app, "de")]}
    assert queued(broker) == expected


def test_the_sweep_chooses_for_delayed_runs_and_those_of_a_transaction(open_app, celery, broker):
    app = open_app()
    delayed = enqueue(app, "eu", debounce=HOUR)
    with Session(app.engine) as session, session.begin():
        joined = enqueue(app, "us", connection=session)
    advance_clock(app, HOUR)
    Broker(celery, app._catalog, {"harvest": by_source}, HOUR).send_due(app._store)
    assert queued(broker) == {"eu": [delayed], "us": [joined]}


def test_retries_children_and_follow_ups_go_to_their_own_queues(open_app, celery, broker):
    app = open_app()
    sweep = Broker(celery, app._catalog, {"harvest": by_source}, HOUR)

    @app.handler(harvest, backoff=HOUR, max_backoff=HOUR)
    def handler(job, ctx):
        if job.source == "parent":
            ctx.enqueue(harvest, {"source": "child"}, debounce=HOUR)
        elif ctx.attempt == 1:
            raise OSError

    parent, retried = enqueue(app, "parent"), enqueue(app, "retried")
    follower = enqueue(app, "follower", after=parent, debounce=HOUR)
    with working(app):
        app.wait(parent, 60)
        eventually(lambda: app.get(retried).assignments[0].reason)
    advance_clock(app, 2 * HOUR)
    sweep.send_due(app._store)
    found = queued(broker)
    assert len(found.pop("child")) == 1
    assert found == {"retried": [retried], "follower": [follower]}


def test_only_the_queue_that_lost_messages_gets_them_again(open_app, celery, broker, monkeypatch):
    monkeypatch.setattr(_broker, "MESSAGE_BATCH", 2)
    monkeypatch.setattr(_broker.sql, "MESSAGE_BATCH", 2)
    attach(celery, app := open_app(), queues={harvest: by_source, translate: "eu"})
    for source in ["us", "eu", "any"] * 5:
        enqueue(app, source)
    ask(app, "de")
    expected, asked = queued(broker), []
    queues = {"harvest": lambda job: asked.append(job) or by_source(job), "translate": "eu"}
    sweep = Broker(celery, app._catalog, queues, HOUR)
    resend(app, sweep)
    assert queued(broker) == expected
    for lost in (["eu"], ["us", "celery"]):
        broker.delete(*lost)
        resend(app, sweep)
        assert queued(broker) == expected
    assert len(asked) == 15  # A backlog's inputs are read once.


def leaks(job):
    raise LookupError(f"no queue for {SECRET}")


@pytest.mark.parametrize(
    ("choose", "said"),
    [
        (leaks, "LookupError: no queue for"),
        (lambda job: sys.exit(), "SystemExit"),
        (lambda job: 7, "of type int"),
        (lambda job: "undeclared", "QueueNotFound"),
    ],
)
def test_a_run_goes_to_the_default_queue_if_its_function_fails(
    open_app, celery, broker, caplog, choose, said
):
    celery.conf.update(task_queues=[Queue("celery")], task_create_missing_queues=False)
    attach(celery, app := open_app(), queues={ingest: choose})
    [run] = app.enqueue(ingest, UPLOAD)
    assert queued(broker) == {"celery": [run.handle]}
    assert said in caplog.text and SECRET not in caplog.text
    sweep = Broker(celery, app._catalog, {"ingest": choose}, HOUR)
    resend(app, sweep)
    assert queued(broker) == {"celery": [run.handle]}
    broker.flushall()
    resend(app, sweep)
    assert queued(broker) == {"celery": [run.handle]}


def test_the_function_gets_an_older_input_in_the_current_version(open_app, celery, broker, project):
    first = project.release(closed({"place": {"type": "string"}}, "place"))
    [run] = open_app().enqueue(first, {"place": "eu"})
    second = project.release(closed({"region": {"type": "string"}}, "region"), version=2)
    app = open_app()
    app.upgrade(second, from_version=1)(lambda old: {"region": old["place"]})
    Broker(celery, app._catalog, {"job": lambda job: job.region}, HOUR).send_due(app._store)
    assert queued(broker) == {"eu": [run.handle]}


def test_a_table_that_cannot_be_read_holds_up_no_other_job(open_app, celery, broker, caplog):
    app = open_app()
    broken, sound = ask(app, "de"), enqueue(app, "eu")
    with app.engine.begin() as connection:
        connection.exec_driver_sql(f"ALTER TABLE {translate.storage.table.name} RENAME TO gone")
    queues = {"harvest": by_source, "translate": lambda job: "slow"}
    Broker(celery, app._catalog, queues, HOUR).send_due(app._store)
    assert queued(broker) == {"celery": [broken], "eu": [sound]}
    assert "jobshape migrate" in caplog.text


async def awaits(job):
    return "eu"


@pytest.mark.parametrize("choose", [awaits, lambda: "eu"])
def test_a_function_that_cannot_choose_is_refused(open_app, celery, choose):
    with pytest.raises(TypeError, match="input"):
        attach(celery, open_app(), queues={harvest: choose})
