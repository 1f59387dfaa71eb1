"""What a model's attributes hold, how one is constructed, and what it dumps."""

import copy
import json
import pickle
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from enum import Enum
from uuid import UUID

import pytest
from hypothesis import given
from hypothesis import strategies as st
from jobshape.model import Model
from jobshape_gen.names import MODEL_ATTRIBUTES
from jobshape_gen.vocabulary.python_types import show
from pydantic import BaseModel, ValidationError
from support import compilers
from support.projects import closed

from generated.harvest.models import HarvestInput
from generated.ingest.models import Chunking, FileSource, IngestInput
from generated.translate.models import TranslateInput

TEXT, INTEGER = {"type": "string"}, {"type": "integer"}
BASE = UUID("6f1c2a9e-3b7d-4c58-9a10-52e4d8b7c3f1")
TRANSLATE = {"collection": "c", "document_id": "1", "source_locale": "en", "target_locales": ["de"]}


def dumped(model, **options):
    return json.loads(model.model_dump_json(**options))


def test_absent_reads_as_the_default_but_dumps_as_absent():
    job = TranslateInput.model_validate(TRANSLATE)
    assert (job.strategy, job.publish, job.requester) == ("overwrite", False, None)
    assert dumped(job) == job.model_dump() == TRANSLATE
    assert job.model_fields_set == set(TRANSLATE)


def test_null_is_not_absent():
    job = TranslateInput(**TRANSLATE, requester=None, publish=None)
    assert dumped(job) == {**TRANSLATE, "requester": None}
    assert job != TranslateInput(**TRANSLATE)
    with pytest.raises(ValidationError):
        TranslateInput.model_validate({**TRANSLATE, "publish": None})


def test_the_constructor_converts_python_values():
    class Boundary(Enum):
        WORD = "word"

    chunking = Chunking(size=Decimal(100), split_on=Boundary.WORD)
    job = IngestInput(
        knowledge_base=BASE, source=FileSource(kind="file", path="a"), chunking=chunking
    )
    assert dumped(job) == {
        "knowledge_base": str(BASE),
        "source": {"kind": "file", "path": "a"},
        "chunking": {"size": 100, "split_on": "word"},
    }
    assert IngestInput.model_validate(job.model_dump()) == job
    assert (
        dumped(HarvestInput(source="a", since=datetime(2031, 1, 2, tzinfo=UTC)))["since"]
        == "2031-01-02T00:00:00Z"
    )
    with pytest.raises(ValidationError, match="date-time"):
        HarvestInput(source="a", since=datetime(2031, 1, 2))


def test_data_takes_wire_names_and_an_extra_key_never_becomes_an_attribute(project):
    model = project.model({"type": "object", "properties": {"from": TEXT, "userID": INTEGER}})
    assert dumped(model(from_="a", user_id=1, other=None)) == {
        "from": "a",
        "userID": 1,
        "other": None,
    }
    job = model.model_validate({"from_": 1, "user_id": "x", "userID": 2})
    assert (job.from_, job.user_id) == (None, 2)
    assert dumped(job.with_defaults()) == {"from_": 1, "user_id": "x", "userID": 2}
    with pytest.raises(TypeError, match="twice"):
        model(user_id=1, userID=2)


def test_any_property_name_gives_a_usable_attribute(project):
    names = [
        *filter(str.islower, dir(Model)),
        "",
        "1",
        "\ufb01le",
        "file",
        "a-b",
        "a_b",
        "aB",
        "self",
        "int",
    ]
    model = project.model(closed(dict.fromkeys(names, INTEGER)))
    data = {name: number for number, name in enumerate(names)}
    job = model.model_validate(data)
    assert model(**{attribute: getattr(job, attribute) for attribute in model.model_fields}) == job
    assert dumped(job) == data
    assert (job.a_b, job.file) == (data["a_b"], data["file"])
    assert {name for name in dir(Model) if name[0] != "_"} <= MODEL_ATTRIBUTES
    assert (
        compilers.mypy(project.root, "generated") + compilers.ruff(project.root, "generated") == ""
    )


