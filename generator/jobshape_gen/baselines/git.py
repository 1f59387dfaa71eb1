"""Reads the project's schemas and baselines as they are at a git reference."""

from __future__ import annotations

import os
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from jobshape_gen.diagnostics import DiagnosticError, file_error
from jobshape_gen.load.documents import SUFFIXES
from jobshape_gen.settings import Settings, display_path, read_settings


@contextmanager
def checked_out(settings: Settings, reference: str) -> Iterator[Settings]:
    """Check out a git reference's schemas into a temporary folder, and yield its settings.

    The user's working tree and index are not touched.
    """
    with TemporaryDirectory() as temporary:
        tree = Path(temporary).resolve() / "tree"
        environment = {**os.environ, "GIT_INDEX_FILE": str(tree.with_name("index"))}

        def git(folder: Path, *arguments: str, given: bytes = b"") -> bytes:
            done = subprocess.run(
                ["git", *arguments],
                cwd=folder,
                env=environment,
                input=given,
                capture_output=True,
                check=False,
            )
            if done.returncode:
                cause = done.stderr.decode(errors="replace").strip().partition("\n")[0]
                raise file_error(reference, cause or "git has no such reference; fetch it first")
            return done.stdout.removesuffix(b"\n")

        top = Path(os.fsdecode(git(settings.root, "rev-parse", "--show-toplevel")))
        found_tree = git(
            top, "rev-parse", "--verify", "-q", "--end-of-options", f"{reference}^{{tree}}"
        )
        git(top, "read-tree", "--no-sparse-checkout", found_tree.decode())
        # A `$ref` may point anywhere in the repository, even through a symbolic link (mode 120000).
        wanted = (*SUFFIXES, "pyproject.toml")
        paths = [
            entry.partition(b"\t")[2]
            for entry in git(top, "ls-files", "--stage", "-z").split(b"\0")
            if entry.startswith(b"120000") or os.fsdecode(entry).lower().endswith(wanted)
        ]
        git(top, "checkout-index", f"--prefix={tree}/", "-z", "--stdin", given=b"\0".join(paths))
        try:
            yield read_settings(tree / settings.root.relative_to(top.resolve()))
        except DiagnosticError as error:
            there = f"{display_path(tree)}/"
            diagnostics = error.diagnostics
            raise DiagnosticError(
                *(replace(d, file=d.file.replace(there, f"{reference}:")) for d in diagnostics)
            ) from None
