"""A reader with an older result schema gets its own model of a result that has newer fields."""

import pytest
from jobshape import App
from support.projects import closed

TEXT = {"type": "string"}
LINE = closed({"sku": TEXT}, "sku")
TAGGED = {"oneOf": [closed({"kind": {"const": k}, k: TEXT}, "kind") for k in ("card", "bank")]}
UNTAGGED = {"anyOf": [closed({"iban": TEXT}, "iban"), closed({"last4": TEXT}, "last4")]}
RESULT = closed(
    {"id": TEXT, "lines": {"type": "array", "items": LINE}, "paid": TAGGED, "to": UNTAGGED}, "id"
)


@pytest.fixture
def result(project):
    return project.release(closed({}), result=RESULT).result


def test_fields_that_the_reader_does_not_know_are_left_out_at_any_depth(result):
    known = {
        "id": "1",
        "lines": [{"sku": "a"}] * 1500,
        "paid": {"kind": "bank"},
        "to": {"last4": "1"},
    }
    stored = {
        "id": "1",
        "new": {"deep": 1},
        "lines": [{"sku": "a", "new": 1} for _ in range(1500)],
        "paid": {"kind": "bank", "card": "now in this branch too"},
        "to": {"last4": "1", "new": 1, "newer": 2},
    }
    assert result.read(stored).model_dump() == known
    assert stored["new"] == {"deep": 1}


def test_a_result_that_is_wrong_in_another_way_stays_whole(result):
    assert result.read({"id": 1, "new": 2}) == {"id": 1, "new": 2}


def test_an_older_process_reads_the_result_that_a_newer_one_stored(project):
    url = f"sqlite:///{project.root / 'queue.db'}"
    old = project.release(closed({}), result=closed({"id": TEXT}))
    new = project.release(closed({}), result=closed({"id": TEXT, "total": TEXT}))
    writer = App(url)
    writer.handler(new)(lambda job, ctx: {"id": "1", "total": "9"})
    [queued] = writer.enqueue(new, {})
    writer.work(until_idle=True)
    [assignment] = App(url).get(queued.handle, job=old).assignments
    assert assignment.result == old.result.validate({"id": "1"})


def test_one_object_may_be_in_a_result_twice(result):
    read = result.read({"id": "1", "lines": [{"sku": "a", "new": 1}] * 2})
    assert [each.sku for each in read.lines] == ["a", "a"]