@pytest.mark.parametrize(
    ("text", "moment"),
    [
        ("2031-05-06T07:08:09Z", datetime(2031, 5, 6, 7, 8, 9, tzinfo=UTC)),
        ("2031-05-06t07:08:09.50+00:00", datetime(2031, 5, 6, 7, 8, 9, 500000, tzinfo=UTC)),
        ("2031-05-06T07:08:09.123456789-01:00", datetime(2031, 5, 6, 8, 8, 9, 123456, tzinfo=UTC)),
        ("2016-12-31T23:59:60Z", datetime(2016, 12, 31, 23, 59, 59, 999999, tzinfo=UTC)),
    ],
)
def test_a_date_time_dumps_as_spelled_until_it_is_changed(text, moment):
    job = HarvestInput.model_validate({"source": "a", "since": text})
    assert job.since == moment
    for same in (
        job,
        copy.deepcopy(job),
        pickle.loads(pickle.dumps(job)),
        HarvestInput(source="b", since=job.since),
    ):
        assert dumped(same)["since"] == text
    for changed in (job.since + timedelta(days=1), job.since.replace(year=2040)):
        assert (
            datetime.fromisoformat(dumped(HarvestInput(source="a", since=changed))["since"])
            == changed
        )


@given(
    st.datetimes().map(lambda moment: moment.isoformat(timespec="seconds")),
    st.from_regex(r"(\.[0-9]{1,10})?([Zz]|[+-]([01][0-9]|2[0-3]):[0-5][0-9])", fullmatch=True),
)
def test_every_date_time_dumps_as_spelled(start, end):
    assert (
        dumped(HarvestInput.model_validate({"source": "a", "since": start + end}))["since"]
        == start + end
    )


def test_a_uuid_keeps_its_case():
    data = {"knowledge_base": str(BASE).upper(), "source": {"kind": "file", "path": "a"}}
    job = IngestInput.model_validate(data)
    assert job.knowledge_base == BASE
    assert dumped(pickle.loads(pickle.dumps(job))) == dumped(copy.deepcopy(job)) == data


def test_numbers_keep_their_value(project):
    model = project.model(closed({"count": INTEGER, "big": INTEGER, "ratio": {"type": "number"}}))
    job = model.model_validate_json('{"count": 4.0, "big": 1e23, "ratio": 9007199254740993}')
    assert type(job.count) is int
    dumped = job.model_dump_json().replace("e+", "e")  # Pydantic 2.11 writes no plus sign.
    assert dumped == '{"count":4,"big":1e23,"ratio":9007199254740993}'


def test_dump_options_go_by_attribute_names(project):
    inner = closed({"a": INTEGER, "b": {"type": ["null", "integer"], "default": 1}})
    model = project.model(closed({"apiKey": TEXT, "innerPart": inner}))
    job = model.model_validate({"apiKey": "k", "innerPart": {"a": 1, "b": None}})
    assert dumped(job, exclude={"api_key": True, "inner_part": {"a"}}) == {"innerPart": {"b": None}}
    assert dumped(job, by_alias=False, exclude_none=True) == {
        "api_key": "k",
        "inner_part": {"a": 1},
    }
    assert dumped(model(inner_part={"b": 1}), exclude_defaults=True) == {"innerPart": {}}


def test_a_model_dumps_unchanged_within_a_union_of_another_model():
    class Envelope(BaseModel):
        job: HarvestInput | TranslateInput | int

    assert dumped(Envelope(job=TRANSLATE)) == {"job": TRANSLATE}


def test_models_are_frozen_and_share_nothing_with_their_input():
    data = copy.deepcopy(TRANSLATE)
    job = TranslateInput.model_validate(data)
    data["target_locales"].append("fr")
    assert job.target_locales == ["de"]
    with pytest.raises(ValidationError, match="frozen"):
        job.collection = "other"


def test_copying_and_constructing_keep_absence():
    job = HarvestInput(source="a", limit=5)
    assert dumped(job.model_copy(update={"limit": None, "mode": "full"})) == {
        "source": "a",
        "mode": "full",
    }
    assert dumped(HarvestInput.model_construct(source="a")) == {"source": "a"}


