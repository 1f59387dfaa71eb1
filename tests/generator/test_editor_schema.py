"""The metaschema for job files, in the engines that editors use."""

import json
import subprocess

import pytest
from jobshape_gen.load.drafts import LATEST
from jobshape_gen.load.editor_schema import SHIPPED, editor_schema
from jobshape_gen.load.sources import X_JOB
from jsonschema import Draft202012Validator
from support.compilers import REPOSITORY, node_modules
from support.projects import Project
from support.random_cases import _Maker

EDITORS = REPOSITORY / "tests" / "support" / "editors"
SETTINGS = ".vscode/settings.json"
COPY = "schema/.jobshape.json"

RIGHT = {
    "x-job": {
        "version": 2,
        "owner": "Payments",
        "concurrency": {"by": [], "limit": 1},
        "rate": {"by": [], "limit": 10, "seconds": 0.5},
        "result": {"type": "string", "x-type": "time"},
    },
    "type": "object",
    "properties": {
        "price": {"type": "string", "x-type": "decimal", "x-places": 2, "x-renamed-from": "cost"},
        "x-type": {"type": ["array", "null"], "items": {"$ref": "#"}, "x-other-tool": 1},
    },
    "additionalProperties": False,
}
# Each is YAML and JSON at once, and comes with a part of the editor's message.
WRONG = [
    ({"x-job": {"verison": 2}}, "verison"),
    ({"x-job": {"version": 0}}, "minimum"),
    ({"x-job": {"coalesce": "always"}}, "waiting"),
    ({"x-job": {"concurrency": {"by": []}}}, "limit"),
    ({"x-job": {"rate": {"by": [], "limit": 1}}}, "seconds"),
    ({"x-job": {"result": {"x-type": "decimel"}}}, "timedelta"),
    ({"properties": {"a": {"items": {"x-type": "decimal", "x-sign": "plus"}}}}, "non-negative"),
    ({"properties": {"a": {"x-places": 2}}}, "x-type"),
    ({"properties": {"a": {"x-renamed-from": ["b"]}}}, "string"),
    ({"$defs": {"a": {"x-type": "decimal", "x-digits": 0}}}, "minimum"),
    ({"properties": {"a": {"type": "str"}}}, "string"),
]
# Each has a bar at the cursor, in YAML and in JSON, and comes with some of what must be offered.
UNFINISHED = [
    ("type: object\nx-|", '{"|"}', {"x-job"}),
    ("x-job:\n  |", '{"x-job": {|}}', set(X_JOB["properties"])),
    (
        "properties:\n  a:\n    type: string\n    |",
        '{"properties": {"a": {|}}}',
        {"x-type", "x-digits", "x-places", "x-sign", "x-renamed-from", "writeOnly", "maxLength"},
    ),
    (
        "properties:\n  a:\n    x-type: |",
        '{"properties": {"a": {"x-type": |}}}',
        {"decimal", "timedelta", "time"},
    ),
]


def test_the_shipped_file_is_what_the_loaders_definitions_give():
    assert json.loads(SHIPPED.read_bytes()) == editor_schema(), "run `make accept`"
    Draft202012Validator.check_schema(editor_schema())


def test_every_keyword_is_offered_and_every_option_is_described():
    assert LATEST.keywords - editor_schema()["$defs"]["schema"]["properties"].keys() == {
        "$vocabulary"
    }
    assert all("description" in each for each in X_JOB["properties"].values())


def test_valid_schemas_of_every_draft_are_not_flagged():
    validator = Draft202012Validator(editor_schema())
    for seed in range(100):
        validator.validate(_Maker(seed).schema(2))
    for path in (REPOSITORY / "schema").rglob("*.json"):
        validator.validate(json.loads(path.read_bytes()))


