"""Celery as the engine, with a real Redis and real `celery worker` processes."""

import base64
import json
import os
import signal
import threading
from datetime import timedelta
from pathlib import Path

import pytest
from celery import Celery
from jobshape import App
from jobshape.celery import attach
from jobshape.celery._broker import Broker
from jobshape.celery._engine import Engine
from jobshape.testing import advance_clock, use_database
from redis import Redis
from sqlalchemy.orm import Session
from support.databases import free_port
from support.processes import processes
from support.runs import HOUR, SECRET, UPLOAD, ask, eventually, kinds, reap
from support.servers import redis_url

from generated.jobs import harvest, ingest, translate


@pytest.fixture
def producer(open_app, celery):
    app = open_app()
    attach(celery, app, queues={ingest: "slow"})
    return app


def sent(broker, queue="celery"):
    """The arguments of each message, oldest first."""
    bodies = (json.loads(each)["body"] for each in reversed(broker.lrange(queue, 0, -1)))
    return [argument for body in bodies for argument in json.loads(base64.b64decode(body))[0]]


def test_a_message_is_only_a_handle_and_goes_to_its_jobs_queue(producer, broker):
    [upload], other = producer.enqueue(ingest, UPLOAD), reap(producer)
    assert (sent(broker, "slow"), sent(broker)) == ([upload.handle], [other])
    assert SECRET[:7].encode() not in broker.lindex("slow", 0)


def test_nothing_is_sent_before_a_commit_or_before_it_is_due_nor_twice(producer, broker, celery):
    sweep = Broker(celery, producer._catalog, {}, HOUR)
    delayed, first = reap(producer, debounce=HOUR), ask(producer, "de")
    assert ask(producer, "de") == first
    with Session(producer.engine) as session:
        joined = reap(producer, connection=session)
        sweep.send_due(producer._store)
        assert sent(broker) == [first]
        session.commit()
    sweep.send_due(producer._store)
    advance_clock(producer, HOUR)
    sweep.send_due(producer._store)
    assert sent(broker) == [first, joined, delayed]


def test_lost_messages_are_sent_again_but_a_backlog_is_not(producer, broker, celery):
    sweep, digests = Broker(celery, producer._catalog, {}, HOUR), harvest.digests
    handles = [each.handle for [each] in producer.enqueue_many(harvest, [{"source": "a"}] * 1200)]
    for hours, length in ((0, 1200), (1, 1200), (5, 1210)):
        advance_clock(producer, hours * HOUR)
        sweep.resend_lost(producer._store, digests)
        assert broker.llen("celery") == length

    broker.flushall()
    advance_clock(producer, HOUR)
    sweep.resend_lost(producer._store, digests)
    assert sorted(sent(broker)) == sorted(handles)


def test_an_enqueue_succeeds_while_the_broker_is_away(open_app, caplog):
    app, port = open_app(), free_port()
    with Celery(broker=f"redis://127.0.0.1:{port}/0", set_as_current=False) as celery:
        attach(celery, app)
        handles = [reap(app), reap(app)]
        assert caplog.text.count("could not be sent to the broker") == 1
        with redis_url(port) as back, Redis.from_url(back) as broker:
            Broker(celery, app._catalog, {}, HOUR).send_due(app._store)
            assert sent(broker) == handles


def test_an_enqueue_succeeds_while_the_broker_is_silent(open_app, caplog):
    app = open_app()
    with (
        redis_url() as url,
        Redis.from_url(url) as broker,
        Celery(broker=url, set_as_current=False) as celery,
    ):
        attach(celery, app)
        reap(app)
        os.kill(broker.info()["process_id"], signal.SIGSTOP)
        assert app.get(reap(app)).status == "pending"
    assert "could not be sent to the broker" in caplog.text


def test_a_queue_that_celery_refuses_holds_up_no_other(producer, celery, broker, caplog):
    celery.conf.task_create_missing_queues = False
    producer.enqueue(ingest, UPLOAD)
    assert [reap(producer)] == sent(broker)
    assert "Runs of ingest could not be sent" in caplog.text


