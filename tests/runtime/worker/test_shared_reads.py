"""Follow-ups that start together share one read of their predecessors."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import sqlalchemy as sa
from jobshape import Degraded
from jobshape._queue.store.query import predecessors
from jobshape._queue.worker.related import PredecessorReader
from support.projects import closed
from support.runs import reap

from generated.jobs import harvest


@pytest.fixture
def reads(monkeypatch):
    """The handles that each read of predecessors was given."""

    def noted(transaction, catalog, handles):
        calls.append(list(handles))
        return read(transaction, catalog, handles)

    calls, read = [], predecessors.read
    monkeypatch.setattr(predecessors, "read", noted)
    return calls


def test_each_follow_up_gets_its_own_predecessors_from_a_shared_read(app, reads):
    app.handler(harvest)(lambda job, ctx: ctx.set_result([job.source]))
    a, b = reap(app, "a"), reap(app, "b")
    app.work(until_idle=True)
    wanted = [[a, b], [b, a], [], [b]]
    handles = [reap(app, after=each) for each in wanted]

    with ThreadPoolExecutor(len(handles)) as threads:
        shared = threads.map(PredecessorReader(app._store, handles).read, handles)
    found = [each.runs for each in shared]
    assert reads == [handles]
    assert [[run.handle for run in runs] for runs in found] == wanted
    for run in (run for runs in found for run in runs):
        assert run.assignments[0].result.pop() == run.input.source
        assert run.assignments[0].result == []


def test_a_worker_reads_once_for_the_follow_ups_that_it_starts_together(memory, reads):
    memory.handler(harvest)(lambda job, ctx: ctx.set_result(len(ctx.predecessors)))
    memory.enqueue_many(harvest, [{"source": "a"}] * 10, after=reap(memory))
    memory.work(until_idle=True)
    assert list(map(len, reads)) == [10]


def test_a_spoiled_predecessor_fails_only_its_own_follow_up(memory):
    sound, spoiled = reap(memory), reap(memory)
    first, second = handles = [reap(memory, after=each) for each in (sound, spoiled)]
    spoil = sa.text("UPDATE jobshape_targets SET result = '{' WHERE handle = :handle")
    with memory.engine.begin() as connection:
        connection.execute(spoil, {"handle": spoiled})

    reader = PredecessorReader(memory._store, handles)
    assert [run.handle for run in reader.read(first).runs] == [sound]
    with pytest.raises(ValueError, match="EOF"):
        reader.read(second)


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