@pytest.fixture(scope="module")
def shown(tmp_path_factory):
    """What yaml-language-server and VS Code's JSON service show in a project that `init` set up."""
    project = Project(tmp_path_factory.mktemp("editor"))
    project.run("init")
    example = project.read("schema/send_email.schema.json")
    files = {"schema/example.json": example, "elsewhere.yaml": "type: 1", "other.json": '{"if": 1}'}
    files["schema/mistyped.json"] = example.replace("targets", "target")
    files["schema/shared/money.yml"] = "x-type: decimel"
    files["elsewhere/named.yaml"] = "$schema: ../schema/.jobshape.json\nx-job: {verison: 1}"
    for suffix in ("yaml", "json"):
        files[f"schema/right.{suffix}"] = json.dumps(RIGHT)
        files |= {f"schema/wrong{n}.{suffix}": json.dumps(each[0]) for n, each in enumerate(WRONG)}
    for number, (yaml, text, _) in enumerate(UNFINISHED):
        files |= {f"schema/new{number}.yaml": yaml, f"schema/new{number}.json": text}
    command = ["node", node_modules(EDITORS).parent / "ask.js", project.root]
    return json.loads(
        subprocess.check_output(command, input=json.dumps(files).encode(), timeout=120)
    )


@pytest.mark.external
@pytest.mark.parametrize("suffix", ["yaml", "json"])
def test_an_editor_flags_mistakes_and_nothing_else(shown, suffix):
    assert shown[f"schema/right.{suffix}"]["problems"] == []
    for number, (schema, word) in enumerate(WRONG):
        assert word in str(shown[f"schema/wrong{number}.{suffix}"]["problems"]), schema


@pytest.mark.external
@pytest.mark.parametrize("suffix", ["yaml", "json"])
def test_an_editor_completes_our_keywords(shown, suffix):
    for number, (*_, wanted) in enumerate(UNFINISHED):
        assert wanted <= set(shown[f"schema/new{number}.{suffix}"]["offers"])


@pytest.mark.external
def test_the_example_and_shared_files_are_connected_and_other_files_are_not(shown):
    assert shown["schema/example.json"]["problems"] == []
    assert "target" in str(shown["schema/mistyped.json"]["problems"])
    assert "decimal" in str(shown["schema/shared/money.yml"]["problems"])
    assert "verison" in str(shown["elsewhere/named.yaml"]["problems"])
    assert shown["elsewhere.yaml"]["problems"] == shown["other.json"]["problems"] == []


def test_an_example_in_a_folder_finds_the_metaschema(project):
    project.write("pyproject.toml", '[tool.jobshape]\njobs = ["mail/*"]\n')
    project.run("init")
    assert '"../.jobshape.json"' in project.read("schema/mail/send_email.schema.json")
    assert "warning" not in project.generate().output


def test_init_refreshes_an_old_copy_and_then_changes_nothing(project):
    project.run("init")
    before = project.files()
    project.write(COPY, "{}")
    output = project.run("init").output
    assert f"updated {COPY}" in output
    assert f"kept {SETTINGS}" in output
    assert project.files() == before


@pytest.mark.parametrize(
    "text",
    [
        "",
        "{}",
        '\ufeff{\r\n  "a": "http://b"\r\n}',
        '/* "yaml.schemas": { */\n{"[x]": {"json.schemas": 1}, "a": "yaml.schemas"}',
        '{"json.schemas": [], "yaml.schemas": /* "yaml.schemas": { */ {"theirs.json": "a.yaml"}}',
        '{"json.schemas": [{"url": "theirs.json"}]}',
    ],
)
def test_init_adds_to_the_editors_settings_and_keeps_what_is_there(project, text):
    def parsed(text):
        return json.loads(text.lstrip("\ufeff").replace('/* "yaml.schemas": { */', "") or "{}")

    path = project.write(SETTINGS, text)
    assert f"added to {SETTINGS}" in project.run("init").output
    after = path.read_bytes().decode()
    remaining = iter(after)
    assert all(character in remaining for character in text)
    settings = parsed(after)
    assert settings["json.schemas"].pop(0)["url"] == f"./{COPY}"
    assert settings["yaml.schemas"].pop(f"./{COPY}")
    assert settings == {"json.schemas": [], "yaml.schemas": {}} | parsed(text)


@pytest.mark.parametrize("text", ["[]", '{"yaml.schemas": null}', '{"json.schemas":'])
def test_init_leaves_broken_settings_alone(project, text):
    project.write(SETTINGS, text)
    assert f"kept {SETTINGS}: it is not valid" in project.run("init").output
    assert project.read(SETTINGS) == text
