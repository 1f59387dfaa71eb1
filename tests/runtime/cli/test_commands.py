"""The commands that enqueue, run, read and control jobs."""

import json
import shutil
import signal
import subprocess
import sys

import pytest
from support.compilers import REPOSITORY
from support.processes import processes
from support.projects import DRAFT_4, closed
from support.runs import SECRET, UPLOAD, Hand, ask, eventually, kinds, reap, request

from examples.text import chunk

SLOW_APP = """
import pathlib, time
from generated.jobs import harvest
from jobshape import App

app = App()

@app.handler(harvest, max_attempts=1)
def handler(job, ctx):
    while job.source == "stuck" or not pathlib.Path("go").exists():
        time.sleep(0.01)
"""


@pytest.fixture
def app(open_app):
    return open_app()


@pytest.fixture
def run(project, url, monkeypatch):
    shutil.copytree(REPOSITORY / "generated", project.root / "generated")
    monkeypatch.setenv("JOBSHAPE_DATABASE_URL", url)
    monkeypatch.setattr(sys, "path", list(sys.path))
    return project.run


def as_json(result):
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


def test_enqueue_takes_json_and_files_and_stores_all_or_nothing(run, project, app):
    project.write("more.jsonl", f"{json.dumps(request('fr'))}\n{json.dumps(request(5))}\n")
    refused = run("enqueue", "translate", json.dumps(request("de")), "more.jsonl")
    assert (refused.exit_code, app.list().items) == (1, [])
    assert "more.jsonl:2:" in refused.output

    options = ("--scope", "acme", "--priority", "3", "--run-at", "2100-01-01T00:00:00Z", "--json")
    answers = as_json(
        run(
            "enqueue",
            "translate",
            json.dumps(request("de")),
            "-",
            *options,
            stdin=json.dumps(request("fr")),
        )
    )
    assert [each["disposition"] for each in answers] == ["queued", "appended"]
    stored = app.get(answers[0]["handle"], scope="acme")
    assert (stored.priority, stored.run_at.year) == (3, 2100)


def test_runs_lists_filters_and_pages(run, app):
    ask(app, "de", "fr")
    Hand(app).attempt("degraded")
    reap(app, "permits", scope="acme")
    table = run("runs", "--limit", "1")
    assert table.stdout.splitlines()[1].split()[1:4] == ["translate", "de", "degraded"]
    assert "1 pending, 1 degraded. For the next page: --after" in table.stderr
    assert "fr" in run("runs", "--after", table.stderr.split()[-1]).stdout
    only = (
        "--all-scopes",
        "--job",
        "harvest",
        "--status",
        "pending",
        "--where",
        "limit=1000",
        "--json",
    )
    assert [each["input"]["source"] for each in as_json(run("runs", *only))["items"]] == ["permits"]


def test_show_redacts_and_keeps_text_as_text(run, app):
    [answer] = as_json(run("enqueue", "ingest", json.dumps(UPLOAD), "--json"))
    hand = Hand(app)
    hand.claim()
    hand.finish("gave up", "[bold]no[/x] \x1b[2J")
    shown = run("show", answer["handle"]).output
    assert "[bold]no[/x] \\x1b[2J" in shown
    assert as_json(run("show", answer["handle"], "--json"))["input"]["token"] == "<redacted>"
    assert SECRET[:7] not in shown + run("runs").output + run("runs", "--json").output


def test_show_follows_a_run_to_its_end(run, app, monkeypatch):
    def wait_after_an_attempt(*arguments, **options):
        hand.attempt("delivered")
        return wait(*arguments, **options)

    handle, hand, wait = ask(app, "de", "fr"), Hand(app), type(app).wait
    monkeypatch.setattr(type(app), "wait", wait_after_an_attempt)
    result = run("show", handle, "--follow")
    assert ("100%" in result.stderr, "status     delivered" in result.stdout) == (True, True)


def test_bulk_changes_have_a_dry_run(run, app):
    handle = reap(app)
    for command, status in (
        (("cancel", "--job", "harvest"), {"cancelled": 1}),
        (("retry", handle), {"pending": 1, "cancelled": 1}),
        (("prune", "--older-than", "0s"), {"pending": 1}),
    ):
        before = app.counts()
        assert f"Would {command[0]} 1 run." in run(*command, "--dry-run").output
        assert app.counts() == before
        assert as_json(run(*command, "--json"))
        assert {name: number for name, number in app.counts().items() if number} == status


def test_prune_names_a_callback_and_can_forget_it(run, app):
    app.on("queued", name="old.audit")(print)
    app.cancel([reap(app)])
    prune = ("prune", "--older-than", "0s")
    assert "Kept 1 run that old.audit has yet to see" in run(*prune).output
    assert "Would prune 1 run" in run(*prune, "--forget-callback", "old.audit", "--dry-run").output
    assert run(*prune, "--forget-callback", "old.audit").output == "Pruned 1 run.\n"


