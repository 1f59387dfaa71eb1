"""`jobshape export` writes a package that works without jobshape, for pip and for npm."""

import json
import subprocess
import sys
import tomllib
from importlib.metadata import version

import pytest
from jobshape_gen.export.render import MODEL_REQUIREMENTS
from packaging.requirements import Requirement
from support import compilers
from support.exactness import Case, Report
from support.exported import check_exported_models, check_typed_dicts, export, has_type
from support.missing import unavailable
from support.projects import Project, closed

TEXT = {"type": "string"}
MAIL = closed(
    {
        "to": TEXT | {"format": "email"},
        "at": TEXT | {"format": "date-time"},
        "tries": {"default": 3, "type": "integer"},
    },
    "to",
)
ODD_TEXT = ["'a'", 'a"""b', "a\\n\n", "", "{{ x }}", "NotRequired[", "\u202e", "Jobshape-0"]


def ref(name):
    return {"$ref": f"#/$defs/{name}"}


def case(name, schema, valid, invalid=()):
    return Case(name, schema, [*map(json.dumps, valid)], [*map(json.dumps, invalid)])


CASES = [
    case("mail", MAIL, [{"to": "a@example.com", "at": "2027-01-01T00:00:00Z"}], [{"to": "a"}, {}]),
    case(
        "keys that are unsafe in a class body",
        closed(dict.fromkeys(["__x", "class", "ﬁ", "str", "Any", "copy", *ODD_TEXT], TEXT)),
        [{"__x": "", "class": "", "\ufb01": "", "str": ""}, dict.fromkeys(ODD_TEXT, "")],
    ),
    case(
        "text stays text",
        closed({"a": {"enum": ODD_TEXT, "description": "".join(ODD_TEXT)}}, description='"""\\'),
        [{"a": each} for each in ODD_TEXT],
        [{"a": "a"}],
    ),
    case(
        "open and recursive",
        {
            "type": "object",
            "description": "A tree.",
            "properties": {
                "sub-tree": {"$ref": "#"},
                "list": ref("Nested"),
                "b": ref("Branch") | {"description": "A branch."},
            },
            "$defs": {
                "Nested": {"type": "array", "items": {"anyOf": [TEXT, ref("Nested")]}},
                "Branch": {"type": "object", "properties": {"up": {"$ref": "#"}}},
            },
        },
        [{"sub-tree": {"more": 1}, "list": ["a", [["b"]]], "b": {"up": {}, "more": None}}],
        [{"list": [1]}],
    ),
    case(
        "classes named like imports",
        closed(
            {"a": ref("TypedDict"), "b": ref("NotRequired"), "c": ref("Enum")},
            **{
                "$defs": {
                    "TypedDict": {"type": "object", "properties": {"x": TEXT}},
                    "NotRequired": closed({"y-z": TEXT}),
                    "Enum": {"enum": ["a", "b"]},
                }
            },
        ),
        [{"a": {"x": "", "more": 1}, "b": {"y-z": ""}, "c": "a"}],
    ),
    case(
        "loose keywords",
        closed(
            {
                "untyped": {"properties": {"a": TEXT}},
                "mixed": {"enum": [1, True, 1.5, None, "a", [1], {"a": 1}]},
                "pair": {"type": "array", "prefixItems": [TEXT, {"type": "integer"}]},
                "never": False,
                "maybe": {"type": ["integer", "null"]},
            }
        ),
        [
            {"untyped": 1, "mixed": each, "pair": ["a", 1, {}], "maybe": None}
            for each in (True, [1])
        ],
    ),
    case(
        "aliases in a cycle",
        closed(
            {"a": ref("Items")},
            **{
                "$defs": {
                    "Items": {"type": "array", "items": ref("Value")},
                    "Map": {"type": "object", "additionalProperties": ref("Value")},
                    "Value": {"anyOf": [TEXT, ref("Items"), ref("Map")]},
                }
            },
        ),
        [{"a": ["x", [{"k": ["y"]}]]}],
        [{"a": [{"k": 1}]}],
    ),
    case("no properties", {"type": "object"}, [{}, {"a": 1}], [[]]),
]


@pytest.fixture
def mail(project):
    project.write("schema/mail.json", MAIL)
    return project


def run_export(project, *options):
    return project.run("export", "out", "--name", "acme_jobs", *options)


