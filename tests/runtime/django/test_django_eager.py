"""The fixture, the eager mode and faked clocks work on a Django test's own connection."""

import pytest


@pytest.mark.slow
def test_the_projects_eager_and_frozen_tests_pass(site):
    arguments = "-m", "pytest", "-q", "--ds", "shop.settings", "shop/eager_checks.py"
    assert "9 passed" in site.python(*arguments)
    assert site.tables() == []
    assert not (site.root / "never.db").exists()
