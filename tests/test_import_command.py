"""`jobshape import module:Model`"""

import json
import sys

import pytest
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
        ("acme_models", "write it like acme.jobs:SendMail"),
        ("acme_modls:Plain", "No module named 'acme_modls'"),
        ("acme_models:Plane", "has no attribute 'Plane'"),
        ("acme_models:Tone", "is not a Pydantic 2 model"),
    ],
)
def test_a_wrong_reference_is_explained(project, reference, message):
    result = project.run("import", reference)
    assert (result.exit_code, message in result.output, project.files("schema")) == (1, True, {})
