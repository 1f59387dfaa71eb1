"""Generates again whenever a schema, the settings or a file that an emitter uses is saved."""

from __future__ import annotations

import gc
import os
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from importlib import invalidate_caches
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit
from urllib.request import url2pathname

import typer
import watchfiles

from jobshape_gen.cli.terminal import reporting, say
from jobshape_gen.diagnostics import DiagnosticError
from jobshape_gen.load.documents import SUFFIXES
from jobshape_gen.plugins import IN_EMITTER
from jobshape_gen.project import Project
from jobshape_gen.settings import Settings, find_settings

_NEVER_RELOADED = ("jobshape", "jobshape_gen")


def generate_on_each_save(load: Callable[[], Project], write: Callable[[Project], None]) -> None:
    """Load and write the project now and after each change, until the user presses Ctrl-C."""
    inputs = _Inputs()
    sys.addaudithook(inputs.note_opened_file)
    say("Watching for changes. Press Ctrl-C to stop.", aside=True)
    with suppress(KeyboardInterrupt):
        for _ in _saves(inputs):
            try:
                with suppress(typer.Exit), reporting(), inputs.recording():
                    project = load()
                    inputs.add_schemas(project)
                    write(project)
            except BrokenPipeError:
                raise
            except Exception:  # noqa: BLE001 - The next save may well avoid the error.
                traceback.print_exc()
            sys.stdout.flush()
            gc.collect()  # The last project is garbage now, and nobody is waiting.


def _saves(inputs: _Inputs) -> Iterator[None]:
    """Yield once the inputs are being watched, so that no save is missed, and after each change."""
    while True:
        folders, is_new = inputs.folders(), True
        # Each folder is watched alone, since the root may hold a huge .venv or node_modules.
        batches = watchfiles.watch(
            *folders,
            watch_filter=lambda change, path: inputs.is_affected_by(change, Path(path)),
            recursive=False,
            rust_timeout=100,
            yield_on_timeout=True,
        )
        with suppress(FileNotFoundError), closing(batches):  # A folder may vanish at any time.
            for batch in batches:
                if not (batch or is_new):
                    continue
                # Watching ends when a folder is removed, even if it is then made again.
                if inputs.folders() != folders or any(Path(each) in folders for _, each in batch):
                    break
                yield
                is_new = False
                if inputs.folders() != folders:
                    break


class _Inputs:
    """The files that generation reads: the schema folder, and the others that it has met."""

    def __init__(self) -> None:
        self._settings = Settings(Path.cwd())
        self._files: set[Path] = set()
        self._read: set[Path] = set()  # The project's files that emitters read, such as templates.
        self._written: set[Path] = set()  # Watching what an emitter writes would never settle.

    def folders(self) -> set[Path]:
        """Read the settings again, and return the folders that hold the inputs."""
        with suppress(DiagnosticError):
            self._settings = find_settings()
        settings = self._settings
        self._files.add(settings.root / "pyproject.toml")
        for emitter in settings.emitters:  # A module that fails to load leaves no other trace.
            module = emitter.partition(":")[0].replace(".", "/")
            for start in (Path.cwd(), settings.root, settings.root / "src"):
                self._files |= {start / f"{module}.py", start / module / "__init__.py"}
        found = {
            next(each for each in path.parents if each.is_dir())
            for path in (*self._files, *self._templates(), settings.schema_folder)
        }
        for folder, below, _ in os.walk(settings.schema_folder, followlinks=True):
            real = Path(folder).resolve()
            is_loop = any(real == each.resolve() for each in Path(folder).parents)
            below[:] = (each for each in below if not is_loop and self.includes(Path(folder, each)))
            found.add(Path(folder))
        return found

    def is_affected_by(self, change: watchfiles.Change, path: Path) -> bool:
        """Return whether to generate again. A new file beside a template may be one it includes."""
        beside = (e.parent == path.parent and e.suffix == path.suffix for e in self._templates())
        is_new = change == watchfiles.Change.added and path not in self._written
        return self.includes(path) or (is_new and any(beside))

    def includes(self, path: Path) -> bool:
        """Return whether a change of a file or folder may change the output."""
        settings = self._settings
        schemas = settings.schema_folder
        if any(each.is_relative_to(path) for each in (*self._files, *self._templates(), schemas)):
            return True
        if not path.is_relative_to(schemas) or path == settings.root / settings.out:
            return False
        is_ignored = path.name.startswith(".") or path.name in ("node_modules", "__pycache__")
        return not is_ignored and (path.suffix.lower() in (*SUFFIXES, "") or path.is_dir())

    def note_opened_file(self, event: str, arguments: tuple[Any, ...]) -> None:
        """Record each file of the project that an emitter opens. This is a Python audit hook."""
        if event == "open" and IN_EMITTER.get() and not isinstance(arguments[0], int):
            name, _, flags = arguments
            path = Path(os.path.normpath(Path.cwd() / os.fsdecode(name)))
            if self._is_own(path) and path.suffix not in (".py", ".pyc") and not path.is_dir():
                (self._written if flags & (os.O_WRONLY | os.O_RDWR) else self._read).add(path)

    def _templates(self) -> set[Path]:
        return self._read - self._written

    def add_schemas(self, project: Project) -> None:
        """Add the files that the jobs refer to, which may be outside the schema folder."""
        schemas = (each for job in project.jobs for each in job.schemas)
        for uri in {at.document.uri for each in schemas for at in each.origins.values()}:
            if uri.startswith("file:"):
                path = Path(url2pathname(urlsplit(uri).path))
                if path.is_symlink() or not path.is_relative_to(self._settings.schema_folder):
                    self._files.add(path.resolve())

    @contextmanager
    def recording(self) -> Iterator[None]:
        """Add the files that have errors, and the team's modules, which are then unloaded."""
        modules, search_path = set(sys.modules), list(sys.path)
        sys.dont_write_bytecode = True  # Bytecode would hide a second edit within one second.
        invalidate_caches()
        try:
            yield
        except DiagnosticError as error:
            paths = (Path(each.file).resolve() for each in error.diagnostics)
            self._files.update(p for p in paths if p.suffix in (*SUFFIXES, ".toml") and p.is_file())
            raise
        finally:
            sys.path[:] = search_path
            for name in sys.modules.keys() - modules:
                if path := self._own_file(name):
                    self._files.add(path)
                    del sys.modules[name]

    def _own_file(self, module: str) -> Path | None:
        """Return a module's file if it is part of the project, and not an installed package's."""
        file = getattr(sys.modules[module], "__file__", None)
        if not file or module.partition(".")[0] in (*_NEVER_RELOADED, *sys.stdlib_module_names):
            return None
        return Path(file) if self._is_own(Path(file)) else None

    def _is_own(self, path: Path) -> bool:
        return path.is_relative_to(self._settings.root) and "site-packages" not in path.parts
