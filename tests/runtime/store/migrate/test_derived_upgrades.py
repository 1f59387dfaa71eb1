"""Declared renames and shared definitions' conversions move stored runs, with no step per job."""

import json
from decimal import Decimal

import pytest
import sqlalchemy as sa
from jobshape import App
from support.projects import closed
from support.runs import eventually, working

TEXT, INTEGER = {"type": "string"}, {"type": "integer"}
SECRET = {**TEXT, "writeOnly": True}
MONEY = {"$ref": "shared/money.json"}


def was(name, schema=TEXT):
    return {**schema, "x-renamed-from": name}


def plain(model):
    return json.loads(model.model_dump_json())


def money(project, schema):
    project.write("schema/shared/money.json", schema)


def in_cents(project):
    money(project, closed({"cents": INTEGER}, "cents"))


def in_units(project):
    amount = was("cents", {**TEXT, "x-type": "decimal"})
    money(project, closed({"amount": amount}, "amount", **{"x-shared-version": 2}))


def to_units(value):
    return {"amount": str(Decimal(value["amount"]) / 100)}


def upgraded(open_app, old, new, given, *, prepare=lambda app: None):
    """Enqueue an old input, and return what the new version's handler gets, or why it gets none."""
    handle, app, seen = open_app().enqueue(old, given)[0].handle, open_app(), []
    app.handler(new)(lambda model, ctx: seen.append(plain(model)))
    prepare(app)
    app.work(until_idle=True)
    return seen[0] if seen else app.get(handle).stranded


MONEY_YAML = """\
type: object
properties:
  {}  # In the smallest unit.
  currency: {{enum: [EUR, USD]}}
required: [{}, currency]
additionalProperties: false
"""
USES = [
    (MONEY_REF := {"$ref": "shared/money.yaml"}, lambda each: each),
    ({"type": "array", "items": MONEY_REF}, lambda each: [each, each]),
    ({"type": "object", "additionalProperties": MONEY_REF}, lambda each: {"amount": each}),
    ({"anyOf": [MONEY_REF, {"type": "null"}]}, lambda each: each),
]


@pytest.mark.slow
def test_one_edit_and_one_command_rename_a_field_that_twelve_jobs_share(project, open_app):
    names = [f"job{n}" for n in range(12)]
    project.write(
        "schema/shared/money.yaml", MONEY_YAML.format("amount: {type: integer}", "amount")
    )
    for n, name in enumerate(names):
        project.write(f"schema/{name}.json", closed({"id": INTEGER, "due": USES[n % 4][0]}, "id"))

    def deploy(*accept):
        assert project.run("accept", *accept).exit_code == 0
        project.generate()
        jobs, app, seen = [getattr(project.module("jobs"), each) for each in names], open_app(), []
        for job in jobs:
            app.handler(job)(lambda given, ctx, job=job: seen.append((job.name, plain(given))))
        return jobs, app, seen

    def given(n, number, field):
        return {"id": number, "due": USES[n % 4][1]({field: 100 * n + number, "currency": "EUR"})}

    def enqueue(app, jobs, numbers, field):
        for number in numbers:
            for n, job in enumerate(jobs):
                app.enqueue(job, given(n, number, field))

    old_jobs, old, old_seen = deploy()
    project.commit("before")
    enqueue(old, old_jobs, range(5), "amount")
    renamed = "cents: {type: integer, x-renamed-from: amount}"
    project.write("schema/shared/money.yaml", MONEY_YAML.format(renamed, "cents"))
    new_jobs, new, new_seen = deploy("--bump")
    summary = project.run("diff", "--against", "before", "--format", "markdown")
    assert (summary.exit_code, "money.yaml" in summary.output) == (0, True)
    assert len(summary.output.splitlines()) < 15

    with working(new):
        eventually(lambda: len(new_seen) >= 12)
        with working(old):
            enqueue(old, old_jobs, range(5, 10), "amount")
            enqueue(new, new_jobs, range(10, 12), "cents")
            eventually(lambda: len(old_seen) + len(new_seen) == 12 * 12)
    enqueue(old, old_jobs, [12], "amount")  # The old code still works after the new has started.
    old.work(until_idle=True)

    for seen, field in ((old_seen, "amount"), (new_seen, "cents")):
        assert seen == [(job, given(names.index(job), each["id"], field)) for job, each in seen]
    delivered = sorted((job, each["id"]) for job, each in old_seen + new_seen)
    assert delivered == sorted((job, number) for job in names for number in range(13))
    assert new.counts()["delivered"] == 12 * 13


def test_renames_chain_over_versions_and_a_swap_is_made_once(project, open_app):
    first = project.release(closed({"a": TEXT, "b": TEXT, "c": TEXT}))
    swapped = {"a": was("b"), "b": was("a")}
    project.release(closed({**swapped, "d": was("c")}), version=2)
    last = project.release(closed({**swapped, "c": TEXT, "e": was("d")}), version=3)
    given = {"a": "1", "b": "2", "c": "3"}
    assert upgraded(open_app, first, last, given) == {"a": "2", "b": "1", "e": "3"}


