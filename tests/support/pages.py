"""Reads the examples in a page of the manual, and runs them."""

import re
import subprocess
import sys

from support.compilers import REPOSITORY

DOCS = REPOSITORY / "docs"


def blocks(page, language):
    return re.findall(
        rf"^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"), re.MULTILINE | re.DOTALL
    )


def run(code, cwd):
    done = subprocess.run(
        [sys.executable, "-c", code], cwd=cwd, capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stderr
