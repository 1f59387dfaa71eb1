"""The generated DDL, and the way into and out of its rows, on both databases."""

import math
from datetime import UTC, date, datetime
from uuid import UUID

import pytest
import sqlalchemy as sa
from hypothesis import given, settings
from hypothesis import strategies as st
from jobshape import UnstorableValue
from jobshape.table import Column, Layout, define_table
from support.databases import empty_postgres
from support.projects import closed, store_and_read

TEXT, INTEGER, NUMBER = {"type": "string"}, {"type": "integer"}, {"type": "number"}
MOMENT = {"type": "string", "format": "date-time"}
BASE = "6f1c2a9e-3b7d-4c58-9a10-52e4d8b7c3f1"


@pytest.fixture
def storage_of(project, engine):
    def create(schema):
        project.generate(job=schema)
        return project.create_table("job", engine)

    return create


def accepts(engine, statement, parameters=None):
    with engine.connect() as connection:
        try:
            connection.execute(statement, parameters)
        except (sa.exc.IntegrityError, sa.exc.DataError):
            return False
    return True


@pytest.mark.parametrize(
    ("schema", "good", "bad"),
    [
        (
            {"enum": ["a", "it's", "b\\c", "%s :d"]},
            ["'it''s'", "'b\\c'", "'%s \\:d'"],
            ["'A'", "'bc'", "NULL"],
        ),
        ({"enum": ["\u00e9", 1]}, ["'\"\u00e9\"'"], ["'\"e\"'"]),
        ({"type": "object"}, ["'{}'"], ["'null'", "'[]'", "'not json'", "NULL"]),
        ({"const": None}, ["NULL"], ["'1'"]),
        ({**NUMBER, "minimum": 0}, ["1", "0.5"], ["'NaN'", "9e999"]),
        ({**TEXT, "format": "date"}, ["'2031-01-02'"], ["'nope'"]),
        ({**TEXT, "format": "uuid"}, [f"'{BASE}'"], ["'nope'"]),
        ({"const": True}, ["true"], ["false"]),
        ({"enum": ["a", 1, None]}, ["'\"a\"'", "'1'", "NULL"], ["'2'", "'\"b\"'"]),
        ({**INTEGER, "exclusiveMinimum": 0.5, "maximum": 9}, ["1", "9"], ["0", "10", "'x'"]),
        (
            {**NUMBER, "exclusiveMinimum": 0, "maximum": 0.00001},
            ["0.000005"],
            ["0", "0.00002", "'x'"],
        ),
        (
            {"anyOf": [{**INTEGER, "minimum": 5, "maximum": 7}, {"const": 1}]},
            ["1", "7"],
            ["0", "8"],
        ),
        (
            {**INTEGER, "minimum": -5, "maximum": 2**64},
            [f"'{2**64}'", "-5", "9"],
            [f"'{2**64 + 1}'", "-6", "-10", "1.5"],
        ),
        (
            {**INTEGER, "minimum": -(2**64), "maximum": -5},
            [f"'{-(2**64)}'", "-5"],
            [f"'{-(2**64) - 1}'", "-4", "0"],
        ),
        (
            {**TEXT, "minLength": 2, "maxLength": 3},
            ["'ab'", "'\U0001f69a\u00e9\u00df'"],
            ["'a'", "'abcd'"],
        ),
        (
            {"type": "array", "minItems": 1, "maxItems": 2},
            ["'[1]'", "'[1,2]'"],
            ["'[]'", "'[1,2,3]'", "NULL"],
        ),
    ],
)
def test_raw_sql_that_breaks_the_schema_is_refused(storage_of, engine, schema, good, bad):
    storage_of(closed({"value": schema}, "value"))
    insert = "INSERT INTO job_v1 (_handle, value) VALUES ('h', {})"
    assert [v for v in good + bad if accepts(engine, sa.text(insert.format(v)))] == good


