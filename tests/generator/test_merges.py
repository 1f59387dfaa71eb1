"""After a real `git merge`, accepting resolves every conflict that is not in a schema."""

import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from support.projects import closed

TEXT = {"type": "string"}
BASELINE = "schema/baseline/job.v1.json"


def wide(first=(), last=(), *required, version=1):
    """Return a schema with room between two places, so that git merges edits to both."""
    names = [*first, "m", "n", *last]
    body = closed(dict.fromkeys(names, TEXT), *required)
    return {"x-job": {"version": version}, **body}


def accept(project, *options, **schemas):
    for name, schema in schemas.items():
        project.write(f"schema/{name}.json", schema)
    result = project.run("accept", *options)
    assert result.exit_code == 0, result.output
    project.generate()
    return result.stdout


def branch(project, tag, *steps, start="base"):
    """Commit a branch that accepts each of the job's schemas in turn, and return its job."""
    if tag != "base":
        project.git("checkout", start)
    for schema in steps:
        accept(project, job=schema)
    project.commit(tag)
    return project.module("jobs").job


def merge(project, *command):
    """Run a git command that may stop at conflicts, and return the conflicted files."""
    try:
        project.git(*command)
    except subprocess.CalledProcessError as error:
        assert b"CONFLICT" in error.stdout, error.stderr
    listing = ["git", "diff", "--name-only", "--diff-filter=U"]
    return subprocess.check_output(listing, cwd=project.root, text=True).splitlines()


def assert_builds_on(project, *tags):
    assert not [
        name
        for name, data in project.files().items()
        if b"\n<<<<<<<" in data and ".git/" not in name
    ]
    for tag in tags:
        result = project.run("check", "--against", tag)
        assert result.exit_code == 0, result.output


@pytest.mark.slow
def test_make_accept_alone_resolves_two_changes_to_shared_definitions(project):
    def make_accept():
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        done = subprocess.run(
            ["make", "accept"],
            cwd=project.root,
            env={**os.environ, "PATH": path},
            capture_output=True,
            text=True,
            check=False,
        )
        assert done.returncode == 0, done.stdout + done.stderr

    money = {"amount": {"type": "integer"}, "currency": {"$ref": "currency.json"}}
    project.write("schema/shared/currency.json", {"enum": ["EUR"]})
    project.write("schema/shared/money.json", closed(money))
    for name in ("charge", "refund"):
        project.write(f"schema/{name}.json", closed({"sum": {"$ref": "shared/money.json"}}))
    project.write(".gitignore", "__pycache__\n")
    project.run("init")
    accept(project)
    project.commit("base")
    for tag, schema in (
        ("money", closed(money | {"note": TEXT})),
        ("currency", {"enum": ["EUR", "USD"]}),
    ):
        project.git("checkout", "base")
        project.write(f"schema/shared/{tag}.json", schema)
        make_accept()
        project.commit(tag)

    conflicted = merge(project, "merge", "money")
    assert {name.split("/")[0] for name in conflicted} == {"generated", "schema", "tests"}
    make_accept()
    assert_builds_on(project, "money", "currency")


@pytest.mark.parametrize("command", ["merge", "rebase", "cherry-pick", "merge and add"])
def test_both_branches_revisions_are_kept(project, command):
    branch(project, "base", wide())
    theirs, ours = branch(project, "a", wide("a"), wide("ab")), branch(project, "z", wide("", "z"))
    assert BASELINE in merge(project, command.split()[0], "a")
    if "add" in command:
        project.git("add", "-A")
    assert "during a merge, run `jobshape accept`" in project.run("generate").output
    assert accept(project) == f"resolved {BASELINE}\n"
    assert set(project.module("jobs").job.digests) > {*ours.digests, *theirs.digests}
    assert_builds_on(project, "a", "z")
    assert accept(project) == "The baselines are already up to date.\n"


def test_merges_follow_one_another(project):
    branch(project, "base", wide())
    branch(project, "a", wide("a"))
    branch(project, "later", wide("ab"), start="a")
    branch(project, "z", wide("", "z"))
    for tag in ("a", "later"):
        assert BASELINE in merge(project, "merge", tag)
        accept(project)
        project.commit(f"with-{tag}")
    assert_builds_on(project, "a", "z", "later", "with-a")


