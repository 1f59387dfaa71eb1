"""The tutorial works as it is written, and prints what it shows.

With JOBSHAPE_TEST_WHEEL, its first block runs too, and installs that wheel in a new environment.
"""

import os
import re
from contextlib import closing
from http.client import HTTPConnection

import pytest
from support.pages import DOCS, blocks
from support.reader import Reader
from support.runs import eventually

PAGE = DOCS / "tutorial.md"
INSTALL = blocks(PAGE, "sh")[0].strip()
WHEEL = os.environ.get("JOBSHAPE_TEST_WHEEL")
pytestmark = pytest.mark.slow


@pytest.fixture
def reader(tmp_path):
    """A reader who has done the first step, installing."""
    folder, programs = tmp_path / "shop", None
    if WHEEL:
        installer, programs = Reader(tmp_path), folder / ".venv" / "bin"
        printed = installer.type(INSTALL.replace("path/to/jobshape", WHEEL))
        assert not installer.failed, printed
        assert (programs / "jobshape").exists()
    else:
        (folder / "schema" / "shared").mkdir(parents=True)
    # This reader can switch branches twice in a second, which Python's cache would not notice.
    return Reader(folder, programs, PYTHONDONTWRITEBYTECODE="1")


def queue_view(reader, log):
    """Install the extra that `serve` needs, serve the view on a free port, and read it."""
    if WHEEL:
        reader.type(f"pip install '{WHEEL}[http]'")
    with reader.running("jobshape serve --port 0", log):
        serving = eventually(lambda: re.search(r"http://(.*)/queue\n", log.read_text()), 300)
        with closing(HTTPConnection(serving[1])) as connection:
            connection.request("GET", "/queue")
            return connection.getresponse().read().decode()


def test_the_tutorial_prints_what_it_shows(reader, tmp_path):
    for command, shown in reader.follow(PAGE):
        if command.startswith("git switch main"):  # The optional part starts here.
            assert not (reader.folder / "jobshape.db").exists()
        if "Allow pounds" in command:  # The page says that the tests fail before this.
            assert "1 failed" in reader.type("pytest -q || true")
        if shown is not None:
            reader.check(command, shown)
        elif command != INSTALL:
            printed = reader.type(command)
            assert command not in reader.failed, printed
    assert re.search(r">\s*ada\s*<", queue_view(reader, tmp_path / "serve.log"))
    assert reader.type("git status --short").split() == ["??", "tasks.py"]
    assert not re.search(r"jobshape\.db|\.venv", reader.type("git ls-files"))
    assert reader.failed == ["jobshape diff"]


def test_only_the_optional_part_mentions_the_queue():
    required, _optional = PAGE.read_text(encoding="utf-8").split("Optional:")
    assert re.findall(r"(?i)\w*(?:queue|worker|handler)\w*", required) == []
