"""Pairs of schemas to compare: described from plain values, or mutated at random."""

import copy
import json
import tempfile
from contextlib import suppress
from pathlib import Path

from jobshape_gen.load.drafts import subschemas
from jobshape_gen.project import load_project
from jobshape_gen.settings import Settings

from support.random_cases import NUMBERS, TYPES, _Maker

PATTERNS = ["^a", "^[ab]+$", "b", "^.{2,}$", "^(?!ab)", r"^\d*$", "^$"]


def described(schema):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "schema", "job.json")
        path.parent.mkdir()
        path.write_text(json.dumps(schema), encoding="utf-8")
        return load_project(Settings(Path(folder))).jobs[0]


def schemas_within(schema):
    """List a schema's subschemas, outermost first, followed by the root and its definitions."""
    found = [{key: value for key, value in schema.items() if key != "definitions"}]
    for each in found:
        for keyword, value in each.items():
            found += (sub for _, sub in subschemas(keyword, value) if isinstance(sub, dict))
    defined = (each for each in schema.get("definitions", {}).values() if isinstance(each, dict))
    return [*found[1:], schema, *(sub for each in defined for sub in schemas_within(each))]


def mutated(schema, maker):
    """Return a copy with one keyword dropped, added, altered or moved. It may be invalid."""
    schema = copy.deepcopy(schema)
    pick = maker.random.choice
    nodes = schemas_within(schema)
    # Prefer outer subschemas, because a change to a deep one often has no effect.
    node = nodes[int(len(nodes) * maker.random.random() ** 2)]
    keywords = [k for k in node if k not in ("$schema", "definitions", "$defs", "description")]
    keyword = pick(keywords) if keywords else None
    value = node.get(keyword)
    if keyword is None or maker.chance(0.25):
        kind = node.get("type") if node.get("type") in TYPES else pick(TYPES)
        more = maker.schema(1, kind, in_place=True) | {
            "pattern": pick(PATTERNS),
            pick(["minProperties", "minContains", "maxContains"]): pick([0, 1, 2]),
            "propertyNames": {"pattern": pick(PATTERNS)},
        }
        keyword = pick(list(more))
        node[keyword] = more[keyword]
    elif maker.chance(0.3):
        del node[keyword]
    elif maker.chance(0.15):
        node[pick(["allOf", "anyOf", "oneOf"])] = [{keyword: node.pop(keyword)}]
    elif keyword in ("allOf", "anyOf", "oneOf") and maker.chance(0.4):
        node[pick(["allOf", "anyOf", "oneOf"])] = node.pop(keyword)[::-1]
    elif keyword == "type":
        node[keyword] = list(
            dict.fromkeys([pick([value] if value in TYPES else value), pick(TYPES)])
        )
    elif isinstance(value, bool):
        node[keyword] = not value
    elif isinstance(value, int | float):
        node[keyword] = pick([value + 1, abs(value - 1), value * 2, abs(pick(NUMBERS[:6]))])
    elif isinstance(value, list | dict) and value and maker.chance(0.5):
        del value[pick(list(value) if isinstance(value, dict) else range(len(value)))]
    elif isinstance(value, list):
        made = {"enum": maker.value(1), "required": pick(maker.names)}
        value.append(made.get(keyword, maker.schema(1, in_place=True)))
    elif keyword == "properties":
        value[pick(maker.names)] = maker.schema(1, in_place=True)
    else:
        del node[keyword]
    return schema


def random_revisions(seed):
    """A random schema, a mutant of it, and inputs that lean towards the edges of each."""
    maker = _Maker(seed)
    maker.root = {"definitions": {}}
    definitions = {key: maker.schema(1, in_place=True) for key in ("one", "two")}
    value = maker.schema(maker.random.choice([1, 2, 2, 3]))
    old = {"type": "object", "properties": {"value": value}, "definitions": definitions}
    if maker.chance(0.3):
        old |= maker.schema(2, "object") | {"type": "object"}
    old = new = old | {"$schema": maker.draft.uri}
    for _ in range(maker.random.choice([1, 1, 2, 3])):
        new = mutated(new, maker)
    inputs = []
    for maker.root in (old, new):
        maker.root = {"definitions": {}} | maker.root
        for _ in range(150):
            with suppress(
                KeyError, IndexError, TypeError, AttributeError
            ):  # The mutant is invalid.
                inputs.append(maker.instance(maker.root, 4))
    return old, new, inputs
