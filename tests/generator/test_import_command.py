"""`jobshape import module:Model`"""

import json
import sys
from datetime import time, timedelta
from decimal import Decimal

import pytest
from jsonschema_rs import validator_for
from pydantic import ValidationError

MODELS = """
from __future__ import annotations
from datetime import date
from enum import Enum
from pathlib import Path
from typing import Annotated, Literal
from uuid import uuid4
from pydantic import *

class Tone(str, Enum):
    PLAIN = "plain"
    WARM = "warm"

class Text(BaseModel):
    kind: Literal["text"] = "text"
    body: Annotated[str, AfterValidator(str.strip)]

class Html(BaseModel, extra="allow"):
    kind: Literal["html"] = "html"

    @model_validator(mode="after")
    def is_well_formed(self): return self

class SendMailInput(BaseModel):
    '''Sends a message.'''
    to: list[str] = Field(min_length=1, description="Who gets it.")
    reply_to: str | None = Field(None, alias="replyTo")
    tone: Tone = Tone.PLAIN
    content: Text | Html = Field(discriminator="kind")
    key: SecretStr | None = None
    tags: dict[str, str] = Field(default_factory=dict)
    trace: UUID4 = Field(default_factory=uuid4)
    day: date = Field(date(2031, 1, 1), gt=date(2030, 1, 1))
    folder: Path = Path("out")
    attachment: FilePath | None = None
    link: AnyUrl | None = None
    follow_up: SendMailInput | None = None

    @field_validator("to")
    @classmethod
    def no_duplicates(cls, value): return value

    @model_validator(mode="before")
    @classmethod
    def legacy_names(cls, data): return data

class Plain(BaseModel):
    n: int = Field(ge=1)
"""
MAIL = {"to": ["a"], "replyTo": None, "content": {"kind": "text", "body": "b"}}


@pytest.fixture(autouse=True)
def models(project, monkeypatch):
    project.write("src/acme_models.py", MODELS)
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield
    sys.modules.pop("acme_models", None)


def test_the_schema_is_closed_and_keeps_constraints_defaults_and_secrets(project):
    assert project.run("import", "acme_models:SendMailInput").exit_code == 0
    assert "warning" not in project.generate().output
    model = project.storage("send_mail").model
    job = model.model_validate({**MAIL, "key": "hunter2", "follow_up": MAIL})
    assert (job.tone, job.tags, job.follow_up.to, model.__doc__) == (
        "plain",
        {},
        ["a"],
        "Sends a message.",
    )
    assert "hunter2" not in repr(job)
    for change in (
        {"other": 1},
        {"to": []},
        {"content": {"kind": "html", "other": 1}},
        {"content": {"body": "b"}},
        {"follow_up": {**MAIL, "other": 1}},
        {"trace": "6f1c2a9e-3b7d-1c58-9a10-52e4d8b7c3f1"},
    ):
        with pytest.raises(ValidationError):
            model.model_validate(MAIL | change)


def test_what_was_not_carried_over_is_listed(project):
    output = project.run("import", "acme_models:SendMailInput").output
    assert sorted(line.strip() for line in output.splitlines() if line.startswith("  ")) == [
        'Html: extra="allow"; remove additionalProperties from the schema to keep it open',
        "Html: the validator Html.is_well_formed",
        "SendMailInput.attachment: the validator PathType.validate_file",
        "SendMailInput.day: the gt constraint",
        "SendMailInput.to: the validator SendMailInput.no_duplicates",
        "SendMailInput.trace: a computed default; the field is optional instead",
        "SendMailInput: the validator SendMailInput.legacy_names",
        "Text.body: the validator str.strip",
    ]


def test_an_existing_job_is_never_replaced(project):
    project.write("schema/Plain.yaml", "type: object")
    assert "exists; give another --name" in project.run("import", "acme_models:Plain").output
    assert (
        "Not carried over"
        not in project.run("import", "acme_models:Plain", "--name", "count").output
    )
    assert json.loads(project.read("schema/count.schema.json"))["properties"] == {
        "n": {"minimum": 1, "type": "integer"}
    }
    assert len(project.files("schema")) == 2