def test_the_targets_can_be_renamed(project, open_app):
    to = {"type": "array", "items": TEXT}
    old = project.release(closed({"to": to}, "to"), targets="to")
    new = project.release(closed({"users": was("to", to)}, "users"), version=2, targets="users")
    assert upgraded(open_app, old, new, {"to": ["x", "y"]}) == {"users": ["x", "y"]}


@pytest.mark.parametrize("choice", ["oneOf", "if"])
def test_a_rename_in_one_branch_leaves_the_others_alone(project, open_app, choice):
    def schema(card):
        bank = {"properties": {"id": TEXT}}
        tags = [{"properties": {"kind": {"const": k}}, "required": ["kind"]} for k in ("a", "b")]
        if choice == "if":
            return {"if": tags[0], "then": bank, "else": {"properties": card}}
        return {"oneOf": [{"allOf": [tags[0], bank]}, {"allOf": [tags[1], {"properties": card}]}]}

    old = project.release(schema({"id": TEXT}))
    new = project.release(schema({"card": was("id")}), version=2)
    assert upgraded(open_app, old, new, {"kind": "a", "id": "1"}) == {"kind": "a", "id": "1"}
    assert upgraded(open_app, old, new, {"kind": "b", "id": "1"}) == {"kind": "b", "card": "1"}


def test_a_definition_can_be_renamed_in_one_of_its_uses(project, open_app):
    in_cents(project)
    old = project.release(closed({"net": MONEY, "tax": MONEY}))
    new = project.release(
        closed({"net": MONEY, "tax": closed({"n": was("cents", INTEGER)})}), version=2
    )
    given = {"net": {"cents": 1}, "tax": {"cents": 2}}
    assert upgraded(open_app, old, new, given) == {"net": {"cents": 1}, "tax": {"n": 2}}


def test_a_step_sees_the_new_names_and_does_the_rest(project, open_app):
    old = project.release(closed({"user": TEXT}))
    new = project.release(closed({"user_id": was("user", INTEGER)}), version=2)
    assert "there is no step from version 1" in upgraded(open_app, old, new, {"user": "7"})

    def prepare(app):
        app.upgrade(new, from_version=1)(lambda data: {"user_id": int(data["user_id"])})

    assert upgraded(open_app, old, new, {"user": "7"}, prepare=prepare) == {"user_id": 7}


def test_no_value_is_overwritten_or_left_undeclared(project, open_app):
    old = project.release({"properties": {"a": {"properties": {"x": TEXT}}}})
    new = project.release({"properties": {"b": was("a", {"type": "object"})}}, version=2)
    assert "would overwrite its undeclared property b" in upgraded(
        open_app, old, new, {"b": 1, "a": {}}
    )
    assert "does not declare a.x" in upgraded(open_app, old, new, {"a": {"x": "1"}})


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (SECRET, {"b": was("a", SECRET)}),
        (TEXT, {"b": was("a", SECRET)}),
        (TEXT, {"password": was("a")}),
    ],
)
def test_a_renamed_secret_is_hidden_under_both_names(project, open_app, before, after):
    old = project.release(closed({"a": before}))
    new = project.release(closed(after), version=2)
    handle, app = open_app().enqueue(old, {"a": "hunter2-hunter2"})[0].handle, open_app()
    with pytest.raises(ValueError, match="cannot be filtered"):
        app.counts(job=new, where={"a": "hunter2-hunter2"})
    for _ in range(2):
        assert "hunter2" not in app.get(handle).input.model_dump_json()
        assert "hunter2" not in app.get(handle, job=new).input.model_dump_json()
        assert list(plain(app.get(handle, job=new, reveal=True).input).values()) == [
            "hunter2-hunter2"
        ]
        app.upgrade_stored(new)


def test_a_filter_follows_a_field_through_its_renames(project, open_app):
    old = project.release(closed({"a": TEXT, "b": TEXT, "c": TEXT}))
    new = project.release(
        closed({"a": was("b"), "b": was("a"), "c": TEXT, "d": was("c")}), version=2
    )
    open_app().enqueue(old, {"a": "1", "b": "2", "c": "3"})
    app = open_app()
    app.enqueue(new, {"a": "2", "b": "1", "d": "3"})
    for _ in range(2):
        wanted = [{"a": "2", "b": "1", "d": "3"}, {"a": "1"}, {"c": "3"}]
        assert [app.counts(job=new, where=each).get("pending", 0) for each in wanted] == [2, 0, 0]
        app.upgrade_stored(new)


def test_one_conversion_serves_every_use_and_precedes_the_step(project, open_app):
    schema = closed({"net": MONEY, "lines": {"type": "array", "items": MONEY}, "sum": TEXT})
    in_cents(project)
    old = project.release(schema)
    in_units(project)
    new = project.release(schema, version=2)
    given = {"net": {"cents": 150}, "lines": [{"cents": 5}]}
    reason = upgraded(open_app, old, new, given)
    assert reason == "there is no conversion of shared/money.json from version 1"

    def prepare(app):
        app.upgrade("shared/money.json", from_version=1)(to_units)
        app.upgrade(new, from_version=1)(lambda data: data | {"sum": data["net"]["amount"]})

    assert upgraded(open_app, old, new, given, prepare=prepare) == {
        "net": {"amount": "1.5"}, "lines": [{"amount": "0.05"}], "sum": "1.5",
    }  # fmt: skip


