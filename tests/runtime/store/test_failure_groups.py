"""Failures are grouped by their codes and wording, leaving out each run's own values."""

import tracemalloc
from uuid import uuid4

import pytest
import sqlalchemy as sa
from jobshape._queue.rules.lifecycle import Outcome
from support.projects import closed
from support.runs import Hand, ask

from generated.jobs import harvest

TEXT = {"type": "string"}


def fail_each(app, job, failures):
    """Make a failed run of each pair of an input and an error, and return the handles."""
    hand = Hand(app, uuid4().hex, jobs=[job])
    handles = [each[0].handle for each in app.enqueue_many(job, [each for each, _ in failures])]
    hand.claim(len(handles))
    errors = zip(handles, (error for _, error in failures), strict=True)
    hand.exchange(outcomes={handle: Outcome("failed", error) for handle, error in errors})
    return handles


def sizes(app, **only):
    return {each.error: each.runs for each in app.failures(**only)}


def test_codes_are_kept_apart_even_if_the_input_holds_them(open_app):
    app, codes = open_app(), [503, 503, 503, 401]
    fail_each(app, harvest, [({"source": "a", "limit": n}, f"HTTP {n}") for n in codes])
    assert sizes(app) == {"HTTP 503": 3, "HTTP 401": 1}
    app.dismiss(error=app.failures()[0].key)
    assert sizes(app, unresolved=True) == {"HTTP 401": 1}


def test_a_key_selects_the_runs_of_its_group_and_not_those_with_the_same_text(open_app):
    app = open_app()
    pairs = [("billing", "billing"), ("refunds", "refunds"), ("archive", "billing")]
    *own, other = fail_each(app, harvest, [({"source": a}, f"lost {b}") for a, b in pairs])
    group, single = app.failures()
    assert [(group.error, group.runs), (single.error, single.handle)] == [
        ("lost …", 2),
        ("lost billing", other),
    ]
    assert app.failures(error=group.key) == [group]
    assert app.failures(handle=own[0])[0].key == group.key
    assert {each.handle for each in app.runs(error=group.key)} == set(own)
    assert open_app().dismiss(error=single.key) == [other]


def test_a_target_is_a_value_of_its_own_failure_only(open_app):
    app = open_app()
    hand = Hand(app)
    ask(app, "de", "fr", "it", "es")
    for locale in ("de", "fr", "it", "de"):
        hand.claim()
        hand.finish("failed", f"no glossary for {locale}")
    groups = {each.error: each.key for each in app.failures()}
    selected = {error: [e.target for e in app.list(error=key)] for error, key in groups.items()}
    assert selected == {"no glossary for …": ["de", "fr", "it"], "no glossary for de": ["es"]}


def test_nested_values_count_and_secrets_never_do(open_app, job_of):
    inner = closed({"names": {"type": "array", "items": TEXT}, "pin": TEXT | {"writeOnly": True}})
    app, job = open_app(), job_of(closed({"inner": inner, "password": TEXT}))
    inputs = [{"inner": {"pin": "xyz"}}, {"password": "xyz"}, {"password": "abc"}]
    inputs += [{"inner": {"names": [each], "pin": each}} for each in ("klm", "uvw")]
    words = ["xyz", "xyz", "xyz", "klm", "uvw"]
    fail_each(
        app, job, [(each, f"refused {word}") for each, word in zip(inputs, words, strict=True)]
    )
    assert sizes(app) == {"refused xyz": 3, "refused …": 2}


def test_a_fresh_process_selects_a_group_of_an_earlier_revision(open_app, project):
    project.generate(job=closed({"name": TEXT}))
    app, old = open_app(), project.module("jobs").job
    handles = fail_each(app, old, [({"name": each}, f"lost {each}") for each in ("one", "two")])
    [group] = app.failures()
    project.generate(job=closed({"name": TEXT, "note": TEXT}))
    assert project.module("jobs").job.digests != old.digests
    open_app().migrate()
    assert open_app().failures() == [group]
    assert sorted(open_app().dismiss(error=group.key)) == sorted(handles)


def test_undeclared_values_count_unless_they_are_secret(open_app, project):
    secret_map = {"type": "object", "additionalProperties": TEXT | {"writeOnly": True}}
    project.generate(loose={"type": "object"}, strict=closed({"name": TEXT, "env": secret_map}))
    app, jobs, words = open_app(), project.module("jobs"), ("klm", "uvw")
    fail_each(app, jobs.loose, [({"name": each}, f"lost {each}") for each in words])
    fail_each(app, jobs.loose, [({"password": each}, f"denied {each}") for each in words])
    fail_each(app, jobs.strict, [({"env": {"name": each}}, f"refused {each}") for each in words])
    apart = {f"{verb} {each}": 1 for verb in ("denied", "refused") for each in words}
    assert sizes(app) == {"lost …": 2} | apart


def test_the_long_fields_of_inputs_are_not_read(open_app, job_of):
    lines = {"type": "array", "items": TEXT}
    app, job = open_app(), job_of(closed({"name": TEXT, "body": TEXT, "lines": lines}))
    long = {"body": "x" * 400_000, "lines": ["y" * 400_000]}
    fail_each(app, job, [({"name": each} | long, f"lost {each}") for each in "klmnpqrs"])
    app.failures()  # The first call imports and compiles.
    tracemalloc.start()
    try:
        assert sizes(app) == {"lost …": 8}
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 400_000


@pytest.mark.slow
def test_inputs_are_read_in_batches_and_only_for_errors_that_may_have_the_key(open_app):
    app, statements = open_app(), []
    failures = [({"source": f"s{n}"}, f"HTTP 503 after {n} ms") for n in range(1100)]
    *_, last = fail_each(app, harvest, [*failures, ({"source": "acme"}, "HTTP 401 for acme")])
    sa.event.listen(app.engine, "before_cursor_execute", lambda *e: statements.append(e[2]))

    def reads_of_inputs():
        return sum(f'WHERE "{harvest.storage.table.name}"."_handle"' in each for each in statements)

    large, small = app.failures()
    assert (large.error, large.runs, reads_of_inputs()) == ("HTTP 503 after … ms", 1100, 3)
    statements.clear()
    assert (app.dismiss(error=small.key), reads_of_inputs()) == ([last], 1)
    statements.clear()
    assert (len(app.dismiss(error=large.key)), reads_of_inputs()) == (1100, 3)


@pytest.mark.slow
@pytest.mark.parametrize("url", ["postgresql"], indirect=True)
def test_a_retry_by_filter_does_not_compare_each_run_with_each_target(open_app):
    app, searches = open_app(), []
    fail_each(app, harvest, [({"source": f"s{n}"}, "HTTP 503") for n in range(300)])
    sa.event.listen(app.engine, "before_cursor_execute", lambda *e: searches.append(e[2:4]))
    assert len(app.retry(unresolved=True, dry_run=True)) == 300
    statement, parameters = next(each for each in searches if "written_status" in each[0])
    with app.engine.connect() as connection:
        # Outdated statistics lead to such a plan, but only in much larger tables.
        for plan in ("hashjoin", "mergejoin", "indexscan", "bitmapscan"):
            connection.exec_driver_sql(f"SET LOCAL enable_{plan} = off")
        lines = connection.exec_driver_sql(f"EXPLAIN {statement}", parameters).scalars()
        assert not [each for each in lines if "Join Filter" in each and "jobshape_targets" in each]
