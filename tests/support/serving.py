"""The API in this process or as `jobshape serve`, and its streams as lists."""

import json
import os
import re
import socket
import subprocess
import sys
import threading
from contextlib import contextmanager
from pathlib import Path

import httpx2
import uvicorn
from jobshape.http import standalone
from starlette.testclient import TestClient

from support.compilers import locked, run
from support.missing import unavailable
from support.runs import eventually

TOKEN = "correct-horse-battery"


def by_team(request):
    return request.headers.get("x-team", "")


def client_of(app, authorize=by_team, **options):
    return TestClient(standalone(app, authorize=authorize, **options), base_url="http://localhost")


def connect(url, **options):
    return httpx2.Client(base_url=url, timeout=30, trust_env=False, **options)


@contextmanager
def listening(app):
    """A client of a real server in a thread, since TestClient waits for a stream's end."""
    with running(standalone(app, authorize=by_team)) as url, connect(url) as client:
        yield client


@contextmanager
def running(api):
    """Serve an ASGI application from a thread, and yield its URL."""
    server = uvicorn.Server(uvicorn.Config(api, log_config=None))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            yield url
        finally:
            server.should_exit = True
            thread.join(30)
            assert not thread.is_alive()


def serve(group, *options, port=0, **variables):
    """The process of `jobshape serve`, and its URL."""
    name = f"serve{len(group.started)}"
    command = ("jobshape", "serve", "--app", "support.served:app", "--port", str(port))
    process = group.start(name, *command, *options, **variables)

    def announced():
        log = "\n".join(group.lines(f"{name}-*.log"))
        assert process.poll() is None, log
        return re.search("Serving (.*)/queue", log)

    return process, eventually(announced)[1]


def frames(response):
    """Each as a dict of its fields, with its data parsed. A comment's field is empty."""
    frame = {}
    for line in response.iter_lines():
        if line:
            name, _, value = line.partition(": ")
            frame[name] = json.loads(value) if name == "data" else value
        elif frame:
            yield frame
            frame = {}


def problem(response, status):
    """Its faults' paths."""
    assert response.status_code == status, response.text
    assert response.headers["content-type"] == "application/problem+json"
    assert response.json()["status"] == status
    return [each["path"] for each in response.json()["errors"]]


def in_environment(name, *command, cwd):
    """Run a command in a tool's own environment, because the tool's pins clash with ours."""
    home = Path(__file__).parent / name.replace("-", "_")
    folder, pinned = home / ".venv", home / "requirements.txt"
    ready = folder / ".ready"
    with locked(home):
        if not ready.exists() or ready.stat().st_mtime < pinned.stat().st_mtime:
            failure = run(sys.executable, "-m", "venv", "--clear", folder, cwd=cwd) or run(
                folder / "bin" / "pip", "install", "--quiet", "-r", pinned, cwd=cwd
            )
            if failure:
                unavailable(f"{name} could not be installed: {failure}")
            ready.touch()
    path = f"{folder / 'bin'}{os.pathsep}{os.environ['PATH']}"
    variables = os.environ | {"NO_PROXY": "127.0.0.1", "PATH": path}
    return subprocess.run(
        command, cwd=cwd, env=variables, capture_output=True, text=True, check=False
    )


def schemathesis(*arguments, cwd):
    return in_environment("schemathesis", "schemathesis", "--no-color", *arguments, cwd=cwd)