def test_a_scalar_is_converted_through_each_of_its_versions_once(project, open_app):
    schema = closed({"net": {"anyOf": [MONEY, {"type": "null"}]}, "tax": MONEY, "count": INTEGER})
    money(project, INTEGER)
    old = project.release(schema)
    money(project, {**INTEGER, "x-shared-version": 3})
    assert "needs a new version, since shared/money.json has one" in project.run("accept").output
    project.release(schema, version=2)
    new = project.release(schema, version=3)

    def prepare(app):
        app.upgrade("shared/money.json", from_version=2)(lambda value: value * 10)
        app.upgrade("shared/money.json", from_version=1)(lambda value: value + 1)

    given = {"net": None, "tax": 1, "count": 1}
    assert upgraded(open_app, old, new, given, prepare=prepare) == {**given, "tax": 20}


@pytest.mark.parametrize(
    ("conversion", "reason"),
    [
        (lambda value: None, "from version 1 returned nothing"),
        (lambda value: int(value["key"]), "from version 1 raised ValueError"),
        (lambda value: {"key": 1}, "after its conversions the input is not valid in version 2"),
    ],
)
def test_a_failing_conversion_strands_the_run(project, open_app, conversion, reason):
    schema = closed({"net": {"anyOf": [MONEY, {"type": "null"}]}})
    money(project, closed({"key": SECRET}))
    old = project.release(schema)
    money(project, closed({"key": SECRET}, **{"x-shared-version": 2}))
    new = project.release(schema, version=2)

    def prepare(app):
        app.upgrade("shared/money.json", from_version=1)(conversion)

    found = upgraded(open_app, old, new, {"net": {"key": "hunter2-hunter2"}}, prepare=prepare)
    assert reason in found
    assert "hunter2" not in found


def test_a_conversion_needs_a_schema_file_and_a_free_version():
    app = App("memory://")
    app.upgrade("shared/money.yaml#/$defs/cents", from_version=1)(to_units)
    with pytest.raises(ValueError, match="already has a conversion from version 1"):
        app.upgrade("shared/money.yaml#/$defs/cents", from_version=1)(lambda value: value)
    with pytest.raises(ValueError, match="positive integer"):
        app.upgrade("shared/money.yaml", from_version=0)
    with pytest.raises(TypeError, match="or a schema file, not 'Money'"):
        app.upgrade("Money", from_version=1)


def finished(open_app, job, result, given=None):
    app = open_app()
    app.handler(job)(lambda model, ctx: result)
    handle = app.enqueue(job, given or {})[0].handle
    app.work(until_idle=True)
    return handle


def test_a_stored_result_is_read_and_moved_with_its_renames(project, open_app):
    old = project.release(
        closed({"key": SECRET}), result=closed({"a": TEXT, "b": TEXT, "c": SECRET})
    )
    result = closed({"a": was("b"), "b": was("a"), "d": was("c", SECRET)})
    new = project.release(closed({"key": SECRET}), version=2, result=result)
    given = {"a": "1", "b": "input-secret", "c": "result-secret"}
    handle, app = finished(open_app, old, given, {"key": "input-secret"}), open_app()
    for moved in (1, 0):
        [exact] = app.get(handle, job=new, reveal=True).assignments
        assert plain(exact.result) == {"a": "input-secret", "b": "1", "d": "result-secret"}
        [shown] = app.get(handle, job=new).assignments
        assert (shown.result.b, "secret" in shown.result.model_dump_json()) == ("1", False)
        assert app.upgrade_stored(new).moved == moved
    with app.engine.connect() as connection:
        stored = str(connection.scalar(sa.text("SELECT result FROM jobshape_targets")))
    assert "secret" not in stored


def test_a_follow_up_gets_an_old_result_converted(project, open_app):
    in_cents(project)
    old = project.release(closed({}), result=MONEY)
    in_units(project)
    new = project.release(closed({}), version=2, result=MONEY)
    handle, app, seen = finished(open_app, old, {"cents": 150}), open_app(), []
    assert app.get(handle, job=new).assignments[0].result.cents == 150
    [stranded] = app.upgrade_stored(new).stranded
    assert "there is no conversion" in stranded.reason

    app.upgrade("shared/money.json", from_version=1)(to_units)
    app.handler(new)(lambda model, ctx: seen.append(ctx.predecessors[0]) or {"amount": "0"})
    for moved in (1, 0):
        app.enqueue(new, {}, after=[handle])
        app.work(until_idle=True)
        assert seen.pop().assignments[0].result.amount == Decimal("1.5")
        assert app.upgrade_stored(new).moved == moved
