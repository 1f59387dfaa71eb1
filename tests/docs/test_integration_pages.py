"""The pages on HTTP, Celery, Django, operating and the commands agree with the product.

The example in the page on Cassandra needs a server, so `tests/cassandra` runs it.
"""

import json
import re
import shlex
import shutil
import subprocess

import pytest
import typer
from jobshape import App
from jobshape._cli.main import app as cli
from jobshape.http import standalone
from support import compilers
from support.compilers import REPOSITORY
from support.missing import unavailable
from support.pages import DOCS, blocks, run
from support.runs import eventually
from support.serving import running

from generated.jobs import harvest, translate

# These parts of a command's output differ from run to run: handles, times and waits.
VARYING = r"[0-9a-f]{32}|\d{4}-\d\d-\d\d [\d:]+Z|\d:\d\d:\d\d"


def text_of(page):
    return (DOCS / page).read_text(encoding="utf-8")


def transcripts(page):
    """Return each command of a page's console blocks, with the output that the page shows."""
    found = re.findall(
        r"^\$ (.*)\n((?:[^$].*\n)*)", "".join(blocks(DOCS / page, "console")), re.MULTILINE
    )
    assert found
    return found


def shell_lines(page, start):
    lines = "".join(blocks(DOCS / page, "sh")).splitlines()
    found = [line for line in lines if line.startswith(start)]
    assert found
    return found


def assert_output_is_as_shown(printed, shown):
    """Compare two outputs apart from spacing and what varies. In `shown`, `...` is any text."""
    printed, shown = (" ".join(re.sub(VARYING, "#", each).split()) for each in (printed, shown))
    assert re.fullmatch(".*".join(map(re.escape, shown.split("..."))), printed), printed


def type_in(project, line):
    return project.run(*shlex.split(line, comments=True)[1:])


@pytest.fixture
def app(project, monkeypatch):
    """An App on the project's database, whose `harvest` handler always fails."""
    shutil.copytree(REPOSITORY / "generated", project.root / "generated")
    monkeypatch.setenv("JOBSHAPE_DATABASE_URL", f"sqlite:///{project.root / 'jobs.db'}")
    made = App()

    @made.handler(harvest, max_attempts=1)
    def time_out(job, ctx):
        raise TimeoutError("no response")

    yield made
    made.close()


def failed_run(app):
    [queued] = app.enqueue(harvest, {"source": "city-permits"})
    app.work(until_idle=True)
    return queued.handle


def test_the_celery_pages_example_runs():
    [example] = blocks(DOCS / "celery.md", "python")
    run(example, REPOSITORY)


REQUESTS = """
from fastapi.testclient import TestClient

client = TestClient(api, headers={"X-Api-Key": "key-of-the-docs-team"})
[queued] = client.post("/work/jobs/harvest", json={"source": "city"}).json()["assignments"]
assert app.get(queued["handle"], scope="docs").job == "harvest"
assert TestClient(api).get("/work/runs").status_code == 403
"""


def test_the_mounted_example_admits_only_a_caller_with_a_key():
    [example] = blocks(DOCS / "http.md", "python")
    run(example + REQUESTS, REPOSITORY)


@pytest.fixture
def server(app):
    with running(standalone(app, authorize=lambda request: "")) as url:
        yield url


def test_the_requests_in_the_http_page_get_the_responses_shown(app, server):
    if not shutil.which("curl"):
        unavailable("curl is not installed")
    handles = {name: failed_run(app) for name in ("HANDLE", "FIRST", "SECOND")}

    def curl(line, *options):
        line = re.sub(r"\$(\w+)", lambda name: handles[name[1]], line)
        command = shlex.split(line.replace("localhost:8000", server))
        return subprocess.check_output([*command, "-sS", "--noproxy", "*", *options], text=True)

    for line, shown in transcripts("http.md"):
        assert_output_is_as_shown(curl(line), shown)
    follow_up, listing, retry, events = (
        curl(line, "--fail-with-body") for line in shell_lines("http.md", "curl")
    )
    [waiting], [retried] = (json.loads(each)["assignments"] for each in (follow_up, retry))
    assert set(app.get(waiting["handle"]).after) == {handles["FIRST"], handles["SECOND"]}
    assert {each["handle"] for each in json.loads(listing)["items"]} == set(handles.values())
    assert app.get(retried["handle"]).input.limit == 50
    assert re.findall("^event: (.*)", events, re.MULTILINE) == ["snapshot", *["event"] * 3, "done"]