@pytest.mark.parametrize(
    ("schema", "annotation"),
    [
        ({"oneOf": [{"const": "a"}, {"const": 1}, {"const": None}]}, 'Literal["a", 1] | None'),
        ({"enum": ["a", "bb", 1], "type": "string", "maxLength": 1}, 'Literal["a"]'),
        ({"allOf": [{"type": ["string", "number"]}, {"type": "integer"}]}, "int"),
        (
            {"anyOf": [{"type": "string", "format": "date"}, {"const": "today"}]},
            'Literal["today"] | date',
        ),
        ({"type": "string", "format": "uri"}, "str"),
        (
            {"type": "object", "patternProperties": {"^x": TEXT}, "additionalProperties": False},
            "dict[str, str]",
        ),
        (
            {"type": "array", "prefixItems": [TEXT, INTEGER], "unevaluatedItems": False},
            "list[int | str]",
        ),
        ({"type": "array", "contains": TEXT, "unevaluatedItems": INTEGER}, "list[int | str]"),
        ({"description": "Anything goes."}, "Any"),
    ],
)
def test_types_are_as_narrow_as_the_schema(project, schema, annotation):
    model = project.model(closed({"value": schema}, "value"))
    assert show(model.model_fields["value"].annotation) == annotation


def test_properties_of_branches_are_present_and_typed(project):
    def branch(tag, **properties):
        return {"properties": {"kind": {"const": tag}, **properties}, "required": ["kind"]}

    choices = [branch("at", day={"type": "string", "format": "date"}), branch("in", days=INTEGER)]
    model = project.model({"type": "object", "oneOf": choices, "unevaluatedProperties": False})
    types = {name: show(field.annotation) for name, field in model.model_fields.items()}
    assert types == {"kind": 'Literal["at", "in"]', "day": "date | None", "days": "int | None"}
    assert model.model_validate({"kind": "at", "day": "2031-01-02"}).day == date(2031, 1, 2)


@pytest.mark.parametrize("tags", [["a", "b"], [1, 2]])
def test_ifs_that_cover_a_tag_type_what_they_declare(project, tags):
    rules = [
        {"if": {"properties": {"tag": {"const": tag}}}, "then": {"properties": {"x": kind}}}
        for tag, kind in zip(tags, [TEXT, INTEGER], strict=True)
    ]
    model = project.model(
        {
            "type": "object",
            "properties": {"tag": {"enum": tags}},
            "required": ["tag"],
            "allOf": rules,
        }
    )
    assert show(model.model_fields["x"].annotation) == "int | str | None"


def test_a_union_gives_the_class_whose_rules_hold(project):
    def size(title, **bounds):
        return closed({"n": {**INTEGER, **bounds}}, title=title)

    lists = [
        {"type": "array", "items": size("Small", maximum=9)},
        {"type": "array", "items": size("Large", minimum=10)},
    ]
    loose = [{"type": "object", "title": n.upper(), "properties": {n: INTEGER}} for n in "ab"]
    model = project.model(closed({"sizes": {"anyOf": lists}, "loose": {"anyOf": loose}}))
    job = model.model_validate({"sizes": [{"n": 10}], "loose": {"b": 1}})
    assert (type(job.sizes[0]).__name__, type(job.loose).__name__) == ("Large", "B")


def test_mypy_sees_the_types(project):
    project.write(
        "use.py",
        """
from typing import assert_type
from uuid import UUID

from generated.ingest.models import FileSource, IngestInput
from generated.jobs import ingest, translate
from generated.translate.models import TranslateInput
from generated.translate.table import from_row, to_row
from jobshape import Job

assert_type(translate, Job[TranslateInput, str])
assert_type(ingest, Job[IngestInput, None])
assert_type(from_row({}), TranslateInput)
job = IngestInput(knowledge_base=UUID(int=1), source=FileSource(kind="file", path="a"))
assert_type(job.with_defaults().chunking.size, int)
assert_type(job.token, str | None)
if job.source.kind == "file":
    assert_type(job.source, FileSource)
to_row(job)  # type: ignore[arg-type]
job.tokn  # type: ignore[attr-defined]
job.token = "x"  # type: ignore[misc]
FileSource(kind="file")  # type: ignore[call-arg]
""",
    )
    assert compilers.mypy(compilers.REPOSITORY, project.root / "use.py") == ""


def test_classes_that_refer_to_each_other_are_typed(project):
    child = {"type": "object", "properties": {"parent": {"$ref": "#"}}}
    model = project.model({"type": "object", "properties": {"child": child}})
    assert type(model.model_validate({"child": {"parent": {}}}).child.parent) is model