def test_columns_have_their_natural_types_and_sql_can_filter_on_them(storage_of, engine):
    formats = {name: {**TEXT, "format": name} for name in ("date", "uuid")}
    storage = storage_of(closed({"at": MOMENT, **formats, "tags": {"type": "array"}}))
    job = storage.model(at="2031-01-02T03:00:00+01:00", date="2031-01-02", uuid=BASE, tags=[10**30])
    table, moment = storage.table, datetime(2031, 1, 2, 2, tzinfo=UTC)
    with engine.connect() as connection:
        connection.execute(table.insert(), {"_handle": "h", **storage.to_row(job)})
        by_hand = sa.text(f"uuid = '{BASE}' AND date = '2031-01-02'")
        row = connection.execute(table.select().where(table.c.at == moment, by_hand)).one()
    rest = {"exact": {"at": "2031-01-02T03:00:00+01:00"}}
    assert tuple(row) == ("h", moment, date(2031, 1, 2), UUID(BASE), [10**30], rest)


@pytest.mark.parametrize(
    ("schema", "value", "edited"),
    [
        ({**TEXT, "minLength": 3}, "a\0b", "abc"),
        (NUMBER, 2**53 + 1, 0.5),
        (NUMBER, 10**400, 0.5),
        (NUMBER, -0.0, 0.5),
        ({"type": ["integer", "null"], "default": 7}, None, 1),
        (MOMENT, "2016-12-31T23:59:60Z", datetime(2031, 1, 1, tzinfo=UTC)),
        (MOMENT, "0001-01-01T00:00:00+14:00", datetime(2031, 1, 1, tzinfo=UTC)),
        (MOMENT, "9999-12-31T23:59:59.9999999Z", datetime(2031, 1, 1, tzinfo=UTC)),
        ({**TEXT, "format": "uuid"}, BASE.upper(), UUID(int=1)),
    ],
    ids=lambda each: repr(each)[:30],
)
def test_rest_keeps_what_a_column_cannot_until_the_column_is_edited(
    storage_of, engine, schema, value, edited
):
    storage = storage_of({"type": "object", "properties": {"value": schema}})
    job, table = storage.model.model_validate({"value": value, "other": [None]}), storage.table
    assert store_and_read(engine, storage, job).model_dump_json() == job.model_dump_json()
    with engine.connect() as connection:
        connection.execute(table.insert(), {"_handle": "h", **storage.to_row(job)})
        connection.execute(table.update().values(value=edited))
        back = storage.from_row(connection.execute(table.select()).mappings().one())
    assert (back.value, back.other) == (edited, [None])


def test_an_ordinary_input_lives_in_its_columns_alone(project):
    model = project.model(closed({"at": MOMENT, "n": {**NUMBER, "default": 2}, "note": TEXT}))
    row = project.storage("job").to_row(model(at="2031-01-02T03:04:05Z"))
    assert row == {
        "at": datetime(2031, 1, 2, 3, 4, 5, tzinfo=UTC),
        "n": 2,
        "note": None,
        "_rest": None,
    }


def test_a_row_inserted_by_hand_gets_the_defaults_that_are_always_valid(storage_of, engine):
    defaults = {
        "text": "a\r\n'%s :b\\",
        "ratio": 1e-7,
        "tags": ["x"],
        "on": True,
        "at": "2031-01-02T03:04:05Z",
    }
    kinds = {"text": TEXT, "ratio": NUMBER, "tags": {}, "on": {"type": "boolean"}, "at": MOMENT}
    properties = {name: {**kinds[name], "default": value} for name, value in defaults.items()}
    properties |= {"risky": {"default": 1}, "other": {}, "owner": {"type": ["string", "null"]}}
    storage = storage_of(closed(properties, "owner", dependentRequired={"risky": ["other"]}))
    with engine.connect() as connection:
        connection.execute(sa.text("INSERT INTO job_v1 (_handle) VALUES ('h')"))
        back = storage.from_row(connection.execute(storage.table.select()).mappings().one())
    assert back.model_dump(mode="json") == {**defaults, "owner": None}


def test_an_integer_past_its_column_is_unstorable(storage_of, engine):
    storage = storage_of(closed({"n": INTEGER, "wide": {**INTEGER, "maximum": 10**40}}))
    for job in (storage.model(n=2**63 - 1, wide=10**40 - 1), storage.model(n=-(2**63))):
        assert store_and_read(engine, storage, job) == job
    with pytest.raises(UnstorableValue, match="n does not fit a 64-bit column"):
        storage.to_row(storage.model(n=2**63))


