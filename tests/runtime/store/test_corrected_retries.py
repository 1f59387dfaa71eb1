"""A retry can have a corrected input, which never shows a secret or repeats delivered work."""

import pytest
from jobshape import ALL_SCOPES, REMOVE, GateRefused, RetryRefused
from jobshape._queue import controlling
from pydantic import ValidationError
from support.projects import closed
from support.runs import HOUR, SECRET, UPLOAD, Hand, ask, reap, request, statuses

from generated.jobs import harvest, ingest

TEXT = {"type": "string"}
TEXTS = {"type": "array", "items": TEXT}


def cancelled(app, job, data, **options):
    handle = app.enqueue(job, data, **options)[0].handle
    app.cancel(handle, scope=ALL_SCOPES)
    return handle


def stored(app, enqueued):
    return app.get(enqueued[0].handle, reveal=True).input.model_dump(mode="json")


def test_changes_carry_everything_else_over_and_link_the_runs(app):
    old = cancelled(app, ingest, UPLOAD, scope="ours", priority=3)
    assert "hunter2" not in app.retry_input(old, scope="ours").model_dump_json()
    assert app.retry_input(old, scope="ours", reveal=True).token == SECRET
    with pytest.raises(LookupError, match="no run"):
        app.retry(old, changes={"source.text": "b"})
    with pytest.raises(ValidationError) as raised:
        app.retry(old, scope="ours", changes={"source.text": 1, "token": ["hunter2"]})
    assert "hunter2" not in str(raised.value) + raised.value.json()
    assert app.retry(old, scope="ours", changes={}, dry_run=True)[0].handle == old

    [new] = app.retry(old, scope=ALL_SCOPES, changes={"source.text": "b"})
    run = app.get(new.handle, scope="ours", reveal=True)
    assert (run.input.source.text, run.input.token, run.priority) == ("b", SECRET, 3)
    assert (run.retry_of, app.get(old, scope="ours").retried_as) == (old, new.handle)
    assert app.get(old, scope="ours").input.source.text == "a"
    assert list(Hand(app).claim()) == [new.handle]


def test_only_an_ended_undelivered_run_is_corrected_and_only_once(app, monkeypatch):
    hand, handle = Hand(app), reap(app)
    with pytest.raises(RetryRefused, match="has not ended"):
        app.retry(handle, input={"source": "b"})
    hand.attempt("delivered")
    with pytest.raises(RetryRefused, match="was delivered"):
        app.retry(handle, input={"source": "b"})

    handle, prepare = cancelled(app, harvest, {"source": "a"}), controlling.new_input
    monkeypatch.setattr(controlling, "new_input", lambda *a: app.retry(handle) and prepare(*a))
    for _ in ("retried while the input is prepared", "retried before the call"):
        with pytest.raises(RetryRefused, match="already retried as"):
            app.retry(handle, input={"source": "b"})
    assert [each.input.source for each in app.runs(status="pending")] == ["a"]
    for wrong in ({"job": harvest}, {"handles": [handle] * 2}, {"handles": handle, "input": {}}):
        with pytest.raises(TypeError):
            app.retry(changes={}, **wrong)


def test_a_correction_starts_from_the_undelivered_targets_and_may_change_them(app):
    hand, old = Hand(app), ask(app, "de", "fr", "es")
    follower = reap(app, after=old)
    hand.attempt("delivered", "failed", "failed")
    assert app.retry_input(old).target_locales == ["fr", "es"]
    waiting = app.retry(follower, changes={"source": "b"})[0].handle
    assert app.get(waiting).waiting == "predecessors"

    new = app.retry(old, input=request("it", "es"))[0].handle
    assert statuses(app, new) == {"it": "pending", "es": "pending"}
    hand.attempt("delivered", "delivered")
    assert list(hand.claim()) == [waiting]


def test_targets_that_only_fill_a_list_do_not_run_again(memory, job_of):
    job = job_of(closed({"to": {**TEXTS, "minItems": 3}}, "to"), targets="to")
    old = memory.enqueue(job, {"to": ["a", "b", "c"]})[0].handle
    Hand(memory, jobs=[job]).attempt("delivered", "delivered", "failed")
    with pytest.raises(ValueError, match="no target left"):
        memory.retry(old, changes={"to.2": "a"})
    assert [each.target for each in memory.retry(old, changes={"to.2": "d"})] == ["d"]


