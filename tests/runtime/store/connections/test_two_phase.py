"""A run can be enqueued in a transaction that commits in two phases."""

import pytest
from sqlalchemy.orm import Session
from support.connections import Opener, scalar
from support.runs import ask, reap, working

from generated.jobs import harvest


@pytest.fixture
def app(url_of):
    with Opener() as opener:
        made = opener.app(url_of("postgresql"))
        if scalar(made.engine, "SHOW max_prepared_transactions") == "0":
            pytest.skip("the server in JOBSHAPE_TEST_POSTGRES allows no prepared transactions")
        yield made


def test_a_two_phase_session_commits_its_runs_and_a_worker_finds_them(app):
    app.handler(harvest)(lambda job, ctx: None)
    reap(app)
    with working(app), Session(app.engine, twophase=True) as session:
        first = reap(app, connection=session, idempotency_key="k")
        with session.begin_nested():
            second = reap(app, connection=session, after=first)
        assert ask(app, "de", connection=session) == ask(app, "fr", connection=session)
        session.commit()
        assert app.wait(second, 60).status == "delivered"


@pytest.mark.parametrize(("ending", "runs"), [("commit", 1), ("rollback", 0)])
def test_a_prepared_run_is_stored_only_by_the_second_phase(app, ending, runs):
    app.migrate(harvest)
    with app.engine.connect() as connection:
        transaction = connection.begin_twophase()
        reap(app, connection=connection)
        transaction.prepare()
        stored_before = app.counts()["pending"]
        getattr(transaction, ending)()
    assert (stored_before, app.counts()["pending"]) == (0, runs)
