"""Loading `x-type`, and changing a schema that has it."""

import json
from decimal import Decimal
from itertools import product

import pytest
from jobshape_gen.compare.compatibility import SchemaPair
from jobshape_gen.load.x_types import add_patterns
from support import compilers
from support.exported import export, has_type
from support.projects import DRAFT_4, DRAFT_7, closed
from support.x_types import DECIMAL, TIME, TIMEDELTA, decimal


def generate(project, field, **keywords):
    project.write("schema/job.json", closed({"x": field}, **keywords))
    return project.run("generate")


@pytest.mark.parametrize(
    ("field", "keyword", "message"),
    [
        (DECIMAL | {"type": "integer"}, "x-type", 'write it with "type": "string" beside it'),
        ({"x-type": "time"}, "x-type", "x-type time is for strings"),
        (TIME | {"type": "array"}, "x-type", '"type": "string" in its items'),
        (DECIMAL | {"minimum": 0}, "minimum", "no effect on a string; use x-sign"),
        (DECIMAL | {"format": "date"}, "format", 'no decimal has the format "date"'),
        (TIMEDELTA | {"x-places": 2}, "x-places", "is only for x-type decimal"),
        (decimal(places="2"), "x-places", "should be an integer from 0 to 1000"),
        (decimal(digits=0), "x-digits", "should be an integer from 1 to 1000"),
        (decimal(digits=2, places=3), "x-digits", "should be at least 3"),
        (decimal(sign=["+"]), "x-sign", "should be one of positive, non-negative"),
    ],
)
def test_misuse_is_an_error_at_its_keyword(project, field, keyword, message):
    result = generate(project, field)
    lines = project.read("schema/job.json").splitlines()
    line = next(n for n, text in enumerate(lines, 1) if f'"{keyword}"' in text)
    assert result.exit_code == 1
    assert result.output.startswith(f"schema/job.json:{line}:")
    assert message in result.output


def test_x_type_beside_a_ref_that_stands_alone_is_an_error(project):
    older = {"$schema": DRAFT_7, "definitions": {"a": {}}}
    assert (
        "put the $ref in an allOf"
        in generate(project, DECIMAL | {"$ref": "#/definitions/a"}, **older).output
    )
    followed = DECIMAL | {"allOf": [{"$ref": "#/definitions/a"}]}
    assert project.model(closed({"x": followed}, **older))(x="1").x == Decimal(1)


@pytest.mark.parametrize(
    ("keywords", "warning"),
    [
        ({"x-type": "decimel"}, 'did you mean "decimal"?'),
        ({"x-type": "Time"}, 'did you mean "time"?'),
        ({"x-type": "duration"}, 'did you mean "timedelta"?'),
        ({"x-places": 2}, 'put "x-type": "decimal" beside it'),
        ({"x-type": "color"}, None),
        ({"x-type": "datetime"}, None),
        ({"x-type": {"name": "decimal"}}, None),
        ({"x-type-rule": "anything"}, None),
    ],
)
def test_another_tool_s_x_type_leaves_a_plain_string(project, keywords, warning):
    output = project.generate(job=closed({"x": {"type": "string", **keywords}})).output
    assert warning in output if warning else "warning" not in output
    assert project.storage("job").model(x="abc").x == "abc"


def test_a_misspelled_limit_gets_a_warning(project):
    assert 'did you mean "x-places"?' in generate(project, decimal(place=2)).output


@pytest.mark.parametrize(("name", "field"), [("duration", TIMEDELTA), ("time", TIME)])
def test_a_format_alone_stays_text_and_gives_way_to_x_type(project, name, field):
    strict, loose = ("P1M", "PT1H5S") if name == "duration" else ("09:30:00Z", "09:30:00")
    assert project.model(closed({"x": {"type": "string", "format": name}}))(x=strict).x == strict
    assert (
        "replaces this format"
        in project.generate(job=closed({"x": field | {"format": name}})).output
    )
    assert not isinstance(project.storage("job").model(x=loose).x, str)


