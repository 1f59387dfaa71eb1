"""What to do when a test needs a program that is not installed."""

import os

import pytest


def unavailable(reason):
    """CI must have everything, or a broken install would pass as a run of skips."""
    if os.environ.get("CI") == "true":
        pytest.fail(reason, pytrace=False)
    pytest.skip(reason)