@pytest.mark.parametrize(
    ("reference", "message"),
    [
        ("acme_models", "write it like acme.jobs:send_mail"),
        ("acme_modls:Plain", "No module named 'acme_modls'"),
        ("acme_models:Plane", "has no attribute 'Plane'"),
        ("acme_models:Tone", "is not a function, a task, a dataclass"),
    ],
)
def test_a_wrong_reference_is_explained(project, reference, message):
    result = project.run("import", reference)
    assert (result.exit_code, message in result.output, project.files("schema")) == (1, True, {})


PRELUDE = """
import dataclasses, re, warnings
from collections import OrderedDict, defaultdict, deque
from collections.abc import Sequence
from datetime import date, time, timedelta
from decimal import Decimal
from enum import Enum, IntEnum
from fractions import Fraction
from ipaddress import IPv4Address, IPv4Network
from typing import Annotated, Any, Literal, NamedTuple
from uuid import UUID
import pydantic.dataclasses
from annotated_types import Not, Predicate
from pydantic import *
from pydantic.json_schema import SkipJsonSchema
from typing_extensions import TypedDict

def same(value): return value
def is_odd(value): return value % 2 == 1
def kind_of(value): return "box" if isinstance(value, dict) and value.get("n") else "crate"
Same = AfterValidator(same)

class Level(IntEnum):
    LOW = 1

class Tone(str, Enum):
    WARM = "warm"

class Lenient(Enum):
    A = "a"
    @classmethod
    def _missing_(cls, value): return cls.A

@dataclasses.dataclass
class Box:
    n: Annotated[int, Field(gt=0)] = 1

@pydantic.dataclasses.dataclass
class Crate:
    n: Annotated[int, Same] = 1
    def __post_init__(self): pass

class Pair(NamedTuple):
    n: PositiveInt

class Bag(TypedDict):
    n: PositiveInt

class Login(BaseModel, use_enum_values=True):
    key: SecretStr
    tone: Tone = Tone.WARM

class Cat(BaseModel):
    kind: Literal["cat"] = "cat"
    coat: Literal["long"] = "long"

class Sphynx(BaseModel):
    kind: Literal["cat"] = "cat"
    coat: Literal["none"] = "none"

class Dog(BaseModel):
    kind: Literal["dog"] = "dog"

with warnings.catch_warnings(action="ignore"):
    class Old(BaseModel):
        n: int
        @validator("n")
        def alone(cls, value): return value
        @validator("n", pre=True)
        def with_others(cls, value, values): return value
        @root_validator(pre=True)
        def first(cls, values): return values
        @root_validator(skip_on_failure=True)
        def last(cls, values): return values
"""
SAME = "Job.x: the validator same"
NO_DEFAULT = "Job.x: {}; the field is optional instead".format
VALUES = [
    None, True, -1, 0, 1, 2, 11, -0.5, 1.5, "", "a", "ab", "b", "A", "-1", "1.5", "1e3", "warm",
    "10.0.0.1", [], [0], [1], [1, 2], {}, {"n": 0}, {"n": 1}, {"1": 1}, {"-1": 1}, {"a": 1},
    {"a": "b"}, {"b": 1}, {"warm": 1}, {"a": 1, "ab": 2}, {"coat": "long"},
]  # fmt: skip


def import_field(project, field):
    """The model whose one field is `x: FIELD`, the model generated from it, and the losses."""
    project.write("src/acme_models.py", f"{PRELUDE}\nclass Job(BaseModel):\n    x: {field}\n")
    result = project.run("import", "acme_models:Job")
    assert result.exit_code == 0, result.output
    assert "warning" not in project.generate().output
    losses = [line.strip() for line in result.output.splitlines() if line.startswith("  ")]
    return sys.modules["acme_models"].Job, project.storage("job").model, sorted(losses)


def accepts(model, value):
    try:
        model.model_validate_json(json.dumps({"x": value}))
    except (ValidationError, TypeError):  # A bound raises TypeError on a value of another type.
        return False
    return True


