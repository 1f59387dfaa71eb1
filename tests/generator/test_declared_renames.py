"""`x-renamed-from` is held to the baselines, and recorded by `accept`."""

import json

import pytest
from jobshape_gen.description import Wildcard
from jobshape_gen.project import load_project
from jobshape_gen.settings import Settings
from support.projects import DRAFT_7, closed

TEXT = {"type": "string"}
MONEY = {"$ref": "shared/money.json"}


def was(name, schema=TEXT):
    return {**schema, "x-renamed-from": name}


def write(project, schema, version=1, job="job", **options):
    project.write(f"schema/{job}.json", {**schema, "x-job": {"version": version, **options}})


def accept(project, *options):
    result = project.run("accept", *options)
    assert result.exit_code == 0, result.output
    assert "already up to date" in project.run("accept").output


def release(project, schema, version=1, **options):
    write(project, schema, version, **options)
    accept(project)


def described(project, job="job"):
    return next(each for each in load_project(Settings(project.root)).jobs if each.name == job)


def renames(job):
    return {(*each.path, each.old, each.new) for each in job.renames}


def refusal(project, command="accept"):
    result = project.run(command)
    assert result.exit_code == 1, result.output
    return result.output


def test_a_rename_is_described_with_its_path_and_location(project):
    def order(lines, line):
        return closed(lines({"type": "array", "items": closed(line)}))

    release(project, order(lambda each: {"lines": each}, {"sku": TEXT}))
    release(project, order(lambda each: {"rows": was("lines", each)}, {"code": was("sku")}), 2)
    job = described(project)
    assert renames(job) == {("lines", "rows"), ("rows", Wildcard.ITEM, "sku", "code")}
    assert job.renames[1].old_path == ("lines", Wildcard.ITEM)
    assert job.renames[1].location.steps == ("properties", "rows", "items", "properties", "code")
    assert load_project(Settings(project.root)).baselines[1].upgrade.rules == job.upgrade.rules


def test_the_keyword_can_be_deleted_and_changes_no_digest(project):
    release(project, closed({"user": TEXT}))
    release(project, closed({"user_id": was("user")}), 2)
    before = described(project)
    release(project, closed({"user_id": TEXT}), 2)
    after = described(project)
    assert (after.digests, after.upgrade) == (before.digests, before.upgrade)
    assert renames(after) == {("user", "user_id")}


def test_a_recorded_rename_follows_its_property_into_a_definition(project):
    release(project, closed({"price": closed({"amount": TEXT})}))
    release(project, closed({"price": closed({"cents": was("amount")})}), 2)
    project.write("schema/shared/money.json", closed({"cents": TEXT}))
    release(project, closed({"price": MONEY}), 2)
    assert renames(described(project)) == {("price", "amount", "cents")}


def test_a_swap_needs_a_version_and_is_made_only_once(project):
    swapped = closed({"a": was("b"), "b": was("a")})
    release(project, closed({"a": TEXT, "b": TEXT}))
    write(project, swapped)
    assert 'needs a new version, since "b" is renamed to "a"' in refusal(project)
    release(project, swapped, 2)
    release(project, swapped, 3)
    assert [renames(each) for each in described(project).versions] == [
        set(), {("a", "b"), ("b", "a")}, set(),
    ]  # fmt: skip


def test_a_keyword_that_was_forgotten_can_be_added_to_the_accepted_version(project):
    release(project, closed({"user": TEXT}))
    release(project, closed({"user_id": TEXT}), 2)
    release(project, closed({"user_id": was("user")}), 2)
    assert renames(described(project)) == {("user", "user_id")}


@pytest.mark.parametrize(
    ("properties", "expected"),
    [
        ({"c": was("b")}, {("a", "c")}),
        ({"c": was("a")}, {("a", "c")}),
        ({"a": was("b")}, set()),
        ({"a": TEXT}, set()),
    ],
)
def test_a_rewritten_version_renames_from_the_one_before(project, properties, expected):
    release(project, closed({"a": TEXT}))
    release(project, closed({"b": was("a")}), 2)
    write(project, closed(properties), 2)
    accept(project, "--rewrite")
    assert renames(described(project)) == expected


def test_a_job_may_start_to_use_a_definition_after_its_rename(project):
    plain = closed({"a": TEXT, "b": TEXT})
    project.write("schema/shared/money.json", plain)
    write(project, closed({"price": plain}), job="inline")
    release(project, closed({"price": MONEY}))
    project.write("schema/shared/money.json", closed({"a": was("b"), "b": was("a")}))
    write(project, closed({"price": MONEY}), job="meanwhile")
    release(project, closed({"price": MONEY}), 2)
    write(project, closed({"price": MONEY}), job="later")
    write(project, closed({"price": MONEY}), job="inline")
    accept(project)
    release(project, closed({"price": MONEY}), 2, job="inline")
    assert [described(project, n).renames for n in ("inline", "meanwhile", "later")] == [()] * 3
    assert len(described(project).renames) == 2


def test_the_keyword_stays_with_a_property_that_another_refers_to(project):
    release(project, closed({"a": TEXT, "copy": {"$ref": "#/properties/a"}}))
    release(project, closed({"b": was("a"), "copy": {"$ref": "#/properties/b"}}), 2)
    assert renames(described(project)) == {("a", "b")}


