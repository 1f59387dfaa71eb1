"""Throwaway Redis, PgBouncer and proxy servers on loopback."""

import os
import pwd
import shutil
import socket
import subprocess
import tempfile
import threading
import time
from contextlib import contextmanager, suppress
from pathlib import Path

from support.databases import free_port
from support.missing import unavailable
from support.runs import eventually


@contextmanager
def _server(program, port, arguments, **options):
    path = shutil.which(program, path=f"{os.environ['PATH']}:/usr/sbin")
    if path is None:
        unavailable(f"{program} is not installed")

    def is_listening():
        assert process.poll() is None, f"{program} has stopped"
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([path, *arguments], **quiet, **options) as process:
        try:
            eventually(is_listening)
            yield
        finally:
            process.kill()


@contextmanager
def redis_url(port=None):
    port = port or free_port()
    arguments = ["--bind", "127.0.0.1", "--port", str(port), "--save", ""]
    with (
        tempfile.TemporaryDirectory() as folder,
        _server("redis-server", port, arguments, cwd=folder),
    ):
        yield f"redis://127.0.0.1:{port}/0"


@contextmanager
def through_pgbouncer(url):
    """In transaction mode, with few server connections handed round, so that none is kept."""
    port, schema = free_port(), url.query.get("options", "public").rpartition("=")[2]
    server = f"host={url.host} port={url.port or 5432} dbname={url.database} user={url.username}"
    settings = f"""
        [databases]
        jobs = {server} password={url.password} connect_query='SET search_path = {schema}'
        [pgbouncer]
        listen_addr = 127.0.0.1
        listen_port = {port}
        unix_socket_dir =
        auth_type = plain
        auth_file = users
        pool_mode = transaction
        default_pool_size = 8
        server_round_robin = 1
    """
    user = {"user": pwd.getpwnam("nobody").pw_uid} if os.geteuid() == 0 else {}
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "ini").write_text("\n".join(map(str.strip, settings.split("\n"))))
        Path(folder, "users").write_text(f'"{url.username}" "{url.password}"\n')
        if user:
            os.chown(folder, user["user"], -1)
        with _server("pgbouncer", port, ["ini"], cwd=folder, **user):
            yield url.set(host="127.0.0.1", port=port, database="jobs", query={})


class Proxy:
    """A TCP proxy in front of a test's PostgreSQL. It can hang and still acknowledge packets."""

    def __init__(self, url):
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._server, self._sockets, self._silenced = (url.host, url.port or 5432), [], set()
        self.url = url.set(host="127.0.0.1", port=self._listener.getsockname()[1])
        self.is_hung = False  # Whether new connections are silent too.
        self.silence_at = None  # Bytes whose sender's connection goes silent, once.
        self.seconds_per_chunk = 0  # Makes the link slow.
        self.requests = 0
        threading.Thread(target=self._accept, daemon=True).start()

    def silence(self):
        """Drop whatever the open connections send from now on."""
        self._silenced.update(self._sockets)

    def disconnect(self):
        """Close the open connections."""
        for each in list(self._sockets):
            with suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)

    def _accept(self):
        with suppress(OSError):
            while True:
                client = self._listener.accept()[0]
                self._sockets.append(client)
                if not self.is_hung:
                    server = socket.create_connection(self._server)
                    self._sockets.append(server)
                    for pair in ((client, server, True), (server, client, False)):
                        threading.Thread(target=self._copy, args=pair, daemon=True).start()

    def _copy(self, source, sink, is_request):
        sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with suppress(OSError):
            while data := source.recv(65536):
                self.requests += is_request
                time.sleep(self.seconds_per_chunk)
                if is_request and self.silence_at and self.silence_at in data:
                    self.silence_at = None
                    self._silenced |= {source, sink}
                if source not in self._silenced:
                    sink.sendall(data)
            if source not in self._silenced:
                sink.shutdown(socket.SHUT_RDWR)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for each in (self._listener, *self._sockets):
            with suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)
            each.close()
