"""The DDL that jobshape writes is what SQLAlchemy compiles from the table in table.py."""

from dataclasses import replace

import pytest
from jobshape.table import Column, Layout, create_statements, define_table
from jobshape.table._definition import DIALECTS, compiled
from jobshape.table._types import TYPES
from sqlalchemy.schema import CreateIndex, CreateTable

DEFAULTS = {
    "text": "it's 100% :a \\ \n\t",
    "integer": -3,
    "wide integer": 2**70,
    "number": 0.1234567,
    "boolean": False,
    "date-time": "2031-01-02T03:04:05Z",
    "date": "2031-01-02",
    "uuid": "6f1c2a9e-3b7d-4c58-9a10-52e4d8b7c3f1",
    "json": {"a": [1, "%(b)s"]},
    "decimal": "-1.50",
    "timedelta": "PT1H",
    "time": "03:04:05",
}
LIMITS = {
    "text": {"min_length": 1, "max_length": 40},
    "integer": {"minimum": -5, "maximum": 5},
    "wide integer": {"minimum": -5},
    "number": {"exclusive_minimum": 0},
    "json": {"json_types": ("array", "object"), "max_length": 3},
}


@pytest.mark.parametrize("dialect", DIALECTS)
@pytest.mark.parametrize("kind", TYPES)
def test_the_statements_equal_sqlalchemy_s(kind, dialect):
    plain = Column("order", kind)
    columns = (
        plain,
        replace(plain, name="required", not_null=True),
        replace(plain, name="filled", not_null=True, default=DEFAULTS[kind]),
        replace(plain, name="é" * 31, enum=(DEFAULTS[kind],), **LIMITS.get(kind, {})),
    )
    layout = Layout("job_v1", columns, indexes=(("required", "order"), ("é" * 31,), ("filled",)))
    table = define_table(layout)
    indexes = map(CreateIndex, sorted(table.indexes, key=lambda index: index.name))
    expected = [compiled(each, dialect) for each in (CreateTable(table), *indexes)]
    assert create_statements(layout, dialect) == expected
