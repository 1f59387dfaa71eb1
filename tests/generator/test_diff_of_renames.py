"""`diff` suggests `x-renamed-from`, and shows a declared rename as one change."""

import json
import re

import pytest
from support.projects import closed

TEXT, INTEGER = {"type": "string"}, {"type": "integer"}
MOVED = "and an upgrade moves its stored values"


def renamed(old, schema=TEXT):
    return schema | {"x-renamed-from": old}


def array(items):
    return {"type": "array", "items": items}


def changes(project, *arguments):
    found = json.loads(project.run("diff", "--format", "json", *arguments).stdout)
    job = found["jobs"][0] if "jobs" in found else found
    return [(each["path"], each["message"].removesuffix(f", {MOVED}")) for each in job["changes"]]


def test_following_the_suggestion_turns_a_removal_and_an_addition_into_one_rename(project):
    project.release(closed({"user": TEXT}, "user"))
    project.write("schema/job.json", closed({"login": TEXT}, "login"))
    printed = project.run("diff").stdout
    keyword, old = re.search(r'if it became login, give that (\S+): ("\w+")', printed).groups()
    project.write("schema/job.json", closed({"login": TEXT | {keyword: json.loads(old)}}, "login"))
    result = project.run("diff")
    assert result.exit_code == 1
    affects = "stored inputs, the table, generated names; needs a new version"
    assert result.stdout.splitlines() == [
        "job: breaking (version 1)",
        f"  login: was renamed from user, {MOVED} [{affects}]",
        "  This needs a new version: set x-job.version to 2.",
    ]
    assert project.run("accept").stderr.startswith("schema/job.json:4:5: job needs a new version")


def test_an_unlike_property_is_not_suggested(project):
    project.release(closed({"user": TEXT}))
    project.write("schema/job.json", closed({"limit": INTEGER}))
    assert "x-renamed-from" not in project.run("diff").stdout


def variant(tag, kind, **keywords):
    return closed({tag: {"const": kind, **keywords}, "n": INTEGER}, tag)


RENAMES = {
    "in items": (
        closed({"v": array(closed({"a": TEXT}))}),
        closed({"v": array(closed({"b": renamed("a")}))}),
        [("v[].b", "was renamed from a")],
    ),
    "a swap of equal shapes": (
        closed({"a": TEXT, "b": TEXT}),
        closed({"a": renamed("b"), "b": renamed("a")}),
        [("a", "was renamed from b"), ("b", "was renamed from a")],
    ),
    "a swap of other shapes": (
        closed({"a": TEXT, "b": INTEGER}, "a"),
        closed({"a": renamed("b", INTEGER), "b": renamed("a")}, "b"),
        [("a", "was renamed from b"), ("b", "was renamed from a")],
    ),
    "the old name used afresh": (
        closed({"a": TEXT}),
        closed({"a": INTEGER, "b": renamed("a")}),
        [("a", "was added"), ("b", "was renamed from a")],
    ),
    "with a new rule": (
        closed({"a": TEXT}),
        closed({"b": renamed("a", TEXT | {"minLength": 1})}),
        [("b", "now has minLength 1"), ("b", "was renamed from a")],
    ),
    "the targets, which are indexed and limited": (
        closed({"to": array(TEXT), "a": TEXT}, "to", "a")
        | {"x-job": {"targets": "to", "index": [["a"]], "concurrency": {"by": ["a"], "limit": 1}}},
        closed({"cc": renamed("to", array(TEXT)), "b": renamed("a")}, "cc", "b")
        | {"x-job": {"targets": "cc", "index": [["b"]], "concurrency": {"by": ["b"], "limit": 1}}},
        [("b", "was renamed from a"), ("cc", "was renamed from to")],
    ),
    "the tag of a union": (
        closed({"v": {"oneOf": [variant("kind", each) for each in "ab"]}}),
        closed({"v": {"oneOf": [variant("type", each, **renamed("kind", {})) for each in "ba"]}}),
        [("v.type", "was renamed from kind")],
    ),
    "in a result": (
        closed({}) | {"x-job": {"result": closed({"a": TEXT, "b": TEXT})}},
        closed({}) | {"x-job": {"result": closed({"a": renamed("b"), "b": renamed("a")})}},
        [("x-job.result.a", "was renamed from b"), ("x-job.result.b", "was renamed from a")],
    ),
}


