"""User code that misbehaves outside a handler's input, context and result harms nothing else."""

import asyncio
from datetime import timedelta

import pytest
from jobshape import testing
from support.runs import reap

from generated.jobs import harvest


def test_a_handler_that_stops_the_event_loop_harms_no_run(memory):
    @memory.handler(harvest, max_attempts=1)
    async def stop_the_loop(job, ctx):
        asyncio.get_running_loop().stop()
        await asyncio.sleep(0.01)

    handles = [reap(memory) for _ in range(2)]
    testing.drain(memory)
    assert [memory.get(each).status for each in handles] == ["delivered"] * 2


def test_a_schedules_error_that_cannot_be_printed_is_reported_by_its_type(memory):
    class Unprintable(Exception):
        def __str__(self):
            raise RuntimeError

    def make_input(due):
        raise Unprintable

    memory.schedule("nightly", harvest, make_input, every=timedelta(days=1))
    with pytest.raises(ValueError, match="its input could not be made: Unprintable"):
        memory.trigger("nightly")
