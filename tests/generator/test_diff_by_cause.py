"""`diff`, `check` and `accept` report each change once, at the place where it was made."""

import json

import pytest
from jsonschema_rs import is_valid
from support.projects import closed

TEXT, INTEGER = {"type": "string"}, {"type": "integer"}
MONEY_FILE = "schema/shared/money.yaml"
MONEY = """\
type: object
properties:
  currency: {enum: [EUR, USD]}
  amount: {type: integer}
required: [amount, currency]
additionalProperties: false
"""
RENAMED = MONEY.replace("amount", "cents")
USE = {"$ref": "shared/money.yaml"}
USES = [
    USE,
    {"type": "array", "items": USE},
    {"type": "object", "additionalProperties": USE},
    closed({"net": USE, "gross": USE}, "net"),
    {"anyOf": [USE, {"type": "null"}]},
    closed({"one": USE, "many": {"type": "array", "items": USE}}),
]


def share_money(project, jobs):
    """Accept some jobs that use Money, each in another way, and one that does not."""
    project.write(MONEY_FILE, MONEY)
    project.write("schema/other.json", closed({"text": TEXT}))
    for number in range(jobs):
        name = f"price{number}"
        project.write(f"schema/job{number}.json", closed({name: USES[number % len(USES)]}, name))
    assert project.run("accept").exit_code == 0


def edit(project, job, change):
    schema = json.loads(project.read(f"schema/{job}.json"))
    change(schema)
    project.write(f"schema/{job}.json", schema)


def test_a_rename_that_twelve_jobs_share_is_summarised_in_under_fifteen_lines(project):
    share_money(project, 12)
    project.write(MONEY_FILE, RENAMED)
    for style in ("markdown", "text"):
        result = project.run("diff", "--format", style)
        lines = result.stdout.splitlines()
        assert (result.exit_code, len(lines) < 15) == (1, True), result.stdout
        assert f"{MONEY_FILE}:" in lines[0]
        assert "breaking (12 jobs)" in lines[0]
        assert result.stdout.count("was valid, and would be refused") == 1
        [affected] = (line for line in lines if "Affects job0" in line.replace("`", ""))
        assert all(f"job{number}" in affected for number in range(12))
        assert "other" not in result.stdout


def test_the_summary_is_as_short_if_the_rename_breaks_older_readers_too(project):
    project.write(MONEY_FILE, MONEY)
    for number in range(12):
        project.write(f"schema/job{number}.json", closed({"p": USE}) | {"x-job": {"result": USE}})
    assert project.run("accept").exit_code == 0
    project.write(MONEY_FILE, RENAMED)
    for style in ("markdown", "text"):
        summary = project.run("diff", "--format", style).stdout
        assert len(summary.splitlines()) < 15, summary
        assert '"amount": 0' in summary
        assert '"cents": 0' in summary


@pytest.mark.parametrize(
    ("old", "new", "line", "change"),
    [
        ("integer}", "integer, minimum: 0}", 4, "Money.amount: now has minimum 0"),
        ("EUR, USD", "EUR, USD, CHF", 3, 'Money.currency: now also allows "CHF"'),
        ("[amount, currency]", "[amount]", 3, "Money.currency: is no longer required"),
        ("integer}", "integer, writeOnly: true}", 4, "Money.amount: is now writeOnly"),
        ("required", "  note: {}\nrequired", 5, "Money.note: was added"),
        ("additionalProperties: false", "", 1, "Money: now allows undeclared properties"),
        ("integer}", "integer, oneOf: [{minimum: 0}, {maximum: 0}]}", 4, "Money.amount: no longer"),
        ("type: object", "title: Price\ntype: object", 1, "Price: its class Money is now Price"),
    ],
)
def test_a_shared_change_is_one_line_wherever_the_definition_is_used(
    project, old, new, line, change
):
    share_money(project, len(USES))
    project.write(MONEY_FILE, MONEY.replace(old, new))
    heading, *rest = project.run("diff").stdout.splitlines()
    assert f" in {MONEY_FILE}:{line}:" in heading
    assert "(6 jobs)" in heading
    assert rest[0].startswith(f"  {change}")
    assert rest[1].startswith(("  This input", "  Affects")), rest
    assert all(each.startswith("  ") for each in rest), rest


