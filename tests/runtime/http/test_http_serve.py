"""`jobshape serve` as a real process: its safeguards, its shutdown, and outside clients."""

import re
import shutil
import socket
import subprocess
import sys
from itertools import takewhile

import pytest
from jobshape import App
from jobshape.http import standalone
from support import compilers
from support.databases import free_port
from support.processes import processes
from support.runs import HOUR, ask, request
from support.serving import TOKEN, connect, frames, problem, running, schemathesis, serve

from generated.jobs import harvest, translate


@pytest.fixture
def app(url_of):
    made = App(url_of("sqlite"))
    yield made
    made.close()


@pytest.fixture
def group(app, tmp_path):
    with processes(tmp_path, str(app.engine.url)) as started:
        yield started


@pytest.mark.parametrize(
    ("options", "token", "message"),
    [
        (["--host", "0.0.0.0"], None, "set JOBSHAPE_TOKEN, or give --authorize"),
        (["--origin", "https://example.com"], None, "set JOBSHAPE_TOKEN, or give --authorize"),
        (["--host", "0.0.0.0"], "", "at least 16"),
        (["--authorize", "support.served:by_header"], TOKEN, "decides alone"),
        (["--scope", "a", "--all-scopes"], None, "not both"),
        (["--authorize", "support.served:missing"], None, "cannot be imported"),
    ],
)
def test_it_refuses_to_start_unguarded(project, monkeypatch, options, token, message):
    monkeypatch.delenv("JOBSHAPE_TOKEN", raising=False)
    monkeypatch.setattr("socket.create_server", lambda *a, **k: pytest.fail("it would listen"))
    if token is not None:
        monkeypatch.setenv("JOBSHAPE_TOKEN", token)
    result = project.run("serve", *options)
    assert (result.exit_code, message in result.output) == (1, True), result.output


def test_a_port_in_use_is_named_with_its_remedy(project):
    project.generate(job={"type": "object"})
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        result = project.run("serve", "--port", str(port))
    expected = f"cannot listen on 127.0.0.1, port {port}: Address already in use; give another"
    assert (result.exit_code, expected in result.output) == (1, True), result.output


def test_without_the_extra_the_rest_works_and_serve_says_what_to_install(project):
    project.write("schema/job.json", {"type": "object"})
    blocked = ("fastapi", "prometheus_client", "sse_starlette", "starlette", "uvicorn")
    code = f"import sys; sys.modules |= dict.fromkeys({blocked}); import jobshape.__main__"
    generated, served = (
        subprocess.run(
            [sys.executable, "-c", code, command],
            cwd=project.root,
            capture_output=True,
            check=False,
        )
        for command in ("generate", "serve")
    )
    assert (generated.returncode, served.returncode) == (0, 1)
    assert served.stderr == b"jobshape: serve needs the http extra: pip install 'jobshape[http]'\n"


def test_it_uses_a_hook_checks_the_host_and_ends_its_streams_on_sigterm(app, group):
    handle = ask(app, "de", scope="a")
    process, url = serve(group, "--authorize", "support.served:by_header")
    assert url.startswith("http://127.0.0.1:")
    with connect(url, headers={"x-team": "a"}) as client:
        problem(client.get("/runs", headers={"Host": "example.com"}), 403)
        with client.stream("GET", f"/runs/{handle}/events") as response:
            stream = frames(response)
            assert [next(stream)["event"] for _ in range(2)] == ["snapshot", "event"]
            process.terminate()
            assert list(stream) == []  # A stream that was cut off instead would raise.
    assert process.wait(30) == 0
    assert not [line for line in group.lines("*.log") if "ERROR" in line]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ([], {"operator": True, "tracebacks": True, "jobs": None, "read_only": False}),
        (["--scope", "a", "--no-tracebacks"], {"operator": False, "tracebacks": False}),
        (["--authorize", "support.served:by_header"], {"operator": False}),
        (["--job", "job", "--read-only"], {"jobs": ["job"], "read_only": True}),
        (
            ["--origin", "https://localhost:1", "--authorize", "support.served:by_header"],
            {"tracebacks": False},
        ),
    ],
)
def test_its_options_decide_what_is_exposed(project, monkeypatch, options, expected):
    given = {}
    monkeypatch.delenv("JOBSHAPE_TOKEN", raising=False)
    monkeypatch.setattr("jobshape.http.standalone", lambda app, **kw: sys.exit(given.update(kw)))
    project.generate(job={"type": "object"})
    project.run("serve", *options)
    assert {name: given[name] for name in expected} == expected


