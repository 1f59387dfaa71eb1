"""Compares rendered files with those on disk, and updates either all of them or none."""

# Making a Path takes as long as reading its file, so the paths of unchanged files stay text.
# ruff: noqa: PTH113, PTH118

from __future__ import annotations

import difflib
import os
import re
import shutil
from collections.abc import Container, Iterable, Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import cache
from importlib.util import cache_from_source
from pathlib import Path, PurePosixPath
from secrets import token_hex

from jobshape_gen.diagnostics import Diagnostic, DiagnosticError, file_error
from jobshape_gen.settings import Settings, display_path
from jobshape_gen.stamp import is_stamped, marked_files, stamp, stamped_files


@dataclass(frozen=True)
class Change:
    """One file to create, replace or delete."""

    path: Path
    old: str | None  # The text on disk, or None if the file does not exist yet.
    new: str | None  # The text to write, or None to delete the file.
    obstacle: str | None = None  # The reason why jobshape must not make this change, if any.
    replaces_folder: bool = False  # Whether a folder of files that are being deleted has the name.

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
    @cache
    def resolved(folder: str) -> str:
        return os.path.realpath(os.path.join(settings.root, folder))

    wanted = {}
    for path, text in files.items():
        parent, slash, name = str(path).rpartition("/")
        wanted[os.path.join(resolved(parent + slash), name)] = text
    ours: dict[str, bytes] = {}
    folders = {(settings.root / each).resolve() for each in settings.output_folders}
    for folder in folders:
        ours.update(stamped_files(folder))
        ours.update((str(each.resolve()), each.read_bytes()) for each in marked_files(folder))
    for init in {str(folder / "__init__.py") for folder in folders} - ours.keys():
        # The user's own __init__.py makes the folder a package just as well as the built-in one.
        if os.path.isfile(init) and stamp("__init__.py") in wanted.get(init, ""):
            del wanted[init]
    return _changes(wanted, ours, "change `out`")


def find_page_changes(folder: Path, pages: Mapping[str, str]) -> list[Change]:
    """List the changes that make `folder` hold a catalogue's pages, and none of its old ones."""
    folder = folder.resolve()
    ours = {
        str(path): path.read_bytes()
        for path in (*folder.glob("*.md"), *folder.glob("*/*.md"))
        if is_stamped(path, PurePosixPath(path.relative_to(folder).as_posix()))
    }
    wanted = {str(folder / name): text for name, text in pages.items()}
    return _changes(wanted, ours, "use another folder")


def _changes(wanted: Mapping[str, str], ours: Mapping[str, bytes], remedy: str) -> list[Change]:
    """Compare the wanted files with the disk, where only those in `ours` may be changed."""
    deleted = ours.keys() - wanted.keys()
    changes = [Change(Path(file), _text(ours[file]), None) for file in deleted]
    for file, text in wanted.items():
        if file in ours:
            if (old := _text(ours[file])) != _with_newlines(text):
                changes.append(Change(Path(file), old, text))
        elif not os.path.lexists(file):
            changes.append(Change(Path(file), None, text, _import_clash(file, deleted)))
        elif _is_emptied(Path(file), deleted):
            changes.append(Change(Path(file), None, text, replaces_folder=True))
        else:
            path = Path(file)
            obstacle = f"jobshape did not write this and will not replace it; move it, or {remedy}"
            old = _text(path.read_bytes()) if path.is_file() else ""
            changes.append(Change(path, old, text, obstacle))
    return sorted(changes, key=lambda change: change.path.parts)


def _is_emptied(folder: Path, deleted: Container[str]) -> bool:
    """Return whether a path is a folder whose files are all being deleted, apart from bytecode."""
    if folder.is_symlink() or not folder.is_dir():
        return False
    files = [each for each in folder.rglob("*") if each.is_symlink() or not each.is_dir()]
    files = [each for each in files if not each.match("__pycache__/*.pyc")]
    return bool(files) and all(str(each) in deleted for each in files)


def _import_clash(file: str, deleted: Container[str]) -> str | None:
    """Return an error message if a Python module and a package would have the same name."""
    if not file.endswith(".py"):
        return None
    folder, name = os.path.split(file)
    other = f"{folder}.py" if name == "__init__.py" else os.path.join(file[:-3], "__init__.py")
    if other in deleted or not os.path.isfile(other):
        return None
    shown = display_path(Path(other))
    return f"Python would confuse this with {shown}; rename that, the job or `out`"


def _text(data: bytes) -> str:
    return _with_newlines(data.decode(errors="replace"))


def _with_newlines(text: str) -> str:
    """Normalize line endings, since git may convert them on checkout."""
    return re.sub("\r\n?", "\n", text) if "\r" in text else text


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
        path.replace(old := temporary(path, "old"))
        moved.append(old)
        undo.callback(old.replace, path)

    moved: list[Path] = []
    staged: list[tuple[Change, Path]] = []
    folders: set[Path] = set()
    with ExitStack() as undo:
        try:
            for change in changes:
                if change.new is None:  # This is done first, since a folder may take its name.
                    move_aside(change.path)
            for change in changes:
                if change.new is not None:
                    _make_folder(change.path.parent, folders, undo)
                    staged.append((change, new := temporary(change.path, "new")))
                    undo.callback(discard, new)
                    new.write_bytes(change.new.encode())
                    if change.old is not None and change.path.suffix == ".py":
                        _date_after(new, change.path)
            for change, new in staged:
                if change.old is not None or change.replaces_folder:
                    move_aside(change.path)
                new.replace(change.path)
                undo.callback(discard, change.path)
        except OSError as error:
            message = f"cannot be written: {error.strerror}; nothing was changed"
            raise file_error(display_path(change.path), message) from None
        undo.pop_all()
    for old in moved:
        discard(old)
    for change in changes:
        if change.replaces_folder:
            shutil.rmtree(temporary(change.path, "old"), ignore_errors=True)
    _discard_bytecode(change.path for change in changes if change.path.suffix == ".py")
    emptied = {change.path.parent for change in changes if change.new is None}
    for folder in sorted(emptied, reverse=True):
        with suppress(OSError):
            (folder / "__pycache__").rmdir()
        with suppress(OSError):
            os.removedirs(folder)


def _make_folder(folder: Path, known: set[Path], undo: ExitStack) -> None:
    """Create a folder and its missing parents. `known` collects the folders that exist."""
    if folder not in known:
        known.add(folder)
        if not folder.is_dir():
            _make_folder(folder.parent, known, undo)
            folder.mkdir()
            undo.callback(folder.rmdir)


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


def _discard_bytecode(modules: Iterable[Path]) -> None:
    """Delete modules' bytecode, both beside them and under this process's PYTHONPYCACHEPREFIX."""
    packages: dict[Path, list[Path]] = {}
    for each in modules:
        packages.setdefault(each.parent, []).append(each)
    for package, own in packages.items():
        starts = tuple(f"{each.stem}." for each in own)
        for folder in {package / "__pycache__", Path(cache_from_source(own[0])).parent}:
            with suppress(OSError):
                for compiled in folder.iterdir():
                    if compiled.name.startswith(starts) and compiled.suffix == ".pyc":
                        discard(compiled)
