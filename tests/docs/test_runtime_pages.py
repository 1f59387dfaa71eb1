"""The examples in the pages on running jobs run as they are written."""

import pytest
from support.compilers import REPOSITORY
from support.pages import DOCS, blocks, run


@pytest.mark.parametrize("name", ["hooks", "pipelines", "running", "schedules", "testing"])
def test_a_pages_examples_run(name):
    examples = blocks(DOCS / f"{name}.md", "python")
    assert examples
    run("\n".join(examples), REPOSITORY)
