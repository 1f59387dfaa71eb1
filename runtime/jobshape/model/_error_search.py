"""Finds the errors in an invalid input, by descending only into the parts that are invalid.

The validator's own report explains every branch of every union. That takes exponential time on
a recursive schema, and cannot be stopped after the first few errors.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import cache, cached_property, lru_cache
from itertools import islice
from typing import Any, NamedTuple

from jsonschema_rs import Validator

from . import _wording
from ._errors import (
    EXTRA_FORBIDDEN,
    InputError,
    Path,
    as_json,
    fits_no_form,
    should_be,
    type_phrases,
    validator_errors,
)
from ._nodes import Graph, Node, closure, in_place
from ._patterns import keys_are_affordable
from ._schema import HOLD_SUBSCHEMAS, Schema, validator_for

MAX_ERRORS = 1000
# The generator puts this beside each pattern that stands for an `x-type`, to say what it asks for.
_X_TYPE_RULE = "x-type-rule"

_NEED_SUBSCHEMAS = HOLD_SUBSCHEMAS | {"$ref", "maxContains", "minContains"}


def find_errors(
    schema: Schema, pointers: Iterable[str], data: Any, limit: int | None = MAX_ERRORS
) -> list[InputError]:
    """Return the distinct errors in the data under the subschemas at these pointers.

    At most `limit` are returned. The list says nothing if the pattern budget runs out.
    """
    if not keys_are_affordable(schema.key_patterns, data):
        return []
    found: dict[InputError, None] = {}
    for pointer in pointers:
        for error in _errors(_graph_of(schema).node(pointer), data, (), _Trail()):
            found[error] = None
            if len(found) == limit:
                return list(found)
    return list(found)


class _CachingNode(Node):
    """A node that remembers what error finding asks of it for every value."""

    @cached_property
    def closure(self) -> tuple[_CachingNode, ...]:
        return closure([self])

    @cached_property
    def in_place(self) -> tuple[_CachingNode, ...]:
        return in_place([self])

    @cached_property
    def shallow_validator(self) -> Validator:
        """A validator for those of the node's keywords that involve no subschema."""
        keywords = {k: v for k, v in self.schema.items() if k not in _NEED_SUBSCHEMAS}
        return Schema(keywords).validator("#")

    @cached_property
    def allowed_values(self) -> list[str]:
        """The JSON text of each value that a `const` or `enum` allows, if the node has one."""
        listed = next((node.values for node in self.closure if node.values is not None), [])
        return list(map(as_json, listed))

    @cached_property
    def tags(self) -> dict[str, _CachingNode]:
        """The properties with listed values, which can tell the branches of a union apart."""
        properties = (
            (name, node.at("properties", name))
            for node in self.closure
            for name in node.schema.get("properties", ())
        )
        return {name: node for name, node in properties if node.allowed_values}


_Nodes = tuple[_CachingNode, ...]


class _Trail(NamedTuple):
    """How the search reached a value."""

    entered: _Nodes = ()  # These nodes are already being applied to the value.
    # An enclosing union is asking each of its branches for an error. If the unions inside did the
    # same, a recursive schema would take exponential time.
    is_brief: bool = False


@lru_cache(maxsize=256)
def _graph_of(schema: Schema) -> Graph[_CachingNode]:
    return Graph(schema, _CachingNode)


def _errors(node: _CachingNode, data: Any, path: Path, trail: _Trail) -> Iterator[InputError]:
    """Yield the errors in a value."""
    if node in trail.entered or node.accepts(data):
        return
    is_explained = False
    for error in _explain(node, data, path, _Trail((*trail.entered, node), trail.is_brief)):
        is_explained = True
        yield error
    if not is_explained:  # Only the validator knows which items and properties were evaluated.
        yield from _validator_errors(node.tree.schema.validator(node.pointer), data, path)


def _validator_errors(validator: Validator, data: Any, path: Path) -> Iterator[InputError]:
    return (error._replace(path=path + error.path) for error in validator_errors(validator, data))


def _explain(node: _CachingNode, data: Any, path: Path, trail: _Trail) -> Iterator[InputError]:
    yield from _own_errors(node, data, path)
    for each in node.closure:
        for step, child in _children(each, data):
            if not (child.is_false and isinstance(step, str)):  # That was a shallow error.
                yield from _errors(child, data[step], (*path, step), _Trail((), trail.is_brief))
        for conditional in _conditionals(each, data):
            yield from _errors(conditional, data, path, trail)
        for keyword in ("anyOf", "oneOf"):
            yield from _union_errors(keyword, each.each(keyword), data, path, trail)


def _own_errors(node: _CachingNode, data: Any, path: Path) -> Iterator[InputError]:
    """Yield the shallow errors of a node and of those that it includes.

    Only the first broken rule of an `x-type` is reported: text that is no decimal has no places.
    """
    has_broken_rule = False
    for each in node.closure:
        for error in _shallow_errors(each, data, path):
            rule = each.schema.get(_X_TYPE_RULE)
            if rule is None or error.kind not in ("pattern", "type"):
                yield error
            elif not has_broken_rule:
                has_broken_rule = True
                where = ", in a string" if error.kind == "type" else ""
                yield error._replace(message=f"Input should {rule}{where}")


