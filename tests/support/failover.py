"""Databases that can lose their latest commits: a PostgreSQL standby, and a SQLite backup."""

import os
import shutil
import sqlite3
import subprocess
import tempfile
from contextlib import closing, contextmanager

import psycopg

from support.databases import _binaries, free_port
from support.runs import eventually

_USER = "nobody" if os.geteuid() == 0 else None  # PostgreSQL refuses to run as root.


class Backup:
    """A SQLite file, and a copy that is later restored into it."""

    def __init__(self, folder):
        self._live, self._copy = folder / "jobs.db", folder / "backup.db"
        self.url = f"sqlite:///{self._live}"

    def fall_behind(self):
        _copy_sqlite(self._live, self._copy)

    def fail_over(self):
        _copy_sqlite(self._copy, self._live)


def _copy_sqlite(source, target):
    with closing(sqlite3.connect(source)) as read, closing(sqlite3.connect(target)) as written:
        read.backup(written)


class Standby:
    """A primary and its streaming standby, which both start as copies of the server at a URL."""

    def __init__(self, origin, folder):
        self._origin, self._folder, self._running = origin, folder, set()
        self._primary, self._standby = free_port(), free_port()
        hosts = f"127.0.0.1:{self._primary},127.0.0.1:{self._standby}"
        self.url = f"postgresql://{origin.username}:{origin.password}@{hosts}/{origin.database}"

    def start(self):
        self._start(self._primary, self._origin.port)
        self._start(self._standby, self._primary, "--write-recovery-conf")

    def stop(self):
        for port in list(self._running):
            self._stop(port)

    def fall_behind(self):
        """Let the standby catch up, and then cut it off."""
        written = self._ask(self._primary, "SELECT pg_current_wal_flush_lsn()")
        eventually(
            lambda: self._ask(self._standby, f"SELECT pg_last_wal_replay_lsn() >= '{written}'")
        )
        self._ask(self._standby, "ALTER SYSTEM SET primary_conninfo = ''")
        self._ask(self._standby, "SELECT pg_reload_conf()")
        eventually(
            lambda: not self._ask(self._standby, "SELECT count(*) FROM pg_stat_wal_receiver")
        )

    def fail_over(self):
        """Crash the primary, and promote the standby."""
        self._stop(self._primary)
        assert self._ask(self._standby, "SELECT pg_promote()")

    def _address(self, port):
        address = self._origin.set(drivername="postgresql", port=port)
        return address.render_as_string(hide_password=False)

    def _ask(self, port, sql):
        with psycopg.connect(self._address(port), autocommit=True) as connection:
            cursor = connection.execute(sql)
            return cursor.fetchone()[0] if cursor.description else None

    def _start(self, port, source, *options):
        self._run("pg_basebackup", port, "-d", self._address(source), "-Nc", "fast", *options)
        settings = f"-h 127.0.0.1 -p {port} -k '' -c fsync=off"
        self._run("pg_ctl", port, "start", "-w", "-l", f"{port}.log", "-o", settings)
        self._running.add(port)

    def _stop(self, port):
        self._running.remove(port)
        self._run("pg_ctl", port, "stop", "-m", "immediate")

    def _run(self, program, port, *arguments):
        command = [_binaries() / program, "-D", f"{self._folder}/{port}", *arguments]
        done = subprocess.run(
            command, cwd=self._folder, capture_output=True, text=True, check=False, user=_USER
        )
        assert done.returncode == 0, done.stdout + done.stderr


@contextmanager
def with_standby(origin):
    with tempfile.TemporaryDirectory(prefix="jobshape-standby-") as folder:
        if _USER:
            shutil.chown(folder, _USER)
        servers = Standby(origin, folder)
        try:
            servers.start()
            yield servers
        finally:
            servers.stop()
