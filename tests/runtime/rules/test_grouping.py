"""Errors with one cause share a key, and a group's label is true of each of them."""

import errno
import os
import re
import subprocess
import urllib.error
from itertools import combinations

import httpx2
import pytest
from botocore.exceptions import ClientError
from hypothesis import given
from hypothesis import strategies as st
from jobshape._queue.rules import grouping
from jobshape._text import summary_of


def key(error, *values, job="a"):
    masked = grouping.without_values(error, values, {"source", "mode"})
    return grouping.error_key(grouping.kind_of(job, error), masked)


def from_httpx(status, value):
    request = httpx2.Request("GET", f"https://api.example.org/documents/{value}")
    with pytest.raises(httpx2.HTTPStatusError) as raised:
        httpx2.Response(status, request=request).raise_for_status()
    return summary_of(raised.value)


def from_boto(code, value):
    response = {"Error": {"Code": code, "Message": f"Cannot read {value}"}}
    return summary_of(ClientError(response, "GetObject"))


def from_the_system(number, value):
    return summary_of(OSError(number, os.strerror(number), f"/srv/{value}.pdf"))


def from_a_process(status, value):
    return summary_of(subprocess.CalledProcessError(status, ["convert", value]))


def from_urllib(status, value):
    with urllib.error.HTTPError(value, status, "", {}, None) as error:
        return summary_of(error)


def text(template):
    return lambda code, value: template.replace("CODE", str(code)).replace("VALUE", value)


# How each error is made from a code and a value of the run's input, and codes that must stay apart.
CODED = [
    (from_httpx, (503, 502, 401, 404)),
    (from_boto, ("403", "404", "AccessDenied", "SlowDown")),
    (from_the_system, (errno.ENOENT, errno.ENOSPC, errno.EIO)),
    (from_a_process, (1, 2, 137, -9, -15)),
    (from_urllib, (503, 401)),
    *(
        (text(template), (503, 401))
        for template in (
            "HTTP CODE",
            "RuntimeError: HTTP CODE for VALUE",
            "RuntimeError: CODE",
            "HTTP/1.1 CODE from the source VALUE",
            "VALUE: upstream returned CODE after 3 tries",
            "the API responded with CODE",
            "fetching VALUE failed (CODE)",
            "unexpected status CODE",
            "RuntimeError: GET /v1/VALUE -> CODE",
            "RuntimeError: the request failed: CODE",
            "RuntimeError: [CODE] about VALUE",
            "bad response CODE",
            "the server responded CODE",
            "ApiError: status_code=CODE, body: b'VALUE'",
            "got <Response [CODE]>",
            "requests.exceptions.HTTPError: CODE Server Error: None for url: https://a.org/VALUE",
            "RetryError: url: /VALUE (Caused by ResponseError('too many CODE error responses'))",
            "aiohttp.client_exceptions.ClientResponseError: CODE, message='', url='http://a/VALUE'",
            'googleapiclient.errors.HttpError: <HttpError CODE when requesting VALUE returned "">',
            "google.api_core.exceptions.GoogleAPICallError: CODE GET https://a.org/b/VALUE",
            "openai.APIStatusError: Error code: CODE - {'error': {'message': 'about VALUE'}}",
            'the reply was {"status": CODE, "detail": "VALUE"}',
        )
    ),
    (
        text(
            "requests.exceptions.ConnectionError: HTTPSConnectionPool(host='a.org', port=443): Max "
            "retries exceeded with url: /VALUE (Caused by NewConnectionError('<urllib3.connection."
            "HTTPSConnection object at 0x7f3a>: Failed to connect: [Errno CODE]'))"
        ),
        (111, 113, -2),
    ),
    (text("redis.exceptions.ConnectionError: Error CODE connecting to cache:6379."), (111, 110)),
    (text("OSError: [WinError CODE] 'VALUE'"), (5, 32)),
    (text("ffmpeg exited with code CODE on VALUE"), (1, 137)),
    (text("VALUE: exit code CODE"), (1, 2, "0xC0000005")),
    (text("rsync failed with rc=CODE"), (12, 23)),
    (text('RuntimeError: {"message": "CODE for VALUE"}'), ("Bad credentials", "Over the limit")),
    (text("""b'{"error_description":"CODE"}' from VALUE"""), ("Token expired", "No such client")),
    (text("ModuleNotFoundError: No module named 'CODE'"), ("boto3", "psycopg2")),
    (text("TypeError: 'CODE' object is not iterable"), ("NoneType", "int")),
    (text("killed by signal CODE"), (9, 11)),
    (text("could not save VALUE (SQLSTATE CODE)"), ("23505", "40001", "40P01")),
    (text('pymysql.err.OperationalError: (CODE, "about VALUE")'), (1205, 1213, 2006)),
    (text("pyodbc.Error: ('CODE', '[Driver] VALUE')"), ("42S02", "08001", "HYT00")),
    (text("oracledb.DatabaseError: ORA-CODE: VALUE"), ("00942", "01017")),
    (text("smtplib.SMTPDataError: (CODE, b'VALUE')"), (550, 451)),
    (text('refused: {"error": "CODE", "id": "VALUE"}'), ("invalid_grant", "rate_limited")),
    (text("KeyError: 'CODE'"), ("title", "author")),
    (text("AttributeError: 'NoneType' object has no attribute 'CODE'"), ("get", "items")),
    (
        text(
            'psycopg.errors.UniqueViolation: duplicate key value violates unique constraint "CODE"'
            "\nDETAIL:  Key (slug)=(VALUE) already exists."
        ),
        ("pages_slug_key", "drafts_slug_key"),
    ),
    (text('psycopg.errors.UndefinedTable: relation "CODE" does not exist'), ("pages", "drafts")),
    (text("CODEError: refused"), ("S3", "EC2")),
    (text("OSError: disk CODE"), ("full", "missing")),
    (text("can't CODE VALUE, so won't go on"), ("read", "write")),
]
VALUES = ["billing-policy", "acme", "doc-17", "refund_rules", "Überblick"]


