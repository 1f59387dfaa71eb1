"""A retry makes no run that is known to strand."""

import pytest
from support.projects import closed
from support.runs import Hand

TEXT = {"type": "string"}


def cancelled(app, job, *names):
    return [app.cancel(app.enqueue(job, {"user": name})[0].handle)[0] for name in names]


@pytest.mark.parametrize("dry_run", [False, True])
def test_a_run_that_cannot_be_upgraded_is_refused_or_skipped(project, open_app, caplog, dry_run):
    good, bad = cancelled(open_app(), project.release(closed({"user": TEXT})), "a", "b")
    app, job = open_app(), project.release(closed({"name": TEXT}), version=2)
    names = {"a": "a"}
    app.upgrade(job, from_version=1)(lambda data: {"name": names[data["user"]]})
    with pytest.raises(LookupError, match=f"{bad} cannot be upgraded.*KeyError"):
        app.retry([good, bad], dry_run=dry_run)
    assert len(app.runs()) == 2

    [retry] = app.retry(status="cancelled", dry_run=dry_run)
    assert retry.handle == (good if dry_run else app.get(good).retried_as)
    assert ("Skipped 1 " in caplog.text, bad in caplog.text) == (True, True)
    names["b"] = "b"
    first = app.retry(bad)
    names.clear()
    assert app.retry(bad) == first


def test_an_app_without_steps_refuses_only_a_run_that_is_marked_as_stranded(project, open_app):
    unmarked, marked = cancelled(open_app(), project.release(closed({"user": TEXT})), "a", "b")
    app, job = open_app(), project.release(closed({"name": TEXT}), version=2)
    assert app.retry(unmarked)
    app.upgrade_stored(job)
    with pytest.raises(LookupError, match="cannot be upgraded"):
        app.retry(marked)


def test_only_the_undelivered_targets_have_to_upgrade(project, open_app):
    def release(version, item):
        schema = closed({"to": {"type": "array", "items": item}}, "to")
        return project.release(schema, version=version, targets="to")

    producer, old = open_app(), release(1, TEXT)
    handle = producer.enqueue(old, {"to": ["long", "b"]})[0].handle
    Hand(producer, jobs=[old]).attempt("delivered")
    producer.cancel(handle)
    app, job = open_app(), release(2, TEXT | {"maxLength": 1})
    app.upgrade(job, from_version=1)(lambda data: data)
    assert app.get(handle).can_retry
    assert [each.target for each in app.retry(handle)] == ["b"]


def test_a_retrys_steps_run_while_no_lock_is_held(project, open_app):
    producer = open_app()
    [handle] = cancelled(producer, project.release(closed({"user": TEXT})), "a")
    app, job = open_app(), project.release(closed({"name": TEXT}), version=2)
    app.upgrade(job, from_version=1)(lambda data: {"name": producer.dismiss(handle)[0]})
    assert app.retry(handle)
    assert producer.get(handle).dismissed
