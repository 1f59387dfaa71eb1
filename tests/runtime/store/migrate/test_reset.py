"""`migrate --reset` starts one job afresh, and leaves the rest of the database alone."""

import re
import shlex

import pytest
import sqlalchemy as sa
from jobshape._queue.rules import limits
from jobshape._queue.store.db import tables
from support.projects import closed
from support.runs import eventually, working

TEXT = {"type": "string"}
RESET = ("migrate", "--reset", "job")


@pytest.fixture(autouse=True)
def database(url, monkeypatch):
    monkeypatch.setenv("JOBSHAPE_DATABASE_URL", url)


def rewritten(project, schema):
    project.write("schema/job.json", schema)
    assert project.run("accept", "--rewrite").exit_code == 0
    project.generate()
    return project.module("jobs").job


def rows(app):
    """Return every row of the runtime's tables, as text."""
    with app.engine.connect() as connection:
        return [
            repr(r) for t in tables.metadata.sorted_tables for r in connection.execute(t.select())
        ]


def test_migrate_names_the_reset_that_takes_a_rewritten_schema(project, open_app):
    project.write("schema/other.json", closed({}))
    project.release(closed({"user": TEXT}))
    job = project.release(closed({"user": TEXT, "note": TEXT}))
    other, old = project.module("jobs").other, open_app()
    old.handler(job)(lambda given, ctx: None)
    gone = [old.enqueue(job, {"note": "a"}, idempotency_key="k")[0].handle]
    old.work(until_idle=True)
    gone += [old.enqueue(job, {"note": "b"}, scope="tenant")[0].handle]
    [kept] = old.enqueue(other, {})

    job = rewritten(project, closed({"user": TEXT, "remark": TEXT}))
    refused = project.run("migrate")
    [remedy] = re.findall("`jobshape (.*?)`", refused.output)
    done = project.run(*shlex.split(remedy), stdin="y\n")
    assert "This deletes 2 runs of job" in done.stderr
    assert (done.exit_code, done.stdout.endswith("deleted 2 runs.\n")) == (0, True)
    assert project.run("migrate").stdout.startswith("Nothing to migrate")

    app, seen = open_app(), []
    assert not [row for row in rows(app) if any(handle in row for handle in gone)]
    assert not any(app.counts(job=job).values())
    app.handler(job)(lambda given, ctx: seen.append(given.remark))
    app.handler(other)(lambda given, ctx: None)
    app.enqueue(job, {"remark": "c"}, idempotency_key="k")
    app.work(until_idle=True)
    assert (seen, app.get(kept.handle).status) == (["c"], "delivered")
    assert app.counts()["delivered"] == 2


@pytest.mark.parametrize("answer", ["n\n", "\n", ""])
def test_nothing_is_deleted_without_consent(project, open_app, answer):
    job, app = project.release(closed({})), open_app()
    app.enqueue(job, {})
    before, result = rows(app), project.run(*RESET, stdin=answer)
    assert (result.exit_code, "give --yes" in result.stderr, rows(app)) == (1, True, before)


def test_the_tables_of_versions_that_were_rewritten_away_go_too(project, open_app):
    project.release(closed({"a": TEXT}))
    open_app().enqueue(project.release(closed({"b": TEXT}), version=2), {})
    rewritten(project, closed({"c": TEXT}))
    assert "deleted 1 run." in project.run(*RESET, "--yes").stdout
    names = sa.inspect(open_app().engine).get_table_names()
    assert [name for name in names if name.startswith("job_")] == ["job_v1"]


def test_earlier_starts_no_longer_count_towards_the_jobs_rate(project, open_app):
    rate = {"by": [], "limit": 1, "seconds": 3600}
    project.write("schema/job_2.json", closed({}, **{"x-job": {"rate": rate}}))
    job, app = project.release(closed({}), rate=rate), open_app()
    for each in job, project.module("jobs").job_2:
        app.handler(each)(lambda given, ctx: None)
        app.enqueue(each, {})
    app.work(until_idle=True)
    assert project.run(*RESET, "--yes").exit_code == 0
    with app.engine.connect() as connection:
        keys = connection.scalars(sa.select(tables.starts.c.key)).all()
    assert list(map(limits.job_of, keys)) == ["job_2"]


def test_a_follow_up_of_another_job_does_not_wait_for_ever(project, open_app):
    project.write("schema/other.json", closed({"n": TEXT}))
    job, app = project.release(closed({})), open_app()
    other = project.module("jobs").other
    [first] = app.enqueue(job, {})
    [second] = app.enqueue(other, {"n": "2"}, after=[first.handle])
    [third] = app.enqueue(other, {"n": "3"}, after=[second.handle])
    assert "follow-up" in project.run(*RESET, "--yes").stderr
    assert [app.get(each.handle).status for each in (second, third)] == ["cancelled"] * 2


def test_a_live_worker_of_the_job_stops_the_reset(project, open_app):
    job, app = project.release(closed({})), open_app()
    app.handler(job)(lambda given, ctx: None)
    [run] = app.enqueue(job, {})
    with working(app):
        eventually(lambda: app.get(run.handle).status == "delivered")
        assert "is a worker for job; stop it" in project.run(*RESET, "--yes").stderr
    assert "deleted 1 run." in project.run(*RESET, "--yes").stdout


def test_a_reset_deletes_no_more_runs_than_its_question_counted(project, open_app, monkeypatch):
    job, app = project.release(closed({})), open_app()
    app.enqueue(job, {})
    with monkeypatch.context() as patch:
        patch.setattr("typer.confirm", lambda *_, **__: app.enqueue(job, {}))
        refused = project.run(*RESET)
    assert ("deletes 1 run " in refused.stderr, refused.exit_code) == (True, 1)
    assert "more runs were enqueued" in refused.stderr
    assert [run.input is not None for run in app.runs()] == [True, True]
    assert "deleted 2 runs." in project.run(*RESET, stdin="y\n").stdout


def test_a_reset_works_on_an_empty_database_and_only_for_a_known_job(project):
    project.release(closed({}))
    assert 'there is no job "jbo"' in project.run("migrate", "--reset", "jbo", "--yes").stderr
    assert project.run(*RESET, "--sql").exit_code == 2
    assert "deleted 0 runs" in project.run(*RESET, "--yes").stdout
    assert project.run("migrate").stdout.startswith("Nothing to migrate")
