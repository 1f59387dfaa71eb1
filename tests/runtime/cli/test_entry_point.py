"""The entry point finds every command, and each command loads only the package that it needs."""

import pkgutil
import re
from importlib import import_module

import pytest
import typer
from jobshape._cli.main import COMMANDS
from support.processes import processes
from support.serving import connect, serve


def imported(group):
    """Return the modules that a group's processes imported, from Python's verbose log."""
    return set(re.findall(r"^import '([\w.]+)'", "\n".join(group.lines("*.log")), re.MULTILINE))


@pytest.fixture
def group(tmp_path, url_of):
    with processes(tmp_path, url_of("sqlite"), PYTHONVERBOSE="1") as started:
        yield started


def test_help_lists_every_command_that_a_module_defines(project):
    defined = {}
    for package in map(import_module, ("jobshape._cli.commands", "jobshape_gen.cli")):
        for module in pkgutil.iter_modules(package.__path__, f"{package.__name__}."):
            if commands := getattr(import_module(module.name), "commands", None):
                group = typer.main.get_group(commands)
                defined |= dict.fromkeys(
                    [group.name] if group.name else group.commands, module.name
                )
    assert defined == COMMANDS
    listed = re.findall(r"^\W \b(\w+)  ", project.run("--help").output, re.MULTILINE)
    assert listed == list(COMMANDS)
    assert "Did you mean 'worker'?" in project.run("wroker").output


@pytest.mark.parametrize(
    "command", ["worker --until-idle --jobs translate", "runs --job translate", "schedule list"]
)
def test_a_command_on_runs_loads_no_generator_module(group, command):
    process = group.start("command", "jobshape", *command.split(), "--app", "support.served:app")
    assert process.wait(120) == 0
    modules = imported(group)
    assert "jobshape._queue.store" in modules
    assert [each for each in modules if each.startswith("jobshape_gen")] == []


def test_serve_loads_no_generator_module(group):
    process, url = serve(group, "--worker")
    with connect(url) as client:
        assert client.get("/queue").status_code == client.get("/openapi.json").status_code == 200
    process.terminate()
    assert process.wait(120) == 0
    modules = imported(group)
    assert "jobshape.http" in modules
    assert [each for each in modules if each.startswith("jobshape_gen")] == []


def test_the_generator_does_not_load_the_store(group, tmp_path):
    (tmp_path / "schema").mkdir()
    (tmp_path / "schema" / "job.json").write_text('{"type": "object"}')
    for command in ("accept", "generate"):
        assert group.start(command, "jobshape", command).wait(120) == 0
    modules = imported(group)
    assert "jobshape_gen.project" in modules
    assert "jobshape._queue.store" not in modules
