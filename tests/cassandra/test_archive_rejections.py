"""What Cassandra refuses for good: an expiry after 2038, a wrong password, a missing permission."""

from contextlib import closing, suppress
from datetime import UTC, datetime, timedelta

import pytest
from cassandra.auth import PlainTextAuthProvider
from cassandra.cluster import NoHostAvailable
from fastapi import FastAPI
from fastapi.testclient import TestClient
from jobshape import App, ArchiveRefused, ArchiveUnavailable, is_outage
from jobshape.cassandra import archive
from jobshape.http import mount
from jobshape.testing import advance_clock
from support.cassandra_archive import connect, create_keyspace, prune, register_handlers
from support.cassandra_node import running_node
from support.processes import processes
from support.runs import ask, eventually

TEN_YEARS = timedelta(days=3650)
MISSING = "0" * 32


def sign_in(address, role, password=None):
    return connect(address, auth_provider=PlainTextAuthProvider(role, password or role))


@pytest.fixture(scope="module")
def guarded():
    """The address of a node that checks passwords and permissions, and has left 2038 behind."""
    with running_node(
        authenticator="PasswordAuthenticator",
        authorizer="CassandraAuthorizer",
        permissions_validity="0ms",
        credentials_validity="0ms",
        storage_compatibility_mode="NONE",
    ) as node:
        yield f"127.0.0.1:{node.port}"


@pytest.fixture(scope="module")
def admin(guarded):
    def signed_in():
        with suppress(NoHostAvailable):  # A new node takes a moment to create this role.
            return sign_in(guarded, "cassandra")

    made = eventually(signed_in, 120)
    yield made
    made.cluster.shutdown()


@pytest.fixture(scope="module")
def guarded_keyspace(admin):
    with closing(App("memory://")) as app:
        archive(app, admin, keyspace=(name := create_keyspace(admin)))
    return name


def archive_for_ten_years(session, keyspace, scope, enqueued_in):
    """Archive a run of that year, check that it reads whole, and return the TTL of its row."""
    with closing(register_handlers(App("memory://"))) as app:
        records = archive(app, session, keyspace=keyspace, ttl=TEN_YEARS)
        advance_clock(app, datetime(enqueued_in, 6, 1, tzinfo=UTC) - datetime.now(UTC))
        handle = ask(app, "de", "fr", scope=scope)
        app.work(until_idle=True)
        before = app.get(handle, scope=scope)
        assert prune(app).runs == 1 and app.get(handle, scope=scope) == before
        assert [each.handle for each in records.runs(scope=scope)] == [handle]
    query = (
        f'SELECT TTL(ended) AS s FROM "{keyspace}".jobshape_runs WHERE scope = %s AND handle = %s'
    )
    return session.execute(query, [f"/{scope}", handle]).one()["s"]


def test_a_record_that_cannot_expire_after_2038_is_kept(session, keyspace, scope, caplog):
    assert archive_for_ten_years(session, keyspace, scope, 2028) is None
    assert caplog.text.count("storage_compatibility_mode") == 1


@pytest.mark.parametrize(("server", "year"), [("default", 2027), ("upgraded", 2028)])
def test_a_record_expires_on_time_where_it_can(request, scope, server, year, caplog):
    names = ("session", "keyspace") if server == "default" else ("admin", "guarded_keyspace")
    seconds = archive_for_ten_years(*map(request.getfixturevalue, names), scope, year)
    expiry = datetime.now(UTC) + timedelta(seconds=seconds)
    assert abs(expiry - TEN_YEARS - datetime(year, 6, 1, tzinfo=UTC)) < timedelta(hours=1)
    assert "storage_compatibility_mode" not in caplog.text


def test_a_missing_permission_is_no_outage_and_loses_nothing(
    guarded, admin, guarded_keyspace, tmp_path, caplog, request
):
    admin.execute("CREATE ROLE jobs WITH PASSWORD = 'jobs' AND LOGIN = true")
    session = sign_in(guarded, "jobs")
    request.addfinalizer(session.cluster.shutdown)
    with closing(register_handlers(App(f"sqlite:///{tmp_path}/jobs.db"))) as app:
        archive(app, session, keyspace=guarded_keyspace)
        handle = ask(app, "de")
        app.work(until_idle=True)
        assert "no MODIFY permission" in caplog.text and "unreachable" not in caplog.text
        assert prune(app).runs == 0

        with pytest.raises(ArchiveRefused, match="no SELECT permission") as raised:
            app.get(MISSING)
        assert not is_outage(raised.value)
        mount(api := FastAPI(), app, authorize=lambda request: "")
        response = TestClient(api, raise_server_exceptions=False).get(f"/runs/{MISSING}")
        assert response.status_code == 500 and "permission" not in response.text

        for permission in ("SELECT", "MODIFY"):
            admin.execute(f'GRANT {permission} ON KEYSPACE "{guarded_keyspace}" TO jobs')
        app.work(until_idle=True)
        assert prune(app).runs == 1 and app.get(handle).status == "delivered"


def test_a_wrong_password_is_no_outage(guarded, guarded_keyspace):
    with closing(App("memory://")) as app:
        archive(app, lambda: sign_in(guarded, "cassandra", "wrong"), keyspace=guarded_keyspace)
        with pytest.raises(ArchiveRefused, match="password are incorrect"):
            app.get(MISSING)


def test_connecting_to_a_missing_keyspace_is_no_outage(session):
    with closing(App("memory://")) as app:
        archive(app, lambda: session.cluster.connect("missing"), keyspace="missing")
        with pytest.raises(ArchiveRefused, match="keyspace 'missing'"):
            app.get(MISSING)


TASKS = """
from jobshape import App
from jobshape.cassandra import archive
from support.cassandra_archive import connect

app = App()
archive(app, lambda: connect({!r}), keyspace="jobs")
"""


def test_show_prints_a_rejection(guarded, tmp_path):
    (tmp_path / "tasks.py").write_text(TASKS.format(guarded))
    with processes(tmp_path, "memory://") as group:
        code = group.start("show", "jobshape", "show", MISSING, "--app", "tasks:app").wait(120)
    printed = " ".join(group.lines("show*"))
    assert code == 1 and "requires authentication" in printed
    assert "unreachable" not in printed and "Traceback" not in printed


def test_a_password_that_cannot_be_checked_is_an_outage(guarded, admin, guarded_keyspace):
    """This leaves the node without a quorum for its roles, so it comes last."""
    replication = "{'class': 'SimpleStrategy', 'replication_factor': 3}"
    admin.execute(f"ALTER KEYSPACE system_auth WITH replication = {replication}")
    with closing(App("memory://")) as app:
        archive(app, lambda: sign_in(guarded, "cassandra"), keyspace=guarded_keyspace)
        with pytest.raises(ArchiveUnavailable, match="Unable to perform"):
            app.get(MISSING)
