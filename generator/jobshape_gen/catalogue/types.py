"""Writes the types of one schema as Markdown: a table of fields for each object, and its rules."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from jobshape_gen.compare.fixed_secrets import FixedSecrets
from jobshape_gen.compare.secrets import ExampleSecrets
from jobshape_gen.description import (
    ANY,
    Alias,
    Array,
    Field,
    Literals,
    Map,
    Named,
    Record,
    Scalar,
    SchemaDescription,
    Shape,
    Variant,
    has_secret,
)
from jobshape_gen.markdown import code, paragraphs, plain, table
from jobshape_gen.names import ascii_name
from jobshape_gen.vocabulary.rules import Rules

_HEADING = ("Field", "Type", "Details")  # More columns would not fit a page of MkDocs.
_KINDS = {"timedelta": "duration", "time": "time of day"}
# The common rules in words, in the order to show them. Any other is shown by its keyword.
_PHRASES = {
    "minimum": "at least {}",
    "exclusiveMinimum": "more than {}",
    "maximum": "at most {}",
    "exclusiveMaximum": "less than {}",
    "multipleOf": "a multiple of {}",
    "x-digits": "at most {} digit{s}",
    "x-places": "at most {} decimal place{s}",
    "minLength": "at least {} character{s}",
    "maxLength": "at most {} character{s}",
    "minItems": "at least {} item{s}",
    "maxItems": "at most {} item{s}",
    "minProperties": "at least {} field{s}",
    "maxProperties": "at most {} field{s}",
}
_STRING_PHRASES = {"pattern": "matches", "format": "in the format", "x-sign": "with the sign"}


def anchor(name: str) -> str:
    """Return the id of a type's section. GitHub and MkDocs would each make another of a heading."""
    return f"type-{ascii_name(name).lower()}"


class Types:
    """Describes the types of an input, a result or the shared definitions.

    Args:
        document: The schema that has the types' rules.
        types: The types that it declares itself, by name.
        known: Every type that those can refer to, by name.
        link: A function that returns the address of any type's section, given its name.
        users: The schemas that use these types, whose secrets are hidden.
        result: The name of the result's type, if `document` is that of a result's holder.
    """

    def __init__(
        self,
        document: Mapping[str, Any],
        types: Mapping[str, Record | Alias],
        known: Mapping[str, Record | Alias],
        link: Callable[[str], str],
        users: Sequence[SchemaDescription],
        result: str | None = None,
    ):
        self._types, self._known, self._link = types, known, link
        self._secrets, self._fixed = ExampleSecrets(*users), FixedSecrets(*users)
        pointers = {k: each.pointers for k, each in types.items() if isinstance(each, Record)}
        self._rules = Rules(self._fixed.redacted(document), pointers, result)
        aliases = {k: self._bare(e.shape) for k, e in types.items() if isinstance(e, Alias)}
        self._other_rules: dict[str, list[str]] = {}
        for name, rules in self._rules.of_definitions(aliases):
            self._other_rules.setdefault(name, []).extend(rules)

    def section(self, name: str) -> Iterator[str]:
        """Yield the blocks about a type, under a heading that links lead to."""
        yield f'<a id="{anchor(name)}"></a>'
        yield f"### {code(name)}"
        yield from paragraphs(self._types[name].description)
        yield from self.body(name)

    def body(self, name: str) -> Iterator[str]:
        """Yield the blocks that give a type's structure and rules."""
        named = self._types[name]
        if isinstance(named, Alias):
            yield f"**Type:** {self._text(named.shape)}"
        else:
            yield table(_HEADING, (self._row(named, each) for each in named.fields))
            if not named.extras:
                yield "No other field is allowed."
            elif named.extras == ANY:
                yield "Other fields are allowed."
            else:
                yield f"Any other field is {self._text(named.extras, named.secret_extras)}."
        if rules := self._other_rules.get(name):
            yield f"**Rules:** {_in_words(rules)}"

    def named_rules(self) -> Iterator[str]:
        """Yield a table of the definitions that are no type, but that other rules refer to."""
        rows = [
            (code(name), _in_words(rules))
            for name, rules in self._other_rules.items()
            if rules and name not in self._types
        ]
        yield table(("Definition", "Rules"), rows)

    def _row(self, record: Record, field: Field) -> tuple[str, ...]:
        presence = "required" if field.required else "optional"
        notes = [presence, *["secret"] * field.secret, *["deprecated"] * field.deprecated]
        details = paragraphs(field.description)
        if field.default:
            value = field.default.value
            is_hidden = field.secret or has_secret(field.shape, self._known)
            is_hidden |= self._secrets.shown(value, (field.wire,)) != value
            details += [f"*Default:* {'hidden' if is_hidden else code(_json(value))}"]
        groups = self._rules.groups_of(
            record.name, field.wire, self._bare(field.shape, field.secret)
        )
        if rules := [each for group in groups for each in group]:
            details += [f"*Rules:* {_in_words(rules)}"]
        # MkDocs's themes break a word of code anywhere, to make its column narrow.
        is_word = re.fullmatch(r"[^\W_]+(_[^\W_]+)*", field.wire)
        name = f"**{field.wire}**" if is_word else code(field.wire or '""')
        kind = self._text(field.shape, field.secret)
        return name, f"{kind}<br>*{', '.join(notes)}*", "<br>".join(details)

    def _text(self, shape: Shape, in_secret: bool = False) -> str:
        return _words(
            shape,
            lambda name: f"[{plain(name)}]({self._link(name)})",
            lambda value: code(self._value(value, in_secret)),
        )

    def _bare(self, shape: Shape, in_secret: bool = False) -> str:
        return _words(shape, str, lambda value: self._value(value, in_secret))

    def _value(self, value: Any, in_secret: bool) -> str:
        return _json(self._fixed.shown(value, in_secret=in_secret))


