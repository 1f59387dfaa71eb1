"""Real processes of different checkouts on one database."""

import json
import shutil
import uuid
from collections import Counter

import sqlalchemy as sa
from support.connections import count_sessions
from support.processes import processes
from support.projects import closed
from support.runs import eventually

TEXT = {"type": "string"}
REVISIONS = {
    "first": (closed({"user": TEXT}, "user"), 1),
    "renamed": (closed({"user_id": TEXT}, "user_id"), 2),
    "added": (closed({"user_id": TEXT, "note": TEXT}, "user_id"), 2),
}
TASKS = """
import itertools, json, os, signal, sys, time
from jobshape import App
from .generated.jobs import job

app, name = App(), "user" if job.version == 1 else "user_id"

def tell(*words):
    os.write(1, (json.dumps(words) + "\\n").encode())

@app.handler(job)
def handle(given, ctx):
    time.sleep(0.05)
    tell(ctx.handle, getattr(given, name), getattr(given, "note", None), __package__, ctx.attempt)

if job.version == 2:
    @app.upgrade(job, from_version=1)
    def rename(data):
        if data["user"] == os.environ.get("HANG_AT"):
            time.sleep(600)
        return {"user_id": data["user"] if "stuck" not in data["user"] else 0}

if __name__ == "__main__":
    stopped = []
    signal.signal(signal.SIGTERM, lambda *_: stopped.append(True))
    for number in itertools.takewhile(lambda _: not stopped, itertools.count()):
        user = f"{__package__} {os.getpid()} {number}"
        note = {"note": user} if "note" in job.model.model_fields else {}
        tell(app.enqueue(job, {name: user, **note})[0].handle, user, note.get("note"))
        time.sleep(0.03)
"""


def check_out(project, *names):
    """Each revision as a package of its own. Returns their jobs."""
    jobs = []
    for name in names:
        schema, version = REVISIONS[name]
        jobs.append(project.release(schema, version=version))
        project.write(f"{name}/tasks.py", TASKS)
        shutil.copytree(project.root / "generated", project.root / name / "generated")
    shutil.rmtree(project.root / "generated")
    return jobs


def test_a_rolling_deploy_a_rollback_and_a_roll_forward_lose_and_repeat_nothing(
    project, url, open_app
):
    check_out(project, *REVISIONS)
    with processes(project.root, url) as group:

        def told(kind):
            return [json.loads(line) for line in group.lines(f"{kind}-*.out")]

        def handled(made_by, run_by):
            return sum(
                user.startswith(made_by) and by == run_by for _, user, _, by, _ in told("worker")
            )

        def wait_for(made_by, run_by):
            wanted = handled(made_by, run_by) + 3
            eventually(lambda: handled(made_by, run_by) >= wanted, 60)

        def deploy(name):
            migrate = group.start("migrate", "jobshape", "migrate", "--app", f"{name}.tasks")
            assert migrate.wait(60) == 0, group.lines("migrate-*.log")
            slots = "1" if name == "first" else "5"  # The first falls behind its producer.
            worker = group.worker(f"{name}.tasks", "--concurrency", slots)
            producer = group.start("producer", f"{name}.tasks")
            # An earlier deploy's runs would not show that this producer has started.
            wait_for(f"{name} {producer.pid} ", name)
            return producer, worker

        def stop(*running):
            for each in running:
                each.terminate()
            assert [each.wait(60) for each in running] == [0] * len(running), group.lines("*.log")

        first, renamed = deploy("first"), deploy("renamed")
        wait_for("first", "renamed")
        wait_for("first", "first")
        stop(*first)
        added = deploy("added")
        wait_for("renamed", "renamed")

        stop(added[1])  # The rollback leaves runs with the new field behind.
        eventually(
            lambda: sum(bool(note) for *_, note in told("producer")) > handled("added", "added") + 3
        )
        stop(added[0], *renamed)
        stop(*deploy("renamed"))
        status = group.start("status", "jobshape", "status", "--app", "renamed.tasks")
        assert status.wait(60) == 0
        assert "does not know their revision" in "".join(group.lines("status-*.out"))

        stop(*deploy("added"))
        assert group.worker("added.tasks", "--until-idle").wait(60) == 0

    assert sorted(each[:3] for each in told("worker")) == sorted(told("producer"))
    assert {status for status, number in open_app().counts().items() if number} == {"delivered"}
    assert Counter(each[4] for each in told("worker")).keys() == {1}


def test_an_upgrade_that_is_killed_leaves_each_row_in_exactly_one_table(project, url, open_app):
    [old, _], app, total = check_out(project, "first", "renamed"), open_app(), 10_000
    app.enqueue_many(old, [{"user": "stuck" if n % 100 == 7 else str(n)} for n in range(total)])

    def placed():
        """The rows of each table, and how many of them are not where their run says."""
        count = "(SELECT count(*) FROM job_v{0})"
        astray = """(SELECT count(*) FROM jobshape_runs
            WHERE (version = {0}) <> (handle IN (SELECT _handle FROM job_v{0})))"""
        cells = [each.format(version) for each in (count, astray) for version in (1, 2)]
        with app.engine.connect() as connection:
            return tuple(connection.execute(sa.text(f"SELECT {', '.join(cells)}")).one())

    with processes(project.root, url) as group:
        command = ("upgrade", "jobshape", "upgrade", "--app", "renamed.tasks")
        name = uuid.uuid4().hex
        upgrading = group.start(*command, PGAPPNAME=name, HANG_AT="9000")  # It must not finish.
        eventually(lambda: app.counts(version=2)["pending"] > 100, 60)
        upgrading.kill()
        upgrading.wait()
        if app.engine.name == "postgresql":  # The server may still be committing a batch.
            eventually(lambda: not count_sessions(app.engine, name))
        left, moved, *astray = placed()
        assert (left + moved, astray) == (total, [0, 0])
        assert left > total // 100

        assert group.start(*command).wait(120) == 1
    assert placed() == (total // 100, total - total // 100, 0, 0)
    assert f"Upgraded {left - total // 100:,} runs; 100 stranded." in group.lines("upgrade-*.out")
