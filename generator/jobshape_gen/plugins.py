"""Calls a team's emitters, and checks the files that they return."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterable, Mapping
from contextvars import ContextVar, copy_context
from copy import deepcopy
from pathlib import Path, PurePath, PurePosixPath
from traceback import extract_tb
from typing import TYPE_CHECKING, Any

from jobshape.codegen import import_object

from jobshape_gen.diagnostics import Diagnostic, DiagnosticError, quote
from jobshape_gen.settings import Settings, display_path
from jobshape_gen.stamp import MARKERS, marker_of

if TYPE_CHECKING:
    from jobshape_gen.project import Project

# `generate --watch` reads this, to tell the files that an emitter opens from jobshape's own.
IN_EMITTER = ContextVar("in_emitter", default=False)


class _EmitterError(Exception):
    """An emitter cannot be used. The message follows the emitter's name."""


def run_emitters(
    project: Project, built_in: Mapping[PurePosixPath, str]
) -> dict[PurePosixPath, str]:
    """Return the files of the team's emitters and their markers, by path from the project's root.

    Args:
        project: The project, whose settings list the emitters.
        built_in: The name of the built-in output that writes each of the other files.

    Raises:
        DiagnosticError: An emitter failed, or returned a file that it may not write.
    """
    settings = project.settings
    # The innermost folder comes first, since it holds the markers if one is inside the other.
    folders = {(settings.root / each).resolve(): each for each in settings.output_folders}
    folders = dict(sorted(folders.items(), reverse=True))
    taken = _Taken()
    for path, name in built_in.items():
        taken.add(settings.root / path, f"the output {quote(name)}")
    files: dict[PurePosixPath, str] = {}
    errors: list[Diagnostic] = []
    for name in settings.emitters:
        label = f"the emitter {quote(name)}"
        try:
            for returned, text in copy_context().run(_call, name, project).items():
                folder, inside = _place(settings, folders, returned)
                _check_text(returned, text)
                if other := taken.add(settings.root / folder / inside, label):
                    raise _EmitterError(
                        f"returned {quote(str(returned))}, which clashes with a file or folder "
                        f"of {other}; give it another path"
                    )
                marker, marker_text = marker_of(inside)
                files |= {folder / inside: text, folder / marker: marker_text}
        except _EmitterError as error:
            errors.append(settings.error(f"{label} {error}", "emitters", item=name))
    if errors:
        raise DiagnosticError(*errors)
    return files


def _call(name: str, project: Project) -> Mapping[Any, Any]:
    IN_EMITTER.set(True)
    module, _, attribute = name.partition(":")
    try:
        emitter = import_object(project.settings, module, attribute)
    except DiagnosticError as error:
        raise _EmitterError(error.diagnostics[0].message) from None
    except SystemExit:
        raise _EmitterError("cannot be imported: its module exits") from None
    if not callable(emitter):
        raise _EmitterError(f"is a {type(emitter).__name__}; name a function of the project")
    given = deepcopy(project)  # Its dataclasses are frozen, but its schemas are dicts and lists.
    try:
        files = emitter(given)
    except (Exception, SystemExit) as error:  # noqa: BLE001 - This runs the user's code.
        where = _line_of(error, emitter)
        raise _EmitterError(f"raised {type(error).__name__}{where}: {error}") from None
    if not isinstance(files, Mapping):
        raise _EmitterError(f"returned a {type(files).__name__}; return {{path: text}}")
    return files


def _line_of(error: BaseException, emitter: Callable[..., object]) -> str:
    """Say where an exception was raised: in the emitter's own file, if it passed through that."""
    own = getattr(sys.modules.get(getattr(emitter, "__module__", "")), "__file__", None)
    frames = extract_tb(error.__traceback__)[1:]
    frames = [each for each in frames if each.filename == own] or frames
    return f" at {display_path(Path(frames[-1].filename))}:{frames[-1].lineno}" if frames else ""


def _place(
    settings: Settings, folders: Mapping[Path, PurePosixPath], returned: object
) -> tuple[PurePosixPath, PurePosixPath]:
    """Return the output folder that a returned path leads into, and the path within it."""
    if not isinstance(returned, str | PurePath):
        raise _EmitterError(f"returned a {type(returned).__name__} as a path; use a str")
    name = returned if isinstance(returned, str) else returned.as_posix()
    if "\\" in name or not name.isprintable() or name.rpartition("/")[2] in ("", ".", ".."):
        raise _EmitterError(
            f'returned {quote(name)}, which is not a file\'s path; write it like "go/jobs.go"'
        )
    path = _located(Path(os.path.normpath(settings.root / settings.out / name)))
    for resolved, folder in folders.items():
        if resolved in path.parents:
            inside = PurePosixPath(path.relative_to(resolved).as_posix())
            if inside.parts[0].casefold() == MARKERS:
                raise _EmitterError(f"returned {quote(name)}, but {MARKERS} is jobshape's own")
            return folder, inside
    raise _EmitterError(
        f"returned {quote(name)}, which is outside {_listed(folders)}; "
        f"return paths relative to {settings.out}"
    )


def _listed(folders: Iterable[Path]) -> str:
    return " and ".join(sorted(map(display_path, folders)))


def _located(path: Path) -> Path:
    """Follow the links among a path's folders, which could lead out of an output folder."""
    return Path(os.path.realpath(path.parent), path.name)


def _check_text(path: object, text: object) -> None:
    if not isinstance(text, str):
        raise _EmitterError(f"returned a {type(text).__name__} for {quote(str(path))}; use a str")
    try:
        text.encode()
    except UnicodeEncodeError:
        raise _EmitterError(f"returned text for {quote(str(path))} that is not Unicode") from None


class _Taken:
    """The paths that emitters write. Case is ignored, as it is on macOS and Windows."""

    def __init__(self) -> None:
        self._files: dict[tuple[str, ...], str] = {}
        self._folders: dict[tuple[str, ...], str] = {}

    def add(self, path: Path, emitter: str) -> str | None:
        """Record an emitter's file, and return the emitter that it clashes with, if any."""
        parts = tuple(each.casefold() for each in _located(path).parts)
        above = [parts[:length] for length in range(1, len(parts))]
        others = (self._folders.get(parts), *map(self._files.get, (parts, *above)))
        if other := next(filter(None, others), None):
            return other
        self._files[parts] = emitter
        self._folders.update(dict.fromkeys(above, emitter))
        return None
