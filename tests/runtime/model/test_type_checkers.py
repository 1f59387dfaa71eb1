"""mypy and pyright agree about what may be done with a model."""

import pytest
from support import compilers

USE = """
from typing import assert_type

from generated.harvest.models import HarvestInput


class Loud(HarvestInput):
    def shout(self) -> str:
        return self.source.upper()


job = HarvestInput(source="permits")
assert_type(job.limit, int)
assert_type(Loud(source="permits").with_defaults(), Loud)
seen = {job, Loud(source="permits")}
job.source = "other"  # wrong
Loud(source="permits").limit = 1  # wrong
print(job.sorce)  # wrong
HarvestInput()  # wrong
HarvestInput(source=1)  # wrong
"""


@pytest.mark.parametrize("checker", [compilers.mypy, compilers.pyright])
def test_assignments_and_wrong_fields_are_the_only_errors(project, checker):
    output = checker(compilers.REPOSITORY, project.write("use.py", USE))
    wrong = {n for n, line in enumerate(USE.split("\n"), 1) if line.endswith("# wrong")}
    assert {int(line.split(":")[1]) for line in output.splitlines()} == wrong, output
