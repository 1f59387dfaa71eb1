"""`jobshape vocabulary`, and the clashes that `jobshape diff` reports."""

import json
import re
from collections import Counter
from html import unescape

import pytest
from jobshape_gen.load import local_files
from jobshape_gen.terms import uses
from jobshape_gen.terms.spellings import term_key
from markdown_it import MarkdownIt
from support.projects import closed

INTEGER, STRING = {"type": "integer"}, {"type": "string"}


def array(items):
    return {"type": "array", "items": items}


def write(project, **jobs):
    for name, properties in jobs.items():
        project.write(f"schema/{name}.json", closed(properties))


def accept(project, **jobs):
    write(project, **jobs)
    assert project.run("accept").exit_code == 0


def terms(project):
    found = json.loads(project.run("vocabulary", "--format", "json").stdout)["terms"]
    return {each["name"]: each for each in found}


def clashing(project):
    return {name: each["clashes"] for name, each in terms(project).items() if each["clashes"]}


def new_clashes(project, *arguments):
    """Return the name, the aspect, the new jobs and an existing job of each clash in a diff."""
    found = json.loads(project.run("diff", "--format", "json", *arguments).stdout)["clashes"]
    return [
        (c["name"], c["clash"], [use["job"] for use in c["new"]], c["existing"]["job"])
        for c in found
    ]


def test_every_name_is_listed_with_clashes_first(project):
    write(
        project,
        charge={"customer_id": INTEGER, "amount": STRING},
        mail={"customer_id": INTEGER, "to": array(closed({"amount": STRING}))},
        ship={"customerId": STRING},
    )
    result = project.run("vocabulary")
    assert result.exit_code == 0
    assert result.stdout.splitlines() == [
        "customer_id: 2 types and 2 spellings",
        "  customer_id  integer  schema/charge.json:4:5  charge, mail",
        "  customerId   string   schema/ship.json:4:5    ship",
        "",
        "amount  string             charge, mail",
        "to      array of {amount}  mail",
        "3 names: 1 with a clash.",
    ]
    first, second, _ = terms(project).values()
    assert {key: first[key] for key in first if key != "uses"} == {
        "name": "customer_id",
        "clashes": ["type", "spelling"],
        "types": ["integer", "string"],
        "spellings": ["customer_id", "customerId"],
        "jobs": ["charge", "mail", "ship"],
        "pin": None,
    }
    assert second["uses"][1] == {
        "spelling": "amount",
        "type": "string",
        "job": "mail",
        "path": "to[].amount",
        "place": "schema/mail.json:12:11",
    }


def test_names_are_found_at_any_depth_and_in_results(project):
    tree = closed({"children": array({"$ref": "#/$defs/tree"})})
    lists = array({"anyOf": [{"$ref": "#/$defs/lists"}, closed({"leaf": INTEGER})]})
    schema = closed(
        {
            "map": {"type": "object", "additionalProperties": closed({"entry": INTEGER})},
            "pair": {"type": "array", "prefixItems": [STRING, closed({"second": INTEGER})]},
            "tree": {"$ref": "#/$defs/tree"},
            "lists": {"$ref": "#/$defs/lists"},
            "forbidden": False,
            "schema": {"$ref": "https://json-schema.org/draft/2020-12/schema"},
        }
    )
    options = {"result": array(closed({"total": INTEGER}))}
    project.write(
        "schema/job.json", schema | {"$defs": {"tree": tree, "lists": lists}, "x-job": options}
    )
    paths = [use["path"] for term in terms(project).values() for use in term["uses"]]
    assert sorted(paths) == [
        "lists", "lists[].leaf", "map", "map.*.entry", "pair", "pair[1].second", "schema", "tree",
        "tree.children", "x-job.result[].total",
    ]  # fmt: skip


@pytest.mark.parametrize(
    "holder",
    [
        lambda field: {"type": "object", "additionalProperties": field},
        lambda field: {"type": "object", "properties": {"a": {}}, "additionalProperties": field},
        lambda field: {"type": "array", "prefixItems": [STRING, field]},
        lambda field: {"oneOf": [STRING, array(array(field))]},
    ],
)
def test_a_clash_is_found_inside_any_container(project, holder):
    write(project, a={"sku": STRING}, b={"outer": holder(closed({"sku": INTEGER}))})
    assert clashing(project) == {"sku": ["type"]}


