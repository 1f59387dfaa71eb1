"""A change to a job's fields fails here until its snapshot is updated on purpose."""

import pytest
from jobshape_gen.testing import Generated, TextSnapshot

generated = Generated(__file__)


def test_generated_files_are_current():
    diff = generated.stale_diff()
    assert not diff, f"Run `jobshape generate`:\n{diff}"


@pytest.mark.parametrize("job", generated.job_names)
def test_vocabulary(job, snapshot):
    assert generated.vocabulary(job) == snapshot(extension_class=TextSnapshot)
