"""`jobshape import` of functions, queues' tasks, dataclasses and TypedDicts."""

import json
import subprocess
import sys

PRELUDE = """
from __future__ import annotations
import dataclasses, functools
from typing import TYPE_CHECKING, Annotated, Literal, NotRequired, TypedDict
from pydantic import Field
if TYPE_CHECKING:
    from nowhere import Hidden
"""
PARAMETERS = "to: list[str], *, limit: Annotated[int, Field(gt=0)] = 5"
BODY = '''"""Send it.\\n\\nMore."""'''
EXPECTED = {
    "type": "object",
    "properties": {
        "to": {"type": "array", "items": {"type": "string"}},
        "limit": {"type": "integer", "exclusiveMinimum": 0, "default": 5},
    },
    "required": ["to"],
    "additionalProperties": False,
}
TASKS = f"""{PRELUDE}
import celery, dramatiq, rq.decorators
from dramatiq.brokers.stub import StubBroker

app = celery.Celery(broker="memory://")
dramatiq.set_broker(StubBroker())

def plain({PARAMETERS}): {BODY}

@app.task
def celery_task({PARAMETERS}): {BODY}

@app.task(bind=True)
def bound(task: Hidden, {PARAMETERS}): {BODY}

@celery.shared_task(bind=True, autoretry_for=(OSError,))
def shared(task, {PARAMETERS}): {BODY}

class TaskClass(celery.Task):
    def run(self, {PARAMETERS}): {BODY}

@rq.decorators.job("default", connection=None)
def rq_job({PARAMETERS}): {BODY}

@dramatiq.actor
def actor({PARAMETERS}): {BODY}

@dramatiq.actor(max_retries=1)
async def async_actor({PARAMETERS}): {BODY}

class ActorClass(dramatiq.GenericActor):
    def perform(self, {PARAMETERS}): {BODY}
"""


def imported(project, code, name="job"):
    project.write("tasks.py", PRELUDE + code)
    result = project.run("import", f"tasks:{name}", "--name", "job")
    assert result.exit_code == 0, result.output
    assert "warning" not in project.generate().output
    losses = [line.strip() for line in result.output.splitlines() if line.startswith("  ")]
    return json.loads(project.read("schema/job.schema.json")), losses


def test_each_queues_task_gives_the_schema_of_its_parameters(project):
    project.write("tasks.py", TASKS)
    jobs = {
        **{name: name for name in ("plain", "celery_task", "bound", "shared", "rq_job")},
        "actor": "actor",
        "async_actor": "async_actor",
        "TaskClass": "task_class",
        "ActorClass": "actor_class",
    }
    # The libraries keep global registries, so they are imported in a process of their own.
    script = (
        "import sys; from jobshape._cli.main import app\n"
        "for name in sys.argv[1:]: app(['import', f'tasks:{name}'], standalone_mode=False)"
    )
    done = subprocess.run(
        [sys.executable, "-c", script, *jobs], cwd=project.root, capture_output=True, check=True
    )
    assert (done.stderr, b"Not carried over" in done.stdout) == (b"", False)
    for job in jobs.values():
        schema = json.loads(project.read(f"schema/{job}.schema.json"))
        del schema["$schema"], schema["x-job"]
        assert schema == {"description": "Send it.", **EXPECTED}, job


def test_what_a_signature_does_not_say_is_listed(project):
    schema, losses = imported(
        project, "def job(a, b: Hidden, c: int, *rest, api_key: str = 'hunter2', **more): ..."
    )
    assert schema["properties"] == {
        "a": {},
        "b": {},
        "c": {"type": "integer"},
        "api_key": {"type": "string"},
    }
    assert losses == [
        "job.a: no type is declared, so any value is accepted",
        "job.b: the type Hidden, which cannot be resolved at run time",
        "job: *rest; only the named parameters are accepted",
        "job: **more; only the named parameters are accepted",
        "job.api_key: a secret default; the field is optional instead",
    ]


def test_any_name_and_any_default_of_a_parameter_is_kept(project):
    code = "def job(_a: int, /, model_config: list[int] = [], json: int = None, mro: str = ''): ..."
    schema, losses = imported(project, code)
    defaults = {name: each.get("default", "-") for name, each in schema["properties"].items()}
    assert (defaults, losses) == ({"_a": "-", "model_config": [], "json": None, "mro": ""}, [])
    assert schema["required"] == ["_a"]


def test_a_decorator_that_hides_the_parameters_is_explained(project):
    project.write("tasks.py", "def job(*args, **kwargs): ...")
    result = project.run("import", "tasks:job")
    assert (result.exit_code, "functools.wraps" in result.output) == (1, True)


CLASSES = """
class Client: ...

class Address(TypedDict):
    city: str
    zip: NotRequired[str]

@dataclasses.dataclass
class Order:
    to: Address
    client: Client | None = None
    tags: list[str] = dataclasses.field(default_factory=list)
    total: int = dataclasses.field(init=False, default=0)

class Batch(TypedDict, total=False):
    orders: list[Order]
    next: Batch
"""


def test_a_dataclass_is_imported_with_the_typed_dicts_in_it(project):
    schema, losses = imported(project, CLASSES, "Order")
    assert (list(schema["properties"]), schema["required"]) == (["to", "client", "tags"], ["to"])
    address = schema["$defs"]["Address"]
    assert (address["required"], address["additionalProperties"]) == (["city"], False)
    assert losses == ["Order.client: the type Client, which has no JSON form"]


def test_a_recursive_typed_dict_is_imported(project):
    schema, _ = imported(project, CLASSES, "Batch")
    assert (schema["properties"]["next"], schema["additionalProperties"]) == ({"$ref": "#"}, False)
    assert "required" not in schema


def test_a_field_whose_type_cannot_be_resolved_is_named(project):
    project.write("tasks.py", f"{PRELUDE}\n@dataclasses.dataclass\nclass Job:\n  a: Hidden")
    result = project.run("import", "tasks:Job")
    assert (result.exit_code, "'Hidden'" in result.output) == (1, True)


def test_properties_keep_the_order_of_the_parameters(project):
    code = "def job(a: int, b: int = 1, *, c: int, d: int = Field(2, gt=0), e: int): ..."
    schema, _ = imported(project, code)
    assert (list(schema["properties"]), schema["required"]) == (list("abcde"), list("ace"))