def _in_words(rules: list[str]) -> str:
    """Join rules that are each a keyword and its value, with the common ones put into words."""
    pairs = [each.partition(" ")[::2] for each in dict.fromkeys(rules)]
    texts = [
        phrase.format(value, s="s" * (value != "1"))
        for known, phrase in _PHRASES.items()
        for keyword, value in pairs
        if keyword == known
    ]
    for keyword, value in sorted(pairs, key=lambda pair: pair[0] == "else"):
        if keyword in _STRING_PHRASES:
            texts.append(f"{_STRING_PHRASES[keyword]} {code(json.loads(value))}")
        elif (keyword, value) == ("uniqueItems", "true"):
            texts.append("no repeated items")
        elif keyword not in _PHRASES:
            texts.append(code(f"{keyword} {value}".strip()))
    return ", ".join(texts)


def _words(shape: Shape, of_name: Callable[[str], str], of_value: Callable[[Any], str]) -> str:
    """Put a type into words, given how to write the name of a type and a JSON value."""

    def inner(shape: Shape) -> str:
        found = alternatives(shape)
        return f"({_either(found)})" if len(found) > 1 else found[0]

    def alternatives(shape: Shape) -> list[str]:
        found = (each for variant in shape for each in of_variant(variant))
        return list(dict.fromkeys(found)) or ["not allowed"]

    def of_variant(variant: Variant) -> list[str]:
        match variant:
            case Scalar(kind):
                return [_KINDS.get(kind, kind)]
            case Literals(values=values):
                return list(map(of_value, values))
            case Named(name):
                return [of_name(name)]
            case Array(prefix, rest) if prefix:
                items = [*map(inner, prefix), *([f"then any number of {inner(rest)}"] * bool(rest))]
                return [f"list of ({', '.join(items)})"]
            case Array(_, rest):
                return [f"list of {inner(rest)}" if rest else "empty list"]
            case Map(values):
                return [f"map of {inner(values)}" if values else "empty object"]
        return ["any value"]

    return _either(alternatives(shape))


def _either(words: list[str]) -> str:
    *others, last = words
    return f"{', '.join(others)} or {last}" if others else last


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)
