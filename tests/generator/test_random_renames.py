"""For random schemas and renames, each upgraded input is valid and holds exactly the old values."""

import json
import random

import jsonschema
import pytest
from jobshape._queue.rules.upgrading import upgrade

NAMES = ["a", "b", "c", "d", "items", "properties", "x/y", "*"]
SCALARS = {"integer": int, "string": str}
VERSIONS = 4


class Maker:
    """Makes a type, with a schema for each version and values that are the same in all versions."""

    def __init__(self, seed):
        self.random, self.count = random.Random(seed), 0
        self.definitions = {"shared/one.json": None, "#/$defs/two": None}
        self.definitions["shared/one.json"] = self.object(1, ["#"], "shared/one.json")
        self.references = ["#", *self.definitions]
        self.definitions["#/$defs/two"] = self.object(1, self.references)
        self.root = self.random.choice([self.object, self.object, self.union])(2, self.references)

    def type(self, depth, references, own):
        kinds = ["scalar", "reference"] + [
            "object",
            "array",
            "map",
            "tuple",
            "union",
            "null",
        ] * depth
        match kind := self.random.choice(kinds):
            case "scalar":
                return kind, self.random.choice(list(SCALARS))
            case "reference":
                reference = self.random.choice(references)
                return kind, reference, own if own and reference == "#" else reference
            case "object" | "union":
                return getattr(self, kind)(depth - 1, references, own)
        return kind, [self.type(depth - 1, references, own) for _ in range(1 + (kind == "tuple"))]

    def object(self, depth, references, own=None, tag=None):
        """Each version gives the fields new names, which may be a swap, or keeps them."""
        size = self.random.randint(1, 3)
        names = [self.random.sample(NAMES, size)]
        while len(names) < VERSIONS:
            pool = self.random.choice([names[-1], NAMES, None])
            names.append(self.random.sample(pool, size) if pool else names[-1])
        fields = [self.type(depth, references, own) for _ in range(size)]
        return "object", fields, names, tag, self.random.random() < 0.3

    def union(self, depth, references, own=None):
        tag = [self.random.choice(["kind", "type"]) for _ in range(VERSIONS)]
        branches = [self.object(depth, references, own, (tag, value)) for value in "pq"]
        return "union", branches, self.random.choice(["oneOf", "anyOf"])

    def schema(self, type, version, declare):
        def inner(each):
            return self.schema(each, version, declare)

        match type:
            case "scalar", name:
                return {"type": name}
            case "reference", reference, _:
                return {"$ref": reference}
            case "array", [item]:
                return {"type": "array", "items": inner(item)}
            case "map", [item]:
                return {"type": "object", "additionalProperties": inner(item)}
            case "tuple", [first, rest]:
                return {"type": "array", "prefixItems": [inner(first)], "items": inner(rest)}
            case "null", [item]:
                return {"anyOf": [inner(item), {"type": "null"}]}
            case "union", branches, keyword:
                return {keyword: [inner(each) for each in branches[:: (-1) ** version]]}
        _, fields, names, tag, is_split = type
        named = [([each[n] for each in names], inner(field)) for n, field in enumerate(fields)]
        named += [(tag[0], {"const": tag[1]})] if tag else []
        properties = {}
        for history, schema in named:
            is_renamed = declare and version and history[version - 1] != history[version]
            keyword = {"x-renamed-from": history[version - 1]} if is_renamed else {}
            properties[history[version]] = schema | keyword
        rules = {"properties": properties, "required": [tag[0][version]] if tag else []}
        if is_split:
            return {"type": "object", "allOf": [rules], "unevaluatedProperties": False}
        return {"type": "object", **rules, "additionalProperties": False}

    def values(self, type, depth):
        """Return one value as each version has it."""

        def together(*types):
            made = [self.values(each, depth - 1) for each in types]
            return [[each[version] for each in made] for version in range(VERSIONS)]

        size = self.random.randint(1, 2) if depth > 0 else 0
        match type:
            case "scalar", name:
                self.count += 1
                return [SCALARS[name](self.count)] * VERSIONS
            case "reference", _, target:
                return self.values(self.definitions.get(target, self.root), depth)
            case "array", [item]:
                return together(*[item] * size)
            case "map", [item]:
                keys = self.random.sample(NAMES, size)
                return [dict(zip(keys, each, strict=True)) for each in together(*[item] * size)]
            case "tuple", [first, rest]:
                return together(*[first, rest, rest][: size and size + 1])
            case "null", [item]:
                return self.values(item, depth) if size == 1 else [None] * VERSIONS
            case "union", branches, _:
                return self.values(self.random.choice(branches), depth)
        _, fields, names, tag, _ = type
        present = [n for n in range(len(fields)) if depth > 0 and self.random.random() < 0.8]
        return [
            {names[version][n]: value for n, value in zip(present, each, strict=True)}
            | ({tag[0][version]: tag[1]} if tag else {})
            for version, each in enumerate(together(*(fields[n] for n in present)))
        ]


@pytest.mark.slow
@pytest.mark.parametrize("seed", [*range(11), 152])  # In 152, a map looks like a class.
def test_an_upgraded_input_is_valid_and_holds_exactly_the_old_values(project, seed):
    maker = Maker(seed)
    one, two = maker.definitions.values()
    for version in range(VERSIONS):
        # The keywords are deleted once they are accepted, so the baselines must do the rest.
        for declare in (True, False) if version else (False,):
            root = maker.schema(maker.root, version, declare)
            root |= {"type": "object", "$defs": {"two": maker.schema(two, version, declare)}}
            project.write("schema/shared/one.json", maker.schema(one, version, declare))
            project.write("schema/job.json", root | {"x-job": {"version": version + 1}})
            result = project.run("accept")
            assert result.exit_code == 0, result.output
    project.generate()
    job = project.module("jobs").job
    oracle = jsonschema.Draft202012Validator(job.schema)
    for _ in range(30):
        *older, expected = maker.values(maker.root, 4)
        for source, value in zip(job.older, older, strict=True):
            moved = upgrade(job, {}, source, source.model.model_validate(value))
            assert json.loads(moved.model_dump_json()) == expected
        oracle.validate(expected)