def test_the_keyword_counts_beside_a_reference_in_an_older_draft(project):
    rest = {"$schema": DRAFT_7, "definitions": {"text": TEXT}}
    release(project, closed({"a": TEXT}, **rest))
    release(project, closed({"b": was("a", {"$ref": "#/definitions/text"})}, **rest), 2)
    assert renames(described(project)) == {("a", "b")}


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("id: {x-renamed-from: usr}", 'does not have in the baseline; did you mean "user"?'),
        ("id: {x-renamed-from: user}\n  uid: {x-renamed-from: user}", 'both claim "user"'),
        ("note: {x-renamed-from: user}", "its stored values would be overwritten"),
        ("id: {x-renamed-from: [user]}", "should be one string"),
        ("id: {x-renamed-from: id}", "gives the property's own name"),
        ("id: {items: {x-renamed-from: user}}", "is not on a property"),
        ("id: {x-renamed-from: seed}", 'would show the values that "seed" hides'),
        ("id: {x-renamed-from: password}", 'would show the values that "password" hides'),
    ],
)
def test_a_wrong_claim_is_a_located_error(project, line, message):
    properties = {"user": TEXT, "note": TEXT, "seed": {"writeOnly": True}, "password": TEXT}
    release(project, closed(properties))
    (project.root / "schema/job.json").unlink()
    project.write("schema/job.yaml", f"x-job: {{version: 2}}\nproperties:\n  {line}\n")
    first = refusal(project, "generate").splitlines()[0]
    assert first.startswith("schema/job.yaml:3:")
    assert message in first


@pytest.mark.parametrize("write_only", [True, False])
def test_a_secret_is_renamed_once_the_new_property_says_whether_it_is_one(project, write_only):
    release(project, closed({"password": TEXT}))
    release(project, closed({"word": was("password", {"writeOnly": write_only})}), 2)


def test_without_a_baseline_the_keyword_only_warns(project):
    assert "no effect without a baseline" in project.generate(job=closed({"b": was("a")})).output
    accept(project)
    assert "no effect" not in project.generate().output


def test_a_version_with_a_rename_is_retired_only_with_those_before_it(project):
    release(project, closed({"a": TEXT, "b": TEXT}))
    release(project, closed({"a": was("b"), "b": was("a")}), 2)
    release(project, closed({"a": TEXT, "b": TEXT}), 3)
    (project.root / "schema/baseline/job.v2.json").unlink()
    assert "restore job.v2.json, or retire this version too" in refusal(project, "generate")
    (project.root / "schema/baseline/job.v1.json").unlink()
    project.generate()
    assert project.run("check").exit_code == 0


def test_retiring_the_version_before_a_rename_leaves_the_baseline_as_it_is(project):
    release(project, closed({"a": TEXT}))
    release(project, closed({"b": was("a")}), 2)
    stamp = json.loads(project.read("schema/baseline/job.v2.json"))["x-baseline"]
    assert stamp["format"] == 3
    assert stamp["renames"] == [
        {"from": ["a"], "to": ["b"], "at": ["#/properties/a", "#/properties/b"]}
    ]
    (project.root / "schema/baseline/job.v1.json").unlink()
    assert "already up to date" in project.run("accept").output


@pytest.mark.parametrize("reference", ["shared/money.json", "#/$defs/money"])
def test_an_object_that_takes_on_a_swapped_definition_is_not_swapped(project, reference):
    def step(definition, version, other):
        project.write("schema/shared/money.json", definition)
        properties = {"first": {"$ref": reference}, "second": other}
        release(project, closed(properties, **{"$defs": {"money": definition}}), version)

    plain, swapped = closed({"a": TEXT, "b": TEXT}), closed({"a": was("b"), "b": was("a")})
    step(plain, 1, plain)
    step(swapped, 2, plain)
    step(swapped, 2, {"$ref": reference})
    assert renames(described(project)) == {("first", "a", "b"), ("first", "b", "a")}
    [[root], _] = described(project).upgrade.rules
    assert root == {"inside": {"#/properties/first": 1}}


def test_a_swap_is_undone_by_declaring_it_again(project):
    plain, swapped = closed({"a": TEXT, "b": TEXT}), closed({"a": was("b"), "b": was("a")})
    for version, schema in enumerate((plain, swapped, plain, swapped), 1):
        release(project, schema, version)
    assert [len(each.renames) for each in described(project).versions] == [0, 2, 0, 2]


def test_an_accepted_keyword_can_be_corrected(project):
    release(project, closed({"a": TEXT, "b": TEXT}))
    release(project, closed({"c": was("a")}), 2)
    release(project, closed({"c": was("b")}), 2)
    assert renames(described(project)) == {("b", "c")}


def test_a_version_on_what_is_not_a_shared_definition_is_an_error(project):
    write(project, closed({"a": {**TEXT, "x-shared-version": 2}}))
    assert "x-shared-version is only for a shared definition" in refusal(project)


@pytest.mark.parametrize(("number", "options"), [(1, {}), (2, {"result": TEXT})])
def test_a_baseline_in_an_older_format_is_upgraded_from_as_it_is(project, number, options):
    project.write("schema/shared/money.json", closed({"a": TEXT}))
    release(project, closed({"price": MONEY}), **options)
    baseline = json.loads(project.read(path := "schema/baseline/job.v1.json"))
    del baseline["x-baseline"]["shared"]
    baseline["x-baseline"]["format"] = number
    project.write(path, baseline)
    project.write("schema/shared/money.json", closed({"b": was("a")}, **{"x-shared-version": 2}))
    accept(project, "--bump")
    job = described(project)
    assert (renames(job), len(job.upgrade.conversions)) == ({("price", "a", "b")}, 1)
    assert list(job.older[0].digests) == baseline["x-baseline"]["digests"]
    assert json.loads(project.read(path)) == baseline
