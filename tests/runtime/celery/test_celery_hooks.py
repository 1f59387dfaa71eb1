"""A real prefork worker enters lifespans in each process that runs users' code."""

import os
import subprocess
import sys

from jobshape import App
from support.compilers import REPOSITORY
from support.runs import eventually, reap

TASKS = """
import os
from pathlib import Path

from celery import Celery
from generated.jobs import harvest
from jobshape import App
from jobshape.celery import attach

celery, app = Celery(broker=os.environ["BROKER"]), App()
celery.conf.task_default_queue = "lifespans"
here = Path(__file__).parent


@app.lifespan
async def note():
    (state := here / f"{os.getpid()}.state").write_text("open")
    yield
    state.write_text("closed")


@app.handler(harvest)
def handler(job, ctx):
    ctx.set_result((here / f"{os.getpid()}.state").read_text())


attach(celery, app)
"""


def test_a_pool_process_and_the_sweep_each_have_a_lifespan(redis, tmp_path):
    (tmp_path / "tasks.py").write_text(TASKS)
    app = App(url := f"sqlite:///{tmp_path}/jobs.db")
    handle = reap(app)
    given = {"BROKER": redis, "JOBSHAPE_DATABASE_URL": url, "PYTHONPATH": str(tmp_path)}
    command = [sys.executable, "-m", "celery", "-A", "tasks:celery", "worker", "-c", "1"]
    command += ["--without-mingle", "--without-gossip"]
    with subprocess.Popen(command, cwd=REPOSITORY, env=os.environ | given) as worker:
        try:
            eventually(lambda: app.get(handle).ended_at, 120)
        finally:
            worker.terminate()
    assert app.get(handle).assignments[0].result == "open"
    assert [each.read_text() for each in tmp_path.glob("*.state")] == ["closed", "closed"]
    app.close()
