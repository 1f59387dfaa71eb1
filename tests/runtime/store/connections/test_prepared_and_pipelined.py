"""A worker's prepared statements and pipelined writes survive migrations and lost connections."""

from datetime import UTC, date, datetime
from uuid import UUID

import pytest
import sqlalchemy as sa
from jobshape import is_outage
from jobshape._rules.lifecycle import Outcome
from jobshape._store import Demand
from jobshape._store.connections import deadlines
from support.connections import Opener, scalar
from support.counting import check_counts
from support.databases import run_script
from support.projects import closed
from support.runs import Hand, kinds, reap
from support.servers import Proxy

pytestmark = pytest.mark.external
ONCE = ["queued", "started", "delivered"]
ENOUGH_TO_PREPARE = 6

# A sequence is not rolled back, so this trigger acts only once.
_TRIGGER = """
    CREATE SEQUENCE calls;
    CREATE FUNCTION act_once() RETURNS trigger LANGUAGE plpgsql AS
    $$ BEGIN IF nextval('calls') = 1 THEN {action}; END IF; RETURN NEW; END $$;
    CREATE TRIGGER act_once BEFORE INSERT ON jobshape_events
    FOR EACH ROW WHEN (NEW.kind = '{kind}') EXECUTE FUNCTION act_once()"""


@pytest.fixture
def opener():
    with Opener() as made:
        yield made


@pytest.fixture
def server(url_of):
    return sa.make_url(url_of("postgresql"))


def deliver_and_claim(hand, prepare=None):
    """Deliver the held runs and start one more, in one exchange. Return the new claim."""
    outcomes = dict.fromkeys(hand.held, Outcome("delivered"))
    [claim] = hand.exchange(Demand(1, prepare=prepare), outcomes).claims
    return claim


def count_prepared(app, text):
    query = f"SELECT count(*) FROM pg_prepared_statements WHERE strpos(statement, '{text}') > 0"
    return scalar(app.engine, query)


@pytest.mark.parametrize("change", ["migration", "column type"])
def test_a_worker_with_prepared_statements_goes_on_after_its_table_is_widened(
    project, opener, server, change
):
    old = project.release(closed({"size": {"type": "integer", "minimum": 0, "maximum": 9}}))
    app, other = opener.app(server), opener.app(server)
    app.enqueue_many(old, [{"size": size} for size in range(10)])
    hand = Hand(app, jobs=[old])
    sizes = [deliver_and_claim(hand).row["size"] for _ in range(ENOUGH_TO_PREPARE)]
    assert count_prepared(app, 'FROM "job_v1"') == 1

    if change == "migration":
        wider = {"size": {"type": "integer", "minimum": 0, "maximum": 99}, "note": {}}
        assert other.migrate(project.release(closed(wider))).statements
    else:
        run_script(other.engine, "ALTER TABLE job_v1 ALTER COLUMN size TYPE numeric")
    sizes += [deliver_and_claim(hand).row["size"] for _ in range(10 - ENOUGH_TO_PREPARE)]
    hand.finish()
    assert sizes == list(range(10))
    assert app.counts()["delivered"] == 10


@pytest.mark.parametrize("kind", ["delivered", "started"])
@pytest.mark.parametrize(
    "action",
    [
        "PERFORM pg_terminate_backend(pg_backend_pid()), pg_sleep(10)",
        "RAISE EXCEPTION USING ERRCODE = 'deadlock_detected'",
    ],
    ids=["lost connection", "deadlock"],
)
def test_an_exchange_that_fails_inside_the_pipeline_is_stored_once(opener, server, kind, action):
    app, prepared = opener.app(server), []
    hand, first, second = Hand(app), reap(app), reap(app)
    deliver_and_claim(hand)
    # With this pause, the failure comes after both writes have been sent.
    run_script(app.engine, _TRIGGER.format(kind=kind, action=f"PERFORM pg_sleep(0.1); {action}"))
    assert deliver_and_claim(hand, prepared.extend).run.handle == second
    hand.finish()
    assert prepared  # Only a pipeline calls this.
    assert scalar(app.engine, "SELECT last_value FROM calls") > 1
    assert kinds(app, first) == kinds(app, second) == ONCE
    check_counts(app)


def test_a_full_disk_inside_the_pipeline_is_an_outage(opener, server):
    app = opener.app(server)
    hand, first, second = Hand(app), reap(app), reap(app)
    deliver_and_claim(hand)
    action = "PERFORM pg_sleep(0.1); RAISE EXCEPTION USING ERRCODE = 'disk_full'"
    run_script(app.engine, _TRIGGER.format(kind="delivered", action=action))
    with pytest.raises(sa.exc.DBAPIError) as raised:
        deliver_and_claim(hand)
    assert is_outage(raised.value)
    assert (kinds(app, first), kinds(app, second)) == (ONCE[:2], ONCE[:1])
    assert deliver_and_claim(hand).run.handle == second


def test_a_connection_that_goes_silent_inside_the_pipeline_is_replaced(opener, server, monkeypatch):
    def silence_once(claims):
        prepared.extend(claims)
        if len(prepared) == 1:
            proxy.silence()

    monkeypatch.setattr(deadlines, "SILENT_SECONDS", 0.3)
    proxy, prepared = opener.enter_context(Proxy(server)), []
    app = opener.app(proxy.url)
    hand, first, second = Hand(app), reap(app), reap(app)
    deliver_and_claim(hand)
    assert deliver_and_claim(hand, silence_once).run.handle == second
    hand.finish()
    assert len(prepared) == 2
    assert kinds(app, first) == kinds(app, second) == ONCE
    check_counts(app)


# Within each list, some values are equal in Python, or look like PostgreSQL's arrays or NULL.
VALUES = [
    ({"type": "string"}, ["{a,b}", "NULL", '["\\"]', ""]),
    ({"type": "number"}, [0.0, -0.0, 1e300, 5e-324]),
    ({"type": "integer"}, [0, 1, -(2**63), 2**63 - 1]),
    ({"type": "integer", "maximum": 10**40}, [0, 1, 10**30, 10**30 + 1]),
    ({"type": "boolean"}, [True, True, False, True]),
    ({"type": "string", "format": "date"}, [date(year, 1, 1) for year in (1, 2000, 2000, 9999)]),
    ({"type": "string", "format": "date-time"}, [datetime(2000, 1, 1, 0, 0, 0, 1, UTC)] * 4),
    ({"type": "string", "format": "uuid"}, [UUID(int=number) for number in range(4)]),
    ({}, [1, 1.0, True, "1"]),
    ({}, ["a\0", [["a"], []], [], {"a": None}]),
]


def test_a_job_with_a_thousand_properties_keeps_every_value(project, open_app):
    columns = {f"p{number}": VALUES[number % len(VALUES)] for number in range(1000)}
    job = project.release(closed({name: schema for name, (schema, _) in columns.items()}))
    inputs = [{name: values[row] for name, (_, values) in columns.items()} for row in range(4)]
    app, seen = open_app(), {}
    app.handler(job)(lambda given, ctx: seen.update({ctx.handle: repr(given)}))
    expected = {}
    for batch in (inputs, inputs[:2], [inputs[3]] * 2, [{}, inputs[1]], [{}, {}], inputs[2:3]):
        for given, [enqueued] in zip(batch, app.enqueue_many(job, batch), strict=True):
            expected[enqueued.handle] = repr(job.model.model_validate(given))
    app.work(until_idle=True)
    assert [handle for handle in expected if seen.get(handle) != expected[handle]] == []