def test_the_columns_of_a_shared_type_are_part_of_its_change(project):
    project.write("schema/shared/size.json", INTEGER)
    for name in ("width", "height"):
        project.write(f"schema/{name}.json", closed({name: {"$ref": "shared/size.json"}}))
    project.run("accept")
    project.write("schema/shared/size.json", {"type": "number"})
    assert project.run("diff").stdout.splitlines()[:4] == [
        "Size in schema/shared/size.json:1:1: compatible (2 jobs)",
        "  Size: now also allows fractions",
        "  Size: its column would go from integer to number [the table; needs a new version]",
        "  Affects height, width (version 1).",
    ]
    assert len(project.run("accept").stderr.splitlines()) == 1


def test_a_rule_beside_a_reference_and_another_reference_are_the_jobs_own(project):
    project.write("schema/shared/code.json", TEXT | {"maxLength": 9})
    project.write("schema/shared/pin.json", TEXT | {"maxLength": 4})
    code = {"$ref": "shared/code.json"}
    project.release(closed({"a": code | {"minLength": 1}, "b": code}))
    new = closed({"a": code | {"minLength": 2}, "b": {"$ref": "shared/pin.json"}})
    project.write("schema/job.json", new)
    [job] = json.loads(project.run("diff", "--format", "json").stdout)["jobs"]
    assert {each["definition"] for each in job["changes"]} == {None}
    assert {each["place"].partition(":")[0] for each in job["changes"]} == {"schema/job.json"}


def test_each_cause_has_a_witness_of_its_own(project):
    project.write(MONEY_FILE, MONEY)
    project.write("schema/shared/sku.json", TEXT)
    properties = {"price": USE, "sku": {"$ref": "shared/sku.json"}, "n": INTEGER}
    project.release(closed(properties))
    project.write(MONEY_FILE, RENAMED)
    project.write("schema/shared/sku.json", TEXT | {"minLength": 1})
    project.write("schema/job.json", closed(properties | {"n": INTEGER | {"minimum": 1}}))
    lines = project.run("diff").stdout.splitlines()
    assert [line.split()[0] for line in lines if line[0] != " "] == ["Money", "Sku", "job:"]
    witnesses = [json.loads(line) for line in lines if line.startswith("    {")]
    assert list(map(list, witnesses)) == [["price"], ["sku"], ["n"]]


def test_the_jobs_that_still_lack_a_version_are_named(project):
    share_money(project, 3)
    project.write(MONEY_FILE, RENAMED)
    edit(project, "job1", lambda schema: schema.update({"x-job": {"version": 2}}))
    assert project.run("diff").stdout.splitlines()[-2:] == [
        "  Affects job0, job2 (version 1); job1 (version 1 to 2).",
        "  Of these, job0 and job2 need new versions: run `jobshape accept --bump`.",
    ]
    assert project.run("accept", "--bump").exit_code == 0
    assert project.run("diff").stdout == "No job has changed.\n"


def test_text_leaves_out_unchanged_jobs_and_json_keeps_them(project):
    share_money(project, 2)
    assert project.run("diff").stdout == "No job has changed.\n"
    project.write(MONEY_FILE, RENAMED)
    jobs = json.loads(project.run("diff", "--format", "json").stdout)["jobs"]
    assert [each["verdict"] for each in jobs] == ["breaking", "breaking", "compatible"]
    documented = "job old_version new_version verdict subject witness reason changes needs_version"
    assert jobs[1].keys() >= {*documented.split(), "lacks_version"}
    added = jobs[1]["changes"][1]
    assert (added["path"], added["definition"]) == ("price1[].cents", "Money")
    assert added["place"] == f"{MONEY_FILE}:4:3"


