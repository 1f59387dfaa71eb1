"""Follow-ups that ask for their predecessors at the same time share one read."""

import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
import sqlalchemy as sa
from jobshape import Degraded
from jobshape._queue.store import Predecessors
from jobshape._queue.store.query import predecessors
from jobshape._queue.worker.related import PredecessorReader
from support.projects import closed
from support.runs import eventually, reap

from generated.jobs import harvest


def read_from(store, handles):
    return store.read_inputs(predecessors.read, handles)


def ask_during_a_read(app, handles, read=read_from):
    """Ask for each handle's predecessors while an earlier read is under way.

    Returns the futures, and the handles that each later call of `read` was given.
    """
    is_reading, may_end, calls = threading.Event(), threading.Event(), []

    def held_up(work, asked):
        if is_reading.is_set():
            calls.append(sorted(asked))
            return read(app._store, asked)
        is_reading.set()
        assert may_end.wait(60)
        return [Predecessors([], [])]

    reader = PredecessorReader(SimpleNamespace(read_inputs=held_up))
    with ThreadPoolExecutor(len(handles) + 1) as threads:
        threads.submit(reader.read, "earlier")
        assert is_reading.wait(60)
        futures = [threads.submit(reader.read, each) for each in handles]
        eventually(lambda: len(reader._asked) == len(handles))
        may_end.set()
    return futures, calls


def test_each_follow_up_gets_its_own_predecessors_from_a_shared_read(app):
    app.handler(harvest)(lambda job, ctx: ctx.set_result([job.source]))
    a, b = reap(app, "a"), reap(app, "b")
    app.work(until_idle=True)
    wanted = [[a, b], [b, a], [], [b]]
    handles = [reap(app, after=each) for each in wanted]
    handles.append(handles[-1])  # An attempt that timed out may still be asking.

    futures, calls = ask_during_a_read(app, handles)
    found = [each.result().runs for each in futures]
    assert calls == [sorted(handles)]
    assert [[run.handle for run in runs] for runs in found] == [*wanted, [b]]
    for run in (run for runs in found for run in runs):
        assert run.assignments[0].result.pop() == run.input.source
        assert run.assignments[0].result == []


def test_an_outage_fails_all_who_shared_the_read_without_another_try(memory):
    def fail(store, handles):
        raise sa.exc.TimeoutError

    futures, calls = ask_during_a_read(memory, ["a", "b", "c"], fail)
    assert calls == [["a", "b", "c"]]
    for each in futures:
        with pytest.raises(sa.exc.TimeoutError):
            each.result()


def test_a_spoiled_predecessor_fails_only_its_own_follow_up(memory):
    sound, spoiled = reap(memory), reap(memory)
    handles = [reap(memory, after=each) for each in (sound, spoiled)]
    spoil = sa.text("UPDATE jobshape_targets SET result = '{' WHERE handle = :handle")
    with memory.engine.begin() as connection:
        connection.execute(spoil, {"handle": spoiled})

    [first, second], _ = ask_during_a_read(memory, handles)
    assert [run.handle for run in first.result().runs] == [sound]
    assert isinstance(second.exception(), ValueError)


def test_every_follow_up_of_a_fan_out_hides_a_secret_from_further_up(app, job_of):
    first = job_of(closed({"key": {"type": "string", "writeOnly": True}}, "key"))
    app.handler(first)(lambda job, ctx: ctx.set_result(f"used {job.key}"))

    @app.handler(harvest)
    async def repeat(job, ctx):
        said = ctx.predecessors[0].assignments[0].result
        assert said == "used opensesame"
        return Degraded(said) if job.source == "last" else ctx.set_result(said)

    middle = reap(app, after=app.enqueue(first, {"key": "opensesame"})[0].handle)
    app.enqueue_many(harvest, [{"source": "last"}] * 20, after=middle)
    app.work(until_idle=True, concurrency=20)
    assert [each.reason for each in app.list(status="degraded")] == ["used <redacted>"] * 20
