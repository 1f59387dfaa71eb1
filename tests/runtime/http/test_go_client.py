"""oapi-codegen, at its default settings, gives a Go client that compiles and works."""

import json
import re
import shutil

import pytest
from support import compilers
from support.missing import unavailable
from support.processes import processes
from support.projects import closed
from support.serving import serve

pytestmark = [pytest.mark.slow, pytest.mark.external]

PINNED = compilers.NODE_TOOLS.parent / "oapi_codegen"
MANUAL = (compilers.REPOSITORY / "docs" / "http.md").read_text()
TEXT = {"type": "string"}


def go_client(project):
    """Run the manual's command in a Go module that pins the tool, and return the client's text."""
    if not shutil.which("go"):
        unavailable("Go is not installed")
    shutil.copytree(PINNED, project.root, dirs_exist_ok=True)
    if failure := compilers.run("go", "mod", "download", cwd=project.root):
        unavailable(f"oapi-codegen could not be downloaded: {failure}")
    (project.root / "jobs").mkdir()
    [command] = re.findall(r"^go tool oapi-codegen .*$", MANUAL, re.MULTILINE)
    assert compilers.run("sh", "-c", command, cwd=project.root) == ""
    assert compilers.run("go", "build", "./jobs", cwd=project.root) == ""
    return project.read("jobs/client.go")


PROGRAM = """
package main

import (
    "context"
    "fmt"
    "os"

    jobs "example/jobs"
)

func must[T any](value T, err error) T {
    if err != nil {
        panic(err)
    }
    return value
}

func main() {
    client, ctx := must(jobs.NewClientWithResponses(os.Args[1])), context.Background()
    mode := jobs.HarvestInputMode("full")
    input := jobs.HarvestInput{Source: "a", Mode: &mode}
    handle := must(client.EnqueueHarvestWithResponse(ctx, nil, input)).JSON202.Assignments[0].Handle
    var status jobs.Status = must(client.GetRunWithResponse(ctx, handle)).JSON200.Status
    count := func(source string) int {
        filter := jobs.ListRunsParams{HarvestSource: &[]string{source}}
        return len(must(client.ListRunsWithResponse(ctx, &filter)).JSON200.Items)
    }
    input.Source = "A"
    refusal := must(client.EnqueueHarvestWithResponse(ctx, nil, input))
    problem := refusal.ApplicationproblemJSONDefault
    var _ string = jobs.Money{}.Amount
    seen := fmt.Sprintln(status, count("a"), count("b"), problem.Status, problem.Errors[0].Type)
    os.WriteFile("seen", []byte(seen), 0o600)
}
"""


def test_the_client_enqueues_reads_filters_and_reports_errors(project, url_of, tmp_path_factory):
    shutil.copytree(compilers.REPOSITORY / "schema", project.root / "schema", dirs_exist_ok=True)
    project.generate()
    go_client(project)
    project.write("main.go", PROGRAM)
    with processes(tmp_path_factory.mktemp("server"), url_of("sqlite")) as group:
        _, url = serve(group)
        assert compilers.run("go", "run", ".", url, cwd=project.root) == ""
    assert project.read("seen") == "pending 1 0 422 pattern\n"


def test_names_that_would_clash_in_go_still_compile_and_every_enum_has_a_type(project):
    like_ours = ["status", "job", "error", "when", "run_trigger", "by_job", "shared_status"]
    like_the_tools = ["client", "health_response", "list_runs_params", "server_interface"]
    shared = {name: closed({"id": TEXT}) for name in like_ours + like_the_tools}
    shared |= {
        "order": closed({"state": {"enum": ["new"]}, "item_kind": {"enum": ["gift"]}}),
        "order_state": {"enum": ["open", "shut"]},
        "order_item": closed({"kind": {"enum": ["book"]}}),
        "role": {"enum": ["client", "order_state", "event_kind", "get_spec"]},
        "pending": {"enum": [1, 2]},
        "status_failed": closed({"id": TEXT}),
    }
    for name, schema in shared.items():
        project.write(f"schema/shared/{name}.json", schema)
    odd = {
        **dict.fromkeys(["件数", "🚚", "user_id", "userId", "additional_properties"], TEXT),
        "mode": {"enum": ["fast", "client", None]},
        "other": {"$ref": "#/$defs/Mode"},
        "rate": {"enum": [1, 1.5]},
        "kind": {"const": "only"},
    }
    project.generate(
        uses=closed({name: {"$ref": f"shared/{name}.json"} for name in shared}),
        odd={"type": "object", "properties": odd, "$defs": {"Mode": {"enum": ["slow"]}}},
        stranded=closed({"reason": TEXT}),
        dry=closed({"run": TEXT}),
        send=closed({"mail_to": TEXT}),
        send_mail=closed({"to": TEXT}),
    )
    client = go_client(project)
    for name in ("UsesInput", "OddInput", "Order", "OrderItem"):
        [fields] = re.findall(rf"^type {name} struct {{$(.*?)^}}", client, re.MULTILINE | re.DOTALL)
        assert not re.findall(r" any +`", fields), fields
    assert re.search(r"^type (Role|Status) string$", client, re.MULTILINE)
    components = json.loads(project.read("generated/openapi.json"))["components"]["schemas"]
    assert {"Status", "Shared.Status", "Client", "OrderState"} < components.keys()
