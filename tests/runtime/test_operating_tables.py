"""What cannot be made from the tables of filters and operations is held to them."""

import inspect
import re

import pytest
from jobshape import App
from jobshape._cli.main import COMMANDS
from jobshape._operate import filters
from jobshape._operate.filters import FILTERS, Filter
from jobshape._operate.operations import ACTIONS, OPERATIONS
from jobshape.http import _api
from support.pages import DOCS
from support.runs import reap
from support.serving import client_of


def test_the_static_types_name_exactly_the_filters():
    assert list(Filter.__annotations__) == list(FILTERS)


def test_the_manual_names_every_filter():
    section = (DOCS / "running.md").read_text("utf-8").split("### Filters")[1].split("\n#")[0]
    assert FILTERS.keys() <= set(re.findall(r"`(\w+)[`=]", section))


def test_each_operation_has_one_function_and_each_action_a_method_and_a_command():
    assert sorted(each.name for each in OPERATIONS) == sorted(_api._FUNCTIONS)
    for name in ACTIONS:
        assert {"handles", "dry_run", "only"} < {*inspect.signature(getattr(App, name)).parameters}
        assert name in COMMANDS


def test_a_new_row_reaches_the_api_and_the_view_and_without_sql_changes_nothing(
    memory, monkeypatch
):
    row = filters.Row(FILTERS["version"].kind, "Only this priority.", label="Priority")
    monkeypatch.setitem(FILTERS, "priority", row)
    handle, client = reap(memory), client_of(memory)
    assert "by.priority" in client.get("/openapi.json").json()["components"]["parameters"]
    assert 'Priority <input name="priority"' in client.get("/queue").text
    assert client.post("/runs/cancel?priority=high").status_code == 422
    with pytest.raises(NotImplementedError, match="priority has no SQL"):
        client.post("/runs/cancel?priority=1")
    assert memory.get(handle).status == "pending"
