"""The columns of decimals, durations and times of day, on both databases."""

import random
from datetime import time, timedelta, timezone
from decimal import Decimal

import pytest
import sqlalchemy as sa
from support.databases import run_script
from support.projects import closed, store_and_read
from support.x_types import DECIMAL, TIME, TIMEDELTA

LONG = "12345678901234567890.12"
TEXTS = {
    "amount": [
        "1.50", "100", "100.00", "0", "-0.00", "-12.340", LONG, f"-{LONG}", "1E+3", "1E-999",
        "9E+999", f"{'9' * 1000}.{'9' * 1000}",
    ],
    "wait": [
        "PT0S", "PT90M", "-PT1.5S", "-P1DT1S", "P1Y35D", "P400D", "P100000000DT0.000001S",
        "-P100000000DT0.000001S", "P2739726Y9DT23H59M59.999999S", "-P2739726Y9D",
    ],
    "at": ["00:00:00", "09:30", "23:59:59.999999", "00:30:00+01:00", "09:30:00.123456789Z"],
}  # fmt: skip
FIELDS = {"amount": DECIMAL, "wait": TIMEDELTA, "at": TIME}


@pytest.fixture
def storage(project, engine):
    project.generate(job=closed(FIELDS, **{"x-job": {"index": [[name] for name in FIELDS]}}))
    return project.create_table("job", engine)


def fill(engine, storage, name, values):
    rows = [storage.to_row(storage.model(**{name: value})) for value in values]
    with engine.begin() as connection:
        connection.execute(
            storage.table.insert(), [{"_handle": str(n), **row} for n, row in enumerate(rows)]
        )


def scalars(engine, query):
    with engine.connect() as connection:
        return list(connection.scalars(query))


def test_postgresql_gets_its_own_types(project):
    project.generate(job=closed(FIELDS))
    ddl = project.read("generated/job/postgresql.sql")
    assert all(each in ddl for each in ('"amount" NUMERIC', '"wait" INTERVAL', '"at" TIME WITHOUT'))


def test_every_spelling_comes_back(engine, storage):
    for name, texts in TEXTS.items():
        for text in texts:
            read = store_and_read(engine, storage, storage.model.model_validate({name: text}))
            assert read.model_dump(mode="json") == {name: text}


def test_usual_values_are_whole_in_their_cells(engine, storage):
    model = storage.model(amount=Decimal("1.50"), wait=timedelta(days=-400.5), at=time(9, 30))
    assert storage.to_row(model)["_rest"] is None
    fill(engine, storage, "amount", map(Decimal, ("1.50", LONG, "-10.00")))
    cells = scalars(engine, sa.select(storage.table.c.amount).order_by("_handle"))
    assert list(map(str, cells)) == ["1.50", LONG, "-10.00"]


def test_decimals_sort_and_compare_by_value(engine, storage):
    generator = random.Random(0)
    numbers = [
        Decimal(f"{generator.choice('+-')}{digits}E{generator.randint(-4, 3)}")
        for digits in (0, 1, 9, 10, 15, 99, 100, 101, 105, 1500, 10**21 + 1, 10**21 + 2)
        for _ in range(12)
    ]
    fill(engine, storage, "amount", numbers)
    amount = storage.table.c.amount
    assert scalars(engine, sa.select(amount).order_by(amount)) == sorted(numbers)
    assert scalars(engine, sa.select(sa.func.min(amount))) == [min(numbers)]
    for pivot in (*numbers[::5], 0, 10, Decimal("1.500")):
        for test in (lambda x, at=pivot: x == at, lambda x, at=pivot: x > at):
            found = scalars(engine, sa.select(amount).where(test(amount)))
            assert sorted(found) == sorted(filter(test, numbers))


def test_sql_can_do_sums_with_decimals(engine, storage):
    fill(engine, storage, "amount", map(Decimal, ("10.50", "-2.25", "100")))
    amount = storage.table.c.amount
    assert scalars(engine, sa.select(sa.func.sum(amount))) == [Decimal("108.25")]
    assert scalars(engine, sa.select(amount).where(amount + 1 < 2 * amount, amount < 99.5)) == [
        Decimal("10.5")
    ]


def test_durations_and_times_sort_and_compare_by_value(engine, storage):
    waits = [timedelta(seconds=each) for each in (-90000, -1, 0, 0.5, 9, 10, 86400 * 400)]
    fill(engine, storage, "wait", waits[::-1])
    wait, at = storage.table.c.wait, storage.table.c.at
    assert scalars(engine, sa.select(wait).order_by(wait)) == waits
    assert scalars(engine, sa.select(wait).where(wait > timedelta(0)).order_by(wait)) == waits[3:]
    assert scalars(engine, sa.select(sa.func.sum(wait))) == [sum(waits, timedelta())]

    run_script(engine, f"DELETE FROM {storage.table.name}")
    fill(engine, storage, "at", ["10:00", "10:00:00+01:00", "09:30:00.5"])
    assert scalars(engine, sa.select(at).order_by(at)) == [
        time(9),
        time(9, 30, 0, 500000),
        time(10),
    ]
    eleven = time(11, tzinfo=timezone(timedelta(hours=1)))
    assert scalars(engine, sa.select(at).where(at == eleven)) == [time(10)]


def test_a_column_s_default_is_the_schema_s(project, engine):
    defaults = {"amount": "-0.50", "wait": "-P1DT1.5S", "at": "09:30:00"}
    project.generate(job=closed({k: each | {"default": defaults[k]} for k, each in FIELDS.items()}))
    storage = project.create_table("job", engine)
    run_script(engine, f"INSERT INTO {storage.table.name} (_handle) VALUES ('h')")
    with engine.connect() as connection:
        row = connection.execute(storage.table.select()).mappings().one()
    assert storage.from_row(row).model_dump(mode="json") == defaults


def test_a_cell_that_would_not_compare_by_value_is_refused(engine, storage):
    wrong = [("amount", "'NaN'"), ("amount", "'Infinity'"), ("wait", "'x'"), ("at", "'x'")]
    for name, cell in wrong + [("amount", "1.5")] * (engine.name == "sqlite"):
        insert = f"INSERT INTO {storage.table.name} (_handle, {name}) VALUES ('h', {cell})"
        with engine.connect() as connection, pytest.raises(sa.exc.DBAPIError):
            connection.exec_driver_sql(insert)


@pytest.mark.parametrize(
    ("field", "has_default"),
    [
        (TIMEDELTA | {"default": "PT24H"}, True),
        (TIME | {"default": "09:30"}, True),
        (TIMEDELTA | {"default": "PT24H", "pattern": "^PT"}, False),
        (TIMEDELTA | {"default": "P2999999Y"}, False),
        (TIMEDELTA | {"default": "P999999Y"}, False),
        (TIME | {"default": "09:30:00+01:00"}, False),
    ],
)
def test_a_default_in_another_spelling_counts_if_it_stays_equal_and_valid(
    project, field, has_default
):
    project.generate(job=closed({"x": field}))
    assert (project.storage("job").columns[0].default is not None) == has_default