@pytest.mark.parametrize(
    ("field", "valid", "losses"),
    [
        ("Box", {"n": 1}, []),
        ("Pair", [1], []),
        ("Bag", {"n": 1}, []),
        ("Annotated[int, Same, Field(gt=0, le=10)]", 10, [SAME]),
        ("Annotated[int, Field(gt=1), Same, Field(gt=-5, multiple_of=2)]", 2, [SAME]),
        ("Annotated[str, Same, Field(pattern='^a')]", "ab", [SAME]),
        ("Annotated[str, Field(pattern='b$'), Same, Field(pattern='^a')]", "ab", [SAME]),
        ("Annotated[str, Field(min_length=2), Same, Field(min_length=1)]", "ab", [SAME]),
        ("Annotated[dict[str, int], Same, Field(max_length=1)]", {"a": 1}, [SAME]),
        ("Annotated[set[int], Same, Field(min_length=1)]", [1], [SAME]),
        ("int | float = Field(ge=0)", 0, []),
        ("str | list[int] = Field(min_length=2)", [1, 2], []),
        ("SecretStr = Field(min_length=2)", "ab", []),
        ("Login", {"key": "k"}, []),
        ("dict[int, int]", {"-1": 1}, []),
        ("dict[Tone, int]", {"warm": 1}, []),
        ("dict[UUID, int]", {}, []),
        ("dict[constr(pattern='^a'), int]", {"a": 1}, []),
        ("OrderedDict[constr(pattern='^a'), int]", {"a": 1}, []),
        ("defaultdict[str, int]", {"a": 1}, []),
        ("Sequence[PositiveInt] | deque[PositiveInt]", [1], []),
        ("Decimal", "-1.5e3", []),
        ("Decimal = Field(max_digits=3, decimal_places=1, gt=0)", "1.5", []),
        ("Decimal | None = Field(0, max_digits=1, ge=0)", "1", []),
        ("Decimal = Field(le=0, decimal_places=0)", "-1", []),
        ("timedelta = timedelta(days=400)", "PT1H0.5S", []),
        ("time = time(9)", "09:30:00", []),
        ("IPv4Address", "10.0.0.1", []),
        ("SkipJsonSchema[PositiveInt]", 1, []),
        ("int | SkipJsonSchema[None] = None", None, []),
        (
            (
                "Annotated[Cat | Sphynx, Field(discriminator='coat')] | Dog"
                " = Field(discriminator='kind')"
            ),
            {"kind": "cat", "coat": "long"},
            [],
        ),
    ],
)
def test_a_rule_that_is_carried_over_refuses_what_pydantic_does(project, field, valid, losses):
    original, generated, listed = import_field(project, field)
    assert listed == losses
    assert (accepts(original, valid), accepts(generated, valid)) == (True, True)
    assert [v for v in VALUES if accepts(generated, v) and not accepts(original, v)] == []


@pytest.mark.parametrize(
    ("field", "losses"),
    [
        ("Crate", ["Crate.n: the validator same", "Crate: the __post_init__ method"]),
        (
            "Old",
            [
                "Old.n: the validator Old.alone",
                "Old.n: the validator Old.with_others",
                "Old: the validator Old.first",
                "Old: the validator Old.last",
            ],
        ),
        ("Annotated[int, Predicate(is_odd)]", ["Job.x: the predicate is_odd"]),
        ("Annotated[int, Not(is_odd)]", ["Job.x: the predicate Not(is_odd)"]),
        ("Annotated[date, Same, Field(gt=date.min)]", ["Job.x: the gt constraint", SAME]),
        ("Decimal | int = Field(gt=0)", ["Job.x: the gt constraint"]),
        ("str = Field(pattern=re.compile('^a', re.I))", ["Job.x: the pattern's flag IGNORECASE"]),
        (
            "str = Field(pattern=re.compile(r'\\N{PLUS SIGN}'))",
            ["Job.x: a pattern that is not in ECMA-262 syntax"],
        ),
        ("dict[PositiveInt, int]", ["Job.x: the rules for keys that are not strings"]),
        ("dict[Level, int]", ["Job.x: the rules for keys that are not strings"]),
        ("Json[list[int]]", ["Job.x: the check that it is a valid json value"]),
        ("Fraction", ["Job.x: the check that it is a valid fraction value"]),
        ("Base64Bytes", ["Job.x: the validator EncodedBytes.decode"]),
        ("IPv4Network", ["Job.x: the validator ip_v4_network_validator"]),
        ("conbytes(max_length=1)", ["Job.x: the max_length constraint"]),
        ("Decimal = Field(ge=1, lt=10)", ["Job.x: the ge constraint", "Job.x: the lt constraint"]),
        ("Annotated[Decimal, Same, Field(gt=0)]", ["Job.x: the gt constraint", SAME]),
        ("timedelta = Field(gt=timedelta(0))", ["Job.x: the gt constraint"]),
        ("Lenient", ["Job.x: the Lenient._missing_ method"]),
        (
            "Annotated[PositiveInt, WithJsonSchema({'type': 'integer'})]",
            ["Job.x: whatever its custom JSON Schema leaves out"],
        ),
        ("int = Field(examples=['a', 1])", ["Job.x: an example that the schema refuses"]),
        ("int = Field(json_schema_extra={'examples': 5})", ['Job.x: the keyword "examples"']),
        ("int = Field(json_schema_extra={'minimun': 1})", ['Job.x: the keyword "minimun"']),
    ],
)
def test_a_rule_that_is_not_carried_over_is_listed(project, field, losses):
    listed = import_field(project, field)[2]
    assert listed == losses


