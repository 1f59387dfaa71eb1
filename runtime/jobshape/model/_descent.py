"""Finds an invalid input's faults by going down only where the validator says they are.

The validator's own report explains every branch of every union. That takes exponential time on
a recursive schema, and cannot be stopped after the first few faults.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import cache, cached_property
from itertools import islice
from typing import Any

from jsonschema_rs import Validator

from ._faults import EXTRA, Fault, Path, find_faults, should_be, spelled, type_words
from ._patterns import compiled, keys_are_affordable
from ._schema import (
    HOLD_LIST,
    HOLD_MAP,
    HOLD_ONE,
    Schema,
    bounded_validator_for,
    pointer_below,
    validator_for,
)

MAX_FAULTS = 1000

_NOT_OF_THE_VALUE_ITSELF = {*HOLD_ONE, *HOLD_LIST, *HOLD_MAP, "$ref", "maxContains", "minContains"}


def faults_in(schema: Schema, pointers: Iterable[str], data: Any) -> list[Fault]:
    if not keys_are_affordable(schema.key_patterns, data):
        return []  # The budget records why.
    found = (f for pointer in pointers for f in _part(schema, pointer).faults(data, (), ()))
    return list(islice(_each_once(found), MAX_FAULTS))


def _each_once(faults: Iterable[Fault]) -> Iterator[Fault]:
    seen = set()
    for fault in faults:
        if fault not in seen:
            seen.add(fault)
            yield fault


def _part(schema: Schema, pointer: str) -> _Part:
    if pointer not in schema.parts:
        schema.parts[pointer] = _Part(schema, pointer)
    part: _Part = schema.parts[pointer]
    return part


class _Part:
    """One subschema."""

    def __init__(self, schema: Schema, pointer: str):
        self._schema, self._pointer = schema, pointer
        found = schema.lookup(pointer)
        self.is_false = found is False
        self.keywords: dict[str, Any] = found if isinstance(found, dict) else {}
        self.accepts = schema.validator(pointer).is_valid

    def at(self, *steps: str | int) -> _Part:
        return _part(self._schema, pointer_below(self._pointer, *steps))

    def under(self, *keywords: str) -> list[_Part]:
        found = []
        for keyword in filter(self.keywords.__contains__, keywords):
            held = self.keywords[keyword]
            if keyword == "$ref":
                found.append(_part(self._schema, held))
            elif keyword in HOLD_ONE:
                found.append(self.at(keyword))
            else:
                found += (
                    self.at(keyword, s) for s in (held if keyword in HOLD_MAP else range(len(held)))
                )
        return found

    def _reach(self, *keywords: str) -> list[_Part]:
        found = [self]
        for part in found:  # Grows.
            found += (each for each in part.under(*keywords) if each not in found)
        return found

    @cached_property
    def always(self) -> list[_Part]:
        return self._reach("$ref", "allOf")

    @cached_property
    def maybe(self) -> list[_Part]:
        return self._reach(
            "$ref", "allOf", "anyOf", "oneOf", "if", "then", "else", "dependentSchemas"
        )

    @cached_property
    def _own(self) -> Validator:
        return bounded_validator_for(
            {k: v for k, v in self.keywords.items() if k not in _NOT_OF_THE_VALUE_ITSELF}
        )

    @cached_property
    def listed(self) -> list[str]:
        """The values that it allows, in words, if it lists them."""
        for part in self.always:
            if "const" in part.keywords or "enum" in part.keywords:
                return list(map(spelled, part.keywords.get("enum") or [part.keywords.get("const")]))
        return []

    @cached_property
    def tags(self) -> dict[str, _Part]:
        properties = (
            (n, p.at("properties", n))
            for p in self.always
            for n in p.keywords.get("properties", ())
        )
        return {name: part for name, part in properties if part.listed}

    def for_property(self, name: str) -> list[_Part]:
        found = [self.at("properties", name)] if name in self.keywords.get("properties", ()) else []
        patterns = self.keywords.get("patternProperties", ())
        found += (self.at("patternProperties", p) for p in patterns if compiled(p).matches(name))
        return found or self.under("additionalProperties")

    def faults(self, data: Any, path: Path, entered: tuple[_Part, ...]) -> Iterator[Fault]:
        """`entered` has those on the way here that apply to this same value."""
        if self in entered or self.accepts(data):
            return
        is_explained = False
        for fault in self._explain(data, path, (*entered, self)):
            is_explained = True
            yield fault
        if not is_explained:  # Whether something was evaluated is for the validator to say.
            found = find_faults(self._schema.validator(self._pointer), data)
            yield from (each._replace(path=path + each.path) for each in found)

    def _explain(self, data: Any, path: Path, entered: tuple[_Part, ...]) -> Iterator[Fault]:
        for part in self.always:
            yield from part.surface_faults(data, path)
        for part in self.always:
            for step, child in part._children(data):
                if not (child.is_false and isinstance(step, str)):
                    yield from child.faults(data[step], (*path, step), ())
            for each in part._conditionals(data):
                yield from each.faults(data, path, entered)
            for keyword in ("anyOf", "oneOf"):
                yield from _choice_faults(keyword, part.under(keyword), data, path, entered)

    def surface_faults(self, data: Any, path: Path) -> Iterator[Fault]:
        """Those that can be told without going into the value."""
        if self.is_false or any(each.accepts(data) for each in self.under("not")):
            yield Fault(path, "not", "Input is not allowed here")
        if not self._own.is_valid(data):
            yield from (f._replace(path=path + f.path) for f in find_faults(self._own, data))
        if isinstance(data, dict):
            yield from (
                Fault((*path, k), *EXTRA) for k, child in self._children(data) if child.is_false
            )
            for names in self.under("propertyNames"):
                for fault in (f for key in data for f in names.faults(key, (*path, key), ())):
                    yield Fault(
                        fault.path, "propertyNames", fault.message.replace("Input", "The name", 1)
                    )
        for wanted in self.under("contains") if isinstance(data, list) else ():
            found = sum(map(wanted.accepts, data))
            if (
                not self.keywords.get("minContains", 1)
                <= found
                <= self.keywords.get("maxContains", found)
            ):
                yield Fault(
                    path, "contains", f"Input has the wrong number of matching items, {found}"
                )

    def _children(self, data: Any) -> Iterator[tuple[str | int, _Part]]:
        if isinstance(data, dict):
            leftover = self.under("unevaluatedProperties")
            for key in data:
                is_left = leftover and not any(
                    part.for_property(key)
                    or (part is not self and part.under("unevaluatedProperties"))
                    for part in self.maybe
                )
                yield from (
                    (key, each) for each in (leftover if is_left else self.for_property(key))
                )
        elif isinstance(data, list):
            prefix, rest = self.under("prefixItems"), self.under("items")
            yield from zip(range(len(data)), prefix, strict=False)
            yield from ((index, each) for each in rest for index in range(len(prefix), len(data)))

    def _conditionals(self, data: Any) -> Iterator[_Part]:
        for test in self.under("if"):
            yield from self.under("then" if test.accepts(data) else "else")
        for name in self.keywords.get("dependentSchemas", ()) if isinstance(data, dict) else ():
            if name in data:
                yield self.at("dependentSchemas", name)

    def other_kind(self, data: Any) -> list[str]:
        """What it wants instead, in words, if the value is not of its type or among its values."""
        if self.listed and not self.accepts(data):
            return self.listed
        for part in self.always:
            types = part.keywords.get("type")
            types = [types] if isinstance(types, str) else types
            if types and not _of_type(tuple(types)).is_valid(data):
                return type_words(types)
        return []


@cache
def _of_type(types: tuple[str, ...]) -> Validator:
    return validator_for({"type": list(types)})


def _choice_faults(
    keyword: str, branches: list[_Part], data: Any, path: Path, entered: tuple[_Part, ...]
) -> Iterable[Fault]:
    """Those of the branch that the input's type, tag or keys were aiming for."""
    passed = sum(branch.accepts(data) for branch in branches)
    if passed > 1 and keyword == "oneOf":
        return [
            Fault(path, keyword, f"Input fits {passed} of the allowed forms, but may fit only one")
        ]
    if passed or not branches:
        return []
    wanted = [branch.other_kind(data) for branch in branches]
    aimed = [branch for branch, other in zip(branches, wanted, strict=True) if not other]
    if not aimed:
        return [Fault(path, "type", should_be(word for words in wanted for word in words))]

    if len(aimed) > 1 and isinstance(data, dict):
        wrong = [
            {k for k, tag in b.tags.items() if k in data and not tag.accepts(data[k])}
            for b in aimed
        ]
        if shared := set.intersection(*wrong):
            key = min(shared)
            return [
                Fault((*path, key), "enum", should_be(w for b in aimed for w in b.tags[key].listed))
            ]
        aimed = [branch for branch, tags in zip(aimed, wrong, strict=True) if not tags] or aimed
    if len(aimed) > 1:
        surfaces = [
            dict.fromkeys(
                islice((f for p in b.always for f in p.surface_faults(data, path)), MAX_FAULTS)
            )
            for b in aimed
        ]
        if common := [fault for fault in surfaces[0] if all(fault in each for each in surfaces)]:
            return common
        aimed = [branch for branch, faults in zip(aimed, surfaces, strict=True) if not faults]
    if len(aimed) == 1:
        return aimed[0].faults(data, path, entered)
    return [Fault(path, keyword, f"Input fits none of the {len(branches)} allowed forms")]