def test_a_run_that_a_caller_has_locked_gives_up_its_task(open_app, celery):
    app = open_app()
    app.handler(translate)(lambda job, ctx: None)
    engine = Engine(celery, app, Broker(celery, app._catalog, {}, HOUR))
    handle = ask(app, "de")
    with app.engine.begin() as connection:
        ask(app, "fr", connection=connection)
        engine.run(handle)
    assert app.get(handle).status == "pending"
    engine.stop()


def test_a_task_sends_the_next_target_at_once_and_nothing_for_an_ended_run(
    open_app, celery, broker, monkeypatch
):
    app, looked_for = open_app(), []
    app.handler(translate)(lambda job, ctx: None)
    handle = ask(app, "de", "fr")
    engine = Engine(celery, app, Broker(celery, app._catalog, {}, HOUR))
    engine.run(handle)
    assert sent(broker) == [handle]

    monkeypatch.setattr(
        engine.broker, "announce", lambda store, handles: looked_for.extend(handles)
    )
    engine.run(handle)
    engine.stop()
    assert (app.get(handle).status, looked_for) == ("delivered", [])


def test_a_thread_that_has_timed_out_gives_up_its_task(open_app, celery):
    app, release = open_app(), threading.Event()
    app.handler(harvest, timeout=timedelta(0), max_attempts=1)(lambda job, ctx: release.wait(30))
    engine = Engine(celery, app, Broker(celery, app._catalog, {}, HOUR))
    handle = reap(app)
    task = threading.Thread(target=engine.run, args=[handle])
    task.start()
    assert app.wait(handle, 30).status == "failed"
    task.join(20)
    assert not task.is_alive()
    release.set()
    engine.stop()


def test_a_test_database_sends_nothing(producer, broker, tmp_path):
    with use_database(producer, f"sqlite:///{tmp_path}/test.db"):
        reap(producer)
    assert sent(broker) == []


def test_attaching_keeps_the_hosts_own_and_twice_does_nothing(open_app, celery):
    @celery.task(name="theirs", shared=False)
    def theirs(): ...

    entries = {"theirs": {"task": "theirs", "schedule": 60}}
    celery.conf.beat_schedule, app = dict(entries), open_app()
    for _ in range(2):
        attach(celery, app, queues={translate: "slow"})
    own = sorted(name for name in celery.tasks if not name.startswith("celery."))
    assert (own, celery.conf.beat_schedule) == (["jobshape.run", "theirs"], entries)
    with pytest.raises(ValueError, match="one set of options"):
        attach(celery, app)
    with pytest.raises(ValueError, match="'translat', which is not"):
        attach(Celery(set_as_current=False), App(app.engine), queues={"translat": "slow"})


TASKS = """
import os, signal, time
from datetime import timedelta
from celery import Celery
from jobshape import App
from jobshape.celery import attach
from generated.jobs import harvest, ingest, translate

app = App(lease=timedelta(seconds=float(os.environ.get("LEASE", "30"))))
celery = Celery(broker=os.environ["BROKER"], backend=os.environ["BROKER"])
celery.conf.worker_redirect_stdouts = False
attach(celery, app, queues={ingest: "slow"}, resend_after=timedelta(seconds=1))

@celery.task(name="theirs")
def theirs():
    return "still here"

@app.handler(translate, backoff=timedelta(milliseconds=10))
async def translate_it(job, ctx):
    assert (ctx.target, ctx.attempt) != ("de", 1)

@app.handler(harvest, max_crashes=2)
def harvest_it(job, ctx):
    if job.source == "poison":
        os.kill(os.getpid(), signal.SIGKILL)
    while job.source == "long" and not os.path.exists("finish"):
        time.sleep(0.01)

@app.handler(ingest, timeout=timedelta(milliseconds=20), backoff=timedelta(0), max_attempts=25)
def hang(job, ctx):
    print("hung", os.getpid(), flush=True)
    time.sleep(3600)

app.on("delivered", name="heard")(lambda event: print(event.handle, os.getpid(), flush=True))
app.schedule("s", harvest, {"source": "tick"}, every=timedelta(seconds=0.5), scope="ticks")
"""


