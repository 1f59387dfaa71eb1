"""Users' code may be annotated with names that are imported only under TYPE_CHECKING."""

import json
import sys
from importlib import import_module

import pytest
from support.projects import closed

PRELUDE = """
from typing import TYPE_CHECKING, ClassVar
if TYPE_CHECKING:
    import nowhere
    from nowhere import Hidden
"""
APP = """
from datetime import timedelta
from functools import partial
from acme.jobs import job
from jobshape import App

app, seen = App("memory://"), []

@app.handler(job)
def handle(given: Hidden, ctx: nowhere.Context[Hidden]) -> Hidden | None:
    seen.append("handler")

class Listener:
    def __call__(self, what: Hidden, event: Hidden) -> None:
        seen.append(what)

app.on("delivered")(partial(Listener(), "callback"))

@app.around
def around(ctx: Hidden) -> Hidden:
    seen.append("around")
    yield

@app.lifespan
async def lifespan() -> Hidden:
    seen.append("lifespan")
    yield

@app.upgrade(job, from_version=1)
def upgrade(given: Hidden) -> Hidden:
    return {}

def scheduled(tick: Hidden) -> Hidden:
    return {}

app.schedule("yearly", job, scheduled, cron="0 0 1 1 *")
"""
SINCE_3_14 = pytest.mark.skipif(sys.version_info < (3, 14), reason="needs Python 3.14")


@pytest.fixture(
    params=[
        pytest.param("from __future__ import annotations", id="as text"),
        pytest.param("", id="deferred", marks=SINCE_3_14),
    ]
)
def write(request, project, monkeypatch):
    """A function that writes the module `tasks`, whose annotations are not evaluated at once."""
    monkeypatch.syspath_prepend(project.root)
    project.write("pyproject.toml", '[tool.jobshape]\nout = "acme"')
    return lambda code: project.write("tasks.py", request.param + PRELUDE + code)


def test_every_kind_of_function_is_registered_and_called(project, write):
    project.write("schema/job.json", closed({"old": {}}))
    project.run("accept")
    project.write("schema/job.json", closed({}, **{"x-job": {"version": 2}}))
    project.generate()
    write(APP)
    tasks = import_module("tasks")
    tasks.app.enqueue(tasks.job, {})
    tasks.app.work(until_idle=True)
    assert tasks.seen == ["lifespan", "around", "handler", "callback"]
    with pytest.raises(TypeError, match=r"tasks.upgrade should take \(input, ctx\)"):
        tasks.app.handler(tasks.job)(tasks.upgrade)
    tasks.app.close()


@pytest.mark.parametrize("is_open", [False, True], ids=["closed", "open"])
def test_a_models_subclass_may_have_a_class_variable(project, write, is_open):
    project.generate(job=closed({"a": {"type": "string"}}, additionalProperties=is_open))
    write("""
from acme.job.models import JobInput
class Mine(JobInput):
    client: ClassVar[Hidden]
""")
    assert import_module("tasks").Mine(a="x").a == "x"


def test_import_keeps_the_types_that_can_be_resolved_and_names_the_others(project, write):
    write("def job(a: list[int], b: Hidden, c: list[nowhere.Hidden] | None = None) -> Hidden: ...")
    result = project.run("import", "tasks:job")
    assert [line.strip() for line in result.output.splitlines() if line.startswith("  ")] == [
        "job.b: the type Hidden, which cannot be resolved at run time",
        "job.c: the type list[nowhere.Hidden] | None, which cannot be resolved at run time",
    ]
    properties = json.loads(project.read("schema/job.schema.json"))["properties"]
    assert properties["a"] == {"type": "array", "items": {"type": "integer"}}


@pytest.mark.parametrize(
    "header",
    [
        "from dataclasses import dataclass\n@dataclass\nclass Job",
        "from typing import TypedDict\nclass Job(TypedDict)",
        "from pydantic import BaseModel\nclass Job(BaseModel)",
    ],
    ids=["dataclass", "TypedDict", "model"],
)
def test_import_names_a_type_that_a_class_needs(project, write, header):
    write(f"{header}:\n    a: Hidden")
    result = project.run("import", "tasks:Job")
    assert (result.exit_code, "name 'Hidden' is not defined" in result.output) == (1, True)
