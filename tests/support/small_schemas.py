"""Random schemas over so few names and values that every small input can be tried on them."""

import copy
import random
from itertools import combinations, product

from support.revisions import schemas_within

_NAMES = ["a", "b", "ab"]
_VALUES = [0, 1, "a", {}, [], {"a": 0}, ["a"]]
_LEAVES = [
    True, False, {"type": "integer"}, {"type": "string"}, {"type": "object"}, {"type": "array"},
    {"const": 0}, {"enum": [0, "a"]}, {"minimum": 1}, {"$ref": "#"},
]  # fmt: skip


def _rows(length):
    return product(_VALUES if length < 3 else _VALUES[:3], repeat=length)


SMALL_INPUTS = {
    "array": [0, *(list(row) for length in range(5) for row in _rows(length))],
    "object": [0]
    + [
        dict(zip(names, row, strict=True))
        for length in range(5)
        for names in combinations([*_NAMES, "c"], length)
        for row in _rows(length)
    ],
}


def small_revisions(seed):
    """A schema for arrays or for objects, a mutant of it, and the inputs to try."""
    chance = random.Random(seed)
    pick, kind = chance.choice, chance.choice(list(SMALL_INPUTS))

    def leaf():
        return copy.deepcopy(pick(_LEAVES))

    def count():
        return chance.randint(0, 3)

    plain = {
        "array": {
            **dict.fromkeys(["items", "contains", "unevaluatedItems"], leaf),
            **dict.fromkeys(["minItems", "maxItems", "minContains", "maxContains"], count),
            "prefixItems": lambda: [leaf(), leaf()][: pick([1, 2])],
            "uniqueItems": lambda: True,
        },
        "object": {
            **dict.fromkeys(["additionalProperties", "unevaluatedProperties"], leaf),
            **dict.fromkeys(["minProperties", "maxProperties"], count),
            "properties": lambda: {pick(_NAMES): leaf(), pick(_NAMES): leaf()},
            "patternProperties": lambda: {pick(["^a", "^b", "b", ""]): leaf()},
            "propertyNames": lambda: pick([{"maxLength": 1}, {"enum": ["a", "b"]}]),
            "required": lambda: [pick(_NAMES)],
            "dependentRequired": lambda: {pick(_NAMES): [pick(_NAMES)]},
        },
    }[kind]

    def keywords(depth):
        if not depth or chance.random() < 0.6:
            keyword = pick(list(plain))
            return {keyword: plain[keyword]()}
        one, other = schema(depth - 1), schema(depth - 1)
        return pick(
            [
                {pick(["allOf", "anyOf", "oneOf"]): [one, other]},
                {"if": one, pick(["then", "else"]): other},
                pick([{"not": one}, {"dependentSchemas": {pick(_NAMES): one}}]),
            ]
        )

    def schema(depth):
        return {k: v for _ in range(chance.randint(1, 3)) for k, v in keywords(depth).items()}

    old = schema(pick([0, 1, 2])) | pick([{}, {"type": kind}, {"type": kind}])
    new = copy.deepcopy(old)
    node = pick(schemas_within(new))
    if chance.random() < 0.5:
        del node[pick(list(node))]
    else:
        node |= keywords(1)
    return old, new, SMALL_INPUTS[kind]
