"""A job's bundled schema, its compiled validators, and helpers that rewrite schemas."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from typing import Any, TypeVar

import jsonschema_rs

from ._corrections import EMAIL_FORMATS, MultipleOf
from ._keywords import (
    BOUNDED_KEYWORDS,
    needs_budget,
    with_bounded_keywords,
    without_budgeted_keywords,
)
from ._patterns import MAX_PATTERN_STEPS, Pattern, compiled, keys_are_affordable

T = TypeVar("T")

MAX_INPUT_BYTES = 1024 * 1024

# These are the 2020-12 keywords whose value is one subschema, a list of them, or a map of them.
SCHEMA_KEYWORDS = frozenset({
    "additionalProperties", "contains", "contentSchema", "else", "if", "items", "not",
    "propertyNames", "then", "unevaluatedItems", "unevaluatedProperties",
})  # fmt: skip
SCHEMA_LIST_KEYWORDS = frozenset({"allOf", "anyOf", "oneOf", "prefixItems"})
SCHEMA_MAP_KEYWORDS = frozenset({"$defs", "dependentSchemas", "patternProperties", "properties"})
HOLD_SUBSCHEMAS = SCHEMA_KEYWORDS | SCHEMA_LIST_KEYWORDS | SCHEMA_MAP_KEYWORDS

OLDER_DRAFT = "x-older-draft"
SHARED_NAME = "x-jobshape-shared"  # The project-wide name of a definition that jobs share.
_PROSE = frozenset({"$comment", "deprecated", "description", "examples", "readOnly", "title"})


class _OlderDraft:
    """Checks a rule that 2020-12 cannot express, such as draft 4's rule that 1.0 is no integer."""

    def __init__(self, parent_schema: dict[str, Any], value: Any, schema_path: list[str | int]):
        self._validator = validator_for(value)

    def validate(self, instance: Any) -> None:
        for error in self._validator.iter_errors(instance):
            raise ValueError(error.message)


_KEYWORDS = {OLDER_DRAFT: _OlderDraft, "multipleOf": MultipleOf}
_OPTIONS: dict[str, Any] = {
    "offline": True,
    "validate_formats": True,
    "mask": "Input",  # Messages never quote the value, which may be writeOnly.
    "formats": EMAIL_FORMATS,
    "keywords": _KEYWORDS,
}


def validator_for(schema: dict[str, Any]) -> jsonschema_rs.Validator:
    """Compile a schema of any draft as it is written, offline and with formats asserted."""
    return jsonschema_rs.validator_for(schema, **_OPTIONS)


@lru_cache(maxsize=4096)
def matcher(pattern: str) -> jsonschema_rs.Validator:
    """Compile a validator for one pattern. Raises ValueError if the pattern is malformed."""
    return validator_for({"pattern": pattern})


def pointer_below(pointer: str, *steps: str | int) -> str:
    """Append keys and indexes to a JSON pointer, escaping them as needed."""
    for step in steps:
        pointer += "/" + str(step).replace("~", "~0").replace("/", "~1")
    return pointer


def steps_of(pointer: str) -> list[str]:
    """Split a JSON pointer into its unescaped keys and indexes."""
    steps = pointer.split("/")[1:]
    return [s.replace("~1", "/").replace("~0", "~") for s in steps] if "~" in pointer else steps


def rewrite(schema: Any, change: Callable[[dict[str, Any]], dict[str, Any]]) -> Any:
    """Pass a copy of each schema object through `change`, leaving data such as `const` alone."""
    if not isinstance(schema, dict):
        return schema
    copy = dict(schema)
    for keyword in filter(HOLD_SUBSCHEMAS.__contains__, schema):
        value = schema[keyword]
        if keyword in SCHEMA_KEYWORDS:
            copy[keyword] = rewrite(value, change)
        elif keyword in SCHEMA_LIST_KEYWORDS:
            copy[keyword] = [rewrite(each, change) for each in value]
        else:
            copy[keyword] = {name: rewrite(each, change) for name, each in value.items()}
    return change(copy)


def retarget(schema: Any, target: Callable[[str], str]) -> Any:
    """Copy a schema with each `$ref` replaced by `target($ref)`."""
    return rewrite(
        schema, lambda each: {**each, "$ref": target(each["$ref"])} if "$ref" in each else each
    )


