"""The generated query over all of a job's versions, run as SQL and through SQLAlchemy."""

import json
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from uuid import UUID

import pytest
import sqlalchemy as sa
from jobshape import App
from support.compilers import mypy, ruff
from support.databases import run_script
from support.projects import closed

TEXT, INTEGER = {"type": "string"}, {"type": "integer"}
UID = "6f1c2a9e-3b7d-4c58-9a10-52e4d8b7c3f1"
# Each kind of column: its schema, a value, that value in Python, and the value as text.
KINDS = {
    "text": (TEXT, 'a "b"', 'a "b"', 'a "b"'),
    "integer": (INTEGER, -7, -7, "-7"),
    "wide": (INTEGER | {"maximum": 10**30}, 12, 12, "12"),
    "number": ({"type": "number"}, 2.5, 2.5, "2.5"),
    "decimal": (TEXT | {"x-type": "decimal"}, "-10.25", Decimal("-10.25"), "-10.25"),
    "boolean": ({"type": "boolean"}, False, False, "false"),
    "date": (TEXT | {"format": "date"}, "2026-03-04", date(2026, 3, 4), "2026-03-04"),
    "instant": (
        TEXT | {"format": "date-time"},
        "2026-03-04T05:06:07+01:00",
        datetime(2026, 3, 4, 4, 6, 7, tzinfo=UTC),
        "2026-03-04T04:06:07.000000Z",
    ),
    "uuid": (TEXT | {"format": "uuid"}, UID, UUID(UID), UID),
    "span": (TEXT | {"x-type": "timedelta"}, "-PT1M30S", timedelta(seconds=-90), "-PT90.000000S"),
    "time": (TEXT | {"x-type": "time"}, "05:06:07", time(5, 6, 7), "05:06:07.000000"),
    "json": ({"type": "array", "items": INTEGER}, [1], [1], None),
}
NUMBERS = {"integer", "wide", "number", "decimal"}


def release(project, *schemas):
    for version, properties in enumerate(schemas, 1):
        job = project.release(closed(properties), version=version)
    return job


def store(engine, job, *inputs):
    """Create each version's table, with one input whose handle is the version's number."""
    with engine.begin() as connection:
        for version, data in zip(job.versions, inputs, strict=True):
            storage = version.storage
            storage.table.create(connection)
            row = storage.to_row(storage.model.model_validate_json(json.dumps(data)))
            connection.execute(storage.table.insert(), {"_handle": str(version.version), **row})


def create_view(project, engine):
    query = project.read(f"generated/job/all_versions.{engine.name}.sql")
    run_script(engine, f"CREATE VIEW everything AS {query}")


def read(project, engine):
    """Return the rows through SQLAlchemy, after checking that the SQL file gives the same."""
    query = project.module("job.all_versions").all_versions
    create_view(project, engine)
    view = sa.table(
        "everything", *(sa.column(sa.quoted_name(c.name, True), c.type) for c in query.c)
    )
    with engine.connect() as connection:
        if engine.name == "postgresql":
            connection.exec_driver_sql("SET LOCAL TIME ZONE 'Asia/Tokyo'")
        rows, of_view = (
            connection.execute(sa.select(each).order_by(each.c["_version"])).mappings().all()
            for each in (query, view)
        )
        assert list(connection.exec_driver_sql("SELECT * FROM everything").keys()) == query.c.keys()
    assert rows == of_view
    assert all(row["_handle"] == str(row["_version"]) for row in rows)
    return [{k: v for k, v in row.items() if not k.startswith("_")} for row in rows]


def renamed(old, schema=TEXT):
    return schema | {"x-renamed-from": old}


def test_columns_follow_renames_and_have_todays_names(project, engine):
    job = release(
        project,
        {"userId": TEXT, "a": TEXT, "b": TEXT, "gone": TEXT, "note": TEXT},
        {"login": renamed("userId"), "a": renamed("b"), "b": renamed("a"), "note": TEXT},
        {"order": renamed("login"), "a": TEXT, "b": TEXT, "memo": renamed("note"), "note": TEXT},
    )
    store(
        engine,
        job,
        {"userId": "u1", "a": "a1", "b": "b1", "gone": "g", "note": "n1"},
        {"login": "u2", "a": "a2", "b": "b2", "note": "n2"},
        {"order": "u3", "a": "a3", "b": "b3", "memo": "m3", "note": "n3"},
    )
    assert read(project, engine) == [
        {"order": "u1", "a": "b1", "b": "a1", "memo": "n1", "note": None},
        {"order": "u2", "a": "a2", "b": "b2", "memo": "n2", "note": None},
        {"order": "u3", "a": "a3", "b": "b3", "memo": "m3", "note": "n3"},
    ]


def test_a_column_of_any_kind_is_null_in_the_versions_before_it(project, engine):
    job = release(project, {}, {}, {name: kind[0] for name, kind in KINDS.items()})
    store(engine, job, {}, {}, {name: kind[1] for name, kind in KINDS.items()})
    nulls = dict.fromkeys(KINDS)
    assert read(project, engine) == [nulls, nulls, {name: kind[2] for name, kind in KINDS.items()}]


def in_common(kind, other):
    """Return a kind's value as a column that also had the other kind gives it."""
    _, wire, value, text = KINDS[kind]
    if kind == other:
        return value
    if {kind, other} <= NUMBERS:
        return float(value) if {kind, other} == {"integer", "number"} else Decimal(text)
    return wire if "json" in (kind, other) and not isinstance(wire, str) else text


