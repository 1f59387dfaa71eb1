"""A callback whose default name has changed never starts afresh in silence."""

import re
from datetime import timedelta

import pytest
from jobshape import testing
from support.runs import reap

from generated.jobs import harvest, translate

OLD = "shop.tasks.notify"


@pytest.fixture
def deploy(open_app):
    """Return a function that makes an App whose callback is a function with the given path."""

    def deployed(path, kind="queued", app=None, **options):
        def callback(event):
            app.seen.append(event.handle)

        app = app or open_app()
        app.seen = []
        callback.__module__, _, callback.__qualname__ = path.rpartition(".")
        app.on(kind, **options)(callback)
        return app

    return deployed


def names(app):
    return [each.name for each in app.callbacks()]


@pytest.mark.parametrize(
    ("path", "options", "new"),
    [
        ("shop.mail.notify", {}, "shop.mail.notify"),
        ("shop.tasks.send_mail", {}, "shop.tasks.send_mail"),
        ("store.Mailer.notify", {"job": harvest}, "store.Mailer.notify"),
        (OLD, {"name": "mail"}, "mail"),
    ],
)
def test_a_worker_refuses_to_start_and_its_remedy_loses_nothing(deploy, path, options, new):
    before = reap(deploy(OLD))
    moved = deploy(path, **options)
    meanwhile = reap(moved)  # A producer goes on working.
    with pytest.raises(ValueError, match=rf"callback {new} is new.* {OLD}\b") as raised:
        moved.work(until_idle=True)
    assert (moved.seen, moved.workers()) == ([], [])

    fixed = deploy(path, name=re.search('name="(.*?)"', str(raised.value))[1])
    testing.drain(fixed)
    assert (fixed.seen, names(fixed)) == ([before, meanwhile], [OLD])
    fixed.cancel(job=harvest)
    assert fixed.prune(timedelta(0)).runs == 2


def test_a_different_callback_starts_under_a_name_of_its_own(deploy):
    reap(deploy(OLD))
    with pytest.raises(ValueError, match="another name="):
        testing.drain(deploy("billing.notify"))
    other = deploy("billing.notify", name="billing")
    handle = reap(other)
    testing.drain(other)
    assert (other.seen, names(other)) == ([handle], ["billing", OLD])


def test_a_replacement_starts_once_the_old_callback_is_forgotten(deploy):
    reap(deploy(OLD))
    app = deploy("shop.mail.notify")
    with pytest.raises(ValueError, match=re.escape(f'app.forget_callback("{OLD}")')):
        testing.drain(app)
    assert app.forget_callback(OLD)
    testing.drain(app)
    handle = reap(app)
    testing.drain(app)
    assert (app.seen, names(app)) == ([handle], ["shop.mail.notify"])


@pytest.mark.parametrize(
    ("path", "options"),
    [
        ("billing.charge", {}),
        ("billing.notify", {"kind": "failed"}),
        ("shop.tasks.audit", {"job": translate}),
    ],
)
def test_another_programs_unlike_callback_just_starts(deploy, path, options):
    reap(deploy(OLD, job=harvest))
    testing.drain(other := deploy(path, **options))
    assert names(other) == sorted([path, OLD])


def test_alike_callbacks_of_one_program_just_start_and_can_then_be_run_apart(deploy):
    reap(deploy(OLD))
    both = deploy("shop.mail.notify", app=deploy(OLD))
    testing.drain(both)
    handle = reap(alone := deploy("shop.mail.notify"))
    testing.drain(alone)
    assert alone.seen == [handle]


def test_the_worker_command_names_both(deploy, project, url, monkeypatch):
    reap(deploy(OLD))
    project.write(
        "tasks.py",
        "from jobshape import App\napp = App()\n@app.on('queued')\ndef notify(event): ...\n",
    )
    monkeypatch.setenv("JOBSHAPE_DATABASE_URL", url)
    result = project.run("worker", "--app", "tasks:app", "--until-idle")
    assert result.exit_code == 1
    assert re.search(f"tasks.notify is new.* {OLD}", result.stderr)
    __import__("tasks").app.close()
