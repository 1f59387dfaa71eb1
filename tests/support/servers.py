"""Throwaway Redis and PgBouncer servers on loopback."""

import os
import pwd
import shutil
import socket
import subprocess
import tempfile
from contextlib import contextmanager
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
    port, schema = free_port(), url.query["options"].rpartition("=")[2]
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