@pytest.mark.parametrize("pool", ["prefork", "threads", "solo"])
def test_real_workers_run_jobs_schedules_callbacks_and_the_hosts_tasks(
    pool, producer, celery, broker, redis, url, tmp_path
):
    (tmp_path / "tasks.py").write_text(TASKS)
    handle, [slow] = ask(producer, "de", "fr"), producer.enqueue(ingest, UPLOAD)
    for junk in (handle, "0" * 32, None):
        celery.send_task("jobshape.run", [junk], ignore_result=True)
    with processes(tmp_path, url, BROKER=redis) as group:
        worker = group.celery("tasks:celery", "--pool", pool, "--concurrency", "2")
        assert producer.wait(handle, 60).status == "delivered"
        theirs = celery.send_task("theirs", ignore_result=True)
        eventually(lambda: producer.counts(scope="ticks")["delivered"] >= 2)
        eventually(lambda: sum(handle in each for each in group.lines("*.out")) == 2)
        assert producer.get(slow.handle).status == "pending"
        eventually(lambda: f"theirs[{theirs.id}] succeeded" in "".join(group.lines("*.log")))
        worker.terminate()
        assert worker.wait(60) == 0
    assert kinds(producer, handle, "de") == [
        "queued",
        "started",
        "retrying",
        "started",
        "delivered",
    ]
    assert [key for key in broker.keys("celery-task-meta-*") if theirs.id.encode() not in key] == []


def test_a_job_that_kills_its_child_fails_and_a_killed_sweep_starts_again(
    producer, redis, url, tmp_path
):
    (tmp_path / "tasks.py").write_text(TASKS)
    with processes(tmp_path, url, BROKER=redis, LEASE="1") as group:
        node = group.celery("tasks:celery", "--concurrency", "2")
        [sweeper] = {line.split()[1] for line in eventually(lambda: group.lines("*.out"), 60)}
        os.kill(int(sweeper), signal.SIGKILL)
        poison = reap(producer, "poison")
        assert producer.wait(poison, 90).status == "failed"
        after = reap(producer, debounce=timedelta(seconds=0.1))
        [heard] = eventually(lambda: [each for each in group.lines("*.out") if after in each])
        node.kill()  # The sweep must not outlive it.
        eventually(lambda: not Path("/proc", heard.split()[1]).exists())
    assert kinds(producer, poison) == ["queued", "started", "crashed", "started", "failed"]


def test_a_child_with_too_many_hung_threads_is_replaced(producer, redis, url, tmp_path):
    (tmp_path / "tasks.py").write_text(TASKS)
    [hung] = producer.enqueue(ingest, UPLOAD)
    with processes(tmp_path, url, BROKER=redis) as group:
        group.celery("tasks:celery", "--concurrency", "1", "-Q", "celery,slow")
        assert producer.wait(hung.handle, 90).status == "failed"
        assert producer.wait(ask(producer, "fr"), 60).status == "delivered"
    assert len({line for line in group.lines("*.out") if line.startswith("hung")}) == 2
    assert "crashed" not in kinds(producer, hung.handle)


@pytest.mark.parametrize("pool", ["solo", "threads"])
def test_a_pool_without_children_goes_on_beside_its_hung_threads(
    pool, producer, redis, url, tmp_path
):
    (tmp_path / "tasks.py").write_text(TASKS)
    with processes(tmp_path, url, BROKER=redis) as group:
        node = group.celery("tasks:celery", "--pool", pool, "-c", "3", "-Q", "celery,slow")
        beside = reap(producer, "long" if pool == "threads" else "short")
        eventually(lambda: "started" in kinds(producer, beside), 60)
        [hung] = producer.enqueue(ingest, UPLOAD)
        eventually(lambda: producer.get(hung.handle).ended_at or node.poll() is not None, 90)
        assert node.poll() is None
        (tmp_path / "finish").touch()
        assert producer.wait(beside, 60).status == "delivered"
    assert kinds(producer, beside) == ["queued", "started", "delivered"]
    assert [line for line in group.lines("*.out") if "hung" in line] == [f"hung {node.pid}"] * 25