@pytest.mark.parametrize(
    ("field", "why"),
    [
        ("SecretStr = SecretStr('dev')", "a secret default"),
        ("list[SecretBytes] = [SecretBytes(b'dev')]", "a secret default"),
        ("Login = Login(key='dev')", "a secret default"),
        ("float = float('inf')", "a default with no JSON form"),
        ("dict[str, Any] = {'a': [float('nan')]}", "a default with no JSON form"),
        ("Any = object()", "a default with no JSON form"),
        ("Decimal = Field(Decimal('0.25'), decimal_places=1)", "a default that the schema refuses"),
        ("int = None", "a default that the schema refuses"),
    ],
)
def test_a_default_that_cannot_be_written_is_left_out_and_listed(project, field, why):
    assert import_field(project, field)[2] == [NO_DEFAULT(why)]
    schema = json.loads(project.read("schema/job.schema.json"))
    assert ("default" in schema["properties"]["x"], "required" in schema) == (False, False)


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("Decimal = Field(max_digits=22, decimal_places=2)", Decimal("12345678901234567890.10")),
        ("list[timedelta]", [timedelta(hours=1, seconds=5), timedelta(days=-400, microseconds=5)]),
        ("time | None", time(9, 30, 0, 500)),
    ],
)
def test_money_durations_and_times_keep_their_python_types(project, field, value):
    original, generated, losses = import_field(project, field)
    assert (generated.model_validate_json(original(x=value).model_dump_json()).x, losses) == (
        value,
        [],
    )


def test_a_union_that_a_function_discriminates_accepts_what_fits_several_branches(project):
    branches = "Annotated[Box, Tag('box')] | Annotated[Bag, Tag('crate')]"
    _, generated, losses = import_field(project, f"Annotated[{branches}, Discriminator(kind_of)]")
    assert (accepts(generated, {"n": 1}), losses) == (True, ["Job.x: the discriminator kind_of"])


def import_model(project, body):
    project.write("src/acme_models.py", f"{PRELUDE}\n{body}\n")
    result = project.run("import", "acme_models:Job")
    assert result.exit_code == 0, result.output
    assert "warning" not in project.generate().output
    return json.loads(project.read("schema/job.schema.json")), result.output


def test_two_fields_with_one_alias_keep_both_rules_and_the_required_list(project):
    fields = "a: int = Field(alias='x', gt=0); b: int = Field(alias='x', lt=9); c: str"
    schema, _ = import_model(project, f"class Job(BaseModel): {fields}")
    is_valid = validator_for(schema).is_valid
    assert schema["required"] == ["x", "c"]
    assert [is_valid({"x": x, "c": ""}) for x in (0, 1, 9)] == [False, True, False]


@pytest.mark.parametrize(
    "data", [{"$ref": "x"}, {"a": [{"$ref": "#/$defs/Box"}]}, {"$defs": 1, "$ref": "#"}]
)
def test_data_that_looks_like_a_reference_stays_data(project, data):
    field = (
        f"dict[str, Any] = Field({data}, examples=[{data}], json_schema_extra={{'x-a': {data}}})"
    )
    schema, _ = import_model(project, f"class Job(BaseModel): box: Box; x: {field}")
    x = schema["properties"]["x"]
    assert [x["default"], *x["examples"], x["x-a"]] == [data] * 3


@pytest.mark.parametrize("alias", ["'b'", "AliasChoices('b', 'c')"])
def test_aliases_that_a_model_does_not_read_are_neither_used_nor_missed(project, alias):
    config = "validate_by_alias=False, validate_by_name=True"
    body = f"class Job(BaseModel, {config}): a: int = Field(validation_alias={alias})"
    schema, output = import_model(project, body)
    assert (list(schema["properties"]), "Not carried over" in output) == (["a"], False)