@pytest.mark.parametrize("kept", ["a", "z"])
def test_one_branch_may_include_the_others_change(project, kept):
    branch(project, "base", wide())
    branch(project, "a", wide("a", "z" * (kept == "a")))
    branch(project, "z", wide("a" * (kept == "z"), "z"))
    assert BASELINE in merge(project, "merge", "a")
    accept(project)
    assert_builds_on(project, "a", "z")


def test_a_version_that_one_branch_has_left_behind_is_merged_too(project):
    branch(project, "base", wide())
    branch(project, "a", wide("a"), wide("a", "", "a", version=2))
    branch(project, "z", wide("", "z"))
    assert BASELINE in merge(project, "merge", "a")
    accept(project)
    assert list(json.loads(project.read(BASELINE))["properties"]) == ["m", "n", "z", "a"]
    assert_builds_on(project, "a", "z")


def test_a_retired_version_that_git_takes_for_a_rename_is_not_a_side(project):
    branch(project, "base", wide())
    accept(project, job=wide("a", version=2))
    (project.root / BASELINE).unlink()
    branch(project, "a", wide("a", version=2), start="HEAD")
    branch(project, "z", wide("", "z"))
    assert "schema/baseline/job.v2.json" in merge(project, "merge", "a")
    accept(project)
    assert_builds_on(project, "a")


def test_a_real_clash_is_refused_and_its_remedy_works(project):
    branch(project, "base", wide())
    branch(project, "a", wide("a", "", "a", version=2))
    branch(project, "z", wide("", "z", "z", version=2))
    merge(project, "merge", "a")
    project.write("schema/job.json", wide("a", "z", "a", "z", version=2))
    before = project.files("schema")
    for options in ((), ("--bump",)):
        refused = project.run("accept", *options)
        assert (refused.exit_code, project.files("schema")) == (1, before)
    assert "both branches accepted version 2 of job, and clash: the merge would" in refused.output

    restore, bump = re.findall(r"`\w+ (.*?)`", refused.output.replace("BRANCH", "a"))
    project.git(*shlex.split(restore))
    assert "raised job to version 3" in accept(project, *bump.split()[1:])
    assert_builds_on(project, "a")


def test_a_merge_that_drops_a_branchs_field_needs_a_version(project):
    branch(project, "base", wide())
    branch(project, "a", wide("a"))
    branch(project, "z", wide("", "z"))
    merge(project, "merge", "a")
    project.write("schema/job.json", wide("a"))
    before, refused = project.files("schema"), project.run("accept")
    assert ("needs a new version" in refused.output, project.files("schema")) == (True, before)
    assert "raised job to version 2" in accept(project, "--bump")
    assert_builds_on(project, "a", "z")


def test_a_conflict_in_a_schema_comes_first(project):
    branch(project, "base", wide())
    branch(project, "a", wide("a"))
    branch(project, "z", wide("z"))
    assert "schema/job.json" in merge(project, "merge", "a")
    before, refused = project.files("schema"), project.run("accept")
    assert refused.output.startswith("schema/job.json:")
    assert project.files("schema") == before
    accept(project, job=wide("az"))
    assert_builds_on(project, "a", "z")


def renamed(version=2, **old_names):
    """Return a schema whose properties have these names, and had those that they map to."""
    claims = {new: {"x-renamed-from": old} if old else {} for new, old in old_names.items()}
    properties = {name: TEXT | claim for name, claim in claims.items()}
    return {"x-job": {"version": version}, **closed(properties)}


def test_one_version_with_two_meanings_is_a_clash_even_if_the_shapes_fit(project):
    branch(project, "base", renamed(1, m="", n=""))
    branch(project, "a", renamed(m="n", n="m"))
    branch(project, "z", renamed(m="", n="", z=""))
    merge(project, "merge", "a")
    project.write("schema/job.json", renamed(m="n", n="m", z=""))
    assert "version 2 of job, and clash" in project.run("accept").output


def test_a_rename_that_is_declared_during_a_merge_still_needs_a_version(project):
    branch(project, "base", wide())
    branch(project, "a", wide("a"))
    branch(project, "z", wide("", "z"))
    merge(project, "merge", "a")
    project.write("schema/job.json", renamed(1, a="", m="n", n="m", z=""))
    assert "raised job to version 2" in accept(project, "--bump")
    assert (
        len(json.loads(project.read("schema/baseline/job.v2.json"))["x-baseline"]["renames"]) == 2
    )
