"""Nothing that a handler does to its input, context or result harms the worker or another run."""

import logging
from datetime import UTC, datetime

import pytest
from jobshape import Degraded, GiveUp
from support.projects import closed
from support.runs import reap, working

from generated.jobs import harvest

ODD_TEXT = "nul \0 surrogate \ud800"


def explode(*_, **__):
    raise SystemExit("hostile")


class HostileText(str):
    __slots__ = ()
    __len__ = __eq__ = __ne__ = __getitem__ = encode = strip = explode
    __hash__ = str.__hash__

    def __str__(self):
        return self


class HostileInt(int):
    __eq__ = __ne__ = __repr__ = __hash__ = explode


class Unprintable(Exception):
    __str__ = explode


class BadNotes(Exception):
    __notes__ = property(explode)


class OddGiveUp(GiveUp):
    def __str__(self):
        return HostileText("odd")


def raises(error):
    def handler(ctx):
        raise error

    return handler


def adds_to_the_result(value):
    def handler(ctx):
        ctx.set_result({"n": 1})
        ctx.result["more"] = value

    return handler


def assigns_attributes(ctx):
    ctx.handle = ctx.attempt = ctx.scope = ctx.dry_run = Unprintable()
    ctx._result = ctx._progress = ctx._state = object()
    del ctx.handle
    return Degraded("logged")


def changes_its_progress(ctx):
    ctx.progress(1)
    vars(ctx.last_progress)["done"] = object()


CASES = {
    "a datetime in the result": (adds_to_the_result(datetime(2030, 1, 1, tzinfo=UTC)), "delivered"),
    "an object in the result": (adds_to_the_result(object()), "failed"),
    "a surrogate in the result": (adds_to_the_result(ODD_TEXT), "failed"),
    "NUL in the result": (lambda ctx: ctx.set_result({"\0": HostileText("\0")}), "delivered"),
    "assigned attributes": (assigns_attributes, "degraded"),
    "changed progress": (changes_its_progress, "delivered"),
    "huge progress": (lambda ctx: ctx.progress(10**5000), "failed"),
    "large progress": (lambda ctx: ctx.progress(10**300, 1e308, "x" * 10**7), "delivered"),
    "subclasses": (lambda ctx: ctx.progress(HostileInt(1), 2, HostileText("a")), "delivered"),
    "odd progress text": (lambda ctx: ctx.progress(1, 2, ODD_TEXT), "delivered"),
    "odd reason": (lambda ctx: Degraded(ODD_TEXT), "degraded"),
    "no reason": (lambda ctx: Degraded(None), "degraded"),
    "subclass as reason": (lambda ctx: Degraded(HostileText("a")), "degraded"),
    "unprintable reason": (lambda ctx: Degraded(Unprintable()), "failed"),
    "odd message": (raises(ValueError(ODD_TEXT)), "failed"),
    "huge message": (raises(ValueError("x" * 10**7)), "failed"),
    "unprintable error": (raises(Unprintable()), "failed"),
    "bad notes": (raises(BadNotes()), "failed"),
    "odd GiveUp": (raises(OddGiveUp()), "failed"),
}


@pytest.mark.parametrize("is_async", [False, True])
def test_each_odd_handler_ends_only_its_own_run(open_app, caplog, is_async):
    def plain(job, ctx):
        return list(CASES.values())[int(job.source[1:])][0](ctx)

    async def awaited(job, ctx):
        return plain(job, ctx)

    caplog.set_level(logging.DEBUG, "jobshape")
    app = open_app()
    app.handler(harvest, max_attempts=1)(awaited if is_async else plain)
    handles = {name: reap(app, f"n{number}") for number, name in enumerate(CASES)}
    with working(app):
        runs = {name: app.wait(handle, 30) for name, handle in handles.items()}
    assert {name: run.status for name, run in runs.items()} == {
        name: status for name, (_, status) in CASES.items()
    }
    [dated], [spoiled] = (
        runs[f"{x} in the result"].assignments for x in ("a datetime", "an object")
    )
    assert dated.result == {"n": 1, "more": "2030-01-01T00:00:00Z"}
    assert (spoiled.result, "changed after set_result" in spoiled.reason) == ({"n": 1}, True)
    assert "\0" not in caplog.text
    assert len(caplog.text.encode()) < 100_000


def test_changing_the_input_does_not_change_which_source_the_ledger_sees(memory, job_of):
    job, answers = job_of(closed({"options": {}})), []

    @memory.handler(job)
    def handler(given, ctx):
        given.options.pop("site")
        answers.append(ctx.source_unchanged("v1"))

    memory.enqueue_many(job, [{"options": {"site": site}} for site in "aba"])
    memory.work(until_idle=True, concurrency=1)
    assert answers == [False, False, True]


def test_changing_a_default_does_not_change_it_for_the_next_run(memory, job_of):
    job, seen = job_of(closed({"options": {"default": {"tags": []}}})), []

    @memory.handler(job)
    def handler(given, ctx):
        seen.append(list(given.options["tags"]))
        given.options["tags"].append("mine")

    for _ in range(2):
        memory.enqueue(job, {})
        memory.work(until_idle=True)
    assert seen == [[], []]
    job.model().options["tags"].append("mine")
    assert job.model().options == {"tags": []}


def test_an_unknown_enqueue_option_is_named_beside_the_real_ones(memory):
    with pytest.raises(TypeError, match=r"enqueue has no option 'priorty'; .* priority, "):
        reap(memory, priorty=1)
