"""mypy and pyright agree about what may be done with a model."""

import pytest
from support import compilers

USE = """
from typing import Any, assert_type

from jobshape import Job

from generated.harvest.models import HarvestInput
from generated.jobs import harvest, scan_page
from generated.scan_page.models import ScanPageInput, ScanPageResult


class Loud(HarvestInput):
    def shout(self) -> str:
        return self.source.upper()


job = HarvestInput(source="permits")
assert_type(job.limit, int)
assert_type(Loud(source="permits").with_defaults(), Loud)
seen = {job, Loud(source="permits")}
assert scan_page.result and harvest.result
assert_type(scan_page.result.validate({}), ScanPageResult)
assert_type(harvest.result.validate({}), Any)
with_any_result: Job[ScanPageInput, None] = scan_page
with_its_result: Job[ScanPageInput, None, ScanPageResult] = scan_page
with_another: Job[ScanPageInput, None, str] = scan_page  # wrong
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
