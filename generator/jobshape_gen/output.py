"""Compares rendered files with those on disk, and updates either all of them or none."""

from __future__ import annotations

import difflib
import os
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import cache
from glob import escape
from importlib.util import cache_from_source
from pathlib import Path, PurePosixPath
from secrets import token_hex

from jobshape_gen.diagnostics import Diagnostic, DiagnosticError, file_error
from jobshape_gen.settings import Settings, display_path
from jobshape_gen.stamp import SUFFIXES, is_stamped, marked_files, stamp


@dataclass(frozen=True)
class Change:
    """One file to create, replace or delete."""

    path: Path
    old: str | None  # The text on disk, or None if the file does not exist yet.
    new: str | None  # The text to write, or None to delete the file.
    obstacle: str | None = None  # The reason why jobshape must not make this change, if any.

    def diff(self) -> str:
        """Return the change as a unified diff."""
        name = display_path(self.path)
        lines = difflib.unified_diff(
            _lines(self.old),
            _lines(self.new),
            "/dev/null" if self.old is None else name,
            "/dev/null" if self.new is None else f"{name} (from the schema)",
        )
        return "".join(
            line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n"
            for line in lines
        )


def _lines(text: str | None) -> list[str]:
    return (text or "").splitlines(keepends=True)


def find_changes(settings: Settings, files: Mapping[PurePosixPath, str]) -> list[Change]:
    """List the changes that make the output folders match `files`, including deletions."""

    # Links are resolved because two settings may lead to the same folder.
    resolved: Callable[[Path], Path] = cache(Path.resolve)

    def locate(path: PurePosixPath | Path) -> Path:
        return resolved(settings.root / path.parent) / path.name

    wanted = {locate(path): text for path, text in files.items()}
    folders = {(settings.root / each).resolve() for each in settings.output_folders}
    ours = {locate(path) for folder in folders for path in _stamped_files(folder)}
    ours.update(path.resolve() for folder in folders for path in marked_files(folder))
    for init in {folder / "__init__.py" for folder in folders} - ours:
        # The user's own __init__.py makes the folder a package just as well as the built-in one.
        if init.is_file() and stamp(PurePosixPath(init.name)) in wanted.get(init, ""):
            del wanted[init]
    return _changes(wanted, ours, "change `out`")


def find_page_changes(folder: Path, pages: Mapping[str, str]) -> list[Change]:
    """List the changes that make `folder` hold a catalogue's pages, and none of its old ones."""
    folder = folder.resolve()
    ours = {
        path
        for path in (*folder.glob("*.md"), *folder.glob("*/*.md"))
        if is_stamped(path, PurePosixPath(path.relative_to(folder).as_posix()))
    }
    wanted = {folder / name: text for name, text in pages.items()}
    return _changes(wanted, ours, "use another folder")


def _changes(wanted: Mapping[Path, str], ours: set[Path], remedy: str) -> list[Change]:
    """Compare the wanted files with the disk, where only those in `ours` may be changed."""
    changes = [Change(path, _read(path), None) for path in ours - wanted.keys()]
    for path, text in wanted.items():
        if path in ours:
            if (old := _read(path)) != text and old != re.sub("\r\n?", "\n", text):
                changes.append(Change(path, old, text))
        elif not os.path.lexists(path):
            changes.append(Change(path, None, text, _import_clash(path)))
        else:
            obstacle = f"jobshape did not write this and will not replace it; move it, or {remedy}"
            changes.append(Change(path, _read(path) if path.is_file() else "", text, obstacle))
    return sorted(changes, key=lambda change: change.path)


def _import_clash(path: Path) -> str | None:
    """Return an error message if a Python module and a package would have the same name."""
    if path.name == "__init__.py":
        other = path.parent.with_name(f"{path.parent.name}.py")
    else:
        other = path.with_suffix("") / "__init__.py"
    if path.suffix == ".py" and other.is_file():
        return (
            f"Python would confuse this with {display_path(other)}; rename that, the job or `out`"
        )
    return None


def _stamped_files(folder: Path) -> Iterator[Path]:
    for path in (*folder.glob("*"), *folder.glob("*/*"), *folder.glob("*/v[0-9]*/*")):
        if path.suffix in SUFFIXES and is_stamped(
            path, PurePosixPath(path.relative_to(folder).as_posix())
        ):
            yield path


def _read(path: Path) -> str:
    """Read a file with normalized line endings, since git may convert them on checkout."""
    return path.read_text(encoding="utf-8", errors="replace")


def apply_changes(changes: list[Change]) -> None:
    """Make all the changes, or raise DiagnosticError and make none.

    New files are written under temporary names and old files are moved aside first, so that a
    failure at any point can be undone.
    """
    obstacles = [Diagnostic(display_path(c.path), 1, 1, c.obstacle) for c in changes if c.obstacle]
    if obstacles:
        raise DiagnosticError(*obstacles)
    run = token_hex(4)

    def temporary(path: Path, purpose: str) -> Path:
        return path.with_name(f".{path.name}.{run}.{purpose}")

    def move_aside(path: Path) -> None:
        path.replace(temporary(path, "old"))
        undo.callback(temporary(path, "old").replace, path)

    with ExitStack() as undo:
        try:
            for change in changes:
                if change.new is None:  # This is done first, since a folder may take its name.
                    move_aside(change.path)
            for change in changes:
                if change.new is not None:
                    _make_folders(change.path.parent, undo)
                    undo.callback(discard, temporary(change.path, "new"))
                    temporary(change.path, "new").write_bytes(change.new.encode())
                    if change.old is not None and change.path.suffix == ".py":
                        _date_after(temporary(change.path, "new"), change.path)
            for change in changes:
                if change.new is not None:
                    if change.old is not None:
                        move_aside(change.path)
                    temporary(change.path, "new").replace(change.path)
                    undo.callback(discard, change.path)
        except OSError as error:
            message = f"cannot be written: {error.strerror}; nothing was changed"
            raise file_error(display_path(change.path), message) from None
        undo.pop_all()
    for change in changes:
        discard(temporary(change.path, "old"))
        _discard_bytecode(change.path)
    emptied = {change.path.parent for change in changes if change.new is None}
    for folder in sorted(emptied, reverse=True):
        with suppress(OSError):
            (folder / "__pycache__").rmdir()
        with suppress(OSError):
            os.removedirs(folder)


def _make_folders(folder: Path, undo: ExitStack) -> None:
    for each in (*reversed(folder.parents), folder):
        if not each.is_dir():
            each.mkdir()
            undo.callback(each.rmdir)


def discard(path: Path) -> None:
    """Delete a file if that is possible."""
    with suppress(OSError):
        path.unlink()


def _date_after(new: Path, old: Path) -> None:
    """Date a module's new file in a later second than its old one.

    Python reuses bytecode if the source's size and second are unchanged, and other processes may
    keep theirs under any PYTHONPYCACHEPREFIX.
    """
    with suppress(OSError):  # Some network file systems let no user set a time.
        next_second = int(old.stat().st_mtime) + 1
        if new.stat().st_mtime < next_second:
            os.utime(new, (next_second, next_second))


def _discard_bytecode(path: Path) -> None:
    """Delete a module's bytecode, both beside it and under this process's PYTHONPYCACHEPREFIX."""
    if path.suffix == ".py":
        for folder in {path.parent / "__pycache__", Path(cache_from_source(path)).parent}:
            for compiled in folder.glob(f"{escape(path.stem)}.*.pyc"):
                discard(compiled)