def test_spellings_differ_only_in_case_and_separators():
    same = ["customer_id", "customerId", "CustomerID", "customer-id", "CUSTOMER ID", "customerid"]
    assert len(set(map(term_key, same))) == 1
    assert term_key("line_1") == term_key("line1")
    others = ["id", "_id", "$id", "ids", "+1", "-1", "v1_10", "v11_0", "", "_", "größe"]
    assert len(set(map(term_key, others))) == len(others)


@pytest.mark.parametrize(
    ("one", "other", "is_same"),
    [
        (INTEGER, {"type": ["integer", "null"], "minimum": 1}, True),
        (STRING, {"type": "string", "pattern": "^a"}, True),
        ({"enum": ["a", "b"]}, {"enum": ["b", "a", None]}, True),
        ({"const": "paid"}, {"const": "failed"}, True),
        ({"const": "a"}, {"enum": ["a", "b"]}, True),
        ({"$ref": "shared/letter.json"}, {"enum": ["a", "b", "c"]}, True),
        ({"$ref": "shared/letter.json"}, {"$ref": "shared/letter.json", "enum": ["a", "b"]}, True),
        ({"$ref": "shared/word.json"}, {"$ref": "shared/word.json", "enum": ["a", "b"]}, True),
        (closed({"a": STRING}, title="One"), closed({"a": STRING}, "a", title="Other"), True),
        (INTEGER, STRING, False),
        (INTEGER, {"type": "number"}, False),
        (INTEGER, {}, False),
        (INTEGER, {"const": "a"}, False),
        (STRING, {"type": "string", "format": "date"}, False),
        (STRING, {"type": "string", "x-type": "decimal"}, False),
        (STRING, array(STRING), False),
        (array(INTEGER), array(STRING), False),
        ({"$ref": "shared/letter.json"}, {"enum": ["a", "b"]}, False),
        (closed({"a": STRING}, title="One"), closed({"b": STRING}, title="One"), False),
    ],
)
def test_types_are_compared_by_structure(project, one, other, is_same):
    project.write("schema/shared/letter.json", {"enum": ["a", "b", "c"]})
    project.write("schema/shared/word.json", STRING)
    write(project, a={"field": one}, b={"field": other})
    assert clashing(project) == ({} if is_same else {"field": ["type"]})


def test_a_general_name_clashes_only_within_one_kind_of_object(project):
    branches = [closed({"kind": {"const": k}, "id": t}) for k, t in [("a", STRING), ("b", INTEGER)]]
    write(
        project,
        a={"id": STRING, "customer": closed({"id": INTEGER}), "pay": {"oneOf": branches}},
        b={"ID": INTEGER, "order": closed({"id": STRING}), "items": array(closed({"id": STRING}))},
        c={"kind": INTEGER, "items": array(closed({"id": INTEGER}))},
    )
    assert clashing(project) == {}
    assert set(terms(project)["id"]["types"]) == {"integer", "string"}
    accept(project)

    write(project, d={"customer": closed({"id": STRING})})
    assert new_clashes(project) == [("id", "type", ["d"], "a")]
    assert project.run("vocabulary").stdout.startswith("id: 2 types in one kind of object\n")


def test_a_diff_gives_both_places_in_each_format(project):
    accept(project, charge={"customer_id": INTEGER}, mail={"customer_id": INTEGER})
    write(project, ship={"to": closed({"customerId": STRING})})
    result = project.run("diff")
    assert result.exit_code == 0
    assert result.stdout.splitlines()[1:8] == [
        "",
        "The name customer_id gets another type:",
        "  new:       string   schema/ship.json:7:9 (ship)",
        "  existing:  integer  schema/charge.json:4:5 (charge and 1 more job)",
        "The name customer_id gets another spelling:",
        "  new:       customerId   schema/ship.json:7:9 (ship)",
        "  existing:  customer_id  schema/charge.json:4:5 (charge and 1 more job)",
    ]
    assert (
        "| `customer_id` | type | `string` at `schema/ship.json:7:9` (`ship`) "
        "| `integer` at `schema/charge.json:4:5` (`charge` and 1 more job) |"
    ) in project.run("diff", "--format", "markdown").stdout
    clash, _ = json.loads(project.run("diff", "--format", "json").stdout)["clashes"]
    places = [use["place"] for use in [*clash["new"], clash["existing"]]]
    assert places == ["schema/ship.json:7:9", "schema/charge.json:4:5"]