@pytest.mark.parametrize("draft", [{}, {"$schema": DRAFT_4}])
def test_a_use_can_add_limits_to_a_definition(project, draft):
    project.write("schema/shared/amount.json", decimal(places=2) | {"pattern": "^[^e]*$"} | draft)
    amount = {"$ref": "shared/amount.json"}
    schema = (
        closed({"any": amount, "price": decimal(sign="positive") | {"allOf": [amount]}}) | draft
    )
    project.generate(job=schema, other=schema)
    for job in ("job", "other"):
        accept = project.storage(job).model.__schema__.accept
        texts = ("1.50", "-1.50", "1.505", "1e1")
        assert [text for text in texts if accept({"any": text})] == ["1.50", "-1.50"]
        assert [text for text in texts if accept({"price": text})] == ["1.50"]


def test_a_generated_schema_gives_itself_again(project):
    fields = {
        "a": decimal(digits=5, sign="positive"),
        "b": TIMEDELTA | {"pattern": "^P"},
        "c": TIME,
    }
    first = project.model(closed(fields)).__schema__.schema.document
    assert project.model(first).__schema__.schema.document == first


def test_the_patterns_that_baselines_hold_do_not_change(project):
    fields = {
        "a": decimal(digits=25, places=8, sign="positive"),
        "b": decimal(digits=4, sign="non-negative"),
        "c": decimal(sign="negative"),
        "d": decimal(sign="non-positive"),
        "e": TIMEDELTA,
        "f": TIME,
    }
    assert project.release(closed(fields)).digests == ("fb7346be874aec73",)


@pytest.mark.slow
def test_a_released_baseline_with_another_tool_s_x_type_keeps_its_meaning(project, each_release):
    project.write("schema/job.json", closed({"x": DECIMAL}))
    command = "jobshape_gen" if each_release.version == "0.1.0" else "jobshape"
    each_release.run(project.root, "-m", command, "accept")
    baseline = project.read("schema/baseline/job.v1.json")
    assert "from text to decimal" in project.run("diff").output

    old, new = project.release(closed({"x": DECIMAL}), version=2).versions
    assert project.read("schema/baseline/job.v1.json") == baseline
    assert list(old.digests) == json.loads(baseline)["x-baseline"]["digests"]
    assert (old.model(x="n/a").x, old.storage.columns[0].kind) == ("n/a", "text")
    assert (new.model(x="1.5").x, new.storage.columns[0].kind) == (Decimal("1.5"), "decimal")


def expanded(field):
    add_patterns(field := dict(field))
    return closed({"x": field}, "x")


def room(digits, places):
    """Return the most digits before the point, after it and in all."""
    digits = 999 if digits is None else digits
    return (digits, digits, digits) if places is None else (digits - places, places, digits)


@pytest.mark.slow
def test_a_wider_limit_is_proved_and_a_narrower_one_has_a_witness():
    sizes = [
        (None, None),
        (None, 2),
        (4, None),
        (5, None),
        (4, 2),
        (5, 2),
        (38, 18),
        (37, 17),
        (37, 18),
    ]
    signs = [None, "positive", "non-negative", "negative", "non-positive"]
    fields = [decimal(digits=d, places=p) for d, p in sizes]
    for (old, before), (new, after) in product(zip(sizes, fields, strict=True), repeat=2):
        is_wider = all(a <= b or b > 900 for a, b in zip(room(*old), room(*new), strict=True))
        verdict = SchemaPair(expanded(before), expanded(after)).verdict()
        assert verdict.kind == ("compatible" if is_wider else "breaking"), (old, new)
    for old, new in product(signs, repeat=2):
        is_wider = new in (old, None) or (old, new) in zip(signs[1::2], signs[2::2], strict=True)
        verdict = SchemaPair(*(expanded(decimal(sign=each)) for each in (old, new))).verdict()
        assert verdict.kind == ("compatible" if is_wider else "breaking"), (old, new)


