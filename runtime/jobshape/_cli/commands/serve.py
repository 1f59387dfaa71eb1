"""The command that serves the HTTP API and the queue view."""

import logging
import os
import signal
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from ipaddress import ip_address
from queue import SimpleQueue
from typing import Annotated, Any

import typer

from jobshape import Scope, WorkerExhausted, is_scope
from jobshape._cli.commands.worker import restarting_if_exhausted
from jobshape._cli.imports import import_object
from jobshape._cli.options import DEFAULT_SCOPE_HINT, AllScopes, AppName, ScopeName, scope_of
from jobshape._cli.session import open_session
from jobshape._cli.settings import find_settings
from jobshape._cli.terminal import fail, log_to_stderr, say
from jobshape._queue.worker.signals import Interrupted, calling_on_signal, interrupting

commands = typer.Typer()

# The token is not an option, because any user of the machine could read an option in `ps`.
_TOKEN = "JOBSHAPE_TOKEN"
_SHUTDOWN_SECONDS = 5  # How long requests in progress and stalled readers can delay a shutdown.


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
    job: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Serve only this job; repeatable.")
    ] = None,
    read_only: Annotated[bool, typer.Option("--read-only", help="Serve no action.")] = False,
    tracebacks: Annotated[
        bool | None,
        typer.Option(help="Show tracebacks in the view. This is on for loopback without --origin."),
    ] = None,
) -> None:
    """Serve the HTTP API and the queue view."""
    try:
        import uvicorn  # noqa: F401

        from jobshape.http import standalone
    except ModuleNotFoundError:
        fail("serve needs the http extra: pip install 'jobshape[http]'")
    within = scope_of(scope, all_scopes)
    with restarting_if_exhausted(), open_session(app, "work" if worker else "create") as session:
        token = os.environ.get(_TOKEN)
        family, address = _resolve(host, port)
        is_loopback = ip_address(address[0]).is_loopback
        if token is None and authorize is None and (origin or not is_loopback):
            reached = origin[0] if origin else host
            fail(f"anyone who reaches {reached} could run jobs; set {_TOKEN}, or give --authorize")
        hook = _hook(authorize, token, within)
        api = standalone(
            session.app,
            authorize=hook,
            origins=origin or (),
            loopback=is_loopback,
            jobs=job or None,
            read_only=read_only,
            tracebacks=is_loopback and not origin if tracebacks is None else tracebacks,
            operator=authorize is None and not scope,
        )
        log_to_stderr()

        # Unlike an Event, this queue is safe to use in a signal handler.
        stopped: SimpleQueue[None] = SimpleQueue()
        with (
            _listener(family, address) as listener,
            calling_on_signal(lambda: stopped.put(None)),
            _no_restart_if(stopped),
            _serving(api, listener),
        ):
            name = f"[{address[0]}]" if family == socket.AF_INET6 else address[0]
            say(f"Serving http://{name}:{listener.getsockname()[1]}/queue", aside=True)
            if authorize is None and within == "":
                say(DEFAULT_SCOPE_HINT, aside=True)
            if token is not None:
                say("In a browser, give the token as the password of any user.", aside=True)
            if worker:
                # The worker drains before the server stops, so open streams see its last endings.
                # Until it has set its own signal handlers, a signal interrupts its start.
                with suppress(Interrupted), interrupting(lambda: not stopped.empty()):
                    session.app.work()
            else:
                stopped.get()


@contextmanager
def _no_restart_if(stopped: SimpleQueue[None]) -> Iterator[None]:
    """Cancel a restart if a signal arrives while the server is shutting down for it."""
    try:
        yield
    except WorkerExhausted:
        if stopped.empty():
            raise


def _resolve(host: str, port: int) -> tuple[socket.AddressFamily, Any]:
    """Resolve the address to bind, which shows whether any spelling of a host is loopback."""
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
    """Return the `authorize` function: the user's own, a token check, or one that admits all."""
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
    """Serve the API from another thread, because signals and the worker need the main thread."""
    import uvicorn

    # Without TCP_NODELAY, each response on a reused connection waits 40 ms for a delayed ACK.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    # Uvicorn's notes on starting up would bury the line that gives the address.
    logging.getLogger("uvicorn.error").setLevel(logging.WARNING)
    # Every open page asks for this every few seconds, which would bury the workers' lines.
    logging.getLogger("uvicorn.access").addFilter(
        lambda record: "GET /queue/health " not in record.getMessage()
    )
    options = uvicorn.Config(api, log_config=None, timeout_graceful_shutdown=_SHUTDOWN_SECONDS)
    server, failed = uvicorn.Server(options), threading.Event()

    def run() -> None:
        try:
            server.run([listener])
        finally:
            if not server.should_exit:  # The server has crashed, so the process must end too.
                failed.set()
                os.kill(os.getpid(), signal.SIGTERM)

    thread = threading.Thread(target=run, name="jobshape-server", daemon=True)
    thread.start()
    try:
        yield
    finally:
        server.handle_exit(signal.SIGTERM, None)  # This call also ends the open streams.
        thread.join()
    if failed.is_set():
        fail("the server has stopped")
