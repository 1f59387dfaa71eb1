"""`jobshape cancel` and `jobshape dismiss` report what they changed in the same way."""

import json
from contextlib import closing

import pytest
from jobshape import App
from support.runs import reap


@pytest.mark.parametrize(
    ("action", "done", "reason"),
    [("cancel", "Cancelled", "already ended"), ("dismiss", "Dismissed", "unfinished")],
)
def test_a_named_run_that_needs_no_change_is_reported(project, monkeypatch, action, done, reason):
    url = f"sqlite:///{project.root}/queue.db"
    monkeypatch.setenv("JOBSHAPE_DATABASE_URL", url)
    with closing(App(url)) as app:
        waiting, ended = reap(app, "a"), reap(app, "b")
        app.cancel(ended)
    changed = waiting if action == "cancel" else ended

    dry = project.run(action, waiting, ended, "--dry-run")
    assert dry.stderr.startswith(f"Would {action} 1 run.\nLeft 1 run: {reason}")
    assert json.loads(project.run(action, waiting, ended, "--dry-run", "--json").stdout) == [
        changed
    ]
    real = project.run(action, waiting, ended)
    assert (real.stdout, real.stderr) == (
        f"{changed}\n",
        dry.stderr.replace(f"Would {action}", done),
    )
    assert project.run(action, changed).stderr.startswith(f"{done} 0 runs.\nLeft 1 run")