def test_paths_reach_into_objects_and_lists(memory, job_of):
    free = {"type": "object"}
    job = job_of(closed({"userName": TEXT, "tags": TEXTS, "note": TEXT, "more": free}))
    old = cancelled(memory, job, {"userName": "a", "tags": ["x", "y"], "note": "n"})
    for wrong in ({"tags.3": "z"}, {"tags.x": "z"}, {"note.a": 1}, {"nte": REMOVE}, {"nte": 1}):
        with pytest.raises(ValueError, match=next(iter(wrong))):
            memory.retry(old, changes=wrong)
    changes = {"user_name": "b", "tags.0": REMOVE, "tags.1": "z", "note": REMOVE}
    new = memory.retry(old, changes=changes | {r"more.a\.b.c": None})
    assert stored(memory, new) == {
        "userName": "b",
        "tags": ["y", "z"],
        "more": {"a.b": {"c": None}},
    }


def test_a_change_cannot_move_a_secret_to_where_it_is_shown(memory, job_of):
    secret = {**TEXT, "writeOnly": True}
    private = closed({"kind": {"const": "private"}, "value": secret}, "kind")
    public = closed({"kind": {"const": "public"}, "value": TEXT}, "kind")
    pair = {"type": "array", "prefixItems": [TEXT, secret]}
    job = job_of(closed({"key": {"oneOf": [private, public]}, "pair": pair}))
    data = {"key": {"kind": "private", "value": "hunter2"}, "pair": ["user", "hunter3"]}
    new = memory.retry(
        cancelled(memory, job, data), changes={"key.kind": "public", "pair.0": REMOVE}
    )
    assert stored(memory, new) == {
        "key": {"kind": "public", "value": "hunter2"},
        "pair": ["hunter3"],
    }
    assert "hunter" not in memory.get(new[0].handle).input.model_dump_json()


def test_a_retired_schedules_run_offers_no_retry(app):
    app.schedule("nightly", harvest, {"source": "a"}, cron="0 3 * * *", timezone="Asia/Tokyo")
    handle = app.trigger("nightly")[0].handle
    app.cancel(handle)
    [schedule] = app.schedules()
    assert (schedule.last_handle, schedule.last_status) == (handle, "cancelled")
    assert schedule.next_fire.astimezone(schedule.timezone).hour == 3
    assert app.get(handle).can_retry
    app._schedules.by_name.clear()
    app.schedule("nightly", harvest, {"source": "a"}, every=HOUR, retired="closed")
    assert not app.get(handle).can_retry
    with pytest.raises(GateRefused):
        app.retry(handle, changes={"source": "b"})


def test_an_old_input_is_corrected_in_the_present_version(project, open_app):
    first = project.release(closed({"user": TEXT, "key": {**TEXT, "writeOnly": True}}))
    producer = open_app()
    stranded, upgradable = (cancelled(producer, first, {"user": n, "key": "hunter2"}) for n in "ab")
    second = closed({"name": TEXT, "key": {**TEXT, "writeOnly": True}}, "name")
    app, job = open_app(), project.release(second, version=2)
    app.migrate(job)
    with pytest.raises(LookupError, match="cannot be upgraded"):
        app.retry_input(stranded)
    with pytest.raises(ValueError, match=r"user.*give the whole input"):
        app.retry(stranded, changes={"name": "c"})
    new = app.retry(stranded, changes={"name": "c", "user": REMOVE})
    assert (stored(app, new), app.get(new[0].handle).version) == (
        {"name": "c", "key": "hunter2"},
        2,
    )

    app.upgrade(job, from_version=1)(lambda data: {"name": data["user"], "key": data["key"]})
    assert stored(app, app.retry(upgradable, changes={"key": REMOVE})) == {"name": "b"}

    unreadable = new[0].handle
    app.cancel(unreadable)
    assert not producer.get(unreadable).can_retry
    with pytest.raises(LookupError, match="cannot be read"):
        producer.retry(unreadable, changes={"user": "d"})
    assert stored(producer, producer.retry(unreadable, input={"user": "d"})) == {"user": "d"}


def test_a_stranded_run_can_be_retried_only_once_its_input_can_be_upgraded(project, open_app):
    handle = cancelled(open_app(), project.release(closed({"user": TEXT})), {"user": "a"})
    app, job = open_app(), project.release(closed({"name": TEXT}, "name"), version=2)
    app.upgrade_stored(job)
    assert app.get(handle).stranded
    assert not app.get(handle).can_retry
    app.upgrade(job, from_version=1)(lambda data: {"name": data["user"]})
    assert app.get(handle).can_retry


def test_a_retry_by_filter_skips_unreadable_runs_and_says_so(project, open_app, caplog):
    app, first = open_app(), project.release(closed({"user": TEXT}))
    readable = {cancelled(app, first, {"user": name}) for name in "ab"}
    second = project.release(closed({"name": TEXT}), version=2)
    unreadable = cancelled(open_app(), second, {"name": "c"})
    assert {each.handle for each in app.retry(status="cancelled", dry_run=True)} == readable
    caplog.clear()
    assert {app.get(each.handle).retry_of for each in app.retry(status="cancelled")} == readable
    assert "Skipped 1 " in caplog.text
    assert unreadable in caplog.text
