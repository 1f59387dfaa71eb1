"""Brings an export's folder up to date, touching only the files that an export wrote.

Each such file starts with a marker that includes its own path, so a copy of it is left alone.
"""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from pathlib import Path, PurePosixPath

from jobshape_gen.output import Change

_NOTICE = "Do not edit: change the schema and run `jobshape export`."
_COMMENT = {".py": "#", ".toml": "#", ".typed": "#", ".ts": "//"}
_MAX_DEPTH = 3  # The deepest folder is PACKAGE/JOB/v1.


def _marker(path: PurePosixPath) -> str:
    return f"Exported by jobshape as {path}."


def _marked(path: PurePosixPath, text: str) -> str:
    if path.suffix == ".json":  # JSON has no comments, and npm reserves this key for them.
        return text.replace("{", f'{{\n  "//": "{_marker(path)} {_NOTICE}",', 1)
    lines = [_marker(path), _NOTICE, *["fmt: off"] * (path.suffix == ".py")]
    return "".join(f"{_COMMENT[path.suffix]} {line}\n" for line in lines) + text


def _exported_files(folder: Path) -> Iterator[Path]:
    for parent, folders, names in os.walk(folder):
        below = PurePosixPath(Path(parent).relative_to(folder).as_posix())
        is_deepest = len(below.parts) == _MAX_DEPTH
        folders[:] = (n for n in folders if not (is_deepest or n[0] == "." or n == "node_modules"))
        for file in (Path(parent, name) for name in names):
            if file.suffix in (*_COMMENT, ".json") and file.is_file() and not file.is_symlink():
                with file.open("rb") as opened:
                    if _marker(below / file.name).encode(errors="replace") in opened.read(2048):
                        yield file


def find_export_changes(folder: Path, files: Mapping[PurePosixPath, str]) -> list[Change]:
    """List the changes that make `folder` hold `files`, and nothing else of an earlier export."""
    folder = folder.resolve()
    wanted = {folder / path: _marked(path, text) for path, text in files.items()}
    ours = {
        path: path.read_text(encoding="utf-8", errors="replace") for path in _exported_files(folder)
    }
    changes = [Change(path, ours[path], None) for path in ours.keys() - wanted.keys()]
    for path, text in wanted.items():
        if path not in ours and os.path.lexists(path):
            obstacle = "jobshape did not export this and will not replace it; use another folder"
            changes.append(Change(path, "", text, obstacle))
        elif ours.get(path) != text:
            changes.append(Change(path, ours.get(path), text))
    return sorted(changes, key=lambda change: change.path)
