"""The filters find the runs that the summary counts, in whichever version they are stored."""

import pytest
from jobshape._queue.store.claiming import leases
from jobshape._queue.store.query import stranded
from support.projects import closed
from support.runs import LEASE

TEXT = {"type": "string"}


@pytest.fixture
def versions(project):
    second = closed({"name": TEXT, "pin": {**TEXT, "writeOnly": True}})
    return project.release(closed({"user": TEXT, "pin": TEXT})), project.release(second, version=2)


def send(app, job, **data):
    return app.enqueue(job, data)[0].handle


def handles(page):
    return {each.handle for each in page}


def test_each_group_lists_exactly_its_runs(versions, open_app, monkeypatch):
    (old, new), producer, app = versions, open_app(), open_app()
    sent = [send(producer, old, user=user) for user in "aaabbcd"]
    app.upgrade(new, from_version=1)(lambda data: {}[data["user"]])
    app.upgrade_stored(new)
    monkeypatch.setattr(stranded, "_MAX_REASONS", 2)
    groups = {g.reason: handles(app.runs(stranded_reason=g.reason)) for g in app.summary().stranded}
    assert groups.pop("other reasons") == set(sent[5:])
    assert list(groups.values()) == [set(sent[:3]), set(sent[3:5])]
    assert sorted(app.cancel(stranded_reason=next(iter(groups)))) == sorted(sent[:3])
    assert app.runs(stranded_reason="no such reason").items == []


def test_after_a_rollback_the_filter_finds_what_the_summary_counts(versions, open_app):
    (old, new), rolled_back, newer = versions, open_app(), open_app()
    known = send(rolled_back, old, user="a")
    unknown = {send(newer, new, name=name) for name in "ab"}
    [group] = rolled_back.summary().stranded
    assert group.runs == rolled_back.run_counts(job="job", stranded=True)["pending"] == 2
    assert handles(rolled_back.list(stranded=True)) == unknown
    assert handles(rolled_back.runs(stranded_reason=group.reason)) == unknown
    assert handles(rolled_back.runs(stranded=False)) == {known}
    assert rolled_back.get(group.handle).waiting == "stranded"

    newer._store.write(leases.open_lease, "newer", LEASE, (), new.digests)
    assert rolled_back.cancel(stranded=True) == []
    newer._store.write(leases.close_lease, "newer")
    assert set(rolled_back.cancel(stranded=True)) == unknown
    assert rolled_back.retry(stranded=True) == []


def test_a_finished_runs_outdated_reason_goes_when_its_remedy_is_followed(versions, open_app):
    (old, new), rolled_back, newer = versions, open_app(), open_app()
    handle = send(rolled_back, old, user="a")
    rolled_back.cancel(handle)
    newer.upgrade_stored(new)
    [group] = rolled_back.summary().stranded
    assert "jobshape upgrade" in group.remedy
    assert rolled_back.upgrade_stored(old).moved == 0
    assert rolled_back.summary().stranded == ()


def test_a_field_of_an_older_version_can_be_filtered(versions, open_app):
    (old, new), producer, app = versions, open_app(), open_app()
    before, after = send(producer, old, user="a", pin="1"), send(app, new, name="a")
    assert handles(app.runs(job=new, where={"user": "a"})) == {before}
    assert handles(app.runs(job=new, where={"name": "a"})) == {after}
    assert [app.versions_left_out(new, {field: "a"}) for field in ("user", "name")] == [[2], [1]]
    for field in ("pin", "nothing"):
        with pytest.raises(ValueError, match="cannot be filtered"):
            app.runs(job=new, where={field: "1"})
