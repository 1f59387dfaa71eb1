"""A database that either branch migrated works with their merge, and with both branches' code."""

import subprocess

import pytest
from support.projects import closed

TEXT = {"type": "string"}


def delivered(app, job):
    seen = []
    app.handler(job)(lambda given, ctx: seen.append(given.model_dump()))
    app.work(until_idle=True, concurrency=1)
    return seen


@pytest.mark.parametrize("first", ["a", "z", None])
def test_no_worker_takes_a_run_of_the_other_branch(project, open_app, first):
    common, jobs = {"m": TEXT, "n": TEXT}, {}
    project.release(closed(common))
    project.commit("base")
    for tag, properties in (("a", {"a": TEXT} | common), ("z", common | {"z": TEXT})):
        project.git("checkout", "base")
        jobs[tag] = project.release(closed(properties))
        project.commit(tag)
    if first:
        open_app().enqueue(jobs[first], {first: "before"})
    with pytest.raises(subprocess.CalledProcessError):
        project.git("merge", "a")
    assert project.run("accept").exit_code == 0
    project.generate()
    merged = project.module("jobs").job
    open_app().migrate(merged)
    assert delivered(open_app(), merged) == ([{first: "before"}] if first else [])

    for mine, other in ("az", "za"):
        open_app().enqueue(jobs[other], {other: "theirs"})
        open_app().enqueue(jobs[mine], {mine: "mine"})
        assert delivered(open_app(), jobs[mine]) == [{mine: "mine"}]
        assert delivered(open_app(), merged) == [{other: "theirs"}]
