"""A throwaway PostgreSQL cluster, and empty databases of both kinds."""

import atexit
import os
import pwd
import shutil
import socket
import subprocess
import tempfile
import uuid
from contextlib import contextmanager, suppress
from functools import cache
from itertools import cycle, islice
from pathlib import Path

import sqlalchemy as sa

from support.missing import unavailable

# These lie below the ports that the system hands out to clients, and to servers that ask for 0.
_PORT_BLOCKS = range(20_000, 32_000, 200)


@cache
def _own_ports():
    """Reserve a block of ports for this process, and return an endless iterator over them.

    A UDP socket on the block's first port tells other test processes that the block is taken.
    """
    marker = socket.socket(type=socket.SOCK_DGRAM)
    atexit.register(marker.close)
    for first in _PORT_BLOCKS:
        with suppress(OSError):
            marker.bind(("127.0.0.1", first))
            return cycle(range(first, first + _PORT_BLOCKS.step))
    raise OSError("other test processes have reserved every block of ports")


def free_port():
    """Return a port that nothing else takes while its server is starting or restarting."""
    for port in islice(_own_ports(), _PORT_BLOCKS.step):
        with socket.socket() as probe, suppress(OSError):
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            probe.bind(("127.0.0.1", port))
            return port
    raise OSError("every port in this process's block is in use")


def _binaries():
    debian = sorted(
        Path("/usr/lib/postgresql").glob("*/bin/initdb"), key=lambda p: float(p.parts[-3])
    )
    initdb = shutil.which("initdb") or (debian[-1] if debian else None)
    if initdb is None:
        unavailable("PostgreSQL is not installed, and JOBSHAPE_TEST_POSTGRES is not set")
    return Path(initdb).resolve().parent


@contextmanager
def postgres_url():
    if given := os.environ.get("JOBSHAPE_TEST_POSTGRES"):
        yield sa.make_url(given).set(drivername="postgresql+psycopg")
        return
    with cluster() as (url, _):
        yield url


@contextmanager
def cluster(*, durable=False):
    """Yield a new cluster's URL, and a context manager that crashes it and restarts it on exit."""
    binaries = _binaries()
    with tempfile.TemporaryDirectory(prefix="jobshape-postgres-") as folder:
        owner = {}
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root.
            nobody = pwd.getpwnam("nobody")
            owner = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
            os.chown(folder, nobody.pw_uid, nobody.pw_gid)

        def run(program, *arguments):
            command = [binaries / program, "-D", f"{folder}/data", *arguments]
            done = subprocess.run(
                command, cwd=folder, capture_output=True, text=True, check=False, **owner
            )
            assert done.returncode == 0, done.stdout + done.stderr

        port = free_port()
        password = uuid.uuid4().hex
        Path(folder, "password").write_text(password)
        run(
            "initdb",
            "-U",
            "test",
            "-A",
            "scram-sha-256",
            "--pwfile=password",
            "-E",
            "UTF8",
            "--no-locale",
            "-N",
        )
        # A zone other than UTC, so that code which assumes UTC fails here.
        options = f"-h 127.0.0.1 -p {port} -k '' -c timezone=Asia/Kathmandu"
        options += " -c max_prepared_transactions=4"
        options += "" if durable else " -c fsync=off"
        start = ("-w", "-l", f"{folder}/log", "-o", options)

        @contextmanager
        def crashed():
            run("pg_ctl", "stop", "-m", "immediate")
            try:
                yield
            finally:
                run("pg_ctl", "start", *start)

        run("pg_ctl", "start", *start)
        try:
            url = sa.make_url(f"postgresql+psycopg://test:{password}@127.0.0.1:{port}/postgres")
            yield url, crashed
        finally:
            run("pg_ctl", "stop", "-m", "immediate")


@contextmanager
def empty_postgres(url):
    """An engine confined to a schema of its own."""
    schema = f"test_{uuid.uuid4().hex}"
    engine = sa.create_engine(url.update_query_dict({"options": f"-c search_path={schema}"}))
    run_script(engine, f"CREATE SCHEMA {schema}")
    try:
        yield engine
    finally:
        run_script(engine, f"DROP SCHEMA {schema} CASCADE")
        engine.dispose()


@contextmanager
def own_database(url, encoding="UTF8", **settings):
    """The URL of a new database, for tests that change more than a schema."""
    name = f"test_{uuid.uuid4().hex}"
    admin = sa.create_engine(url, isolation_level="AUTOCOMMIT", poolclass=sa.NullPool)
    run_script(admin, f"CREATE DATABASE {name} ENCODING {encoding} LOCALE 'C' TEMPLATE template0")
    try:
        for setting, value in settings.items():
            run_script(admin, f"ALTER DATABASE {name} SET {setting} = '{value}'")
        yield url.set(database=name)
    finally:
        run_script(admin, f"DROP DATABASE {name} WITH (FORCE)")


@contextmanager
def refusing_connections(url):
    """Make a database from `own_database` refuse connections, and end those that it has."""
    admin = sa.create_engine(url.set(database="postgres"), poolclass=sa.NullPool)
    run_script(admin, f"ALTER DATABASE {url.database} ALLOW_CONNECTIONS false")
    try:
        sessions = f"pg_stat_activity WHERE datname = '{url.database}'"
        run_script(admin, f"SELECT pg_terminate_backend(pid, 30000) FROM {sessions}")
        yield
    finally:
        run_script(admin, f"ALTER DATABASE {url.database} ALLOW_CONNECTIONS true")


@contextmanager
def empty_sqlite():
    engine = sa.create_engine("sqlite://", poolclass=sa.StaticPool)
    try:
        yield engine
    finally:
        engine.dispose()


def run_script(engine, sql):
    """Through the driver alone, as psql or the sqlite3 shell would."""
    with engine.connect() as connection:
        driver = connection.connection.driver_connection
        (driver.executescript if engine.name == "sqlite" else driver.execute)(sql)
        driver.commit()
