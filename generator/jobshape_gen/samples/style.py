"""The style of samples: short, filled in, and with values that a person might have typed."""

from __future__ import annotations

import math
import string
from collections.abc import Iterator, Sequence
from fractions import Fraction
from random import Random
from typing import Any

from jobshape.model import Schema

from jobshape_gen.compare.changes.pairing import Slot
from jobshape_gen.compare.compatibility import example_scalars
from jobshape_gen.compare.random_inputs import Steps
from jobshape_gen.compare.secrets import ExampleSecrets
from jobshape_gen.describe.nodes import in_place, kind_of
from jobshape_gen.description import (
    Array,
    Field,
    Literals,
    Named,
    Record,
    SchemaDescription,
    Shape,
    variants_within,
)
from jobshape_gen.samples.values import NOUNS, Name, decimal, formatted, number_range, texts

# The most optional fields and the most items to choose, at each depth. Deeper, there are none.
_MAX_FIELDS = (24, 8, 6, 3, 2)
_MAX_ITEMS = (3, 3, 2, 2, 1)
_MAX_VARIED_LENGTH = 80
_GROWN_LENGTH = 10
_ALPHABETS = (string.digits, string.ascii_lowercase, string.ascii_uppercase)


class Readable:
    """Proposes values from a schema's examples, formats, `x-type`s, limits and property names."""

    max_values, repeats, mends = 1000, False, True

    def __init__(self, schema: SchemaDescription):
        self._schema, self._secrets = Schema(dict(schema.document)), ExampleSecrets(schema)
        self._types = schema.types
        self.start("", None, prefers_examples=False)

    def start(self, seed: str, share: float | None, *, prefers_examples: bool) -> None:
        """Begin a new input.

        Args:
            seed: What all the choices follow from.
            share: The share of optional fields to fill in, or None to choose one for each object.
            prefers_examples: Whether to use the schema's examples always, and not just at times.
        """
        self._seed, self._share, self._prefers_examples = seed, share, prefers_examples
        self._randoms: dict[Steps, Random] = {}

    def whole_examples(self) -> list[dict[str, Any]]:
        """Return the examples of the whole input that hold no secret."""
        examples = self._schema.document.get("examples", ())
        return [e for e in examples if isinstance(e, dict) and self._is_public(e, ())]

    def texts(self) -> list[str]:
        """List the strings in the schema's examples and defaults that are not secrets."""
        found = (each for each in example_scalars(self._schema.document) if isinstance(each, str))
        return [each for each in found if self._is_public(each, ())]

    def random(self, path: Steps) -> Random:
        # Each path has its own, so that a new property does not change the others' values.
        if path not in self._randoms:
            self._randoms[path] = Random(f"{self._seed} {path!a}")
        return self._randoms[path]

    def kinds(self, path: Steps, kinds: list[str]) -> list[str]:
        random = self.random(path)
        if {"string", "fraction", "boolean", "array", "object"} <= set(kinds):
            return kinds  # The schema names no type, and a string is the easiest to read.
        if "fraction" in kinds:
            kinds = [each for each in kinds if each != "integer"]
        order = random.sample(kinds, len(kinds)) + ["integer"] * ("fraction" in kinds)
        may_be_null = self._share is None and random.random() < 0.3
        return order if may_be_null else sorted(order, key=lambda kind: kind == "null")

    def fields(self, path: Steps, fields: list[Field]) -> list[Field]:
        random = self.random(path)
        share = random.choice((0.2, 0.5, 0.8)) if self._share is None else self._share
        chosen = [each for each in fields if not each.deprecated and random.random() < share]
        chosen = [each for each in chosen if not self._spells_out_secret(each)]
        most = _at_depth(_MAX_FIELDS, path)
        return chosen if len(chosen) <= most else random.sample(chosen, most)

    def _spells_out_secret(self, field: Field) -> bool:
        """Return whether filling in a field may take a secret from a `const` or an `enum`."""
        waiting: list[tuple[Shape, bool]] = [(field.shape, field.secret)]
        seen: set[tuple[str, bool]] = set()
        for shape, in_secret in waiting:  # This list grows as nested types are reached.
            for variant in variants_within(shape):
                if isinstance(variant, Literals) and in_secret:
                    return True
                if not isinstance(variant, Named) or (variant.name, in_secret) in seen:
                    continue
                seen.add((variant.name, in_secret))
                if isinstance(named := self._types[variant.name], Record):
                    needed = (each for each in named.fields if each.required or in_secret)
                    waiting += ((each.shape, in_secret or each.secret) for each in needed)
                    waiting.append((named.extras, in_secret or named.secret_extras))
                else:
                    waiting.append((named.shape, in_secret))
        return False

    def keys(self, path: Steps) -> Sequence[str]:
        if self._share == 0 and not path:
            return ()
        return self.random(path).sample(NOUNS, min(self._size(path), 2))

    def length(self, path: Steps, array: Array) -> int:
        needed = min(max(array.min_items, len(array.prefix)), self.max_values)
        return needed if array.prefix or array.is_fixed else max(needed, self._size(path))

    def _size(self, path: Steps) -> int:
        most = _at_depth(_MAX_ITEMS, path) if self._share != 0 else len(path) < len(_MAX_ITEMS)
        return self.random(path).randint(min(most, 1), most)

    def scalars(self, path: Steps, slot: Slot, kind: str, found: list[Any]) -> Iterator[Any]:
        random, name = self.random(path), Name(path)
        nodes = in_place(node for term in slot.terms for node in term)
        schemas = [each for n in nodes if isinstance(each := self._schema.lookup(n.pointer), dict)]
        examples = [each for each in self._examples(path, schemas) if _has_kind(each, kind)]
        if examples and (self._prefers_examples or random.random() < 0.4):
            yield from random.sample(examples, len(examples))
        # The keywords of all branches are merged, since a wrong guess is only passed over.
        keywords = {key: value for each in reversed(schemas) for key, value in each.items()}
        if kind == "string":
            yield from _strings(random, name, keywords)
        elif kind in ("integer", "fraction"):
            yield from _numbers(random, name, keywords, is_whole=kind == "integer")
        elif kind == "boolean":
            yield random.random() < 0.5
        defaults = [each["default"] for each in schemas if "default" in each]
        examples += (e for e in defaults if _has_kind(e, kind) and self._is_public(e, path))
        if kind == "string" and (models := examples or found):
            yield _varied(random, slot, random.choice(models), grows=not examples)
        yield from examples
        yield from random.sample(found, len(found))

    def _examples(self, path: Steps, schemas: list[dict[str, Any]]) -> list[Any]:
        """List the examples of these subschemas, and what the root's examples have at the path."""
        within = list(self._schema.document.get("examples", ()))
        for step in path:
            if isinstance(step, int):
                within = [
                    item for e in within if isinstance(e, list) for item in e[step : step + 1]
                ]
            else:
                within = [each[step] for each in within if isinstance(each, dict) and step in each]
        own = [example for each in schemas for example in each.get("examples", ())]
        return [each for each in (*own, *within) if self._is_public(each, path)]

    def _is_public(self, value: Any, path: Steps) -> bool:
        return bool(self._secrets.shown(value, path) == value)