@pytest.mark.parametrize(("make", "codes"), CODED, ids=[make(c[0], "x")[:60] for make, c in CODED])
def test_a_code_tells_groups_apart_and_a_value_of_the_input_does_not(make, codes):
    groups = [{key(make(code, each), each) for each in VALUES} for code in codes]
    assert [len(each) for each in groups] == [1] * len(codes)
    assert all(one != other for one, other in combinations(groups, 2))


@pytest.mark.parametrize(
    ("template", "values"),
    [
        ("TimeoutError: after {}", ["2 s", "31.25 s", "503 ms", "1 second", "1 day, 0:00:01"]),
        ("ValueError: could not convert string to float: {}", ["'abc'", '"it\'s"']),
        ("KeyError: {}", ["17", "404", "503", "'doc-17'"]),
        ("no {}", ["6f1c2a9e-3b7d-4c58-9a10-52e4d8b7c3f1", "abcdefab-0000-4c58-9a10-52e4d8b7c3f1"]),
        ("refused by {}", ["10.0.0.1:443", "192.168.10.200:80"]),
        ("can't mail {}, so can't go on", ["ann@example.org", "b.c@example.com"]),
        ("rows [{}] are bad", ["1", "2, 3", "404, 503"]),
        ("locked until {}", ["2027-01-01T10:00:00+00:00", "2027-03-01 11:30:00.5Z"]),
        ("retry after {} GMT", ["Mon, 04 Jan 2027 10:00:00", "Tue, 02 Feb 2027 09:05:03"]),
        ("Request {}: declined", ["req_a81KdPq0ZxW3Lm", "req_aHqKdPqRZxWbLm"]),
        ("throttled (RequestId: {})", ["QWHD+AKZ/RUPA=", "9XK2"]),
        ("could not open {}", ["/tmp/tmpabcdwxyz/page.pdf", "/tmp/tmp1b_dw9yz/page.pdf"]),
        ("no answer from https://a.org/{}", ["x/first", "y/second?page=3"]),
        ("ValueError: {} rows are bad", ["17", "404", "503"]),
        ("got {} rows, not one", ["17", "404", "503"]),
        ("line {}: no title", ["17", "404", "503"]),
        ("no such postal code {}", ["94110", "10115"]),
        ("refused: {'message': 'no order {} here'}", ["17", "a81f", "ann@example.org"]),
        ("{}: not found", ["doc12", "doc13"]),
        ("Process {} waits for ShareLock on transaction {}", ["503", "18822"]),
    ],
)
def test_ids_times_and_durations_do_not_tell_groups_apart(template, values):
    errors = [template.replace("{}", each) for each in values]
    assert len({key(each) for each in errors}) == 1
    assert key(errors[0]) != key(errors[0], job="b")


@pytest.mark.parametrize(
    ("template", "values"),
    [
        ("KeyError: '{}'", ["title", "billing-policy", "name"]),
        ("LookupError: {}", ["acme", "Jane Doe", "a"]),
        ("{}: no such tenant", ["acme", "Globex", "example.org"]),
        ("no glossary for {}", ["de", "it", "no", "pt-BR"]),
        ("there is no source {} in a list", ["a", "b", "list-of-things"]),
        ("cannot write report_{}.csv", ["acme", "globex"]),
    ],
)
def test_a_short_or_common_value_counts_where_it_stands_as_a_value(template, values):
    assert len({key(template.format(each), each) for each in values}) == 1


@pytest.mark.parametrize(
    "error",
    [
        "OSError: disk full",
        "ValueError: can't use a string as a number",
        "json.decoder.JSONDecodeError: no response from https://example.org",
        "PermissionError: a read-only file system",
        "HTTP 503",
    ],
)
def test_an_input_that_shares_a_word_with_an_error_by_chance_stays_in_its_group(error):
    for value in ("a", "t", "e", "no", "full", "json", "only", "https", "503", " ", ":", "", "isk"):
        assert key(error, value) == key(error), value


@pytest.mark.parametrize(
    ("errors", "label"),
    [
        (["HTTP 503"], "HTTP 503"),
        (["HTTP 503 after 2.5 s", "HTTP 503 after 2.75 s"], "HTTP 503 after … s"),
        (["no billing-policy", "no billing-rules", "no Jane Doe"], "no …"),
        (["'a' took 5", "'b' took 5", "'c' took 50"], "'…' took …"),
        (["try 1 of 3", "try 2 of 3", "try 3 of 3 again"], "try … of 3…"),
    ],
)
def test_a_label_has_only_what_the_errors_share(errors, label):
    assert grouping.shared_text(errors) == label


@given(st.sets(st.text("ab1 .'…", max_size=12), min_size=1, max_size=6))
def test_a_label_is_true_of_every_error(errors):
    pattern = ".*".join(map(re.escape, grouping.shared_text(errors).split("…")))
    assert all(re.fullmatch(pattern, each) for each in errors)
