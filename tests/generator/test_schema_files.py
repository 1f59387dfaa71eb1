"""Schema files as people really save them, references between them, and the limits."""

import json

import pytest
from support.projects import Project, closed

SCHEMA = closed(
    {
        "locale": {
            "description": "Gr\u00f6\u00dfe \U0001f69a",
            "enum": ["no", "on", "2031-01-02"],
            "default": "no",
        },
        "404": {"minimum": 1000.0},
    }
)
JSON = json.dumps(SCHEMA, indent=2, ensure_ascii=False)
YAML = """\
type: object
properties:
  locale:
    description: Gr\u00f6\u00dfe \U0001f69a
    enum:
      - no
      - on
      - 2031-01-02
    default: no
  404:
    minimum: 1e3
additionalProperties: false
"""
SAVED = {
    "clean": str.encode,
    "bom": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
    "utf-16-be": lambda text: text.encode("utf-16-be"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "tabs": lambda text: text.replace("  ", "\t").encode(),
}


def refusal(project):
    result = project.run("generate")
    assert (result.exit_code, project.files("generated")) == (1, {})
    return result.output


@pytest.mark.parametrize("saved", SAVED)
@pytest.mark.parametrize(
    ("name", "text"), [("Job.JSON", JSON), ("job.schema.yml", YAML)], ids=["json", "yaml"]
)
def test_a_file_gives_the_same_output_however_it_was_saved(tmp_path, name, text, saved):
    clean, other = Project(tmp_path / "clean"), Project(tmp_path / "other")
    clean.generate(job=SCHEMA)
    other.write(f"schema/{name}", SAVED[saved](text))
    other.generate()
    assert other.files("generated") == clean.files("generated")


def test_a_fault_has_the_same_place_however_the_file_was_saved(project):
    project.write(
        "schema/job.json", '{\r\n\t"title": "\U0001f69a", "type": "objet"\r\n}'.encode("utf-16")
    )
    assert refusal(project).startswith(
        'schema/job.json:2:16: "objet" is not a type; did you mean "object"?'
    )


def test_a_legacy_encoding_is_refused_with_its_cause(project):
    project.write("schema/job.json", '{\n"title": "Gr\u00f6\u00dfe"}'.encode("cp1252"))
    assert refusal(project) == "schema/job.json:2:13: is not valid UTF-8; save the file as UTF-8\n"


def test_yaml_anchors_and_merges_work(project):
    project.write(
        "schema/job.yaml",
        "properties:\n  a: &n {type: integer, default: 1}\n  b: {<<: *n, default: 2}\n",
    )
    project.generate()
    assert project.storage("job").model().with_defaults().model_dump() == {"a": 1, "b": 2}


@pytest.mark.parametrize(
    ("file", "variable", "model"),
    [
        ("Send-Mail.json", "send_mail", "SendMailInput"),
        ("syncCRMUsers.v2.json", "sync_crm_users", "SyncCrmUsersInput"),
        ("import.json", "import_", "ImportInput"),
        ("jobs.json", "jobs_", "JobsInput"),
        ("2fa reset.json", "job_2fa_reset", "Job2faResetInput"),
        ("gr\u00f6\u00dfe.json", "gr\u00f6\u00dfe", "Gr\u00f6\u00dfeInput"),
    ],
)
def test_a_job_is_named_by_its_file(project, file, variable, model):
    project.write(f"schema/{file}", {"type": "object"})
    project.write("schema/README.md", "Not a job.")
    project.write("schema/._resource_fork.json", b"\0\5")
    project.generate()
    jobs = project.module("jobs")
    assert (jobs.__all__, getattr(jobs, variable).model.__name__) == ([variable], model)


@pytest.mark.parametrize(
    "reference",
    [
        "shared/my%20types.yaml#/$defs/n",
        "./shared/my types.yaml#n",
        "https://acme.example/types#/$defs/n",
    ],
)
def test_a_local_file_is_found_by_its_path_or_its_id(project, reference):
    project.write(
        "schema/shared/my types.yaml",
        "$id: https://acme.example/types\n$defs:\n  n: {$anchor: n, $ref: ../../n.json}",
    )
    project.write("n.json", {"type": "integer", "default": 5})
    model = project.model(
        {"$id": "https://acme.example/jobs/job", **closed({"n": {"$ref": reference}})}
    )
    assert model().n == 5
    assert str(project.root).encode() not in b"".join(project.files("generated").values())


def test_a_long_chain_of_definitions_generates(project):
    definitions = {
        f"d{n}": closed({"next": {"$ref": f"#/$defs/d{(n + 1) % 1200}"}}) for n in range(1200)
    }
    model = project.model({"$ref": "#/$defs/d0", "$defs": definitions})
    assert type(model.model_validate({"next": {"next": {}}}).next.next).__name__ == "D2"


def test_definitions_that_double_at_each_step_give_small_output(project):
    def step(n):
        below = {"$ref": f"#/$defs/d{n + 1}"}
        return {"type": ["array", "object"], "items": below, "additionalProperties": below}

    definitions = {f"d{n}": step(n) for n in range(40)} | {"d40": {"type": "string"}}
    model = project.model(closed({"a": {"$ref": "#/$defs/d0"}}) | {"$defs": definitions})
    assert model(a=[{"b": []}]).a == [{"b": []}]
    assert len(project.read("generated/job/models.py")) < 30_000


BOMB = "a0: &a0 [x, x]\n" + "".join(
    f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}, *a{n}]\n" for n in range(30)
)
PAST_A_LIMIT = {
    "size": ("job.json", json.dumps({"description": "x" * 5_000_000}), "limit of 5 MB"),
    "properties": (
        "job.json",
        json.dumps(closed({f"p{n}": {} for n in range(1001)})),
        "limit of 1,000",
    ),
    "depth": (
        "job.json",
        '{"not":' * 64 + "{}" + "}" * 64,
        "1:449: the nesting is past the limit of 64 levels",
    ),
    "great depth": ("job.json", '{"not":' * 100_000, "limit of 64 levels"),
    "yaml depth": ("job.yaml", "{not: " * 64 + "{}" + "}" * 64, "limit of 64 levels"),
    "great yaml depth": ("job.yaml", "[" * 5000, "limit of 64 levels"),
    "yaml cycle": ("job.yaml", "&a {not: *a}", "limit of 64 levels"),
    "yaml aliases": ("job.yaml", BOMB, "limit of 5 MB"),
    "digits": ("job.json", '{"maximum": ' + "9" * 5000 + "}", "limit of 4300 digits"),
}


@pytest.mark.parametrize(("name", "text", "message"), PAST_A_LIMIT.values(), ids=PAST_A_LIMIT)
def test_a_schema_past_a_limit_is_refused_by_its_name(project, name, text, message):
    project.write(f"schema/{name}", text)
    assert message in refusal(project)


def test_a_schema_at_the_depth_limit_works(project):
    lists = json.loads('{"type":"array","items":' * 61 + '{"type":"null"}' + "}" * 61)
    assert project.model(closed({"a": lists}))(a=[[[]]]).a == [[[]]]


def test_two_jobs_cannot_share_a_component_of_the_api(project):
    for name in ("cafe", "café"):
        project.write(f"schema/{name}.json", {"type": "object"})
    assert "two jobs with one name" in project.run("generate").output