def _shallow_errors(node: _CachingNode, data: Any, path: Path) -> Iterator[InputError]:
    """Yield the errors of the value itself, as opposed to those of its items and properties."""
    if node.is_false:
        yield InputError(path, "not", _wording.forbidden(node))
    for each in node.under("not"):
        if each.accepts(data):
            yield InputError(path, "not", _wording.negated(each))
    if not node.shallow_validator.is_valid(data):
        yield from _validator_errors(node.shallow_validator, data, path)
    if isinstance(data, dict):
        for key, child in _children(node, data):
            if child.is_false:
                yield InputError((*path, key), *EXTRA_FORBIDDEN)
        for names in node.under("propertyNames"):
            for error in (e for key in data for e in _errors(names, key, (*path, key), _Trail())):
                message = error.message.replace("Input", "The name", 1)
                yield InputError(error.path, "propertyNames", message)
    for wanted in node.under("contains") if isinstance(data, list) else ():
        count = sum(map(wanted.accepts, data))
        if not node.schema.get("minContains", 1) <= count <= node.schema.get("maxContains", count):
            yield InputError(path, "contains", _wording.wrong_count(node, count))


def _children(node: _CachingNode, data: Any) -> Iterator[tuple[str | int, _CachingNode]]:
    """Yield each key or index of the value, with each subschema that the node applies to it."""
    if isinstance(data, dict):
        unevaluated = node.under("unevaluatedProperties")
        for key in data:
            is_unevaluated = unevaluated and not any(
                each.for_property(key) or (each is not node and each.under("unevaluatedProperties"))
                for each in node.in_place
            )
            for child in unevaluated if is_unevaluated else node.for_property(key):
                yield key, child
    elif isinstance(data, list):
        prefix = node.each("prefixItems")
        yield from zip(range(len(data)), prefix, strict=False)
        for child in node.under("items"):
            yield from ((index, child) for index in range(len(prefix), len(data)))


def _conditionals(node: _CachingNode, data: Any) -> Iterator[_CachingNode]:
    """Yield the subschemas of `then`, `else` and `dependentSchemas` that apply to the value."""
    for condition in node.under("if"):
        yield from node.under("then" if condition.accepts(data) else "else")
    for name in node.schema.get("dependentSchemas", ()) if isinstance(data, dict) else ():
        if name in data:
            yield node.at("dependentSchemas", name)


def _expected_instead(node: _CachingNode, data: Any) -> list[str]:
    """Return the values or types that the node allows, in words, if the value is none of them."""
    if node.allowed_values and not node.accepts(data):
        return node.allowed_values
    for each in node.closure:
        if each.types and not _type_validator(tuple(each.types)).is_valid(data):
            return type_phrases(each.types)
    return []


@cache
def _type_validator(types: tuple[str, ...]) -> Validator:
    return validator_for({"type": list(types)})


def _union_errors(
    keyword: str, branches: _Nodes, data: Any, path: Path, trail: _Trail
) -> Iterable[InputError]:
    """Return the errors of the branch that the value's type, tag or keys suggest was intended."""
    passed = [branch for branch in branches if branch.accepts(data)]
    if len(passed) > 1 and keyword == "oneOf":
        return [InputError(path, keyword, _wording.fits_several(passed))]
    if passed or not branches:
        return []

    # Keep the branches that allow the value's type.
    expected = [_expected_instead(branch, data) for branch in branches]
    likely = [branch for branch, other in zip(branches, expected, strict=True) if not other]
    if not likely:
        return [InputError(path, "type", should_be(phrase for each in expected for phrase in each))]

    # Keep the branches whose tags match.
    if len(likely) > 1 and isinstance(data, dict):
        wrong_tags = [
            {key for key, tag in branch.tags.items() if key in data and not tag.accepts(data[key])}
            for branch in likely
        ]
        if wrong_in_all := set.intersection(*wrong_tags):
            key = min(wrong_in_all)
            allowed = (value for branch in likely for value in branch.tags[key].allowed_values)
            return [InputError((*path, key), "enum", should_be(allowed))]
        likely = [b for b, wrong in zip(likely, wrong_tags, strict=True) if not wrong] or likely

    # Keep the branches that have no shallow error, such as a missing key.
    if len(likely) > 1:
        shallow = [_first_shallow_errors(branch, data, path) for branch in likely]
        if common := [error for error in shallow[0] if all(error in each for each in shallow)]:
            return common
        if all(shallow):  # The branch that is nearest to fitting comes first.
            return [fits_no_form(path, keyword, (next(iter(e)) for e in sorted(shallow, key=len)))]
        likely = [branch for branch, errors in zip(likely, shallow, strict=True) if not errors]

    if len(likely) == 1:
        return _errors(likely[0], data, path, trail)
    brief = _Trail(trail.entered, is_brief=True)
    firsts = (error for each in likely for error in islice(_errors(each, data, path, brief), 1))
    return islice(firsts, 1) if trail.is_brief else [fits_no_form(path, keyword, firsts)]


def _first_shallow_errors(node: _CachingNode, data: Any, path: Path) -> dict[InputError, None]:
    return dict.fromkeys(islice(_own_errors(node, data, path), MAX_ERRORS))
