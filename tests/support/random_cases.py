"""Seeded random schemas in every draft, with inputs that lean towards their edges."""

import json
import random

from jobshape_gen.load.drafts import DRAFTS

from support.exactness import Case
from support.oracle import oracle_for

NAMES = [
    "a", "b", "kind", "fooBar", "foo_bar", "from", "from_", "date", "str", "list", "copy", "xmin",
    "_rest", "", "0", "a b/~%", "\ufb01le", "file", "toString", "__proto__", "$ref", "self", "l",
]  # fmt: skip
TEXTS = [
    "",
    "a",
    "b",
    "ab",
    "abc",
    "it's",
    "a\\b%:c",
    "x\0y",
    "\r\n",
    "\U0001f69a",
    "1",
    "*/",
    "\u00e9\x7f",
]
NUMBERS = [
    0,
    1,
    -1,
    2,
    3,
    1.0,
    -0.0,
    0.5,
    2.5,
    0.1,
    1e-7,
    1e23,
    2**53 + 1,
    2**63 - 1,
    2**63,
    -(10**30),
]
FORMATS = {
    "date-time": [
        "2031-05-06T07:08:09Z", "2031-05-06t07:08:09.1+05:45", "2016-12-31T23:59:60Z",
        "0001-01-01T00:00:00+01:00", "9999-12-31T23:59:59.999999999-00:00",
    ],
    "date": ["2031-02-28", "0001-01-01", "2031-02-30"],
    "uuid": ["6f1c2a9e-3b7d-4c58-9a10-52e4d8b7c3f1", "6F1C2A9E-3B7D-4C58-9A10-52E4D8B7C3F1"],
    "email": ["ops@example.com"],
    "duration": ["P1D"],
}  # fmt: skip
TYPES = ["string", "integer", "number", "boolean", "null", "array", "object"]


