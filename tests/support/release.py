"""Runs programs on the released jobshape, which is unpacked from this repository's history."""

import os
import subprocess
import sys
import tarfile
from io import BytesIO

import pytest
import sqlalchemy

from support.compilers import REPOSITORY
from support.missing import unavailable

COMMIT = "752dce9"  # It writes runtime tables in format 1.


def unpack(folder, *paths):
    """Copy files and folders, as they were released, into `folder`."""
    command = ["git", "archive", COMMIT, *paths]
    archive = subprocess.run(command, cwd=REPOSITORY, capture_output=True, check=False)
    if archive.returncode:
        unavailable(f"this checkout's history lacks the commit {COMMIT}")
    with tarfile.open(fileobj=BytesIO(archive.stdout)) as files:
        files.extractall(folder, filter="data")


class Release:
    def __init__(self, folder):
        if sqlalchemy.__version__.startswith("2.0."):
            pytest.skip("the released code needs SQLAlchemy 2.1")
        unpack(folder, "runtime", "generator")
        self._paths = [str(folder / "runtime"), str(folder / "generator")]

    def start(self, cwd, *arguments, **variables):
        paths = os.pathsep.join([*self._paths, str(cwd)])
        return subprocess.Popen(
            [sys.executable, *arguments],
            cwd=cwd,
            env={**os.environ, **variables, "PYTHONPATH": paths},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    def run(self, cwd, *arguments, **variables):
        output, errors = (process := self.start(cwd, *arguments, **variables)).communicate()
        assert process.returncode == 0, errors
        return output
