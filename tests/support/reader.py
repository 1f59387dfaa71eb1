"""Follows a step-by-step page of the manual as its reader would, in a terminal and an editor.

A `console` block holds commands after `$ `, each followed by what it prints. A `sh` block holds
commands whose output is not shown. Any other block is about the file whose name ends the sentence
before it: a `diff` block edits that file, "to the end of" appends to it, and otherwise the block is
the whole file.
"""

import os
import pty
import re
import signal
import subprocess
import sys
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from support.processes import signal_all

_BLOCK = re.compile(r"^```(\w*)\n(.*?)^```\n", re.MULTILINE | re.DOTALL)
_COMMAND = re.compile(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", re.MULTILINE)
_VARYING = {
    r"\b[0-9a-f]{32}\b": "HANDLE",
    r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d(,\d+)?": "TIME",
    r" in \d+\.\d+s( \(.*\))?": " in SECONDS",
    r"127\.0\.0\.1:\d+": "ADDRESS",
    r"(?m)^index \w+\.\.\w+": "index HASHES",
    r"(?m)[ \t\r]+$": "",
}
_NOT_INHERITED = ("GIT_", "CELERY_", "MAKE", "PYTEST_", "PYTHONPATH", "PRE_COMMIT")
# These keep the settings of whoever runs the tests out of the output.
_TERMINAL = {
    "TERM": "dumb",
    "COLUMNS": "80",
    "NO_COLOR": "1",
    "LANGUAGE": "en",
    "GIT_PAGER": "cat",
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_CONFIG_SYSTEM": os.devnull,
    **{f"GIT_{who}_NAME": "Reader" for who in ("AUTHOR", "COMMITTER")},
    **{f"GIT_{who}_EMAIL": "reader@example.com" for who in ("AUTHOR", "COMMITTER")},
}


def steady(output):
    """Return output without what differs from one run to the next, such as handles and times."""
    for pattern, replacement in _VARYING.items():
        output = re.sub(pattern, replacement, output)
    return output


class Reader:
    """Someone in a folder, who has the programs in `programs` first on their PATH."""

    def __init__(self, folder, programs=None, **variables):
        self.folder = folder
        self.failed = []  # The commands that exited with an error.
        inherited = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith(_NOT_INHERITED) and name not in ("CI", "FORCE_COLOR")
        }
        path = f"{programs or Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        self._environment = inherited | _TERMINAL | {"PATH": path} | variables

    def follow(self, page):
        """Make a page's edits in order, and yield each command with the output that it shows.

        A `sh` block is yielded whole, with None as its output.
        """
        text, start = page.read_text(encoding="utf-8"), 0
        for block in _BLOCK.finditer(text):
            prose, start = " ".join(text[start : block.start()].split()), block.end()
            language, body = block.groups()
            if language == "console":
                assert body.startswith("$ "), body
                yield from _COMMAND.findall(body)
            elif language == "sh":
                yield body.strip(), None
            else:
                self._edit(prose, language, body)

    def _edit(self, prose, language, body):
        named = re.search(r"(to the end of )?`([\w/.]+)`:$", prose)
        assert named, f"The page does not say which file this is:\n{body}"
        path = self.folder / named[2]
        if language == "diff":
            lines = body.splitlines()
            old, new = (
                "".join(f"{line[1:]}\n" for line in lines if not line.startswith(sign))
                for sign in "+-"
            )
            assert path.read_text().count(old) == 1, f"{named[2]} does not have:\n{old}"
            body = path.read_text().replace(old, new)
        elif named[1]:
            body = path.read_text() + body
        path.write_text(body)

    def type(self, command):
        """Run a command in a terminal until it ends, and return what it printed."""
        screen, terminal = pty.openpty()
        printed = b""
        with ExitStack() as stack:
            stack.callback(os.close, screen)
            process = stack.enter_context(self._started(command, terminal))
            os.close(terminal)
            with suppress(OSError):  # Linux reports a closed terminal as an error.
                while data := os.read(screen, 65536):
                    printed += data
            if process.wait():
                self.failed.append(command)
        return printed.decode()

    def check(self, command, shown):
        """Run a command, and require that it prints what the page shows."""
        printed = self.type(command)
        assert steady(printed) == steady(shown), f"$ {command}\n{printed}"

    @contextmanager
    def running(self, command, log):
        """Run a command with its output in the file `log`, and stop it with Ctrl-C afterwards."""
        with log.open("w") as output, self._started(f"exec {command}", output) as process:
            yield
            signal_all(process, signal.SIGINT)
            process.wait(120)

    @contextmanager
    def _started(self, command, output):
        process = subprocess.Popen(
            ["sh", "-ec", command],
            cwd=self.folder,
            env=self._environment,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
        try:
            yield process
        finally:
            if process.poll() is None:
                signal_all(process, signal.SIGKILL)
                process.wait()
