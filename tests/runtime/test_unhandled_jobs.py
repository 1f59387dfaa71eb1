"""A starting worker and `jobshape check --app` mention the jobs that have no handler."""

import logging

from jobshape import App

from generated.jobs import harvest, translate

TASKS = """
from jobshape import App
from acme.jobs import handled

app = App("memory://")
app.handler(handled)(lambda job, ctx: None)
"""


def test_a_worker_names_the_jobs_without_a_handler_but_not_those_that_it_was_told_to_skip(caplog):
    app = App("memory://")
    for job in (harvest, translate):
        app.handler(job)(lambda job, ctx: None)
    with caplog.at_level(logging.INFO, "jobshape"):
        app.work(until_idle=True, jobs=[harvest])
    [said] = [each for each in caplog.messages if each.startswith("No handler for")]
    assert "scan_page" in said and "harvest" not in said and "translate" not in said


def test_check_names_them_and_still_passes(project):
    project.write("pyproject.toml", '[tool.jobshape]\nout = "acme"\napp = "tasks:app"')
    project.write("tasks.py", TASKS)
    for name in ("handled", "forgotten"):
        project.write(f"schema/{name}.json", {"type": "object"})
    assert project.run("accept", "--generate").exit_code == 0
    result = project.run("check", "--app")
    assert result.exit_code == 0
    assert result.stdout == "tasks:app has no handler for forgotten.\n2 jobs: up to date.\n"
