"""tsc, Node, mypy, pyright and ruff, run on generated code."""

import fcntl
import json
import os
import shutil
import subprocess
import sys
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

from support.missing import unavailable

NODE_TOOLS = Path(__file__).parent / "node"
REPOSITORY = Path(__file__).parents[2]
MYPY_CACHE = REPOSITORY / ".mypy_cache" / "generated"


def run(*command, cwd):
    """The output if it failed, else nothing."""
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True, check=False)
    return (done.stdout + done.stderr or f"exit {done.returncode}") if done.returncode else ""


@contextmanager
def locked(folder):
    """Keep other test processes out of a shared folder, such as one that is being installed."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        fcntl.flock(descriptor, fcntl.LOCK_UN)  # A forked child may hold the descriptor open.
        os.close(descriptor)


@cache
def node_modules(home=NODE_TOOLS):
    """Install the npm packages that a folder pins, unless they are current, and return where."""
    installed = home / "node_modules" / ".package-lock.json"
    if not shutil.which("npm"):
        unavailable("npm is not installed")
    pinned = (home / "package-lock.json").stat().st_mtime
    with locked(home):
        if not installed.exists() or installed.stat().st_mtime < pinned:
            failure = run("npm", "ci", "--ignore-scripts", "--no-audit", "--no-fund", cwd=home)
            if failure:
                unavailable(f"the npm packages of {home} could not be installed: {failure}")
    return installed.parent


def tsc(folder, *files, emit=False):
    output = ("--outDir", "built", "--module", "commonjs") if emit else ("--noEmit",)
    compiler = node_modules() / ".bin" / "tsc"
    return run(
        compiler, "--strict", "--target", "es2022", "--pretty", "false", *output, *files, cwd=folder
    )


def mypy(folder, *paths):
    options = ("--strict", "--no-error-summary", "--cache-dir", MYPY_CACHE)
    MYPY_CACHE.mkdir(parents=True, exist_ok=True)
    with locked(MYPY_CACHE):  # Projects share module names, and so their entries in the cache.
        return run(sys.executable, "-m", "mypy", *options, *paths, cwd=folder)


def pyright(folder, *paths, python=sys.executable, **settings):
    """Return pyright's errors and warnings, one to a line, or an empty string if it has none.

    `settings` are those of pyrightconfig.json, such as `typeCheckingMode="strict"`. As under
    `mypy --strict`, an ignore comment that is not needed is reported.
    """
    folder = Path(folder).resolve()
    defaults = {"extraPaths": [str(folder)], "reportUnnecessaryTypeIgnoreComment": "error"}
    with TemporaryDirectory() as aside:
        config = Path(aside) / "pyrightconfig.json"
        config.write_text(json.dumps(defaults | settings))
        options = ("--project", config, "--pythonpath", python, "--outputjson")
        command = [node_modules() / ".bin" / "pyright", *options, *(folder / p for p in paths)]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    assert done.returncode in (0, 1), done.stdout + done.stderr
    report = json.loads(done.stdout)
    assert report["summary"]["filesAnalyzed"], "pyright found no files"
    return "".join(
        f"{each['file'].removeprefix(f'{folder}/')}:{each['range']['start']['line'] + 1}: "
        f"{' '.join(each['message'].split())} [{each.get('rule')}]\n"
        for each in report["generalDiagnostics"]
    )


def ruff(folder, *paths):
    options = ("-m", "ruff", "--isolated")
    lint = run(
        sys.executable,
        *options,
        "check",
        "--no-cache",
        "--output-format=concise",
        *paths,
        cwd=folder,
    )
    return lint + run(
        sys.executable, *options, "format", "--no-cache", "--check", *paths, cwd=folder
    )
