"""`jobshape worker --reload` follows a project's code, and leaves no process behind."""

import os
import signal
from contextlib import closing, suppress

import pytest
from jobshape import App
from jobshape._cli import reloading
from support.processes import processes
from support.runs import eventually, reap

pytestmark = pytest.mark.slow

APP = """
import os, pathlib, time
from generated.jobs import harvest
from jobshape import App

print("started", os.getpid(), flush=True)
from shop.words import WORD

app = App()

@app.handler(harvest)
def handler(job, ctx):
    print(WORD, flush=True)
    while pathlib.Path("hold").exists():
        time.sleep(0.01)
"""
LAUNCHER = """
import sys
from jobshape._cli.main import app

assert sys.argv[1] == "jobshape"
app([*sys.argv[2:], "--app", "reloaded:app"])
"""


@pytest.fixture
def app(url_of, monkeypatch):
    monkeypatch.setenv("JOBSHAPE_DATABASE_URL", url_of("sqlite"))
    with closing(App()) as made:
        yield made


@pytest.fixture
def group(app, project):
    project.write("reloaded.py", APP)
    project.write("shop/words.py", "WORD = 'one'")
    with processes(project.root, os.environ["JOBSHAPE_DATABASE_URL"]) as started:
        yield started


def workers(group):
    return [int(line.split()[1]) for line in group.lines("*.out") if line.startswith("started")]


def logged(group, text):
    return eventually(lambda: any(text in line for line in group.lines("*.log")), 120)


def has_ended(pid):
    """A process whose parent has gone may be left as a zombie, which holds no files."""
    with suppress(OSError):
        return not os.listdir(f"/proc/{pid}/fd")  # noqa: PTH208
    return True


def word_of_next_run(app, group):
    assert app.wait(reap(app), 120).status == "delivered"
    return group.lines("*.out")[-1]


def test_it_restarts_its_own_command_line_and_survives_a_syntax_error(app, group, project):
    project.write("manage.py", LAUNCHER)
    reloader = group.start("worker", "manage", "jobshape", "worker", "--reload")
    assert word_of_next_run(app, group) == "one"
    project.write("shop/words.py", "WORD = (")
    logged(group, "SyntaxError")
    logged(group, "starts again at the next change")
    project.write("shop/words.py", "WORD = 'two'")
    assert word_of_next_run(app, group) == "two"
    reloader.terminate()
    assert reloader.wait(120) == 0
    assert all(map(has_ended, workers(group)))


def test_ctrl_c_lets_a_running_attempt_finish(app, group, project):
    hold, handle = project.write("hold", ""), reap(app)
    reloader = group.worker("reloaded:app", "--reload", "--grace", "10m")
    eventually(lambda: "one" in group.lines("*.out"), 120)
    os.killpg(reloader.pid, signal.SIGINT)
    logged(group, "Stopping")
    hold.unlink()
    assert reloader.wait(120) == 0
    assert (app.get(handle).status, len(workers(group))) == ("delivered", 1)


def test_the_worker_stops_if_the_reloader_is_killed(app, group):
    reloader = group.worker("reloaded:app", "--reload")
    word_of_next_run(app, group)
    reloader.kill()
    eventually(lambda: has_ended(*workers(group)), 120)


def test_only_the_projects_own_code_counts_even_in_a_new_folder(project):
    root = project.root
    project.write("env/pyvenv.cfg", "")
    before = reloading._scan(root)
    others = "env/a.py", ".git/a.py", "node_modules/a.py", "media/a.txt", "jobshape.db"
    for path in (*others, "new/deep/a.py", "pyproject.toml"):
        project.write(path, "")
    changed = {path for path, _ in reloading._scan(root).items() ^ before.items()}
    assert changed == {root / "new/deep/a.py", root / "pyproject.toml"}