@pytest.mark.parametrize("command", ["accept", "check", "generate"])
def test_a_shared_break_is_one_error_at_the_definition(project, command):
    share_money(project, 3)
    project.write(MONEY_FILE, MONEY.replace("integer}", "integer, minimum: 0}"))
    project.run("generate")
    [error] = project.run(command).stderr.splitlines()
    assert error.startswith(f"{MONEY_FILE}:4:")
    assert "job0, job1 and job2 need new versions, because of Money.amount" in error


def test_a_safe_shared_change_is_one_error_and_accept_moves_every_baseline(project):
    share_money(project, 3)
    project.write(MONEY_FILE, MONEY.replace("USD", "USD, CHF"))
    project.generate()
    [error] = project.run("check").stderr.splitlines()
    assert error.startswith(f"{MONEY_FILE}:3:")
    assert project.run("accept").stdout.count("updated") == 3


@pytest.mark.parametrize(
    ("old", "new", "line"),
    [
        ("b: {type: string", "b: {minLength: 1, type: string", 5),
        ("b: {type: string", "b: {type: integer", 5),
        ("maxLength: 5", "maxLength: 6", 4),
        ("version: 2", "version: 3", 7),
        ("version: 2", "version: 1", 7),
        ("coalesce: live", "coalesce: waiting", 8),
    ],
)
def test_an_error_points_at_the_line_that_changed(project, old, new, line):
    schema = (
        "type: object\nadditionalProperties: false\nproperties:\n"
        "  a: {type: string, maxLength: 5}\n  b: {type: string}\n"
        "x-job:\n  version: 2\n  coalesce: live\n"
    )
    project.write("schema/job.yaml", schema)
    project.run("accept")
    project.write("schema/job.yaml", schema.replace(old, new))
    project.generate()
    errors = project.run("check").stderr.splitlines()
    assert {error.rsplit(":", error.count(":") - 1)[0] for error in errors} == {
        f"schema/job.yaml:{line}"
    }


@pytest.mark.parametrize(
    ("keyword", "base"),
    [
        ("additionalProperties", {}),
        ("unevaluatedProperties", {"allOf": [{"properties": {"id": TEXT}}]}),
    ],
)
def test_closing_an_open_object_as_advised_makes_later_additions_safe(project, keyword, base):
    def schema(*names):
        return {"type": "object", "properties": dict.fromkeys(names, TEXT), **base}

    project.release(schema("a"))
    project.write("schema/job.json", schema("a", "b"))
    [line] = (each for each in project.run("diff").stdout.splitlines() if "b: was added" in each)
    assert "breaking only because the object is open" in line
    assert f"{keyword}: false" in line

    advised = schema("a", "b") | {keyword: False}
    assert is_valid(advised, {"a": "", "b": ""} | ({"id": ""} if base else {}))
    project.release(advised, version=2)
    project.release(schema("a", "b", "c") | {keyword: False}, version=2)


def test_an_object_with_typed_extras_is_not_called_open(project):
    project.release({"type": "object", "additionalProperties": INTEGER})
    project.write("schema/job.json", {"properties": {"b": TEXT}, "additionalProperties": INTEGER})
    assert "free to hold other values" in project.run("diff").stdout


@pytest.mark.parametrize(
    ("kind", "keyword", "path"),
    [("array", "items", "Bag[]"), ("object", "additionalProperties", "Bag.*")],
)
def test_a_subschema_that_was_deleted_from_a_definition_is_its_change(project, kind, keyword, path):
    project.write("schema/shared/bag.json", {"type": kind, keyword: TEXT})
    project.release(closed({"bag": {"$ref": "shared/bag.json"}}))
    project.write("schema/shared/bag.json", {"type": kind})
    lines = project.run("diff").stdout.splitlines()
    assert lines[0].startswith("Bag in schema/shared/bag.json")
    assert lines[1].startswith(f"  {path}: now also allows")
    assert len(lines) == 3
