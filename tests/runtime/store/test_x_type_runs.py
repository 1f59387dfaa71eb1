"""Runs whose inputs have decimals, durations and times of day."""

import json
import pickle
from datetime import time, timedelta
from decimal import Decimal

import pytest
import sqlalchemy as sa
from jobshape import IdempotencyConflict
from jobshape._features.archive.encoding import encode
from jobshape._features.ledger.fingerprints import wire_form
from jobshape.model._builder import restore
from support.alembic_projects import Alembic
from support.projects import closed
from support.x_types import DECIMAL, TIME, TIMEDELTA, decimal

FIELDS = {"amount": DECIMAL, "wait": TIMEDELTA, "at": TIME}
DEFAULTS = {"amount": "-0.50", "wait": "-P1DT1.5S", "at": "09:30:00"}
WITH_DEFAULTS = {name: each | {"default": DEFAULTS[name]} for name, each in FIELDS.items()}
INPUTS = [
    {"amount": "1.50", "wait": "PT90M", "at": "09:30"},
    {"amount": "12345678901234567890.12", "wait": "-PT1.5S", "at": "23:59:59.999999"},
    {"amount": "-0.00000001", "wait": "P1Y35D", "at": "00:30:00+01:00"},
    {"amount": "9E+999", "wait": "-P2739726Y9D", "at": "00:00:00"},
    {},
]


def dumped(model):
    return model.model_dump(mode="json")


def test_a_handler_gets_each_input_as_it_was_given(app, job_of):
    job, seen = job_of(closed(FIELDS), index=[list(FIELDS)]), []
    app.handler(job)(lambda given, ctx: seen.append(dumped(given)))
    app.enqueue_many(job, INPUTS)
    for each in INPUTS:
        app.enqueue(job, each)
    app.work(until_idle=True)
    assert sorted(seen, key=json.dumps) == sorted(INPUTS * 2, key=json.dumps)


@pytest.mark.parametrize("style", ["sql_standard", "iso_8601", "postgres_verbose"])
def test_postgresql_s_interval_style_changes_nothing(project, url_of, style):
    job = project.release(closed(FIELDS))
    engine = sa.create_engine(url_of("postgresql"), poolclass=sa.NullPool)
    table, waits = job.storage.table, [timedelta(days=-1, seconds=5), timedelta(days=-2.5)]
    with engine.begin() as connection:
        connection.exec_driver_sql(f"SET IntervalStyle = {style}")
        table.create(connection)
        connection.execute(table.insert(), [{"_handle": str(each), "wait": each} for each in waits])
        assert set(connection.scalars(sa.select(table.c.wait))) == set(waits)


def test_text_and_expressions_filter_by_value(app, job_of):
    job = job_of(closed(FIELDS))
    handles = [run.handle for [run] in app.enqueue_many(job, INPUTS)]
    column = job.storage.table.c

    def found(where):
        return sorted(handles.index(run.handle) for run in app.runs(job=job, where=where))

    assert found({"amount": "1.5"}) == found({"wait": "PT1H30M"}) == found({"at": "09:30Z"}) == [0]
    assert found({"amount": ["12345678901234567890.13", "-1e-8"]}) == [2]
    assert found({"wait": "P400D", "at": "23:30"}) == [2]
    assert found(column.amount > Decimal("12345678901234567890.11")) == [1, 3]
    assert found(column.amount.between(-1, 2)) == [0, 2]
    assert found(column.wait < timedelta(0)) == [1, 3]
    assert found(column.at >= time(23)) == [1, 2]
    many = range(600)  # So long a list is sent as one parameter.
    assert found({"amount": [f"{n}.500" for n in many]}) == [0]
    assert found({"wait": [f"-PT{n}.5S" for n in many]}) == [1]
    assert found({"at": [f"{n // 60:02}:{n % 60:02}" for n in many]}) == [0, 3]
    for wrong in ("x", "NaN", f"0.{'1' * 20_000}"):
        with pytest.raises(ValueError, match="amount is a decimal column"):
            found({"amount": wrong})


def test_sqlite_uses_the_index_of_a_decimal(memory, job_of):
    job = job_of(closed(FIELDS), index=[["amount"]])
    memory.enqueue(job, INPUTS[0])
    amount = job.storage.table.c.amount
    query = sa.select(amount).where(amount > 1).order_by(amount)
    sql = query.compile(memory.engine, compile_kwargs={"literal_binds": True})
    with memory.engine.connect() as connection:
        [step] = connection.exec_driver_sql(f"EXPLAIN QUERY PLAN {sql}")
    assert step.detail.startswith("SEARCH")


def test_python_values_and_their_text_are_the_same_input(app, job_of):
    job = job_of(closed(FIELDS), coalesce="waiting")
    text = {"amount": "1.50", "wait": "PT1H5S", "at": "09:30:00"}
    values = {"amount": Decimal("1.50"), "wait": timedelta(seconds=3605), "at": time(9, 30)}
    handles = [
        app.enqueue(job, each)[0].handle
        for each in (text, values, job.model(**values), text | {"amount": "1.5"})
    ]
    assert [each == handles[0] for each in handles] == [True, True, True, False]

    [first], [again] = (app.enqueue(job, each, idempotency_key="k") for each in (text, values))
    assert first.handle == again.handle
    long = "12345678901234567890.1"
    app.enqueue(job, {"amount": f"{long}2"}, idempotency_key="long")
    with pytest.raises(IdempotencyConflict):
        app.enqueue(job, {"amount": Decimal(f"{long}3")}, idempotency_key="long")


