"""A project's settings. The runtime defines them, because its own commands read them too."""

from jobshape.codegen import (
    Settings,
    display_path,
    find_settings,
    read_pyproject,
    read_settings,
    read_text,
)

__all__ = [
    "Settings",
    "display_path",
    "find_settings",
    "read_pyproject",
    "read_settings",
    "read_text",
]