@pytest.fixture(scope="module")
def with_cases(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("cases"))
    project.generate(**{f"case{number}": each.schema for number, each in enumerate(CASES)})
    return project


def test_exported_models_give_the_same_results_and_pass_the_checkers(with_cases):
    report = Report()
    check_exported_models(with_cases, CASES, report)
    assert report.failures == []
    folder = with_cases.root / "exported_models"
    assert compilers.mypy(folder, "exported_models") == ""
    # The model support has a few ignore comments that only mypy needs.
    assert compilers.pyright(folder, ".", reportUnnecessaryTypeIgnoreComment="none") == ""


def test_typed_dicts_have_the_same_names_and_accept_every_valid_input(with_cases):
    report = Report()
    check_typed_dicts(with_cases, CASES, report)
    assert report.failures == []


def test_typed_dicts_reject_wrong_and_missing_keys(mail):
    module = export(mail, "acme_jobs", "--types-only")("mail.models")
    wrong = [{}, {"to": 1}, {"to": "a", "too": "b"}]
    assert not any(has_type(each, module.MailInput, module) for each in wrong)
    lines = (f"input{n}: MailInput = {each}" for n, each in enumerate(wrong))
    mail.write(
        "acme_jobs/use.py", "\n".join(["from acme_jobs.mail.models import MailInput", *lines])
    )
    output = compilers.mypy(mail.root / "acme_jobs", "use.py")
    assert [line.split(":")[1] for line in output.splitlines()] == ["2", "3", "4"]


def installed(project, *options):
    """Export, install into a new environment, and return a function that runs code there."""
    assert run_export(project, *options).exit_code == 0
    python = project.root / "fresh" / "bin" / "python"
    build = (sys.executable, "-m", "build", "--no-isolation", "out")  # It builds from the sdist.
    assert compilers.run(*build, cwd=project.root) == ""
    assert (
        compilers.run(sys.executable, "-m", "venv", "--without-pip", "fresh", cwd=project.root)
        == ""
    )
    [wheel] = project.root.glob("out/dist/*.whl")
    pip = (sys.executable, "-m", "pip", "--python", python, "install", "--no-compile", wheel)
    if failure := compilers.run(*pip, cwd=project.root):
        unavailable(f"the export's dependencies could not be installed: {failure}")
    return lambda code: subprocess.check_output([python, "-I", "-c", code], text=True).split()


DISTRIBUTIONS = """
from importlib.metadata import distributions
from importlib.resources import files
assert files("acme_jobs").joinpath("py.typed").is_file()
print(*(each.name.lower().replace("-", "_") for each in distributions()))
"""
VALIDATE = """
from acme_jobs.mail.models import MailInput
print(MailInput(to="a@example.com").tries)
try:
    MailInput(to="nobody")
except ValueError as error:
    print(error.errors()[0]["type"])
"""


def test_the_models_install_and_validate_without_jobshape(mail):
    run = installed(mail)
    of_pydantic = {"annotated_types", "pydantic_core", "typing_extensions", "typing_inspection"}
    assert set(run(DISTRIBUTIONS)) - of_pydantic == {"acme_jobs", "jsonschema_rs", "pydantic"}
    assert run(VALIDATE) == ["3", "format"]


def test_the_typed_dicts_install_without_pydantic(mail):
    run = installed(mail, "--types-only")
    assert set(run(DISTRIBUTIONS)) == {"acme_jobs", "typing_extensions"}
    assert run("from acme_jobs.mail.models import *; print(*MailInput(to='a'))") == ["to"]


USE_FROM_NPM = """
import { Refusal, type Jobs } from "@acme/jobs";
import { schema, type MailInput } from "@acme/jobs/mail/types";

const input: Jobs["mail"]["input"] = { to: "a@example.com" };
// @ts-expect-error
export const wrong: MailInput = { to: 1 };
console.log(input.to, schema.required[0], new Refusal(404, null).status);
"""


def test_the_npm_package_packs_installs_compiles_and_runs(mail):
    assert run_export(mail, "--npm-name", "@acme/jobs", "--version", "1.2.0-rc.1").exit_code == 0
    (mail.root / "out" / "node_modules").symlink_to(compilers.node_modules())  # Its pinned tsc.
    assert compilers.run("npm", "pack", cwd=mail.root / "out") == ""
    service = mail.write("service/package.json", {"type": "module"}).parent
    mail.write("service/use.ts", USE_FROM_NPM)
    tarball = "../out/acme-jobs-1.2.0-rc.1.tgz"
    assert compilers.run("npm", "install", "--offline", "--no-audit", tarball, cwd=service) == ""
    compiler = compilers.node_modules() / ".bin" / "tsc"
    assert compilers.run(compiler, "--strict", "--module", "nodenext", "use.ts", cwd=service) == ""
    printed = subprocess.check_output(["node", "use.js"], cwd=service, text=True)
    assert printed == "a@example.com to 404\n"


