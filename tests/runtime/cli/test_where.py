"""`--where` offers only the fields that it can filter by, and rejects the others."""

import re
import sys

import pytest
from support.projects import closed

TEXT, TEXTS = {"type": "string"}, {"type": "array", "items": {"type": "string"}}
FIELDS = {
    "userId": TEXT,
    "either": {"type": ["string", "array"]},
    "anything": {},
    "tags": TEXTS,
    "optional_tags": TEXTS | {"type": ["array", "null"]},
    "address": closed({"city": TEXT}),
    "key": TEXT | {"writeOnly": True},
}


@pytest.fixture
def where(project, url_of, monkeypatch):
    """A function that runs a command with one `--where`, on a queue that has one run."""
    monkeypatch.setenv("JOBSHAPE_DATABASE_URL", url_of("sqlite"))
    monkeypatch.setattr(sys, "path", list(sys.path))
    project.release(closed({"old": TEXT, "key": TEXT, "userId": TEXTS}))
    project.release(closed(FIELDS), version=2)
    given = '{"userId": "a", "either": "a", "anything": "a", "tags": ["a"]}'
    assert project.run("enqueue", "job", given).exit_code == 0
    return lambda text, command="runs": project.run(command, "--job", "job", "--where", text)


def test_each_field_that_is_suggested_can_be_filtered_by(where):
    suggested = re.search("; use (.*)", where("typo=a").output)[1].split(", ")
    assert suggested == ["userId", "either", "anything", "old"]
    for field in ("userId", "user_id", "either", "anything"):
        assert "1 pending" in where(f"{field}=a").output
    assert where("old=a").exit_code == 0


def test_a_list_an_object_or_a_secret_is_an_error_and_not_an_empty_answer(where):
    for text in (
        "tags=a",
        'tags:=["a"]',
        "optional_tags=a",
        "address=a",
        "address.city=a",
        "key=a",
    ):
        for command in ("runs", "cancel"):
            result = where(text, command)
            assert (result.exit_code, "cannot be filtered by" in result.output) == (1, True), text
            assert "; use userId, either, anything, old\n" in result.output


def test_a_list_can_still_be_tested_for_null(where):
    assert "1 pending" in where("optional_tags:=null").output
    assert "No runs" in where("tags:=null").output
