"""Reads the project's files as git has them, at a reference or in the next commit."""

from __future__ import annotations

import os
import subprocess
import tomllib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory

from jobshape_gen.description import JobDescription
from jobshape_gen.diagnostics import Diagnostic, DiagnosticError, file_error
from jobshape_gen.load.documents import SUFFIXES
from jobshape_gen.settings import Settings, display_path, read_pyproject, read_settings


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


def is_merged(settings: Settings, reference: str) -> bool:
    """Return whether a reference is in the current branch, or in a merge that is under way."""
    return any(
        _output(settings.root, "merge-base", "--is-ancestor", "--", reference, head) is not None
        for head in ("HEAD", "MERGE_HEAD")
    )


def merge_stages(path: Path) -> dict[int, bytes]:
    """Return a conflicted file as it is in the ancestor (1), in ours (2) and in theirs (3).

    git remembers these even after `git add`. A stage is missing if that side has no such file.
    """
    stages = {}
    for option in ("--unmerged", "--resolve-undo"):
        listed = _output(path.parent, "ls-files", "-z", option, "--", path.name) or b""
        for entry in filter(None, listed.split(b"\0")):
            _, blob, stage = entry.partition(b"\t")[0].decode().split()
            stages[int(stage)] = _output(path.parent, "cat-file", "blob", blob) or b""
        if stages:
            break
    return stages


def _output(folder: Path, *arguments: str) -> bytes | None:
    """Return what a git command prints, or None if it fails or git is not installed."""
    command = ["git", "--literal-pathspecs", *arguments]
    try:
        return subprocess.run(command, cwd=folder, capture_output=True, check=True).stdout
    except (OSError, subprocess.CalledProcessError):
        return None


def _has_staged_settings(root: Path) -> bool:
    """Return whether the next commit has the `[tool.jobshape]` table that is on disk."""
    try:
        staged = tomllib.loads(
            (_output(root, "show", ":./pyproject.toml") or b"").decode("utf-8-sig")
        )
    except ValueError:
        return False
    theirs, ours = (
        each.get("tool", {}).get("jobshape", {}) for each in (staged, read_pyproject(root))
    )
    return bool(theirs == ours)


def unstaged_files(
    settings: Settings, generated: Iterable[PurePosixPath], jobs: Iterable[JobDescription]
) -> Iterator[Diagnostic]:
    """Report each file that the generator reads or writes, if the next commit would not match it.

    pre-commit hides unstaged edits from its hooks, but leaves untracked files in place. Without
    this check, the files on disk can agree with each other although the commit lacks some of them.
    """

    def git(*arguments: str) -> list[str]:
        command = ["git", "--literal-pathspecs", *arguments]
        try:
            done = subprocess.run(command, cwd=settings.root, capture_output=True, check=False)
        except OSError as error:
            raise file_error("git", f"cannot be run: {error.strerror}") from None
        if done.returncode:
            raise file_error("git", done.stderr.decode(errors="replace").strip().partition("\n")[0])
        return [each for each in os.fsdecode(done.stdout).removesuffix("\n").split("\0") if each]

    root = settings.root.resolve()
    top = Path(git("rev-parse", "--show-toplevel")[0]).resolve()
    schemas, *outputs = (
        (root / each).resolve()
        for each in (settings.schema, settings.out, settings.typescript_folder)
    )
    # A `$ref` may lead out of the schema folder.
    described = (each for job in jobs for each in job.schemas)
    labels = {origin.document.label for each in described for origin in each.origins.values()}
    read = {Path(each).resolve() for each in labels}
    read |= set() if _has_staged_settings(root) else {root / "pyproject.toml"}
    folders = [str(each) for each in (schemas, *outputs, *read) if each.is_relative_to(top)]
    if not folders:
        return

    def listed(*options: str) -> set[Path]:
        return {
            top / each for each in git("ls-files", "-z", "--full-name", *options, "--", *folders)
        }

    wanted = read | {(root / each).resolve() for each in generated}
    visible = listed("--modified", "--others", "--exclude-standard")
    for path in sorted(visible | (listed("--others") & wanted)):
        is_schema = path.is_relative_to(schemas) and path.name.lower().endswith(SUFFIXES)
        if path in wanted or is_schema or not os.path.lexists(path):
            remedy = "run `git add` on it" if path in visible else "stop ignoring it in git"
            yield Diagnostic(
                display_path(path), 1, 1, f"this is not staged for the commit; {remedy}"
            )
