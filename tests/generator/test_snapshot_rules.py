"""Snapshots change with whatever a schema accepts, and list a shared definition once."""

import copy
import json
from contextlib import suppress

import pytest
from jobshape.model._schema import rewrite, validator_for
from jobshape_gen.testing import Generated
from support.projects import closed
from support.random_cases import random_cases

TEXT = {"type": "string"}
FILES = {
    "currency": {"enum": ["EUR", "USD"]},
    "sku": TEXT | {"maxLength": 8},
    "count": {"type": "integer"},
    "envelope": {"type": "object", "properties": {"trace": TEXT | {"minLength": 1}}},
    "heir": {"allOf": [{"$ref": "envelope.json"}, {"properties": {"own": TEXT}}]},
    "money": closed(
        {"amount": TEXT | {"pattern": "^[0-9.]+$"}, "currency": {"$ref": "currency.json"}}
    ),
}


def snapshots(project):
    project.generate()
    generated = Generated(project.root)
    return {name: generated.vocabulary(name) for name in generated.job_names}


def changed_lines(before, after):
    return [(k, n) for k in after for n in after[k].splitlines() if n not in before[k].splitlines()]


@pytest.fixture
def shop(project):
    for name, schema in FILES.items():
        project.write(f"schema/shared/{name}.json", schema)
    uses = {name: {"$ref": f"shared/{name}.json"} for name in FILES}
    nested = {name: {"type": "array", "items": each} for name, each in uses.items()}
    job = {"$ref": "shared/envelope.json", "properties": nested, "x-job": {"result": uses["money"]}}
    project.generate(a=job, b=closed({"inner": closed(uses)}))
    return project


@pytest.mark.parametrize(
    ("name", "old", "new", "shown"),
    [
        ("money", "^[0-9.]+$", "^.*$", 'pattern "^.*$"'),
        ("money", '"properties": {', '"properties": {"memo": {}, ', "Money.memo"),
        ("money", '"type": "object"', '"type": "object", "minProperties": 1', "minProperties 1"),
        ("currency", '"USD"', '"USD", "GBP"', "GBP"),
        ("sku", "8", "9", "maxLength 9"),
        ("count", "integer", "number", 'type "number"'),
        ("envelope", '"minLength": 1', '"minLength": 2', "minLength 2"),
    ],
)
def test_a_change_to_a_shared_definition_is_one_line(shop, name, old, new, shown):
    before = snapshots(shop)
    shop.write(f"schema/shared/{name}.json", json.dumps(FILES[name]).replace(old, new))
    [(snapshot, line)] = changed_lines(before, snapshots(shop))
    assert snapshot == "_shared"
    assert shown in line


def test_descriptions_change_no_line(shop):
    before = snapshots(shop)
    for path in (shop.root / "schema").rglob("*.json"):
        schema = json.loads(path.read_text())
        path.write_text(json.dumps(rewrite(schema, lambda each: each | {"description": "New."})))
    assert snapshots(shop) == before


def test_a_shared_definition_with_no_type_is_pinned_too(project):
    project.write("schema/job.json", closed({"a": {"$ref": "shared/a.json"}}))
    project.write("schema/shared/a.json", {"minimum": 1})
    assert "minimum 1" in "".join(snapshots(project).values())


@pytest.mark.parametrize("patterned", [TEXT, {}])
def test_the_type_of_a_maps_other_keys_is_pinned_beside_its_patterns(project, patterned):
    def with_others(kinds):
        others = {"additionalProperties": {"type": kinds}}
        both = {"type": "object", "patternProperties": {"^a": patterned}, **others}
        project.write("schema/job.json", closed({"a": both}))
        return snapshots(project)

    assert with_others("integer") != with_others(["string", "integer"])


def without_each_keyword(schema):
    """Yield a copy of the schema for each keyword at any depth, without that keyword."""
    objects = []
    rewrite(schema, lambda each: objects.append(each) or each)
    for index, each in enumerate(objects):
        for keyword in each.keys() - {"$defs", "$schema", "definitions"}:
            counter = iter(range(len(objects)))

            def drop(own, index=index, keyword=keyword, counter=counter):
                return {k: own[k] for k in own if k != keyword} if next(counter) == index else own

            yield rewrite(copy.deepcopy(schema), drop)


@pytest.mark.slow
@pytest.mark.parametrize("as_shared", [False, True])
def test_every_keyword_that_decides_an_input_is_in_the_snapshot(project, as_shared):
    pairs = []
    for case in random_cases(range(60)):
        inputs = [json.loads(text) for text in case.valid + case.invalid]
        verdicts = list(map(validator_for(case.schema).is_valid, inputs))
        for other in without_each_keyword(case.schema):
            with suppress(ValueError):  # Draft 4 needs a bound beside its exclusive flag.
                is_valid = validator_for(other | {"type": "object"}).is_valid
                pairs += [(case.schema, other)] * (list(map(is_valid, inputs)) != verdicts)
    assert len(pairs) > 100

    def snapshots_of(schemas):
        for number, schema in enumerate(schemas):
            name = f"schema/{'shared/' * as_shared}case{number}.json"
            project.write(
                name, {"$schema": "https://json-schema.org/draft/2020-12/schema"} | schema
            )
            if as_shared:
                project.write(f"schema/case{number}.json", {"$ref": f"shared/case{number}.json"})
        return snapshots(project)

    if as_shared:  # The shared definitions are in one snapshot, so each pair needs its own turn.
        same = [pair for pair in pairs[::4] if snapshots_of(pair[:1]) == snapshots_of(pair[1:])]
    else:
        before, after = map(snapshots_of, zip(*pairs, strict=True))
        same = [pair for n, pair in enumerate(pairs) if before[f"case{n}"] == after[f"case{n}"]]
    assert same == []