class _Maker:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.draft = self.random.choice([*DRAFTS, DRAFTS[-1], DRAFTS[-1]])
        self.names = self.random.sample(NAMES, 4)

    def chance(self, probability):
        return self.random.random() < probability

    def some(self, options, most):
        return self.random.sample(options, self.random.randint(1, most))

    def value(self, depth=2):
        kind = self.random.choice(TYPES if depth else TYPES[:5])
        return self.of_type(kind, {}, depth)

    def of_type(self, kind, schema, depth):
        pick = self.random.choice
        if kind == "string":
            return pick(
                FORMATS.get(schema.get("format")) or TEXTS + FORMATS[pick(list(FORMATS))][:1]
            )
        if kind in ("integer", "number"):
            bounds = [
                v for k, v in schema.items() if k.endswith("imum") and not isinstance(v, bool)
            ]
            return (
                pick(bounds) + pick([0, 0, 1, -1]) if bounds and self.chance(0.7) else pick(NUMBERS)
            )
        if kind == "array":
            items = schema.get("items", {})
            prefix = items if isinstance(items, list) else schema.get("prefixItems", [])
            places = [*prefix, *[items if isinstance(items, dict) else {}] * 3]
            return [self.instance(each, depth - 1) for each in places[: self.random.randint(0, 3)]]
        if kind == "object":
            declared = schema.get("properties", {})
            names = [*schema.get("required", []), *(n for n in declared if self.chance(0.5))]
            names += self.some(self.names, 1) if self.chance(0.25) else []
            others = schema.get("additionalProperties", {})
            return {name: self.instance(declared.get(name, others), depth - 1) for name in names}
        return pick([True, False]) if kind == "boolean" else None

    def instance(self, schema, depth):
        if not isinstance(schema, dict) or depth < 0 or self.chance(0.05):
            return self.value(max(0, min(depth, 1)))
        parts = [*schema.get("allOf", []), schema.get(self.random.choice(["if", "then", "else"]))]
        parts += (self.random.choice(schema[k]) for k in ("anyOf", "oneOf") if k in schema)
        if "$ref" in schema:
            parts.append(self.root["definitions"].get(schema["$ref"].rpartition("/")[2], self.root))
        for part in filter(lambda part: isinstance(part, dict), parts):
            properties = schema.get("properties", {}) | part.get("properties", {})
            schema = schema | part | ({"properties": properties} if properties else {})
        if "const" in schema or "enum" in schema:
            return self.random.choice(schema.get("enum") or [schema["const"]])
        kinds = schema.get("type", "object" if "properties" in schema else TYPES)
        return self.of_type(
            kinds if isinstance(kinds, str) else self.random.choice(kinds), schema, depth
        )

    def schema(self, depth, kind=None, in_place=False):
        """Make a random schema. With `in_place` it is never a $ref, which could loop forever."""
        pick, number = self.random.choice, self.draft.number
        if kind is None and number > 4 and self.chance(0.04):
            return self.chance(0.5)
        if kind is None and not in_place and self.chance(0.15):
            return {"$ref": pick(["#", "#/definitions/one", "#/definitions/two"])}
        kind = kind or pick(TYPES + ["object"] * 2 if depth > 0 else TYPES[:5])
        schema = {}
        if self.chance(0.8):
            schema["type"] = kind if self.chance(0.8) else list({kind: 0, pick(TYPES): 0})
        schema |= self.about(kind, depth)
        if self.chance(0.03 if kind == "object" else 0.2):
            values = [
                self.of_type(kind, schema, 0) if self.chance(0.8) else self.value(1)
                for _ in range(3)
            ]
            unique = [v for i, v in enumerate(values) if v not in values[:i]]
            schema |= {"enum": unique} if self.chance(0.7) else {"const": unique[0]}
        if self.chance(0.25):
            schema["default"] = self.of_type(kind, schema, 0)
        if self.chance(0.04):
            schema["writeOnly"] = True

        def branch():
            same = kind if self.chance(0.75) else None
            return self.schema(depth - 1, same, in_place=True)

        for keyword in ("allOf", "anyOf", "oneOf") if depth > 0 else ():
            if self.chance(0.14):
                schema[keyword] = [branch() for _ in range(self.random.randint(1, 3))]
        if depth > 0 and self.chance(0.2):
            tested = {"properties": {pick(self.names): {"enum": self.some(TEXTS[:3], 2)}}}
            schema["if"] = tested if self.chance(0.5) else branch()
            schema |= {keyword: branch() for keyword in self.some(["then", "else"], 2)}
        if depth > 0 and self.chance(0.06):
            schema["not"] = pick(
                [{"type": pick(TYPES)}, {"required": [pick(self.names)]}, branch()]
            )
        return schema

    def about(self, kind, depth):
        pick, number = self.random.choice, self.draft.number

        def inner():
            return self.schema(depth - 1)

        def tag_or_inner():
            return {"enum": self.some(TEXTS[:3], 3)} if self.chance(0.2) else inner()

        def bound(name):
            exclusive = f"exclusive{name.title()}"
            if self.chance(0.6):
                return {name: pick(NUMBERS)}
            return (
                {name: pick(NUMBERS), exclusive: True}
                if number == 4
                else {exclusive: pick(NUMBERS)}
            )

        options = {
            "string": [
                (0.3, lambda: {"format": pick(list(FORMATS))}),
                (0.2, lambda: {"minLength": pick([0, 1, 2])}),
                (0.2, lambda: {"maxLength": pick([1, 3, 40])}),
                (0.1, lambda: {"pattern": "^a"}),
                (0.05, lambda: {"contentEncoding": "base64"}),
            ],
            "number": [
                (0.3, lambda: bound("minimum")),
                (0.3, lambda: bound("maximum")),
                (0.1, lambda: {"multipleOf": pick([2, 0.5])}),
            ],
            "array": [
                (0.6, lambda: {"items": inner()}),
                (0.3, lambda: {"prefixItems" if number == 20 else "items": [inner(), inner()]}),
                (0.2 * (number < 20), lambda: {"additionalItems": inner()}),
                (0.2, lambda: {"minItems": pick([1, 2])}),
                (0.2, lambda: {"maxItems": pick([0, 1, 2])}),
                (0.1, lambda: {"contains": inner()}),
                (0.1, lambda: {"uniqueItems": True}),
                (0.15, lambda: {"unevaluatedItems": pick([False, inner()])}),
            ],
            "object": [
                (
                    0.85,
                    lambda: {"properties": {n: tag_or_inner() for n in self.some(self.names, 3)}},
                ),
                (0.4, lambda: {"required": self.some(self.names, 2)}),
                (0.3, lambda: {"additionalProperties": pick([False, inner()])}),
                (0.15, lambda: {"patternProperties": {pick(["^f", ".*", "a"]): inner()}}),
                (0.15, lambda: {"unevaluatedProperties": pick([False, inner()])}),
                (0.05, lambda: {"maxProperties": pick([1, 2])}),
                (0.08, lambda: {"dependencies": {pick(self.names): self.some(self.names, 1)}}),
                (
                    0.08 * (depth > 0),
                    lambda: {"dependencies": {pick(self.names): self.schema(depth - 1, kind)}},
                ),
            ],
        }
        found = {}
        for probability, make in options.get("number" if kind == "integer" else kind, ()):
            found |= make() if self.chance(probability) else {}
        return found

    def case(self, name):
        self.root = {"definitions": {}}
        definitions = {key: self.schema(2, in_place=True) for key in ("one", "two")}
        self.root = self.schema(3, "object") | {"type": "object", "definitions": definitions}
        self.root["$schema"] = self.draft.uri
        # The oracle gets the schema as written, in its own draft, so bundling is tested too.
        is_valid = oracle_for(self.root)
        texts = list(dict.fromkeys(json.dumps(self.instance(self.root, 4)) for _ in range(150)))
        valid = [text for text in texts if is_valid(json.loads(text))]
        valid.sort(key=len, reverse=True)
        return Case(name, self.root, valid[:12], [text for text in texts if text not in valid][:12])


def random_cases(seeds):
    """Return a case for each seed whose schema has at least one valid input."""
    cases = (_Maker(seed).case(f"seed {seed}") for seed in seeds)
    return [case for case in cases if case.valid]
