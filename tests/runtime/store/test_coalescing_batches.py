"""A batch gets the answers of its requests made one at a time, for linear work."""

import random

import pytest
from jobshape._queue.rules import appending, coalescing
from support.projects import closed
from support.runs import Hand

INTEGERS = {"type": "array", "items": {"type": "integer"}}


def fanned(root=None, **rules):
    return closed({"to": INTEGERS | rules}, "to", **root or {})


def about_targets(**rules):
    return {"properties": {"to": rules}}


SCHEMAS = {
    "plain": fanned(),
    "bounded": fanned(maxItems=5, uniqueItems=True),
    "bounded elsewhere": fanned({"allOf": [about_targets(maxItems=6)]}),
    "a gap in the lengths": fanned({"not": about_targets(minItems=5, maxItems=5)}),
    "long lists are stricter": fanned(
        {"if": about_targets(minItems=4), "then": about_targets(items={"maximum": 20})}
    ),
    "all low or all high": fanned(anyOf=[{"items": {"maximum": 24}}, {"items": {"minimum": 25}}]),
    "few high": fanned(contains={"minimum": 20}, minContains=0, maxContains=3),
}


def outcome(app, answers, scope):
    """The answers and runs, with each handle replaced by its run's age."""
    handles = [each.handle for each in app.runs(scope=scope, limit=1000)]
    runs = [app.get(each, scope=scope) for each in handles]
    return (
        [[(e.target, e.disposition, handles.index(e.handle)) for e in each] for each in answers],
        [(run.input.to, [(each.target, each.status) for each in run.assignments]) for run in runs],
        [[(e.target, e.kind) for e in app.events(each, scope=scope)] for each in handles],
    )


def assert_same_as_one_at_a_time(app, job):
    generator, outcomes = random.Random(0), []
    requests = [{"to": generator.sample(range(25), generator.choice([1, 1, 3]))} for _ in range(30)]
    requests[8::7] = [{"to": [n]} for n in range(25, 29)]
    for scope in ("batch", "singly"):
        app.enqueue(job, {"to": [1, 2, 3]}, scope=scope)
        hand = Hand(app, scope, jobs=[job])
        hand.attempt("delivered")
        hand.claim()
        if scope == "batch":
            answers = app.enqueue_many(job, requests, scope=scope)
        else:
            answers = [app.enqueue(job, each, scope=scope) for each in requests]
        outcomes.append(outcome(app, answers, scope))
        app.cancel(job=job, scope=scope)
    assert outcomes[0] == outcomes[1]


@pytest.mark.parametrize("name", SCHEMAS)
def test_a_batch_equals_its_requests_made_one_at_a_time(open_app, job_of, name):
    mode = "live" if name == "bounded" else "waiting"
    assert_same_as_one_at_a_time(open_app(), job_of(SCHEMAS[name], targets="to", coalesce=mode))


def test_a_limit_that_was_not_foreseen_still_holds(memory, job_of, monkeypatch):
    monkeypatch.setattr(appending, "headroom", lambda *_: appending.Headroom(1000, 10_000))
    assert_same_as_one_at_a_time(memory, job_of(SCHEMAS["bounded"], targets="to", coalesce="live"))


@pytest.mark.parametrize("limit", [{}, {"maxItems": 3}, {"maxItems": 150}, {"bytes": 400}])
def test_the_work_of_a_batch_is_linear(memory, project, job_of, monkeypatch, limit):
    project.write(
        "pyproject.toml", f"[tool.jobshape]\nmax_input_bytes = {limit.get('bytes', 9000)}"
    )
    job = job_of(fanned(maxItems=limit.get("maxItems", 10**6)), targets="to", coalesce="live")
    work, with_targets = [], appending.with_targets

    class CountedPositions(dict):
        def __getitem__(self, handle):
            work.append(1)
            return super().__getitem__(handle)

    def counted_matches(mode, make=coalescing.Matches):
        matches = make(mode)
        matches.positions = CountedPositions()
        return matches

    monkeypatch.setattr(coalescing, "Matches", counted_matches)
    monkeypatch.setattr(
        appending, "with_targets", lambda j, m, to: work.append(len(to)) or with_targets(j, m, to)
    )
    answers = memory.enqueue_many(job, [{"to": [n % 400]} for n in range(600)])
    assert sum(each.disposition == "covered" for [each] in answers) == 200
    assert sum(work) < 10 * len(answers)
    assert (len(memory.runs(limit=1000).items) > 1) == bool(limit)