_OPERATE = """
import { Client } from "./generated/client.js";

declare const process: { argv: string[] };
const client = new Client({ baseUrl: process.argv[2] });

async function main() {
  const [group] = await client.failures({ job: "harvest", since: new Date(0) });
  const [corrected] = await client.retry(group.handle, { changes: { limit: 5 } });
  console.log(group.runs, (await client.get(corrected.handle, { job: "harvest" })).input?.limit);
  const [entry] = (await client.list({ unresolved: true })).items;
  console.log(await client.dismiss(entry.handle), await client.dismissAll({ job: "ingest" }));
  console.log((await client.retryAll({ job: "harvest", where: { since: null } })).length);
  await client.pause("harvest");
  console.log((await client.overview({ hours: 1 })).jobs.find((each) => each.paused)?.pending);
  await client.resume("harvest");
  await client.pauseSchedule("a/b");
  console.log((await client.schedules())[0].paused, (await client.workers()).length);
  await client.resumeSchedule("a/b");
  const [dry] = await client.runSchedule("a/b", { dryRun: true });
  console.log((await client.get(dry.handle)).dry_run);
  console.log(await client.replayCallback((await client.callbacks())[0].name));
}
main();
"""


def test_the_generated_client_operates_the_queue(app, project):
    app.on("failed", name="tell")(lambda notice: None)
    app.handler(harvest, max_attempts=1)(lambda job, ctx: 1 / 0)
    app.enqueue_many(harvest, [{"source": "a"}] * 3)
    app.work(until_idle=True)
    app.schedule("a/b", harvest, {"source": "a"}, every=HOUR)
    shutil.copytree(compilers.REPOSITORY / "generated", project.root / "generated")
    project.write("use.ts", _OPERATE)
    assert compilers.tsc(project.root, "use.ts", emit=True) == ""
    with running(standalone(app, authorize=lambda _: "", operator=True)) as url:
        printed = subprocess.check_output(
            ["node", "built/use.js", url], cwd=project.root, text=True
        )
    assert printed.splitlines() == ["3 5", "true []", "1", "2", "true 0", "true", "0"]


_USE = """
import { Client, Refusal } from "./generated/client.js";

declare const process: { argv: string[] };
const client = new Client({ baseUrl: process.argv[2], token: process.argv[3] });
const input = { collection: "slow", document_id: "1", source_locale: "en" };

async function main() {
  const [first] = await client.enqueue(
    "translate", { ...input, target_locales: ["de", "fr"] }, { idempotencyKey: "once" },
  );
  const target: string = first.target;
  for await (const { type, data } of client.events(first.handle)) {
    if (type === "event") console.log("event", data.sequence);
    if (type === "progress") console.log("progress", data.target, data.progress?.done);
    if (type === "done" && data.job === "translate") {
      console.log(data.status, data.input?.collection);
    }
  }
  const page = await client.list({ job: "translate", where: { collection: ["slow", "other"] } });
  const [again] = await client.retry(first.handle);
  console.log(target, page.items[0].input?.document_id, (await client.wait(again.handle)).retry_of);
  console.log(await client.cancel(first.handle), await client.cancelAll({ status: [] }));
  await client.enqueue("harvest", { source: "" }).catch((error: unknown) => {
    if (error instanceof Refusal) console.log(error.status, error.problem?.errors[0].path.join());
  });
  const after = Array<string>(10_000).fill(first.handle);
  const options = { after, when: "ended", expiresAt: new Date("2100-01-01T00:00:00Z") } as const;
  const [tidy] = await client.enqueue("harvest", { source: "tidy" }, options);
  const tidied = await client.wait(tidy.handle);
  console.log(tidied.status, tidied.after.join(), tidied.when, tidied.expires_at);
  await client.wait("unknown").catch((error: Refusal) => console.log(error.status));
}
main();
"""


