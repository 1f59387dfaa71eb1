"""An open stream ends when its access is withdrawn, and its readers then stop."""

import asyncio
import shutil
import subprocess
import threading
from contextlib import ExitStack

import pytest
from jobshape.http import _reauthorizing, mount, require_token
from jobshape.http._access import access_of
from playwright.sync_api import expect
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from support import compilers, serving
from support.runs import eventually, reap
from support.serving import TOKEN, frames, listening


class Hook:
    def __init__(self):
        self.answer, self.calls = lambda: "", 0

    def __call__(self, request):
        self.calls += 1
        return self.answer()


def raising(error):
    def answer():
        raise error

    return answer


@pytest.fixture
def hook(monkeypatch):
    monkeypatch.setattr(_reauthorizing, "INTERVAL_SECONDS", 0.05)
    monkeypatch.setattr(serving, "by_team", Hook())
    return serving.by_team


@pytest.mark.parametrize(
    "answer", [lambda: None, lambda: "other", raising(HTTPException(401)), raising(KeyError(TOKEN))]
)
def test_a_quiet_stream_ends_once_the_hook_stops_giving_its_scope(open_app, hook, answer, caplog):
    app = open_app()
    handle = reap(app)
    with listening(app) as client, client.stream("GET", f"/runs/{handle}/events") as response:
        stream = frames(response)
        assert [next(stream)["event"] for _ in range(2)] == ["snapshot", "event"]
        eventually(lambda: hook.calls > 3)
        hook.answer = answer
        assert list(stream) == []
    assert TOKEN not in caplog.text


@pytest.mark.parametrize("is_async", [False, True])
def test_a_hook_that_hangs_ends_the_stream_and_lets_nothing_through(
    memory, hook, monkeypatch, is_async
):
    handle, entered, release = reap(memory), threading.Event(), threading.Event()

    def hang():
        entered.set()
        return asyncio.sleep(60, "") if is_async else release.wait(60) and ""

    def hang_next_time():
        """Shorten the time limit of the next check, without the risk of missing it in this one."""
        monkeypatch.setattr(_reauthorizing, "HOOK_TIMEOUT_SECONDS", 0.5)
        hook.answer = hang
        return ""

    with listening(memory) as client, client.stream("GET", f"/runs/{handle}/events") as response:
        stream = frames(response)
        assert [next(stream)["event"] for _ in range(2)] == ["snapshot", "event"]
        hook.answer = hang_next_time
        assert entered.wait(30)
        memory.cancel(handle)
        assert list(stream) == []
        release.set()


def test_only_a_few_checks_run_at_once(memory, hook, monkeypatch):
    monkeypatch.setattr(_reauthorizing, "MAX_CONCURRENT_CHECKS", 2)
    handle, active, seen = reap(memory), [], []

    async def slow():
        active.append(1)
        seen.append(len(active))
        await asyncio.sleep(0.05)
        active.pop()
        return ""

    with listening(memory) as client, ExitStack() as stack:
        for _ in range(8):
            stack.enter_context(client.stream("GET", f"/runs/{handle}/events"))
        hook.answer = slow
        eventually(lambda: len(seen) > 16)
        assert max(seen) == 2  # A check that is cancelled when its stream closes stays in `active`.


def test_a_coroutine_that_the_hook_returns_too_late_is_closed():
    entered, release, made = threading.Event(), threading.Event(), []

    def hook(request):
        entered.set()
        release.wait(30)
        made.append(asyncio.sleep(0, ""))
        return made[0]

    async def cancel_a_check():
        check = asyncio.ensure_future(access_of(None, hook))
        await asyncio.to_thread(entered.wait, 30)
        check.cancel()
        release.set()  # anyio may hold the cancellation back until the hook has returned.

    asyncio.run(cancel_a_check())
    eventually(lambda: made and made[0].cr_frame is None)


def test_the_live_page_stops_once_it_is_refused(memory, hook, browser):
    handle = reap(memory)
    with listening(memory) as client, browser.new_page() as page:
        page.clock.install()
        page.goto(str(client.base_url.join(f"/queue/runs/{handle}")))
        expect(page.locator("#connection")).to_have_text("Live", timeout=30_000)
        hook.answer = lambda: None
        expect(page.locator("#connection")).to_contain_text("have stopped", timeout=30_000)
        page.evaluate("""() => {
            window.requests = 0;
            window.fetch = window.EventSource = function () { window.requests++; };
        }""")
        page.clock.run_for(60_000)
        page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")
        assert page.evaluate("window.requests") == 0


_REFUSED = """
import { Client } from "./generated/client.js";

async function main() {
  for (const status of [401, 403, 404, 500, 200]) {
    const headers = { "Content-Type": "text/event-stream" };
    const answers = [new Response("event: snapshot\\ndata: {}\\n\\n", { headers })];
    let calls = 0;
    const fetch = async () => answers[calls++] ?? new Response("<p>Sign in</p>", { status });
    await new Client({ baseUrl: "", fetch }).wait("a").catch(() => console.log(calls));
  }
}
main();
"""


def test_the_client_stops_at_a_refusal_or_a_sign_in_page(project):
    shutil.copytree(compilers.REPOSITORY / "generated", project.root / "generated")
    project.write("use.ts", _REFUSED)
    assert compilers.tsc(project.root, "use.ts", emit=True) == ""
    command = ["node", "built/use.js"]
    printed = subprocess.check_output(command, cwd=project.root, text=True, timeout=60)
    assert printed.split() == ["2"] * 5


def test_mounting_again_with_another_hook_is_an_error(memory):
    api = Starlette()
    for _ in range(2):
        mount(api, memory, authorize=require_token(TOKEN))
    with pytest.raises(ValueError, match="another authorize"):
        mount(api, memory, authorize=require_token(TOKEN + "2"))