def test_a_value_too_large_to_index_is_unstorable(storage_of, engine):
    storage = storage_of(closed({"a": TEXT, "b": TEXT}) | {"x-job": {"index": [["a", "b"]]}})
    incompressible = "".join(chr(0x4E00 + n * 7919 % 20000) for n in range(900))
    fits = storage.model(a=incompressible[:430], b=incompressible[430:860])
    assert store_and_read(engine, storage, fits) == fits
    assert [index["column_names"] for index in sa.inspect(engine).get_indexes("job_v1")] == [
        ["a", "b"]
    ]
    with pytest.raises(UnstorableValue, match="the index on a, b"):
        storage.to_row(storage.model(a=incompressible[:450], b=incompressible[450:]))


def test_any_names_give_distinct_legal_identifiers(project, engine):
    names = [
        "xmin",
        "rowid",
        "_rest",
        "_handle",
        "ID",
        "id",
        "returning",
        "\u00df",
        "ss",
        '"; --',
        "x" * 70,
        "x" * 71,
        "\u4ef6" * 30,
    ]
    index = {"x-job": {"index": [names[-3:], names[-2:]]}}
    for job in ("sqlite_" + "long" * 20, "2fa"):
        project.generate(
            **{job: closed({name: {**INTEGER, "minimum": 0} for name in names}) | index}
        )
        storage = project.create_table(job, engine)
        model = storage.model.model_validate({name: number for number, name in enumerate(names)})
        assert store_and_read(engine, storage, model) == model
        table = storage.table
        found = [each.name for each in (table, *table.columns, *table.indexes, *table.constraints)]
        assert max(len(name.encode()) for name in filter(None, found)) == 63


def test_properties_past_200_go_to_rest_and_required_ones_keep_their_column(storage_of, engine):
    storage = storage_of(closed({f"p{n}": TEXT for n in range(1000)}, "p999"))
    job = storage.model.model_validate({f"p{n}": "x" * 23 for n in range(1000)})
    assert (len(storage.table.columns), storage.table.c.p999.nullable) == (202, False)
    assert store_and_read(engine, storage, job) == job


def test_create_from_sqlalchemy_keeps_text_as_text(project, engine):
    awkward = "it's 100% :a %(b)s \\ \r\n?"
    field = {"enum": [awkward], "default": awkward, "description": awkward}
    job = project.model(closed({"a": field}, description=awkward + "\0"))()
    storage = project.storage("job")
    storage.table.create(engine)
    assert store_and_read(engine, storage, job).a == awkward


def test_postgresql_gets_descriptions_as_comments(project, postgres):
    awkward = "it's 100% :a \\ \r\n';--"
    project.generate(job=closed({"a": {"description": awkward}}, description=awkward))
    with empty_postgres(postgres) as engine:
        project.create_table("job", engine)
        inspector = sa.inspect(engine)
        assert inspector.get_table_comment("job_v1")["text"] == awkward
        assert inspector.get_columns("job_v1")[1]["comment"] == awkward


@settings(max_examples=150)
@given(bound=st.floats(min_value=-1e308, max_value=1e308))
def test_a_bound_on_a_number_is_exact_to_the_last_bit(engine, bound):
    table = define_table(Layout("bounded", (Column("n", "number", minimum=bound, maximum=bound),)))
    table.create(engine)
    near = [math.nextafter(bound, -math.inf), bound, math.nextafter(bound, math.inf)]
    verdicts = [accepts(engine, table.insert(), {"_handle": "h", "n": n}) for n in near]
    table.drop(engine)
    assert verdicts == [False, True, False]


def test_a_stored_input_is_still_read_after_the_size_limit_is_lowered(project):
    job = project.model(closed({"a": TEXT}))(a="x" * 200)
    row = project.storage("job").to_row(job)
    project.write("pyproject.toml", "[tool.jobshape]\nmax_input_bytes = 100")
    project.generate()
    assert project.storage("job").from_row(row).a == job.a
