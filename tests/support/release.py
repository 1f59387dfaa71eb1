"""Runs programs on a released jobshape, which is unpacked from this repository's history."""

import compileall
import os
import subprocess
import sys
import tarfile
from io import BytesIO

import pytest
import sqlalchemy

from support.compilers import REPOSITORY
from support.missing import unavailable

COMMITS = {"0.1.0": "752dce9", "0.2.0": "8661bd2"}  # The oldest release comes first.
_TABLE_FORMATS = {"0.1.0": 1, "0.2.0": 2}


def unpack(version, folder, *paths):
    """Copy files and folders, as they were released in `version`, into `folder`."""
    command = ["git", "archive", COMMITS[version], *paths]
    archive = subprocess.run(command, cwd=REPOSITORY, capture_output=True, check=False)
    if archive.returncode:
        unavailable(f"this checkout's history lacks the commit {COMMITS[version]}")
    with tarfile.open(fileobj=BytesIO(archive.stdout)) as files:
        files.extractall(folder, filter="data")


class Release:
    def __init__(self, version, folder):
        if version == "0.1.0" and sqlalchemy.__version__.startswith("2.0."):
            pytest.skip("0.1.0 needs SQLAlchemy 2.1")
        unpack(version, folder, "runtime", "generator")
        compileall.compile_dir(folder, quiet=1)  # Many processes will import these files.
        self.version, self.table_format = version, _TABLE_FORMATS[version]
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

    def command(self, cwd, *arguments):
        """Run one of the release's commands for schemas, such as `generate`."""
        package = "jobshape_gen" if self.version == "0.1.0" else "jobshape"
        return self.run(cwd, "-m", package, *arguments)
