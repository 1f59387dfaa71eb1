"""Errors with one cause share a key."""

import pytest
from jobshape._queue.rules.grouping import error_key


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("TimeoutError: after 2 s", "TimeoutError: after 31.25 s"),
        ("KeyError: 'title'", 'KeyError: "it\'s"'),
        ("no 6f1c2a9e-3b7d-4c58-9a10-52e4d8b7c3f1", "no abcdefab-0000-4c58-9a10-52e4d8b7c3f1"),
        ("refused by 10.0.0.1:443", "refused by 192.168.10.200:80"),
        (
            "can't mail ann@example.org, so can't go on",
            "can't mail b.c@example.com, so can't go on",
        ),
        ("rows [1] at 2027-01-01T10:00:00+00:00", "rows [2, 3] at 2027-03-01T11:30:00.5Z"),
    ],
)
def test_errors_that_differ_only_in_values_share_a_key(one, other):
    assert error_key("a", one) == error_key("a", other) != error_key("b", one)


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("S3Error: refused", "EC2Error: refused"),
        ("OSError: disk full", "OSError: disk missing"),
        ("can't read, so won't go on", "can't write, so won't go on"),
    ],
)
def test_errors_with_other_words_have_other_keys(one, other):
    assert error_key("a", one) != error_key("a", other)
