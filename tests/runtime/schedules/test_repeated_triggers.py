"""Running a schedule by hand under an idempotency key."""

import pytest
from jobshape import IdempotencyConflict
from support.runs import HOUR, reap
from support.serving import client_of, problem

from generated.jobs import harvest


def test_a_repeat_gives_the_first_result_though_the_input_has_changed(app):
    inputs = iter([{"source": "a"}, {"source": "b"}, None, {"source": "c"}])
    app.schedule("s", harvest, lambda due: next(inputs), every=HOUR)
    first, *repeats = (app.trigger("s", idempotency_key="k") for _ in range(3))
    assert repeats == [first, first]
    assert (len(app.runs().items), len(app.ticks("s"))) == (1, 1)
    with pytest.raises(IdempotencyConflict):
        app.trigger("s", dry_run=True, idempotency_key="k")


def test_each_schedule_has_its_own_keys(memory):
    handles = {reap(memory, idempotency_key="k")}
    for name in "st":
        memory.schedule(name, harvest, {"source": "a"}, every=HOUR)
        handles.add(memory.trigger(name, idempotency_key="k")[0].handle)
    assert len(handles) == 3
    with pytest.raises(ValueError, match="idempotency_key"):
        memory.trigger("s", idempotency_key="")


def test_the_api_takes_the_key_as_a_header(memory):
    memory.schedule("s", harvest, {"source": "a"}, every=HOUR)
    client, key = client_of(memory), {"Idempotency-Key": "k"}
    first, second = (client.post("/schedules/run?name=s", headers=key) for _ in range(2))
    assert (first.status_code, first.json()) == (202, second.json())
    problem(client.post("/schedules/run?name=s&force_full=true", headers=key), 409)
    assert len(memory.runs().items) == 1