@pytest.mark.parametrize(("old", "new", "expected"), RENAMES.values(), ids=RENAMES)
def test_a_declared_rename_is_one_change_that_needs_a_version(project, old, new, expected):
    project.write("schema/job.json", old)
    project.write("old.json", old)
    project.run("accept")
    project.commit("base")
    project.write("schema/job.json", new)
    for arguments in ([], ["--against", "base"], ["old.json", "schema/job.json"]):
        assert sorted(changes(project, *arguments)) == expected
        assert project.run("diff", *arguments).exit_code == 1

    assert project.run("accept", "--bump").exit_code == 0
    assert sorted(changes(project, "--against", "base")) == expected
    assert project.run("diff", "--against", "base").exit_code == 0
    assert project.run("diff").stdout == "No job has changed.\n"


def test_renames_chain_over_versions_after_their_keywords_are_deleted(project):
    project.release(closed({"a": TEXT}))
    project.commit("base")
    project.release(closed({"b": renamed("a")}), version=2)
    project.release(closed({"c": renamed("b")}), version=3)
    project.release(closed({"c": TEXT}), version=3)
    assert changes(project, "--against", "base") == [("c", "was renamed from a")]


def test_a_keyword_that_was_left_in_place_does_not_swap_again(project):
    swapped = {"a": renamed("b"), "b": renamed("a")}
    project.release(closed({"a": TEXT, "b": TEXT}))
    project.release(closed(swapped), version=2)
    project.commit("base")
    for version in (2, 3):
        project.write(
            "schema/job.json", closed(swapped | {"c": TEXT}) | {"x-job": {"version": version}}
        )
        assert changes(project) == changes(project, "--against", "base") == [("c", "was added")]


def share(project, jobs, money):
    project.write("schema/shared/money.yaml", money)
    use = {"$ref": "shared/money.yaml"}
    for number in range(jobs):
        price = [use, array(use), closed({"net": use, "gross": use})][number % 3]
        options = {"x-job": {"result": use}} if number % 4 == 0 else {}
        project.write(f"schema/job{number}.json", closed({f"price{number}": price}) | options)
    assert project.run("accept").exit_code == 0


def test_the_summary_of_a_rename_that_twelve_jobs_share_is_short_and_names_the_file(project):
    share(project, 12, closed({"amount": INTEGER}, "amount"))
    project.commit("base")
    money = closed({"cents": renamed("amount", INTEGER)}, "cents")
    project.write("schema/shared/money.yaml", money)
    [error] = project.run("accept").stderr.splitlines()
    assert error.startswith("schema/shared/money.yaml:4:5: ")
    assert project.run("accept", "--bump").exit_code == 0

    result = project.run("diff", "--against", "base", "--format", "markdown")
    lines = result.stdout.splitlines()
    assert (result.exit_code, len(lines) < 15) == (0, True), result.stdout
    assert lines[0].startswith("### `Money` in `schema/shared/money.yaml:4:5`")
    assert result.stdout.count("was renamed from amount") == 1
    assert all(f"`job{number}`" in lines[-1] for number in range(12))


def test_a_conversion_of_a_shared_definition_is_one_change_that_needs_versions(project):
    money = closed({"amount": INTEGER})
    share(project, 3, money)
    project.write("schema/shared/money.yaml", money | {"x-shared-version": 2})
    result = project.run("diff")
    assert result.exit_code == 1
    assert result.stdout.count("x-shared-version went from 1 to 2") == 1
    assert len(project.run("accept").stderr.splitlines()) == 1