def without_prose(schema: Any) -> Any:
    """Copy a schema without the keywords that affect neither validity, defaults nor secrets.

    Stored revision digests are computed from the result, so it must not change.
    """

    def is_prose(keyword: str) -> bool:
        return keyword in _PROSE or (keyword.startswith("x-") and keyword != OLDER_DRAFT)

    return rewrite(schema, lambda each: {k: v for k, v in each.items() if not is_prose(k)})


class Schema:
    """A self-contained 2020-12 schema whose only references are `#` and `#/$defs/NAME`.

    Args:
        document: The schema, as `jobshape generate` bundled it.
        max_input_bytes: The largest input that models of this schema accept, as compact JSON.
    """

    def __init__(self, document: dict[str, Any], *, max_input_bytes: int = MAX_INPUT_BYTES):
        self.document = document
        self.max_input_bytes = max_input_bytes

    def at(self, *pointers: str) -> Rules:
        """Return the rules of a model that must satisfy the subschema at each of these pointers."""
        return Rules(self, pointers)

    def validator(self, pointer: str) -> jsonschema_rs.Validator:
        """Return the compiled validator for the subschema at a JSON pointer."""
        return self._root if pointer == "#" else self._by_pointer[pointer]

    def lookup(self, pointer: str) -> Any:
        """Return the part of the document at a JSON pointer."""
        found: Any = self.document
        for key in steps_of(pointer):
            found = found[int(key) if isinstance(found, list) else key]
        return found

    @cached_property
    def _root(self) -> jsonschema_rs.Validator:
        return self._compile(jsonschema_rs.validator_for)

    @cached_property
    def _by_pointer(self) -> jsonschema_rs.ValidatorMap:
        return self._compile(jsonschema_rs.validator_map_for)

    def _compile(self, compiler: Callable[..., T]) -> T:
        bounded = rewrite(self.document, with_bounded_keywords)
        # The validator is slower with any custom keyword or format, so give it only those in use.
        text, options = repr(bounded), dict(_OPTIONS)
        for kind, custom in ("keywords", _KEYWORDS | BOUNDED_KEYWORDS), ("formats", EMAIL_FORMATS):
            options[kind] = {k: v for k, v in custom.items() if repr(k) in text} or None
        if "patternProperties" in text and self.key_patterns:
            # The default limit would cut short a match that the budget has allowed.
            generous = jsonschema_rs.FancyRegexOptions(backtrack_limit=2 * MAX_PATTERN_STEPS)
            options["pattern_options"] = generous
        return compiler(bounded, **options)

    @cached_property
    def key_patterns(self) -> list[Pattern]:
        """The patterns in `patternProperties` that need backtracking."""
        sources = {p for each in self._objects() for p in each.get("patternProperties", ())}
        return [each for each in map(compiled, sorted(sources)) if not each.is_linear]

    @cached_property
    def has_key_patterns(self) -> bool:
        """Whether any subschema has `patternProperties`."""
        return any("patternProperties" in each for each in self._objects())

    @cached_property
    def needs_pattern_budget(self) -> bool:
        """Whether validating an input can use steps from the pattern budget."""
        return any(map(needs_budget, self._objects()))

    def _objects(self) -> list[dict[str, Any]]:
        found = []

        def collect(subschema: dict[str, Any]) -> dict[str, Any]:
            found.append(subschema)
            return subschema

        rewrite(self.document, collect)
        return found


@dataclass(frozen=True)
class Rules:
    """The subschemas that one model's data must satisfy."""

    schema: Schema
    pointers: tuple[str, ...]

    @cached_property
    def accept(self) -> Callable[[Any], bool]:
        """A function that returns whether JSON data satisfies all the subschemas."""
        checks: list[Callable[[Any], bool]]
        checks = [self.schema.validator(pointer).is_valid for pointer in self.pointers]
        if self.schema.key_patterns:
            checks.insert(0, partial(keys_are_affordable, self.schema.key_patterns))
        return checks[0] if len(checks) == 1 else lambda data: all(each(data) for each in checks)

    @cached_property
    def without_patterns(self) -> Rules:
        """Looser rules that use no pattern budget. Whatever breaks them is certainly invalid."""
        own = {f"model.{n}": self.schema.lookup(each) for n, each in enumerate(self.pointers)}
        document = self.schema.document | {"$defs": self.schema.document.get("$defs", {}) | own}
        loose = Schema(rewrite(document, without_budgeted_keywords))
        return loose.at(*(pointer_below("#/$defs", name) for name in own))


def rules_of(model: type) -> Rules:
    """Return the rules of a generated model class."""
    rules: Rules = model.__schema__  # type: ignore[attr-defined]
    return rules
