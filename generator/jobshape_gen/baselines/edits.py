"""Replaces files for the length of a command, and puts them back if the command fails."""

from __future__ import annotations

import errno
import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from secrets import token_hex

from jobshape_gen.diagnostics import file_error
from jobshape_gen.output import discard
from jobshape_gen.settings import display_path


@contextmanager
def replacing(contents: Mapping[Path, bytes]) -> Iterator[None]:
    """Give existing files new contents, and restore all of them if anything raises.

    A file keeps its permissions, and a symbolic link stays one.
    """
    run = token_hex(4)
    with ExitStack() as cleanup, ExitStack() as undo:
        for path, data in contents.items():
            real = path.resolve()
            new, old = (real.with_name(f".{real.name}.{run}.{each}") for each in ("new", "old"))
            cleanup.callback(discard, new)
            cleanup.callback(discard, old)
            try:
                if not os.access(real, os.W_OK):
                    raise OSError(errno.EACCES, os.strerror(errno.EACCES))
                new.write_bytes(data)
                shutil.copymode(real, new)
                shutil.copy2(real, old)
                undo.callback(old.replace, real)
                new.replace(real)
            except OSError as error:
                message = f"cannot be written: {error.strerror}; nothing was changed"
                raise file_error(display_path(path), message) from None
        yield
        undo.pop_all()
