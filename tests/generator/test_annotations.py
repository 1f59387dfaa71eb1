"""The default and the description nearest to a property's use are the ones that count."""

import pytest
from support.projects import DRAFT_7, closed


def parent(**retries):
    return {"type": "object", "properties": {"retries": {"type": "integer", **retries}}}


def override(**retries):
    return {"properties": {"retries": retries}}


def ref(name):
    return {"$ref": f"#/$defs/{name}"}


def declarations(project):
    """Return the Python and the TypeScript types, without the copy of the schema."""
    typescript = project.read("generated/job/types.ts").partition("export const schema")[0]
    return project.read("generated/job/models.py"), typescript


BASE = parent(default=5, description="The parent's.")
OWN = override(default=0, description="The child's.")
HEIRS = {
    "after the parent": {"allOf": [ref("Base"), OWN]},
    "before the parent": {"allOf": [OWN, ref("Base")]},
    "beside the reference": {**ref("Base"), **OWN},
    "around an inline parent": {"allOf": [BASE], **OWN},
    "beside a nested inline parent": {"allOf": [{"allOf": [BASE]}, OWN]},
    "in a middle generation": {"allOf": [ref("Child"), {"required": []}]},
    "in a diamond": {"allOf": [ref("Base"), ref("Child")]},
    "through a reference of its own": {"allOf": [ref("Base"), override(**ref("Zero"))]},
}
DEFINITIONS = {
    "Base": BASE,
    "Child": {"allOf": [ref("Base"), OWN]},
    "Zero": {"default": 0, "description": "The child's."},
}


@pytest.mark.parametrize("heir", HEIRS)
@pytest.mark.parametrize("is_nested", [False, True])
def test_a_childs_annotations_beat_its_parents(project, heir, is_nested):
    schema = closed({"inner": HEIRS[heir]}) if is_nested else HEIRS[heir]
    output = project.generate(job={**schema, "$defs": DEFINITIONS}).output
    assert "warning" not in output
    model = project.module("job.models").JobInput
    assert (model(inner={}).inner if is_nested else model()).retries == 0
    for text in declarations(project):
        assert "The child's." in text
        assert "The parent's." not in text


@pytest.mark.parametrize("in_list", [False, True])
def test_a_child_overrides_a_default_inside_an_inherited_object(project, in_list):
    def holder(inner):
        return {"properties": {"options": {"type": "array", "items": inner} if in_list else inner}}

    model = project.model({"allOf": [ref("Base"), holder(OWN)], "$defs": {"Base": holder(BASE)}})
    filled = model(options=[{}] if in_list else {}).with_defaults().model_dump()
    assert filled == {"options": [{"retries": 0}] if in_list else {"retries": 0}}


def test_diff_sees_an_edit_of_the_childs_default(project):
    def schema(default):
        return {"allOf": [ref("Base"), override(default=default)], "$defs": {"Base": BASE}}

    project.release(schema(0))
    assert "DEFAULT 0" in project.read("generated/job/sqlite.sql")
    project.write("schema/job.json", schema(1))
    assert "its default went from 0 to 1" in project.run("diff").output


@pytest.mark.parametrize(("keyword", "values"), [("default", (1, 2)), ("description", "ab")])
def test_two_equally_near_annotations_are_reported_until_one_is_chosen(project, keyword, values):
    first, second = (parent(**{keyword: value}) for value in values)
    schema = {"allOf": [ref("A"), ref("B")], "$defs": {"A": first, "B": {"allOf": [second]}}}
    [_, warning] = project.generate(job=schema).output.splitlines()
    assert f'this {keyword} of "retries" differs from the one at schema/job.json:' in warning
    assert "warning" not in project.generate(job=schema | override(**{keyword: values[1]})).output


NULLABLE = {
    "anyOf": [{"type": "integer", "default": 20, "description": "Page size."}, {"type": "null"}]
}


@pytest.mark.parametrize("draft", [{}, {"$schema": DRAFT_7}])
def test_a_nullable_field_has_the_annotations_of_its_branch(project, draft):
    model = project.model(closed({"limit": NULLABLE}, **draft))
    assert (model().limit, model(limit=None).limit) == (20, None)
    assert '"""Page size."""' in project.read("generated/job/models.py")
    assert "Page size.\n   * @default 20" in project.read("generated/job/types.ts")


def test_a_fields_own_annotations_beat_those_of_its_branch(project):
    model = project.model(closed({"limit": {**NULLABLE, "default": None, "description": "Own."}}))
    assert model().with_defaults().model_dump() == {"limit": None}
    assert "Page size" not in project.read("generated/job/models.py")


def test_branches_with_different_defaults_give_none_and_a_warning(project):
    limit = {"anyOf": [{"type": "integer", "default": 20}, {"const": "all", "default": "all"}]}
    assert "so neither is used" in project.generate(job=closed({"limit": limit})).output
    assert project.module("job.models").JobInput().limit is None
    assert "warning" not in project.generate(job=closed({"limit": limit | {"default": 20}})).output


def test_a_default_that_every_branch_of_the_root_gives_is_used(project):
    branches = [{"allOf": [ref("Base"), {"required": [name]}]} for name in "ab"]
    model = project.model({"oneOf": branches, "$defs": {"Base": BASE}})
    assert model(a=1).retries == 5
    assert "The parent's." in project.read("generated/job/models.py")


def test_labels_and_titles_reach_the_docs(project):
    levels = {
        "oneOf": [
            {"const": 1, "title": "Low"},
            {"const": 2, "title": "High", "description": "Now."},
        ]
    }
    properties = {
        "level": {"description": "How urgent.", **levels},
        "levels": {
            "type": "array",
            "items": {"oneOf": [{"const": "a", "title": "Ay"}, {"const": "b"}]},
        },
        "size": {"type": "integer", "title": "Page size"},
        "paths": {"anyOf": [{"type": "string", "description": "One path."}, {"type": "array"}]},
    }
    project.generate(job=closed(properties, title="Send a report"))
    expected = [
        "How urgent.",
        "- 1: Low",
        "- 2: High: Now.",
        '- "a": Ay',
        "Page size",
        "- string: One path.",
        "Send a report",
    ]
    for text in declarations(project):
        assert [each for each in expected if each not in text] == []


def test_a_title_that_only_spells_out_the_name_is_left_out(project):
    titles = {"first_name": "First Name", "orderId": "Order ID", "名前": "氏名"}
    project.generate(job=closed({name: {"title": title} for name, title in titles.items()}))
    models = project.read("generated/job/models.py")
    assert [title for title in titles.values() if title in models] == ["氏名"]
