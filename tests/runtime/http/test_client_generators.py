"""Real OpenAPI client generators give usable clients from the document."""

import re
import shutil

import pytest
from support import compilers
from support.missing import unavailable
from support.processes import processes
from support.projects import closed
from support.serving import in_environment, serve

MANUAL = (compilers.REPOSITORY / "docs" / "http.md").read_text()


def documented(tool):
    """Return the manual's command for a tool, so that its flags are the tested ones."""
    [line] = re.findall(rf"^(?:npx )?({tool} .*)$", MANUAL.replace("\\\n", ""), re.MULTILINE)
    return line.split()


@pytest.fixture
def folder(project):
    shutil.copytree(compilers.REPOSITORY / "schema", project.root / "schema", dirs_exist_ok=True)
    fields = {"pair": {"type": "array", "prefixItems": [{}, {}], "items": False}, "extra": True}
    project.generate(open={"type": "object"}, odd={"title": "Harvest a source", **closed(fields)})
    return project.root


@pytest.fixture
def node_tools():
    """openapi-typescript needs TypeScript 5, so it is installed apart from the other tools."""
    home = compilers.NODE_TOOLS.parent / "openapi_typescript"
    installed = home / "node_modules" / ".package-lock.json"
    if not shutil.which("npm"):
        unavailable("npm is not installed, so there is no openapi-typescript")
    pinned = (home / "package-lock.json").stat().st_mtime
    if not installed.exists() or installed.stat().st_mtime < pinned:
        failure = compilers.run("npm", "ci", "--ignore-scripts", "--no-audit", cwd=home)
        if failure:
            unavailable(f"openapi-typescript could not be installed: {failure}")
    return installed.parent / ".bin"


TYPESCRIPT = """
import type { components, operations } from "./api.js";

type Schemas = components["schemas"];
type Body = operations["enqueue_harvest"]["requestBody"]["content"]["application/json"];
declare const run: Schemas["Run"];

export const least: Body = { source: "a" };
export const partly: Schemas["Chunking"] = { size: 100 };
export const open: Schemas["OpenInput"] = { anything: 1 };
export const input: typeof run.input = { source: "a" };
export const status: Schemas["Status"] = run.assignments[0].status;
// @ts-expect-error
export const missing: Body = { mode: "full" };
// @ts-expect-error
export const misspelled: Body = { source: "a", mode: "ful" };
"""


def test_openapi_typescript_leaves_fields_with_defaults_optional(project, folder, node_tools):
    tool, *arguments = documented("openapi-typescript")
    assert compilers.run(node_tools / tool, *arguments, cwd=folder) == ""
    project.write("use.ts", TYPESCRIPT)
    assert compilers.tsc(folder, "use.ts") == ""


PYTHON = """
import sys
from jobs_client import Client, models
from jobs_client.api.default import enqueue_harvest, get_run, list_runs

client = Client(sys.argv[1])
[first] = enqueue_harvest.sync(client=client, body=models.HarvestInput(source="a")).assignments
run = get_run.sync(first.handle, client=client)
print(type(run.input_).__name__, run.input_["limit"], run.status, run.ended_at)
print(len(list_runs.sync(client=client, status=[models.Status.PENDING]).items))
[error] = enqueue_harvest.sync(client=client, body=models.HarvestInput(source="A")).errors
print(type(error).__name__, error.path)
print(models.IngestInputSourceInline(kind="inline", text="a").text, models.OddInput().to_dict())
print([name for name in models.__all__ if "Type0" in name])
"""


def test_openapi_python_client_gives_plain_names_and_a_client_that_works(
    folder, url_of, tmp_path_factory
):
    def run(*command):
        done = in_environment("openapi-python-client", *command, cwd=folder)
        assert (done.returncode, done.stderr) == (0, ""), done.stdout
        return done.stdout

    assert "Warning" not in run(*documented("openapi-python-client"))
    with processes(tmp_path_factory.mktemp("server"), url_of("sqlite")) as group:
        _, url = serve(group)
        printed = run("python", "-c", PYTHON, url)
    assert printed.splitlines() == [
        "RunInput 1000 pending None",
        "1",
        "ErrorDetail ['source']",
        "a {}",
        "[]",
    ]