def _at_depth(limits: tuple[int, ...], path: Steps) -> int:
    return limits[len(path)] if len(path) < len(limits) else 0


def _has_kind(value: Any, kind: str) -> bool:
    return kind_of(value) == kind or (kind_of(value), kind) == ("integer", "fraction")


def _strings(random: Random, name: Name, keywords: dict[str, Any]) -> Iterator[str]:
    if keywords.get("x-type") == "decimal":
        limits = (keywords.get(each) for each in ("x-digits", "x-places", "x-sign"))
        yield decimal(random, name, *limits)
    if text := formatted(random, name, keywords.get("x-type"), keywords.get("format")):
        yield text
    proposed = list(texts(random, name))
    yield from proposed
    if "pattern" not in keywords and "format" not in keywords:
        shortest = int(min(keywords.get("minLength", 1), 10_000))
        words = "-".join([proposed[0], *random.choices(NOUNS, k=shortest // 4)])
        yield words[: int(keywords.get("maxLength", len(words)))]


def _numbers(
    random: Random, name: Name, keywords: dict[str, Any], *, is_whole: bool
) -> Iterator[int | float]:
    """Yield numbers in the range that the name suggests, moved to within the schema's bounds."""
    low, high, is_count = number_range(name)
    least = keywords.get("minimum", keywords.get("exclusiveMinimum", -math.inf))
    most = keywords.get("maximum", keywords.get("exclusiveMaximum", math.inf))
    if least >= high:
        low, high = least, least + high - low
    elif most <= low:
        low, high = most - (high - low), most
    unit = Fraction(repr(keywords.get("multipleOf", 1 if is_whole or is_count else 0.01)))
    unit *= unit.denominator if is_whole else 1
    first = math.ceil(Fraction(max(low, least)) / unit)
    last = max(first, math.floor(Fraction(min(high, most)) / unit))
    for _ in range(5):
        number = random.randint(first, last) * unit
        if number.denominator == 1 or abs(number) < 2**52:
            yield int(number) if number.denominator == 1 else float(number)


def _varied(random: Random, slot: Slot, text: str, *, grows: bool) -> str:
    """Change a valid text's digits, and with `grows` its letters and length, while it is valid.

    The search finds the dullest match of a pattern, such as "AA-0000".
    """

    def is_valid(changed: str) -> bool:
        return any(all(node.accepts(changed) for node in term) for term in slot.terms)

    if len(text) > _MAX_VARIED_LENGTH:
        return text
    while grows and 0 < len(text) < _GROWN_LENGTH and text[-1].isalnum():
        if not is_valid(text + text[-1]):
            break
        text += text[-1]
    for index, character in enumerate(text):
        for alphabet in (each for each in _ALPHABETS[: 3 if grows else 1] if character in each):
            changed = (text[:index] + e + text[index + 1 :] for e in random.sample(alphabet, 4))
            text = next(filter(is_valid, changed), text)
    return text