@pytest.mark.parametrize("tool", ["migrate", "alembic"])
def test_columns_are_added_and_limits_widened_in_place(project, url, open_app, tool):
    def migrated(job):
        app = open_app(create_tables=False)
        if tool == "migrate":
            app.migrate(job)
        else:
            alembic.given["app"] = app
            alembic.revision()
            alembic.upgrade()
            alembic.check()
        assert open_app().migrate(job).statements == ()
        return app

    alembic = Alembic(project, url)
    first = project.release(closed({"fee": decimal(digits=4, places=2)}))
    [old] = migrated(first).enqueue(first, {"fee": "10.00"})
    fields = {"fee": decimal(digits=6, places=3), **WITH_DEFAULTS}
    job = project.release(closed(fields), index=[["amount", "wait"]])
    app = migrated(job)
    app.enqueue(job, {"fee": "100.125", "amount": "1"})
    assert dumped(app.get(old.handle).input) == {"fee": "10.00", **DEFAULTS}
    where = {"fee": "10", "amount": "-0.5", "wait": "-PT24H1.5S", "at": "09:30"}
    assert [run.handle for run in app.runs(job=job, where=where)] == [old.handle]


@pytest.mark.parametrize("way", ["create_all", "autogenerate"])
def test_the_table_can_be_copied_into_a_team_s_metadata(project, url, way):
    storage = project.release(closed(WITH_DEFAULTS), index=[["amount"]]).storage
    table = storage.table.to_metadata(metadata := sa.MetaData())
    alembic = Alembic(project, url, metadata=metadata, compare_server_default=True)
    engine = sa.create_engine(url, poolclass=sa.NullPool)
    if way == "create_all":
        pickle.loads(pickle.dumps(metadata)).create_all(engine)
    else:
        assert "jobshape." not in alembic.revision()
        alembic.upgrade()
    alembic.check()
    with engine.begin() as connection:
        connection.execute(table.insert(), {"_handle": "a"})
        [row] = connection.execute(table.select().where(table.c.amount == -0.5)).mappings()
    assert dumped(storage.from_row(row)) == DEFAULTS


def test_an_archived_input_keeps_its_spelling(memory, job_of):
    job = job_of(closed({**FIELDS, "salary": DECIMAL | {"writeOnly": True}}))
    for each in INPUTS:
        [run] = memory.enqueue(job, each | {"salary": "4711"})
        archived = json.loads(encode(memory.get(run.handle).input))
        assert dumped(restore(job.model, archived)) == each | {"salary": "<redacted>"}


def test_a_ledger_sees_a_model_s_text_and_loose_values_as_before(job_of):
    values = {"amount": Decimal("1.50"), "wait": timedelta(days=400), "at": time(9, 30)}
    loose = {"amount": 1.5, "wait": "P1Y35D", "at": "09:30:00"}
    assert wire_form(values, "It") == loose
    model = job_of(closed(FIELDS)).model(**values)
    assert wire_form(model, "It") == {"amount": "1.50", "wait": "P400D", "at": "09:30:00"}


def test_a_handler_can_return_python_values(app, job_of):
    job = job_of(closed({}), result=closed(FIELDS))
    values = {"amount": Decimal("12345678901234567890.10"), "wait": timedelta(1), "at": time(9)}
    results = [values, job.result.annotation(**values)]
    app.handler(job)(lambda given, ctx: results.pop())
    runs = app.enqueue_many(job, [{}, {}])
    app.work(until_idle=True)
    for [run] in runs:
        result = app.get(run.handle).assignments[0].result
        assert (dict(result), str(result.amount)) == (values, "12345678901234567890.10")


def test_a_retry_can_be_corrected_with_python_values(memory, job_of):
    job = job_of(closed(FIELDS))
    [run] = memory.enqueue(job, INPUTS[0])
    memory.cancel(run.handle)
    [again] = memory.retry(run.handle, changes={"amount": Decimal("2.50"), "at": time(8)})
    assert dumped(memory.get(again.handle).input) == INPUTS[0] | {
        "amount": "2.50",
        "at": "08:00:00",
    }


def test_a_secret_is_removed_from_an_error_in_each_spelling(memory, job_of):
    job = job_of(closed({name: each | {"writeOnly": True} for name, each in FIELDS.items()}))

    @memory.handler(job, max_attempts=1)
    def leak(given, ctx):
        raise RuntimeError(f"None of {given.model_dump_json()} {given.amount} {given.wait!r}")

    [run] = memory.enqueue(job, {"amount": "0.000000012", "wait": "PT4711M", "at": "09:31:47.5"})
    memory.work(until_idle=True)
    error = memory.get(run.handle).assignments[0].attempts[0].error
    assert "None of" in error
    assert not any(map(str.isdigit, error))


def test_python_values_filter_by_value(app, job_of):
    job = job_of(closed(FIELDS))
    handles = [run.handle for [run] in app.enqueue_many(job, INPUTS)]
    for number, where in [
        (0, {"amount": Decimal("1.500"), "wait": timedelta(hours=1.5), "at": time(9, 30)}),
        (0, {"amount": [2, 1.5]}),
        (1, {"amount": Decimal("12345678901234567890.12")}),
    ]:
        assert [run.handle for run in app.runs(job=job, where=where)] == [handles[number]]
    with pytest.raises(ValueError, match="wait is a timedelta column"):
        app.runs(job=job, where={"wait": 5400})


def test_targets_are_the_text_of_their_values(memory, job_of):
    job = job_of(closed({"each": {"type": "array", "items": DECIMAL}}, "each"), targets="each")
    runs = memory.enqueue(job, {"each": [Decimal("1.50"), "1.75"]})
    assert [run.target for run in runs] == ["1.50", "1.75"]