@pytest.mark.parametrize("options", [(), ("--types-only",)])
def test_older_versions_are_exported_too(project, options):
    project.release(closed({"old": TEXT}, "old"))
    project.release(closed({"new": TEXT}, "new"), version=2)
    load = export(project, "acme_jobs", *options)
    assert dict(load("job.v1.models").JobInput(old="a")) == {"old": "a"}
    assert dict(load("job.models").JobInput(new="a")) == {"new": "a"}
    assert (load("job.v1").VERSION, load("job").VERSION, load("job").NAME) == (1, 2, "job")


@pytest.mark.parametrize("options", [(), ("--types-only",)])
def test_another_process_and_folder_give_the_same_bytes(with_cases, options, monkeypatch):
    folders = [f"same{len(options)}/{seed}" for seed in (1, 2)]
    for folder in folders:
        monkeypatch.setenv("PYTHONHASHSEED", folder[-1])
        command = ("-m", "jobshape", "export", folder, "--name", "acme_jobs", *options)
        assert compilers.run(sys.executable, *command, cwd=with_cases.root) == ""
    first, second = ([*with_cases.files(each).values()] for each in folders)
    assert first == second != []


def test_stale_files_are_removed_and_other_files_are_kept(mail):
    mail.write("schema/gone.json", MAIL)
    assert mail.run("export", "out", "--name", "old_name").exit_code == 0
    own = {"out/README.md": "Ours.", "out/old_name/copy.py": mail.read("out/old_name/__init__.py")}
    for name, text in own.items():
        mail.write(name, text)
    (mail.root / "schema" / "gone.json").unlink()

    assert run_export(mail, "--types-only").exit_code == 0
    assert mail.run("export", "new", "--name", "acme_jobs", "--types-only").exit_code == 0
    expected = {name.replace("new", "out", 1): text for name, text in mail.files("new").items()}
    assert mail.files("out") == expected | {name: text.encode() for name, text in own.items()}
    assert "already up to date" in run_export(mail, "--types-only").output


@pytest.mark.parametrize("name", ["pyproject.toml", "package.json", "acme_jobs/mail/models.py"])
def test_someone_elses_file_stops_the_whole_export(mail, name):
    mail.write(f"out/{name}", "Ours.")
    result = run_export(mail)
    assert (result.exit_code, mail.files("out")) == (1, {f"out/{name}": b"Ours."})
    assert f"out/{name}:1:1: jobshape did not export this" in result.output


@pytest.mark.parametrize(
    ("option", "value"),
    [
        ("--name", "acme-jobs"),
        ("--name", "../up"),
        ("--name", "json"),
        ("--name", "pydantic"),
        ("--npm-name", "Acme Jobs"),
        ("--version", '1.0.0"\n'),
    ],
)
def test_a_name_or_version_that_would_not_install_is_rejected(mail, option, value):
    result = run_export(mail, option, value)
    assert (result.exit_code, mail.files("out")) == (1, {})
    assert f"jobshape: {option} " in result.output


@pytest.mark.parametrize(("own", "used"), [("2.3.4", "2.3.4"), ("2.3", "2.3.0"), ("2!1", "0.1.0")])
def test_the_version_defaults_to_the_projects(mail, own, used):
    mail.write("pyproject.toml", f'[project]\nversion = "{own}"\n')
    run_export(mail)
    assert tomllib.loads(mail.read("out/pyproject.toml"))["project"]["version"] == used
    assert json.loads(mail.read("out/package.json"))["version"] == used


def test_only_types_only_needs_its_library(mail, monkeypatch):
    monkeypatch.setitem(sys.modules, "datamodel_code_generator", None)
    assert run_export(mail).exit_code == 0
    assert "pip install 'jobshape[types-only]'" in run_export(mail, "--types-only").output


def test_an_export_allows_the_library_versions_that_jobshape_runs_on():
    for each in map(Requirement, MODEL_REQUIREMENTS):
        assert version(each.name) in each.specifier