@pytest.mark.slow
def test_a_column_may_go_from_any_kind_to_any_other(project, engine):
    pairs = {f"{old}_{new}": (old, new) for old in KINDS for new in KINDS}

    def of_version(index, part):
        return {name: KINDS[kinds[index]][part] for name, kinds in pairs.items()}

    job = release(project, *(of_version(index, 0) for index in range(2)))
    store(engine, job, of_version(0, 1), of_version(1, 1))
    first, second = read(project, engine)
    for name, (old, new) in pairs.items():
        expected = in_common(old, new), in_common(new, old)
        assert (first[name], second[name]) == expected, name
        assert isinstance(first[name], type(expected[0])), name

    query = project.module("job.all_versions").all_versions
    with engine.begin() as connection:
        cheap = sa.select(query.c["_version"]).where(query.c.integer_decimal < Decimal("-9.5"))
        assert connection.scalars(cheap).all() == [2]
        assert connection.scalar(sa.select(sa.func.sum(query.c.integer_decimal))) == Decimal(
            "-17.25"
        )
        for version in job.versions:
            connection.execute(version.storage.table.insert(), {"_handle": "empty"})
        empty = connection.execute(sa.select(query).where(query.c["_handle"] == "empty")).all()
    assert [set(row[2:]) for row in empty] == [{None}, {None}]


def test_no_version_gives_a_secret(project, engine):
    marked, shown = TEXT | {"writeOnly": True}, {"writeOnly": False}
    free = {"type": "object", "additionalProperties": TEXT}
    secret = "hunter2"
    # Each of today's columns: its schema then and now, and its value then and now.
    columns = {
        "was_marked": (marked, TEXT | shown, secret, secret),
        "is_marked": (TEXT, marked, secret, secret),
        "api_key": (TEXT, TEXT, secret, secret),
        "pin": (TEXT, INTEGER, secret, 1),
        "token": (TEXT, TEXT | shown, secret, secret),
        "cookies": ({"type": "array", "items": TEXT},) * 2 + ([secret],) * 2,
        "nested": (closed({"a": marked}), closed({}), {"a": secret}, {}),
        "named": (closed({"password": TEXT}) | shown,) * 2 + ({"password": secret},) * 2,
        "auth": (closed({"user": TEXT}),) * 2 + ({"user": secret},) * 2,
        "headers": (free, free, {"Authorization": secret}, {"Authorization": secret}),
        "open": ({"properties": {"a": TEXT}, "type": "object"}, closed({}), {"jwt": secret}, {}),
        "anything": ({}, {}, {"password": secret}, {"password": secret}),
        "labels": (free, free | shown, {"a": "x"}, {"a": "y"}),
        "counts": ({"type": "object", "additionalProperties": INTEGER},) * 2 + ({"a": 1},) * 2,
        "session_id": (TEXT | shown, TEXT | shown, "s1", "s2"),
        "max_tokens": (INTEGER, INTEGER, 1, 2),
        "address": (closed({"city": TEXT}),) * 2 + ({"city": "Oslo"},) * 2,
    }
    old, new, stored, latest = ({k: v[part] for k, v in columns.items()} for part in range(4))
    job = release(project, old | {"password": TEXT}, new | {"word": renamed("password") | shown})
    store(engine, job, stored | {"password": secret}, latest | {"word": secret})
    rows = read(project, engine)
    assert secret not in repr(rows)
    assert list(rows[0]) == ["labels", "counts", "session_id", "max_tokens", "address"]
    assert "-- api_key is left out" in project.read("generated/job/all_versions.sqlite.sql")


@pytest.fixture
def queue_engine(engine, project, monkeypatch):
    """An engine for the database that the commands use, which on SQLite must be a file."""
    if engine.name == "sqlite":
        engine = sa.create_engine(f"sqlite:///{project.root}/jobs.db")
    monkeypatch.setenv("JOBSHAPE_DATABASE_URL", engine.url.render_as_string(hide_password=False))
    yield engine
    engine.dispose()


def test_a_view_counts_each_run_before_and_after_an_upgrade(project, queue_engine):
    engine = queue_engine

    def app_of(job):
        assert project.run("migrate").exit_code == 0
        app = App(engine, create_tables=False)
        app.handler(job)(lambda job, ctx: None)
        return app

    def counted():
        with engine.connect() as connection:
            query = 'SELECT "_version", count(*), sum(points) FROM everything GROUP BY 1 ORDER BY 1'
            return connection.exec_driver_sql(query).all()

    first = project.release(closed({"score": INTEGER}))
    app_of(first).enqueue(first, {"score": 3})
    second = project.release(
        closed({"points": renamed("score", INTEGER | {"maximum": 9})}), version=2
    )
    app = app_of(second)
    app.enqueue(second, {"points": 4})
    create_view(project, engine)
    assert counted() == [(1, 1, 3), (2, 1, 4)]
    app.upgrade_stored()
    assert counted() == [(2, 2, 7)]

    # On SQLite, this change rebuilds the table that the view reads.
    app_of(project.release(closed({"points": INTEGER}), version=2))
    assert counted() == [(2, 2, 7)]


def test_the_query_runs_on_a_database_that_never_had_the_older_version(project, queue_engine):
    release(project, {"a": TEXT}, {"b": renamed("a")})
    assert project.run("migrate").exit_code == 0
    assert read(project, queue_engine) == []


@pytest.mark.slow
def test_the_python_is_clean_and_typed(project):
    project.release(closed({"password": TEXT}), version=2)
    project.release(closed({"a": TEXT}), version=10)
    project.release(closed({"password": TEXT, "b": renamed("a")}), version=11)
    assert ruff(project.root, "generated") + mypy(project.root, "generated") == ""
