"""After `git revert`, the advice of `check --against` works when it is followed."""

import re
import shlex

import pytest
from support.projects import closed

TEXT = {"type": "string"}
FIRST = closed({"user": TEXT}, "user")


@pytest.mark.parametrize(
    ("reverted", "version"),
    [(closed({"user": TEXT, "note": TEXT}, "user"), 1), (closed({"id": TEXT}, "id"), 2)],
    ids=["added field", "new version"],
)
def test_the_advice_after_a_revert_works(project, reverted, version):
    project.release(FIRST)
    project.commit("base")
    deployed = project.release(reverted, version=version)
    project.commit("deployed")
    project.git("revert", "--no-edit", "HEAD")

    refused = project.run("check", "--against", "deployed")
    assert (refused.exit_code, "merge" in refused.output) == (1, False)
    commands = re.findall("`(.*?)`", refused.output.split("; run")[1])
    for program, *arguments in map(shlex.split, commands):
        if program == "git":
            project.git(*arguments)
        else:
            assert project.run(*arguments).exit_code == 0
    assert project.run("check", "--against", "deployed").exit_code == 0
    project.generate()
    job = project.module("jobs").job
    assert (job.version, job.older[-1].digests) == (version + 1, deployed.digests)


def test_a_branch_that_is_behind_is_told_to_merge(project):
    project.release(FIRST)
    project.commit("base")
    project.release(closed({"user": TEXT, "note": TEXT}, "user"))
    project.commit("deployed")
    project.git("checkout", "base")
    assert "merge deployed" in project.run("check", "--against", "deployed").output
    project.git("merge", "deployed")
    assert project.run("check", "--against", "deployed").exit_code == 0