def test_the_generated_client_follows_a_run_across_a_restart(app, group, project):
    shutil.copytree(compilers.REPOSITORY / "generated", project.root / "web" / "generated")
    folder = project.write("web/use.ts", _USE).parent
    assert compilers.tsc(folder, "use.ts", emit=True) == ""
    group.worker("support.served:app")
    port = free_port()
    server, url = serve(group, port=port, JOBSHAPE_TOKEN=TOKEN)
    command = ["timeout", "60", "node", "built/use.js", url, TOKEN]
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, text=True) as node:
        lines = list(takewhile("progress de 1\n".__ne__, node.stdout))
        server.kill()
        server.wait()
        (project.root / "go-1").touch(), (project.root / "go-2").touch()
        serve(group, port=port, JOBSHAPE_TOKEN=TOKEN)
        lines += node.stdout
    handle = app.runs().items[-1].handle
    assert [line.strip() for line in lines if not line.startswith("progress")] == [
        *(f"event {each.sequence}" for each in app.events(handle)),
        "degraded slow",
        f"de 1 {handle}",
        "false []",
        "422 source",
        f"delivered {handle} ended 2100-01-01T00:00:00Z",
        "404",
    ]


_CARELESS = """
import { Client } from "./generated/client.js";

const client = new Client({ baseUrl: "", fetch: async () => Response.json({ handles: ["sent"] }) });
const filters: Parameters<Client["cancelAll"]>[0][] = [
  { job: "harvest", where: { source: undefined } },
  { job: "harvest", where: undefined },
  { job: "harvest", status: undefined },
  { job: undefined, status: "pending" },
  { job: "harvest", dry_run: undefined },
];
async function main() {
  for (const each of filters) console.log(await client.cancelAll(each).then(String, (e) => e.name));
}
main();
"""


def test_the_client_does_not_cancel_by_a_filter_with_an_undefined_part(project):
    shutil.copytree(compilers.REPOSITORY / "generated", project.root / "generated")
    project.write("use.ts", _CARELESS)
    assert compilers.tsc(project.root, "use.ts", emit=True) == ""
    printed = subprocess.check_output(["node", "built/use.js"], cwd=project.root, text=True)
    assert printed.split() == [*["TypeError"] * 4, "sent"]


def test_a_wrong_use_of_the_client_does_not_compile(project):
    shutil.copytree(compilers.REPOSITORY / "generated", project.root / "generated")
    wrong = [
        'client.enqueue("harvest", { sauce: "a" });',
        'client.enqueue("harvest", { source: 1 });',
        'client.enqueue("harvest", { source: "a", extra: 1 });',
        'client.enqueue("translate", { source: "a" });',
        'client.enqueue("unknown", {});',
        'client.list({ job: "harvest", where: { collection: "a" } });',
        'client.list({ job: "harvest", where: { limit: "1" } });',
        'client.list({ job: "ingest", where: { token: "a" } });',
        'client.list({ where: { source: "a" } });',
        'client.list({ status: "done" });',
        'client.enqueue("harvest", { source: "a" }, { after: ["a"], when: "done" });',
        'client.get("a").then((run) => run.input?.collection);',
    ]
    opening = 'import { Client } from "./generated/client.js"; declare const client: Client;'
    project.write("use.ts", "\n".join([opening, *wrong]))
    strictest = (
        "--noUncheckedIndexedAccess",
        "--exactOptionalPropertyTypes",
        "--erasableSyntaxOnly",
    )
    output = compilers.tsc(project.root, *strictest, "--noUnusedLocals", "use.ts")
    assert set(re.findall(r"^(\S+)\((\d+),", output, re.MULTILINE)) == {
        ("use.ts", str(number)) for number in range(2, len(wrong) + 2)
    }, output


def test_schemathesis_finds_no_failure(app, group, tmp_path, monkeypatch):
    app.cancel([ended := ask(app, "de", "fr")])
    app.enqueue(translate, request("it"))
    monkeypatch.setenv("PREDECESSOR", ended)
    _, url = serve(group, "--worker", JOBSHAPE_TOKEN=TOKEN)
    settings = compilers.REPOSITORY / "tests" / "support" / "schemathesis" / "schemathesis.toml"
    done = schemathesis(
        *("--config-file", settings, "run", f"{url}/openapi.json"),
        *("--header", f"Authorization: Bearer {TOKEN}"),
        cwd=tmp_path,
    )
    print(done.stdout)
    assert done.returncode == 0, done.stderr
    assert "Tested: 50" in done.stdout
