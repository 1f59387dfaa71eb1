"""The command that serves the HTTP API and the queue view."""

import os
import signal
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from ipaddress import ip_address
from queue import SimpleQueue
from typing import Annotated, Any

import typer
from jobshape import Scope, is_scope
from jobshape._worker.signals import calling_on_signal

from jobshape_gen.cli.options import AllScopes, AppName, ScopeName, scope_of
from jobshape_gen.cli.session import session
from jobshape_gen.cli.terminal import fail, log_aside, say
from jobshape_gen.packages import import_object
from jobshape_gen.settings import find_settings

commands = typer.Typer()

_TOKEN = "JOBSHAPE_TOKEN"  # Not an option, which any user of the machine could read in `ps`.
_SECONDS_TO_FINISH = 5  # For requests in progress, and for readers that have stopped reading.


@commands.command()
def serve(
    app: AppName = None,
    host: Annotated[
        str, typer.Option(help=f"Beyond loopback, it needs {_TOKEN} or --authorize.")
    ] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes any free one.")] = 8000,
    worker: Annotated[bool, typer.Option("--worker", help="Also run the handlers.")] = False,
    authorize: Annotated[
        str | None,
        typer.Option(metavar="MODULE:FUNCTION", help="A hook that returns each caller's scope."),
    ] = None,
    origin: Annotated[
        list[str] | None,
        typer.Option(metavar="URL", help="Its address behind a proxy; repeatable."),
    ] = None,
    scope: ScopeName = "",
    all_scopes: AllScopes = False,
) -> None:
    """Serve the HTTP API and the queue view."""
    try:
        import uvicorn  # noqa: F401
        from jobshape.http import standalone
    except ModuleNotFoundError:
        fail("serve needs the http extra: pip install 'jobshape[http]'")
    within = scope_of(scope, all_scopes)
    with session(app, "work" if worker else "write") as found:
        token = os.environ.get(_TOKEN)
        family, address = _resolved(host, port)
        is_loopback = ip_address(address[0]).is_loopback
        if token is None and authorize is None and (origin or not is_loopback):
            reached = origin[0] if origin else host
            fail(f"anyone who reaches {reached} could run jobs; set {_TOKEN}, or give --authorize")
        hook = _hook(authorize, token, within)
        api = standalone(found.app, authorize=hook, origins=origin or (), loopback=is_loopback)
        log_aside()

        stopped: SimpleQueue[None] = SimpleQueue()  # Unlike an Event, safe in a signal handler.
        with (
            _listener(family, address) as listener,
            calling_on_signal(lambda: stopped.put(None)),
            _serving(api, listener),
        ):
            name = f"[{address[0]}]" if family == socket.AF_INET6 else address[0]
            say(f"Serving http://{name}:{listener.getsockname()[1]}/queue", aside=True)
            if token is not None:
                say("In a browser, give the token as the password of any user.", aside=True)
            if worker and stopped.empty():
                found.app.work()  # It drains first, so open streams still see its last endings.
            else:
                stopped.get()


def _resolved(host: str, port: int) -> tuple[socket.AddressFamily, Any]:
    """What is bound decides what is safe, however the host was spelled."""
    try:
        found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
    except socket.gaierror as error:
        fail(f"--host {host}: {error.strerror}")
    family, _, _, _, address = min(found, key=lambda each: each[0] != socket.AF_INET)
    return family, address


def _listener(family: socket.AddressFamily, address: Any) -> socket.socket:
    try:
        return socket.create_server(address, family=family, backlog=2048)
    except OSError as error:
        why = os.strerror(error.errno) if error.errno else error
        host, port = address[:2]
        fail(f"cannot listen on {host}, port {port}: {why}; give another --host or --port")


def _hook(reference: str | None, token: str | None, scope: Scope) -> Any:
    from jobshape.http import require_token

    if reference is not None:
        if token is not None or scope != "":
            fail(f"--authorize decides alone; leave out {_TOKEN}, --scope and --all-scopes")
        module, _, attribute = reference.partition(":")
        return import_object(find_settings(), module, attribute or "authorize")
    if not is_scope(scope):
        fail("--scope should be text of at most 255 characters")

    async def anyone(request: object) -> Scope:
        return scope

    return anyone if token is None else require_token(token, scope=scope)


@contextmanager
def _serving(api: Any, listener: socket.socket) -> Iterator[None]:
    """In a thread, since signals and the worker need the main one."""
    import uvicorn

    # Or each answer on a kept-alive connection waits 40 ms for the client's delayed ACK.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    options = uvicorn.Config(api, log_config=None, timeout_graceful_shutdown=_SECONDS_TO_FINISH)
    server, failed = uvicorn.Server(options), threading.Event()

    def run() -> None:
        try:
            server.run([listener])
        finally:
            if not server.should_exit:  # Or the process would stay, and answer nobody.
                failed.set()
                os.kill(os.getpid(), signal.SIGTERM)

    thread = threading.Thread(target=run, name="jobshape-server", daemon=True)
    thread.start()
    try:
        yield
    finally:
        server.handle_exit(signal.SIGTERM, None)  # This is also what ends the open streams.
        thread.join()
    if failed.is_set():
        fail("the server has stopped")
