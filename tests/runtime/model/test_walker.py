"""The schema walker leads from subschemas to those that apply inside a value."""

from jobshape._cli.assignments import changes_from
from jobshape.model._nodes import for_member, root_of, within

TEXT, INTEGER = {"type": "string"}, {"type": "integer"}
ROOT = root_of(
    {
        "properties": {"pair": {"$ref": "#/$defs/pair"}, "self": {"$ref": "#"}},
        "anyOf": [{"patternProperties": {"^p": TEXT}}],
        "unevaluatedProperties": INTEGER,
        "$defs": {"pair": {"prefixItems": [TEXT], "items": INTEGER}, "unused": TEXT},
    }
)


def pointers(nodes):
    return [each.pointer for each in nodes]


def test_a_member_has_the_subschemas_of_every_branch_or_else_the_unevaluated_one():
    pair = for_member([ROOT], "pair")
    assert pointers(pair) == ["#/properties/pair", "#/anyOf/0/patternProperties/^p"]
    assert pointers(for_member([ROOT], "other")) == ["#/unevaluatedProperties"]
    assert pointers(for_member(pair, 0)) == ["#/$defs/pair/prefixItems/0"]
    assert pointers(for_member(pair, 1)) == ["#/$defs/pair/items"]


def test_each_reachable_subschema_is_listed_once():
    outside = ["#", "#/anyOf/0", "#/unevaluatedProperties", "#/anyOf/0/patternProperties/^p"]
    assert pointers(within([ROOT], skip=["properties"])) == outside
    found = pointers(within([ROOT]))
    assert (len(found), len(set(found))) == (9, 9)
    assert ("#/$defs/pair/items" in found, "#/$defs/unused" in found) == (True, False)


def test_a_setting_takes_the_type_of_the_pattern_that_matches_its_name(project):
    job = project.release({"type": "object", "patternProperties": {"^s": TEXT, "^n": INTEGER}})
    assert changes_from(job, ["s1=5", "n1=5"]) == {"s1": "5", "n1": 5}
