"""A real Cassandra node, and Apps that archive to it."""

import os
import uuid
from contextlib import ExitStack

import pytest
from jobshape import App
from jobshape.cassandra import archive
from support.cassandra_archive import connect, create_keyspace, register_handlers
from support.cassandra_node import running_node
from support.databases import empty_postgres


@pytest.fixture
def node():
    """A node for one test to kill, which leaves the other tests' node alone."""
    with running_node() as running:
        yield running


@pytest.fixture(scope="session")
def address():
    if given := os.environ.get("JOBSHAPE_TEST_CASSANDRA"):
        yield given
    else:
        with running_node() as running:
            yield f"127.0.0.1:{running.port}"


@pytest.fixture(scope="session")
def session(address):
    made = connect(address)
    yield made
    made.cluster.shutdown()


@pytest.fixture(scope="session")
def keyspace(session):
    name = create_keyspace(session)
    yield name
    session.execute(f'DROP KEYSPACE "{name}"', timeout=60)


@pytest.fixture
def scope():
    """Tests share the keyspace, since tables are slow to create, and keep apart by scope."""
    return f"équipe '{uuid.uuid4().hex}"


@pytest.fixture(params=["sqlite", "postgresql"])
def url(request, tmp_path):
    if request.param == "sqlite":
        yield f"sqlite:///{tmp_path}/jobs.db"
    else:
        with empty_postgres(request.getfixturevalue("postgres")) as engine:
            yield engine.url.render_as_string(hide_password=False)


@pytest.fixture
def open_app(session, keyspace):
    def opened(url="memory://", *, attach=True, **options):
        app = register_handlers(App(url))
        stack.callback(app.close)
        if attach:
            archive(app, session, keyspace=keyspace, **options)
        return app

    with ExitStack() as stack:
        yield opened