def test_migrate_accepts_a_new_field_of_a_draft_4_job_that_has_no_baseline(
    project, url, app, monkeypatch
):
    monkeypatch.setenv("JOBSHAPE_DATABASE_URL", url)
    fields = {"size": {"type": "integer"}}
    project.generate(job=closed(fields, "size", **{"$schema": DRAFT_4}))
    assert "created" in project.run("migrate").output
    fields["extra"] = {"type": "integer"}
    project.generate(job=closed(fields, "size", **{"$schema": DRAFT_4}))
    result = project.run("migrate")
    assert (result.exit_code, result.output.split()[0]) == (0, "altered"), result.output
    [stored] = app.enqueue(project.module("jobs").job, {"size": 1, "extra": 2})
    assert app.get(stored.handle).input.extra == 2


def test_a_job_can_be_named_as_its_schema_file_is(run, app):
    assert run("pause", "Harvest.json").output == "Paused: harvest.\n"


def test_pause_and_resume(run, app):
    assert (run("pause", "harvest").output, app.paused()) == ("Paused: harvest.\n", ["harvest"])
    assert (as_json(run("resume", "harvest", "--json")), app.paused()) == ([], [])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["pause", "harvst"], 'did you mean "harvest"?'),
        (["show", "nope"], 'there is no run "nope"'),
        (["cancel", "nope"], 'there is no run "nope"'),
        (["runs", "--job", "harvest", "--job", "ingest"], "give --job once"),
        (["cancel"], "give either handles"),
        (["runs", "--where", "a=1"], "together with --job"),
        (["runs", "--job", "ingest", "--where", "token=a"], "cannot be filtered by 'token'"),
        (["prune", "--older-than", "30"], "a number and a unit"),
        (["worker"], "name the App with --app"),
        (["worker", "--app", "nowhere:app"], "No module named 'nowhere'"),
        (["worker", "--app", "json:loads"], "not a jobshape App"),
    ],
)
def test_a_mistake_is_explained(run, arguments, message):
    result = run(*arguments)
    assert (bool(result.exit_code), message in result.output) == (True, True)


def test_no_command_uses_a_database_that_nobody_named_in_silence(run, project, monkeypatch):
    monkeypatch.delenv("JOBSHAPE_DATABASE_URL")
    assert "there is no database ./jobshape.db" in run("runs").output
    assert not (project.root / "jobshape.db").exists()
    assert "Using ./jobshape.db" in run("enqueue", "harvest", '{"source": "a"}').stderr
    for url, message in (
        ("memory://", "no worker shares it"),
        ("sqlite:///no/where.db", "where.db: unable to open"),
    ):
        monkeypatch.setenv("JOBSHAPE_DATABASE_URL", url)
        assert message in run("enqueue", "harvest", '{"source": "a"}').output


def test_sigterm_drains_and_then_hands_back_the_rest(app, url, project):
    project.write("slow.py", SLOW_APP)
    quick, stuck, waiting = reap(app, "quick"), reap(app, "stuck"), reap(app)
    with processes(project.root, url) as group:
        # No one grace period is both long enough for the first run and short enough for a test.
        for handle, grace in ((quick, "1h"), (stuck, "0.1s")):
            options = "--concurrency", "1", "--grace", grace, "--jobs", "harvest"
            worker = group.worker("slow:app", *options)
            eventually(lambda handle=handle: app.get(handle).status == "running", 60)
            worker.send_signal(signal.SIGTERM)
            eventually(lambda: any("Stopping" in line for line in group.lines("*.log")))
            project.write("go", "")
            assert worker.wait(30) == 0
    assert [kinds(app, each)[-1] for each in (quick, stuck, waiting)] == [
        "delivered",
        "released",
        "queued",
    ]
    assert Hand(app).claim() == {stuck: None}
    assert app.get(stuck).assignments[0].attempts[-1].number == 1


def test_the_demo_shows_each_kind_of_outcome():
    output = subprocess.check_output(
        [sys.executable, "-m", "examples.demo"], cwd=REPOSITORY, text=True
    )
    for shown in (
        "covered",
        "appended",
        "4 of 4 paragraphs",
        "the merge waits for 4 runs",
        "at most 2 pages ran at once",
        "The merge is delivered",
        "attempt 1 had failed",
        "is degraded",
        "is cancelled",
        "is delivered",
    ):
        assert shown in output


def test_the_example_chunker_prefers_boundaries_and_overlaps():
    assert chunk("One. Two. Three.", size=11, overlap=0, split_on="sentence") == [
        "One. Two.",
        "Three.",
    ]
    assert chunk("abcdefg", size=4, overlap=1, split_on="word") == ["abcd", "defg"]
