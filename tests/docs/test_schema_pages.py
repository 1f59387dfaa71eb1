"""The examples in the pages on schemas and generated code run as they are written."""

import re
import subprocess
import sys

import pytest
from support.compilers import REPOSITORY
from support.pages import DOCS, blocks, run


@pytest.mark.parametrize("name", ["models", "tables"])
def test_a_pages_examples_run(name):
    examples = blocks(DOCS / f"{name}.md", "python")
    assert examples
    run("\n".join(examples), REPOSITORY)


def test_the_walk_through_of_a_change_prints_what_the_page_shows(project):
    page = DOCS / "changing.md"
    first, added, renamed = blocks(page, "yaml")
    project.write("schema/mail.yaml", first)
    for command in ("accept", "generate", "migrate", 'enqueue mail {"user":"ada"}'):
        assert project.run(*command.split()).exit_code == 0
    project.write("tasks.py", "\n".join(blocks(page, "python")))

    schemas = [added, renamed, *[renamed + "x-job: {version: 2}\n"] * 2]
    for schema, shown in zip(schemas, blocks(page, "console"), strict=True):
        project.write("schema/mail.yaml", schema)
        printed = ""
        for command in re.findall(r"^\$ jobshape (.*)", shown, re.MULTILINE):
            arguments = [sys.executable, "-m", "jobshape", *command.split()]
            done = subprocess.run(
                arguments, cwd=project.root, capture_output=True, text=True, check=False
            )
            printed += f"$ jobshape {command}\n{done.stdout}"
        assert printed == shown


def test_the_workflow_page_shows_the_test_that_init_writes(project):
    project.run("init")
    [shown] = blocks(DOCS / "workflow.md", "python")
    assert project.read("tests/test_job_vocabulary.py").endswith(shown)