def test_the_typescript_example_follows_a_run_to_its_end(app, server, project):
    [example] = blocks(DOCS / "http.md", "ts")
    imports, body = example.replace("http://localhost:8000", server).split("\n", 1)
    project.write("use.ts", f"{imports}\nasync function main() {{{body}}}\nmain();")
    assert compilers.tsc(project.root, "use.ts", emit=True) == ""
    command = ["node", "built/use.js"]
    with subprocess.Popen(command, cwd=project.root, stdout=subprocess.PIPE, text=True) as node:
        try:
            eventually(lambda: app.counts()["pending"])
            app.work(until_idle=True)
            assert node.communicate(timeout=60)[0] == "failed\n"
        finally:
            node.kill()


def test_the_http_page_lists_exactly_the_clients_methods():
    client = (REPOSITORY / "generated" / "client.ts").read_text(encoding="utf-8")
    table = text_of("http.md").partition("| To | Call |")[2].partition("\n\n")[0]
    options = {"idempotencyKey", "after", "when", "expiresAt", "changes", "input"}
    methods = set(re.findall(r"^  async \*?(\w+)", client, re.MULTILINE))
    assert set(re.findall(r"`(\w+)`", table)) - options == methods


def test_the_commands_in_the_on_call_page_print_what_it_shows(app, project):
    for _ in range(3):
        failed_run(app)
    app.enqueue(translate, translate.schema["examples"][0])
    for line, shown in transcripts("operating.md"):
        assert_output_is_as_shown(type_in(project, line).output, shown)


MAIL = """
from pydantic import BaseModel, field_validator

class SendMail(BaseModel):
    to: list[str]

    @field_validator("to")
    @classmethod
    def no_duplicates(cls, value):
        return value
"""


def test_the_commands_page_shows_what_import_prints(project):
    project.write("acme/mail.py", MAIL)
    for line, shown in transcripts("commands.md"):
        assert type_in(project, line).output == shown


def test_the_commands_pages_examples_on_runs_work(app, project):
    handle = failed_run(app)
    for line in shell_lines("commands.md", ("jobshape enqueue", "jobshape retry", "jobshape runs")):
        done = type_in(project, line.replace("$HANDLE", handle))
        assert done.exit_code == 0, done.output
    assert [each.input.limit for each in app.runs(run_status="pending")] == [50, 50]


def options_by_command(group=None, prefix=""):
    """Return the options of each command, under names such as "check" and "schedule run"."""
    group, found = group or typer.main.get_command(cli), {}
    for name in group.commands:
        command = group.get_command(None, name)
        if hasattr(command, "commands"):
            found |= options_by_command(command, f"{name} ")
        else:
            spellings = (each for p in command.params for each in (*p.opts, *p.secondary_opts))
            found[prefix + name] = {each for each in spellings if each.startswith("--")}
    return found


def options_in(text):
    return set(re.findall(r"(?<![\w-])--[a-z][a-z-]*", text))


def invocations(page):
    """Yield each command line that a page gives, without the word `jobshape`.

    Where it has options, a command line in commands.md may lack that word.
    """
    text = text_of(page)
    yield from re.findall(
        r"^(?:\$ |python manage.py )?jobshape (.*)", "".join(text.split("```")[1::2]), re.MULTILINE
    )
    prose = "".join(text.split("```")[::2])
    yield from re.findall(r"`jobshape ([a-z][^`]*)`", prose)
    if page == "commands.md":
        yield from re.findall(r"`(?!jobshape)([a-z]+ [^`]*--[^`]*)`", prose)


def command_of(line, commands):
    return next((name for name in commands if f"{line} ".startswith(f"{name} ")), None)


@pytest.mark.parametrize(
    "name", ["cassandra", "changing", "commands", "django", "http", "operating"]
)
def test_each_command_line_in_a_page_names_a_real_command_and_its_own_options(name):
    commands = options_by_command()
    lines = set(invocations(f"{name}.md"))
    assert lines
    for line in lines:
        assert (command := command_of(line, commands)), line
        assert options_in(line) <= commands[command], line


def test_the_commands_page_lists_every_command_and_only_real_options():
    commands, text = options_by_command(), text_of("commands.md")
    first_cells = "".join(re.findall(r"^\| (`.*?`) \|", text, re.MULTILINE))
    assert set(re.findall(r"\w+", first_cells)) == {name.split()[0] for name in commands}
    assert options_in(text) <= {"--help"}.union(*commands.values())


def test_the_help_explains_every_command_and_option():
    # Typer before 0.26 loses an argument's help under a recent Click.
    is_old = tuple(map(int, typer.__version__.split(".")[:2])) < (0, 26)
    kinds = {"option"} if is_old else {"option", "argument"}
    groups = [typer.main.get_command(cli)]
    for group in groups:  # This list grows as groups are reached.
        for name in group.commands:
            command = group.get_command(None, name)
            assert command.help, name
            checked = [each for each in command.params if each.param_type_name in kinds]
            assert [each.name for each in checked if not each.help] == [], name
            groups += [command] * hasattr(command, "commands")
