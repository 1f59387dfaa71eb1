"""`x-job.result` generates exact types of any kind, in every language."""

import json
import re
from datetime import date

import pytest
from jobshape.codegen import to_wire
from jobshape.openapi import Interface, document
from jobshape_gen.packages import open_package
from jobshape_gen.testing import Generated
from jsonschema import Draft202012Validator
from openapi_spec_validator import validate
from pydantic import ValidationError
from support import compilers
from support.documents import as_served
from support.projects import DRAFT_4, closed

TEXT, SECRET = {"type": "string"}, {"type": "string", "writeOnly": True}
PAGE = closed({"n": {"type": "integer", "minimum": 1}, "on": TEXT | {"format": "date"}}, "n")
OWN = {"$ref": "#/x-job/result"}
# Each kind has a schema, values that it accepts, and values that it rejects.
KINDS = {
    "record": (PAGE, [{"n": 1}, {"n": 2, "on": "2026-01-02"}], [{}, {"n": "1"}, None]),
    "records": ({"type": "array", "items": PAGE}, [[], [{"n": 1}]], [[{"n": 0}], {}]),
    "moment": (TEXT | {"format": "date-time"}, ["2026-01-02t03:04:05.000Z"], ["today", 1]),
    "nothing": ({"type": "null"}, [None], [0]),
    "anything": (True, [None, [1], {"a": 1.5}], []),
    "choice": ({"enum": ["a", "b"]}, ["a"], ["c"]),
    "mapping": ({"type": "object"}, [{"a": [1]}], [[]]),
    "optional": (PAGE | {"type": ["object", "null"]}, [None, {"n": 1}], [{}]),
    "either": ({"oneOf": [PAGE, closed({"e": TEXT}, "e"), TEXT]}, [{"e": ""}, "x"], [{}]),
    "nested": ({"type": "array", "items": OWN}, [[[], [[]]]], [[1]]),
    "tree": (closed({"up": OWN}), [{"up": {"up": {}}}], [{"up": 1}]),
    "local": ({"$ref": "#/$defs/Result"}, [{"n": 1}], [{"n": 0}]),
    "shared": ({"$ref": "shared/old.json"}, [2], [1, 2.0]),
    "pasted": (
        {"$schema": DRAFT_4, "items": [{"$ref": "#/definitions/a"}], "definitions": {"a": TEXT}},
        [["a", 1], 1],
        [[1]],
    ),
    "clashing": (
        closed({"a": {"$ref": "#/$defs/Result"}, "b": PAGE | {"title": "Mapping"}}),
        [{"a": {"n": 1}, "b": {"n": 1}}],
        [{"a": {}}],
    ),
}


def job_with(result):
    return closed(
        {"page": {"$ref": "#/$defs/Result"}},
        **{"$defs": {"Result": PAGE}, "x-job": {"result": result}},
    )


@pytest.fixture
def kinds(project):
    old = {"$schema": DRAFT_4, "type": "integer", "minimum": 1, "exclusiveMinimum": True}
    project.write("schema/shared/old.json", old)
    project.generate(**{name: job_with(schema) for name, (schema, _, _) in KINDS.items()})
    return project


def result_of(project, schema):
    project.generate(job=job_with(schema))
    return project.module("jobs").job.result


def test_a_result_of_any_kind_accepts_what_its_schema_does_and_gives_it_back(kinds):
    for name, (_, valid, invalid) in KINDS.items():
        result = getattr(kinds.module("jobs"), name).result
        assert hasattr(kinds.module(f"{name}.models"), f"{name.title()}Result")
        for value in valid:
            typed = result.validate(value)
            for each in (typed, result.validate(typed), result.read(value)):
                assert json.dumps(to_wire(each)[0], sort_keys=True) == json.dumps(
                    value, sort_keys=True
                )
            assert Draft202012Validator(result.schema).is_valid(value)
        for value in invalid:
            with pytest.raises(ValidationError):
                result.validate(value)


def test_accepting_changes_no_output_and_every_file_agrees(kinds):
    assert kinds.run("accept").exit_code == 0
    assert kinds.run("check").output == f"{len(KINDS)} jobs: up to date.\n"
    generated = Generated(kinds.write("pyproject.toml", ""))
    vocabularies = {name: generated.vocabulary(name) for name in KINDS}
    assert "result: RecordsResult = list[ResultItem]\n" in vocabularies["records"]
    assert re.search(
        r"^RecordResult\.on +no +- +date \| None", vocabularies["record"], re.MULTILINE
    )
    written, jobs = as_served(kinds.read("generated/openapi.json")), kinds.module("jobs")
    validate(written)
    assert written == document(Interface.of(getattr(jobs, name)) for name in KINDS)


def test_the_output_passes_every_compiler(kinds):
    assert compilers.mypy(kinds.root, "generated") + compilers.ruff(kinds.root, "generated") == ""
    assert compilers.pyright(kinds.root, "generated") == ""
    assert compilers.tsc(kinds.root, "generated/client.ts") == ""