def test_an_accepted_clash_is_reported_only_against_an_earlier_reference(project):
    accept(project, a={"sku": INTEGER})
    project.commit("main")
    write(project, b={"sku": STRING}, c={"sku": STRING})
    expected = [("sku", "type", ["b", "c"], "a")]
    assert new_clashes(project) == expected
    accept(project)
    assert new_clashes(project) == []
    assert new_clashes(project, "--against", "main") == expected

    write(project, d={"sku": INTEGER}, e={"sku": array(STRING)})
    assert new_clashes(project) == [("sku", "type", ["e"], "a")]


def test_a_change_to_every_use_is_no_clash_but_a_change_to_one_is(project):
    accept(project, a={"sku": INTEGER}, b={"sku": INTEGER})
    write(project, a={"sku": STRING})
    assert new_clashes(project) == [("sku", "type", ["a"], "b")]
    write(project, b={"sku": STRING})
    assert new_clashes(project) == []
    write(project, a={"SKU": STRING}, b={"SKU": STRING})
    assert new_clashes(project) == []


def test_editing_one_side_of_an_accepted_clash_is_not_reported(project):
    two, three, four = ({"unit": {"enum": list(each)}} for each in ("ab", "abc", "abcd"))
    accept(project, a=two, b=two, c={"unit": STRING})
    write(project, a=three, b=three)
    assert new_clashes(project) == []
    write(project, b=four)
    assert new_clashes(project) == [("unit", "type", ["b"], "a")]


def test_new_jobs_that_disagree_with_each_other_are_reported(project):
    write(project, a={"sku": INTEGER}, b={"sku": STRING}, c={"sku": STRING})
    assert new_clashes(project) == [("sku", "type", ["a"], "b")]


def test_an_older_version_is_no_part_of_the_vocabulary(project):
    project.release(closed({"sku": INTEGER}))
    project.release(closed({"sku": STRING}), version=2)
    assert clashing(project) == {}
    write(project, other={"sku": INTEGER})
    assert new_clashes(project) == [("sku", "type", ["other"], "job")]


def test_two_files_are_compared_for_clashes_too(project):
    write(project, old={"sku": INTEGER}, new={"sku": INTEGER, "box": closed({"sku": STRING})})
    found = new_clashes(project, "schema/old.json", "schema/new.json")
    assert found == [("sku", "type", ["new"], "new")]


def test_long_types_are_shortened_around_their_difference(project):
    values = [f"value{n:03}" for n in range(200)]
    write(project, a={"unit": {"enum": values}}, b={"unit": {"enum": values[:99] + values[100:]}})
    new, existing = project.run("diff").stdout.splitlines()[4:6]
    assert "value099" in existing
    assert "value099" not in new
    assert len(existing) < 150


@pytest.mark.parametrize("command", ["vocabulary", "diff"])
def test_text_from_a_schema_stays_text(project, command):
    text = "a|b` <img src=x> [l](http://x.y) @me **b** \\| \n# h \x1b[2J"
    project.write("schema/`a`|<b>.json", closed({text: {"enum": [text, "b"]}, f"{text}2": STRING}))
    write(project, c={text: INTEGER})
    assert "\x1b" not in project.run(command).stdout
    shown = project.run(command, "--format", "markdown").stdout
    parts = re.split("</?code>", MarkdownIt().enable("table").render(shown))
    outside = re.sub("</?(h3|p|table|thead|tbody|tr|th|td)>", "", "".join(parts[::2]))
    assert not set(unescape(outside)) & set("@<|`")
    assert not any("<" in each for each in parts[1::2])
    spans = [unescape(each) for each in parts[1::2]]
    assert json.dumps(text) in spans
    assert "schema/`a`|<b>.json:4:5" in spans


@pytest.mark.parametrize("command", ["vocabulary", "diff", "check"])
def test_each_file_is_parsed_once_and_work_grows_linearly(project, monkeypatch, command):
    parsed, fields = Counter(), []
    read, key = local_files.read_document, uses.term_key
    monkeypatch.setattr(local_files, "read_document", lambda p: parsed.update([p]) or read(p))
    monkeypatch.setattr(uses, "term_key", lambda name: fields.append(name) or key(name))
    project.write("pyproject.toml", '[tool.jobshape.vocabulary]\ntotal = "shared/money.json"\n')
    project.write("schema/shared/money.json", closed({"amount": STRING}))
    write(project, **{f"job{n}": {"total": {"$ref": "shared/money.json"}} for n in range(12)})
    project.run(command)
    assert list(parsed.values()) == [1] * 13
    assert len(fields) <= 2 * 12
