"""The tutorial works as it is written, and prints what it shows.

With JOBSHAPE_TEST_WHEEL, its first block runs too, and installs that wheel in a new environment.
"""

import os
import re
from contextlib import closing
from http.client import HTTPConnection

import pytest
from support.pages import DOCS, blocks
from support.reader import Reader, steady
from support.runs import eventually

PAGE = DOCS / "tutorial.md"
pytestmark = pytest.mark.slow


@pytest.fixture
def reader(tmp_path):
    """A reader who has done the first step, installing."""
    folder = tmp_path / "reports"
    if not (wheel := os.environ.get("JOBSHAPE_TEST_WHEEL")):
        (folder / "schema").mkdir(parents=True)
        return Reader(folder)
    [install] = blocks(PAGE, "sh")
    installer = Reader(tmp_path)
    printed = installer.type(install.replace("path/to/jobshape", wheel))
    assert not installer.failed, printed
    assert (folder / ".venv" / "bin" / "jobshape").exists()
    return Reader(folder, programs=folder / ".venv" / "bin")


def look_at_the_queue(reader, shown, log):
    """Serve the view on a free port, since the page's may be taken, and read it."""
    with reader.running("jobshape serve --port 0", log):
        serving = eventually(lambda: re.search(r"http://(.*)/queue\n", log.read_text()), 300)
        with closing(HTTPConnection(serving[1])) as connection:
            connection.request("GET", "/queue")
            view = connection.getresponse().read().decode()
    assert set(re.findall(r">\s*(ops|sales|support)\s*<", view)) == {"ops", "sales", "support"}
    assert steady(re.sub(r'.*"GET /queue.*\n', "", log.read_text())) == steady(shown)


def test_the_tutorial_prints_what_it_shows(reader, tmp_path):
    for command, shown in reader.follow(PAGE):
        if command == "jobshape serve":
            look_at_the_queue(reader, shown, tmp_path / "serve.log")
        elif shown is not None:
            reader.check(command, shown)
    assert reader.failed == [
        """jobshape enqueue send_report '{"team": "ops", "format": "doc"}'""",
        "jobshape diff",
    ]
    assert reader.type("git status --short") == ""
    assert not re.search(r"jobshape\.db|\.venv|\.pyc", reader.type("git ls-files"))
