"""The example emitter's Go compiles, and carries the example jobs' inputs unchanged."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest
from support.compilers import REPOSITORY
from support.missing import unavailable

CASES = Path(__file__).parent / "cases"
MAIN = """
package main

import (
	"encoding/json"
	"os"

	jobs "example/generated/go"
)

func main() {
	var inputs struct {
		Charge    []jobs.ChargeInput    `json:"charge"`
		Ingest    []jobs.IngestInput    `json:"ingest"`
		Translate []jobs.TranslateInput `json:"translate"`
	}
	if err := json.NewDecoder(os.Stdin).Decode(&inputs); err != nil {
		panic(err)
	}
	var _ jobs.Money = inputs.Charge[0].Price
	json.NewEncoder(os.Stdout).Encode(inputs)
}
"""


def go(project, schemas, *arguments, given=""):
    if not shutil.which("go"):
        unavailable("Go is not installed")
    shutil.copytree(schemas, project.root / "schema", dirs_exist_ok=True)
    settings = '[tool.jobshape]\nemitters = ["examples.go_structs:go"]\noutputs = ["schema"]'
    project.write("pyproject.toml", settings)
    project.write("go.mod", "module example\n\ngo 1.18\n")
    project.generate()
    done = subprocess.run(
        ["go", *arguments],
        cwd=project.root,
        input=given,
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_inputs_pass_through_the_structs_unchanged(project):
    def examples(job):
        return json.loads((REPOSITORY / f"generated/{job}/schema.json").read_bytes())["examples"]

    inputs = {job: examples(job) for job in ("charge", "ingest", "translate")}
    del inputs["translate"][1]["requester"]  # A struct cannot tell null from absent.
    project.write("main.go", MAIN)
    returned = go(project, REPOSITORY / "schema", "run", ".", given=json.dumps(inputs))
    assert json.loads(returned) == inputs


@pytest.mark.parametrize("case", ["awkward_names", "composition", "scalars"])
def test_awkward_schemas_compile(project, case):
    go(project, CASES / case / "schema", "build", "./generated/go")
