"""A small change beside large choices is decided with little work."""

import pytest
from jobshape_gen.compare.compatibility import SchemaPair
from jobshape_gen.compare.jobs import compare
from support.projects import DRAFT_4, closed
from support.revisions import described

POSITIVE = {"type": "integer", "minimum": 1}
ALSO_POSITIVE = {"type": "integer", "exclusiveMinimum": 0}


def decide(old, new):
    pair = SchemaPair(old, new)
    return pair.verdict().kind, pair.translator.formulas.steps


def choices(count, spell="v{}".format, **keywords):
    titled = [{"const": spell(n), "title": f"Choice {n}", **keywords} for n in range(count)]
    return closed({"x": {"oneOf": titled}})


@pytest.mark.parametrize("options", [{}, {"spell": int}, {"type": "string"}])
def test_one_more_const_costs_no_more_than_a_pass_over_the_list(options):
    kind, steps = decide(choices(600, **options), choices(601, **options))
    assert (kind, steps < 6000) == ("compatible", True)


def test_a_removed_const_is_named():
    comparison = compare(described(choices(601)), described(choices(600)))
    assert comparison.verdict.witness == {"x": "v600"}
    assert [each.message for each in comparison.changes] == ['no longer allows "v600"']


@pytest.mark.parametrize(
    ("added", "kind"),
    [
        ({"const": "a"}, "breaking"),
        ({"const": 1.0}, "breaking"),
        ({"enum": ["z", "b"]}, "breaking"),
        ({"const": "a", "type": "string"}, "breaking"),
        ({"pattern": "^a", "type": "string"}, "breaking"),
        ({"const": "a", "type": "integer"}, "compatible"),
        ({"const": True}, "compatible"),
        ({"enum": ["z", "z"]}, "compatible"),
    ],
)
def test_a_value_that_now_fits_two_branches_is_a_break(added, kind):
    branches = [{"const": "a"}, {"const": "b"}, {"const": 1}]
    assert decide({"oneOf": branches}, {"oneOf": [*branches, added]})[0] == kind


def test_merged_branches_keep_the_integers_of_draft_4():
    def job(**keywords):
        branches = [{"enum": [n], **keywords} for n in (1, 2)]
        return described({"$schema": DRAFT_4, **closed({"x": {"oneOf": branches}})})

    assert compare(job(), job(type="integer")).verdict.kind == "breaking"


def has(**properties):
    return {"properties": properties}


@pytest.mark.parametrize("count", [10, 40])
@pytest.mark.parametrize(
    "beside",
    [
        lambda rule: has(y=rule, z=rule),
        lambda rule: {"anyOf": [has(y=rule), has(z=rule)]},
        lambda rule: {"oneOf": [has(y=rule), has(z=rule)]},
        lambda rule: {"if": has(y=rule), "then": has(z=rule)},
    ],
)
def test_a_reworded_rule_beside_many_choices_does_not_try_their_combinations(beside, count):
    shared = [{"oneOf": [{"required": [f"{x}{n}"]} for x in "abc"]} for n in range(count)]
    old, same, stricter = (
        {**beside(rule), "type": "object", "allOf": shared}
        for rule in (POSITIVE, ALSO_POSITIVE, {**POSITIVE, "minimum": 2})
    )
    kind, steps = decide(old, same)
    assert (kind, steps < 500 * count) == ("compatible", True)
    assert decide(old, stricter)[0] == "breaking"
