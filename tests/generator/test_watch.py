"""`jobshape generate --watch`, as a real process."""

import shutil
import signal

import pytest
from support.processes import processes
from support.projects import closed
from support.runs import eventually

pytestmark = pytest.mark.slow


def having(name):
    return closed({name: {"type": "string"}})


@pytest.fixture
def group(project):
    # A shell ignores Ctrl-C in a background command, and the watcher would inherit that.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    with processes(project.root, "") as started:
        yield started
    signal.signal(signal.SIGINT, before)


def wait_for(project, name, text):
    def holds():
        try:
            return text in project.read(name)
        except FileNotFoundError:
            return False

    eventually(holds)


def test_each_save_regenerates_and_mistakes_are_survived(project, group):
    project.write("schema/job.json", "{")
    watcher = group.start("watch", "jobshape", "generate", "--watch")
    wait_for(project, "watch-0.log", "schema/job.json:1:2: ")
    project.write("schema/job.json", having("first"))
    wait_for(project, "generated/job/models.py", "first")
    wait_for(project, "watch-0.out", "1 job: ")

    project.write("common/part.json", having("outside"))
    project.write("schema/new/part.json", having("inside"))
    parts = {"a": {"$ref": "../common/part.json"}, "b": {"$ref": "new/part.json"}}
    project.write("saved.tmp", closed(parts)).replace(project.root / "schema/job.json")
    wait_for(project, "generated/job/schema.json", "outside")
    for path, name in (("common/part.json", "farther"), ("schema/new/part.json", "deeper")):
        project.write(path, having(name))
        wait_for(project, "generated/job/schema.json", name)

    project.write("pyproject.toml", "[tool.jobshape")
    wait_for(project, "watch-0.log", "correct the TOML")
    project.write("pyproject.toml", '[tool.jobshape]\nout = "moved"')
    wait_for(project, "moved/job/schema.json", "deeper")

    shutil.rmtree(project.root / "schema")
    for name in ("afresh", "again"):
        project.write("schema/job.json", having(name))
        wait_for(project, "moved/job/models.py", name)

    watcher.send_signal(signal.SIGINT)
    assert watcher.wait(30) == 0
    assert "Traceback" not in project.read("watch-0.log")


def test_an_emitter_is_loaded_again_when_its_modules_are_saved(project, group):
    project.write("schema/job.json", having("a"))
    project.write("pyproject.toml", '[tool.jobshape]\nemitters = ["acme.codegen:go"]')
    project.write("src/acme/words.py", "WORD = 'one'")
    project.write("src/acme/codegen.py", "def go(")
    group.start("watch", "jobshape", "generate", "--watch")
    wait_for(project, "watch-0.log", "cannot be imported: SyntaxError")
    code = "from acme.words import WORD\ndef go(project): return {'a.go': WORD}"
    project.write("src/acme/codegen.py", code)
    wait_for(project, "generated/a.go", "one")
    project.write("src/acme/words.py", "WORD = 'two'")
    wait_for(project, "generated/a.go", "two")


JINJA_EMITTER = """
from pathlib import Path
from jinja2 import Environment, FileSystemLoader

def go(project):
    Path("notes.txt").touch()
    Path("notes.txt").write_text(Path("notes.txt").read_text() + ".")
    templates = Environment(loader=FileSystemLoader("templates"))
    return {"a.go": templates.get_template("a.jinja").render()}
"""


def test_an_emitter_runs_again_when_a_file_that_it_read_is_saved(project, group):
    project.write("schema/job.json", having("a"))
    project.write("pyproject.toml", '[tool.jobshape]\nemitters = ["codegen:go"]')
    project.write("codegen.py", JINJA_EMITTER)
    project.write("templates/a.jinja", "one")
    group.start("watch", "jobshape", "generate", "--watch")
    wait_for(project, "generated/a.go", "one")
    project.write("templates/a.jinja", "two")
    wait_for(project, "generated/a.go", "two")
    project.write("templates/a.jinja", "{% include 'b.jinja' %}")
    wait_for(project, "watch-0.log", "TemplateNotFound")
    for word in ("three", "four"):
        project.write("templates/b.jinja", word)
        wait_for(project, "generated/a.go", word)