@pytest.mark.parametrize(
    ("field", "lines"),
    [
        (
            decimal(places=3),
            [
                "job: compatible",
                "x: had to have at most 2 decimal places; now has to have at most 3 decimal places",
            ],
        ),
        (DECIMAL, ["job: compatible", "x: no longer has to have at most 2 decimal places"]),
        (decimal(places=2, sign="non-negative"), ["x: now has to not be negative", '{"x": "-1"}']),
        (decimal(places=1), ["job: breaking", '{"x": "0.01"}']),
        ({"type": "string"}, ["the column x would go from decimal to text"]),
    ],
)
def test_diff_speaks_of_limits_and_not_of_patterns(project, field, lines):
    project.release(closed({"x": decimal(places=2)}))
    project.write("schema/job.json", closed({"x": field}))
    output = project.run("diff").output
    assert ([line for line in lines if line not in output], "pattern" in output) == ([], False)


UPGRADING = """
from decimal import Decimal
from jobshape import App
from acme.jobs import job
app = App("memory://")

@app.upgrade(job, from_version=1)
def step(data):
    return {{"x": {}}}
"""


@pytest.mark.parametrize(
    ("value", "problem"),
    [
        ('Decimal(data["x"]) / 1000', "should have at most 2 decimal places"),
        ('Decimal(data["x"]) / 100', None),
    ],
)
def test_check_tries_a_step_that_makes_decimals(project, value, problem):
    project.write("pyproject.toml", '[tool.jobshape]\nout = "acme"\napp = "tasks:app"')
    project.write("tasks.py", UPGRADING.format(value))
    for version, field in enumerate(({"type": "integer"}, decimal(places=2)), 1):
        project.write(
            "schema/job.json", closed({"x": field}, "x") | {"x-job": {"version": version}}
        )
        assert project.run("accept").exit_code == 0
    assert project.run("generate").exit_code == 0
    result = project.run("check", "--app")
    assert problem in result.output if problem else result.exit_code == 0, result.output


def test_exports_have_the_types_or_strings(project):
    project.generate(job=closed({"a": decimal(places=2), "b": TIMEDELTA, "c": TIME}, "a", "b", "c"))
    data = {"a": "1.50", "b": "PT90M", "c": "09:30"}
    model = export(project, "with_models")("job.models").JobInput.model_validate(data)
    assert (model.a * 2, model.b.seconds, model.model_dump(mode="json")) == (3, 5400, data)
    plain = export(project, "with_types", "--types-only")("job.models")
    assert has_type(data, plain.JobInput, plain)


@pytest.mark.external
def test_ajv_agrees_with_the_model(project):
    fields = {"a": decimal(digits=4, places=2, sign="positive"), "b": TIMEDELTA, "c": TIME}
    accept = project.model(closed(fields)).__schema__.accept
    texts = ["1.50", "0", "100", "1.505", "1E+1", "1.5\n", "PT1H5S", "P1M", "PT", "09:30", "24:00"]
    cases = [[{name: text}, accept({name: text})] for name in fields for text in texts]
    (project.root / "node_modules").symlink_to(compilers.node_modules())
    project.write(
        "use.ts",
        f"""
        import Ajv2020 from "ajv/dist/2020";
        import {{ schema }} from "./generated/job/types";

        const isValid = new Ajv2020().compile(schema);
        for (const [input, verdict] of {json.dumps(cases)})
          if (isValid(input) !== verdict) throw new Error(JSON.stringify(input));
        """,
    )
    assert compilers.tsc(project.root, "use.ts", emit=True) == ""
    assert compilers.run("node", "built/use.js", cwd=project.root) == ""


@pytest.mark.external
def test_type_checkers_know_the_types(project):
    fields = {
        "a": DECIMAL | {"default": "0.50"},
        "time": TIME,
        "waits": {"type": "array", "items": TIMEDELTA},
    }
    project.release(closed(fields, "time", "waits"), result=DECIMAL)
    lines = [
        "from datetime import time, timedelta",
        "from decimal import Decimal",
        "from typing import assert_type",
        "from generated.job.models import JOB_RESULT, JobInput",
        "job = JobInput(time=time(9), waits=[timedelta(1)])",
        "assert_type((job.a, job.time, job.waits), tuple[Decimal, time, list[timedelta]])",
        "assert_type(JOB_RESULT.validate('1'), Decimal)",
    ]
    project.write("use.py", "\n".join(lines))
    assert compilers.mypy(project.root, "use.py", "generated") == ""
    assert compilers.pyright(project.root, "use.py", "generated") == ""
