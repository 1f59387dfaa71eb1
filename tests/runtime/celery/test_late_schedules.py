"""On a real Celery worker, a schedule either reaches the sweep or is refused."""

import os
import subprocess
import sys

from jobshape import App
from support.compilers import REPOSITORY
from support.runs import eventually

from generated.jobs import translate

TASKS = """
import os
from datetime import timedelta
from pathlib import Path

from celery import Celery, signals
from generated.jobs import translate
from jobshape import App
from jobshape.celery import attach

celery, app = Celery(broker=os.environ["BROKER"]), App()
celery.conf.task_default_queue = "late schedules"
INPUT = {"document_id": "b", "source_locale": "en", "target_locales": ["fr"]}


def schedule(name):
    try:
        app.schedule(name, translate, INPUT | {"collection": name}, every=timedelta(seconds=1))
    except RuntimeError as error:
        (Path(__file__).parent / f"{name}.refused").write_text(str(error))


@signals.worker_process_init.connect
def in_each_process(**_):
    schedule("process")


@signals.worker_ready.connect
def when_ready(**_):
    schedule("import")  # Defining a schedule again changes nothing, and is allowed.
    schedule("ready")


@app.handler(translate)
def handler(job, ctx):
    schedule("task")


schedule("import")
attach(celery, app)
"""


def test_a_schedule_that_the_sweep_cannot_see_is_refused(redis, tmp_path):
    (tmp_path / "tasks.py").write_text(TASKS)
    app = App(url := f"sqlite:///{tmp_path}/jobs.db")
    given = {"BROKER": redis, "JOBSHAPE_DATABASE_URL": url, "PYTHONPATH": str(tmp_path)}
    command = [sys.executable, "-m", "celery", "-A", "tasks:celery", "worker", "-c", "1"]
    command += ["--without-mingle", "--without-gossip"]
    assert not app.runs(job=translate)

    def delivered():
        return {run.input.collection for run in app.runs(job=translate, status="delivered")}

    with subprocess.Popen(command, cwd=REPOSITORY, env=os.environ | given) as worker:
        try:
            eventually(lambda: delivered() >= {"import", "process"}, 60)
        finally:
            worker.terminate()
    refused = {each.stem: each.read_text() for each in tmp_path.glob("*.refused")}
    assert refused.keys() == {"ready", "task"}
    assert "in a module that Celery imports" in refused["ready"]
    app.close()