@pytest.mark.parametrize("options", [[], ["--types-only"]])
def test_results_are_exported(kinds, options):
    assert kinds.run("export", "out", "--name", "acme_jobs", *options).exit_code == 0
    load = open_package(kinds.root / "out" / "acme_jobs")
    for name, (_, valid, _) in KINDS.items():
        models = load(f"{name}.models")
        assert hasattr(models, f"{name.title()}Result")
        assert options or to_wire(models.JOB_RESULT.validate(valid[0]))[0] == valid[0]
    assert "export type RecordsResult" in kinds.read("out/typescript/records/types.ts")


def test_a_result_is_typed_and_an_error_names_the_field(project):
    result = result_of(project, {"type": "array", "items": PAGE})
    assert result.validate([{"n": 1, "on": "2026-01-02"}])[0].on == date(2026, 1, 2)
    with pytest.raises(ValidationError, match="for JobResult") as caught:
        result.validate([{"n": 1}, {"n": 0}])
    assert [each["loc"] for each in caught.value.errors()] == [(1, "n")]


def test_data_that_the_schema_rejects_is_read_as_it_was_stored(project):
    result = result_of(project, PAGE)
    assert [result.read(each) for each in ({"n": 0}, "old", None)] == [{"n": 0}, "old", None]


@pytest.mark.parametrize(
    ("schema", "valid", "invalid"),
    [
        (SECRET | {"maxLength": 7}, "hunter2", "hunter22"),
        ({"type": "array", "items": SECRET}, ["hunter2"], ["hunter2", 1]),
        (closed({"key": SECRET | {"maxLength": 7}}), {"key": "hunter2"}, {"key": "hunter22"}),
        (closed({}) | {"additionalProperties": SECRET}, {"a": "hunter2"}, {"a": ["hunter2"]}),
    ],
)
def test_a_write_only_result_is_shown_only_on_request(project, schema, valid, invalid):
    result = result_of(project, schema)
    with pytest.raises(ValidationError) as caught:
        result.validate(invalid)
    shown = [caught.value, caught.value.errors(), caught.value.__context__]
    shown += [result.read(valid), result.read(invalid), result.hold(result.validate(valid))]
    assert "hunter2" not in repr(shown)
    assert to_wire(result.read(valid, reveal=True))[0] == valid


def test_a_result_keeps_its_type_when_hiding_a_secret_broke_a_pattern(project):
    result = result_of(project, closed({"url": TEXT | {"pattern": "^[a-z/]+$"}}))
    assert result.read({"url": "a/<redacted>"}).url == "a/<redacted>"


def test_the_result_and_the_input_never_share_a_name_and_accepted_names_stay(project):
    def part(title, **properties):
        return closed(properties, title=title)

    result = closed({"a": part("Address", x=TEXT), "b": part("Box", x=TEXT)})
    given = {"a": part("Address", y=TEXT), "r": part("JobResult", y=TEXT)}
    project.release(closed(given), result=result)
    project.release(closed(given | {"b": part("Box", y=TEXT)}), result=result)
    fields = {
        name: list(getattr(project.module("job.models"), name).model_fields)
        for name in ("Address", "ResultAddress", "Box", "InputBox", "JobResult")
    }
    assert list(fields.values()) == [["y"], ["x"], ["x"], ["y"], ["a", "b"]]
    assert project.run("check").exit_code == 0


@pytest.mark.parametrize(
    ("result", "message"),
    [
        ({"type": "strin"}, ':5:7: "strin" is not a type'),
        ({"$ref": "#/$defs/gone"}, "is broken"),
        (False, ":4:5: x-job.result accepts no value at all"),
        ("string", "x-job.result is not valid"),
    ],
)
def test_an_error_in_a_result_is_reported_where_it_is(project, result, message):
    project.write("schema/job.json", {"type": "object", "x-job": {"result": result}})
    outcome = project.run("generate")
    assert (outcome.exit_code, message in outcome.output) == (1, True), outcome.output


def test_the_client_types_a_run_by_its_jobs_name(project):
    project.generate(scan=job_with(PAGE), plain=closed({"q": TEXT}))
    project.write(
        "use.ts",
        """
        import { Client } from "./generated/client";

        const run = { handle: "h", job: "scan", input: {}, assignments: [{ result: { n: 7 } }] };
        const stream = `event: done\\ndata: ${JSON.stringify(run)}\\n\\n`;
        const client = new Client({
          baseUrl: "",
          fetch: async (url) => new Response(url.endsWith("events") ? stream : JSON.stringify(run),
            { headers: { "Content-Type": "text/event-stream" } }),
        });
        async function main() {
          const ended = await client.wait("h", { job: "scan" });
          const n: number | undefined = ended.assignments[0].result?.n;
          if (n !== 7) throw new Error("The result was lost.");
          // @ts-expect-error
          ended.assignments[0].result?.other;
          // @ts-expect-error
          (await client.get("h", { job: "scan" })).input?.q;
          const any = await client.get("h");
          // @ts-expect-error
          any.assignments[0].result?.n;
          if (any.job === "scan") any.assignments[0].result?.n;
          for (const read of [client.get, client.wait]) {
            const error = await read.call(client, "h", { job: "plain" }).catch((each) => each);
            if (!(error instanceof TypeError)) throw new Error("Another job's run was returned.");
          }
        }
        main();
        """,
    )
    assert compilers.tsc(project.root, "use.ts", emit=True) == ""
    assert compilers.run("node", "built/use.js", cwd=project.root) == ""
