"""Builds samples with the builder of random inputs, and confirms each with the validator."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import lru_cache
from itertools import count
from typing import Any

from jobshape.codegen import declared_properties, rewrite, to_wire
from jobshape.model import Model

from jobshape_gen.compare.random_inputs import ABSENT, InputBuilder
from jobshape_gen.describe.job import describe
from jobshape_gen.description import SchemaDescription
from jobshape_gen.load.bundle import Bundle
from jobshape_gen.load.documents import Document, Location
from jobshape_gen.load.sources import origins_in
from jobshape_gen.samples.obstacles import find_obstacle
from jobshape_gen.samples.style import Readable
from jobshape_gen.source import Source

_TRIES = 6


class NoSample(ValueError):
    """No valid input was found. The message names the rule in the way.

    Attributes:
        pointer: The JSON pointer of the subschema that has that rule.
    """

    def __init__(self, message: str, pointer: str = "#"):
        super().__init__(message)
        self.pointer = pointer


def samples(schema: SchemaDescription, seed: int = 0) -> Iterator[dict[str, Any]]:
    """Yield valid, readable inputs in wire form, without end. A seed always gives the same ones.

    The first has as many optional properties as fit, and uses the schema's own examples. An input
    is repeated only when no new one turns up. No secret is taken from an example or a default.

    Raises:
        NoSample: No valid input was found. This is raised in place of the first one, or never.
    """
    sampler = _Sampler(schema)
    seen: dict[str, None] = {}
    for number in count():
        text = None
        for attempt in range(_TRIES):
            share = None if number else 1
            if attempt >= _TRIES // 2 and not text:
                share = 0  # Optional properties may be what makes the input too large.
            value = sampler.build(f"{seed} {number} {attempt}", share, {}, is_first=not number)
            if value is not ABSENT and (text := json.dumps(value)) not in seen:
                break
        text = text or next(iter(seen), None) or json.dumps(sampler.last_resort({}))
        seen[text] = None
        yield json.loads(text)


def example_input(model: type[Model], overrides: Mapping[str, Any]) -> Any:
    """Return an input in wire form, with the overrides and whatever else the schema then requires.

    Args:
        model: The generated class of a job's input.
        overrides: Python values by attribute name or schema name, as the class itself takes them.

    Raises:
        NoSample: No valid input with those values was found.
        TypeError: A property was given under both of its names.
        ValidationError: A value is not one that JSON can hold.
    """
    members, given = declared_properties(model), dict[str, Any]()
    for name, value in overrides.items():
        member = members.by_attribute.get(name) or members.by_wire.get(name)
        if (wire := member.wire if member else name) in given:
            raise TypeError(f"example() got the property {wire!r} twice")
        given[wire] = ABSENT if value is None and member and not member.nullable else value
    present = {name: value for name, value in given.items() if value is not ABSENT}
    converted, errors = to_wire(present, model)
    if errors:
        model.model_validate(present)
    given |= converted
    sampler = _Sampler(_described(model))
    built = (sampler.build(str(attempt), 0, given, is_first=True) for attempt in range(_TRIES))
    found = next((each for each in built if each is not ABSENT), ABSENT)
    return sampler.last_resort(given) if found is ABSENT else found


@lru_cache(maxsize=512)
def _described(model: type[Model]) -> SchemaDescription:
    """Describe the schema that a generated model carries, so that no schema file is needed."""
    schema = model.__schema__.schema
    document = json.loads(json.dumps(schema.document))
    origins = origins_in(Bundle(document, []), Location(Document("", model.__name__, document)))
    source = Source(
        name="job",
        options={},
        document=document,
        origins=origins,
        is_complete=True,
        max_input_bytes=schema.max_input_bytes,
        renames={},
    )
    return describe(source, []).input


class _Sampler:
    """Builds the inputs of one schema."""

    def __init__(self, schema: SchemaDescription):
        self._schema, self._style = schema, Readable(schema)
        # The search tries the text of every example against patterns, so it must not see a secret.
        bare = rewrite(schema.document, _without_examples) | {"examples": self._style.texts()}
        self._builder = InputBuilder(replace(schema, document=bare), self._style)
        self._rules = self._builder.schemas.old.tree.schema.at("#")

    def build(
        self, seed: str, share: float | None, given: Mapping[str, Any], *, is_first: bool
    ) -> Any:
        """Return a valid input or ABSENT. See `Readable.start` for the arguments."""
        self._style.start(seed, share, prefers_examples=is_first)
        value = self._builder.input(given)
        return value if value is not ABSENT and self._is_valid(value) else ABSENT

    def last_resort(self, given: Mapping[str, Any]) -> Any:
        """Return one of the schema's own examples or the smallest input, or raise NoSample."""
        for example in self._style.whole_examples():
            merged = {**example, **given}
            if self._is_valid(value := {k: v for k, v in merged.items() if v is not ABSENT}):
                return value
        if (smallest := self._builder.smallest(given)) is ABSENT:
            raise NoSample(*find_obstacle(self._builder.schemas, given))
        if self._is_valid(smallest):
            return smallest
        limit = f"{self._schema.max_bytes:,} bytes (the max_input_bytes setting)"
        raise NoSample(f"the smallest input is too deep, too complex, or past the limit of {limit}")

    def _is_valid(self, value: Any) -> bool:
        size = len(json.dumps(value, separators=(",", ":"), ensure_ascii=False).encode())
        return (
            size <= self._schema.max_bytes and not to_wire(value)[1] and self._rules.accept(value)
        )


def _without_examples(schema: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in schema.items() if key not in ("default", "examples")}
