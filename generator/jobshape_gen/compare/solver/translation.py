"""Translates subschemas into formulas that hold for exactly the values that they accept."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import combinations
from typing import Any

from jobshape.codegen import OLDER_DRAFT, matcher

from jobshape_gen.compare.solver.equivalence import assertions, representatives
from jobshape_gen.compare.solver.formulas import (
    FALSE,
    KINDS,
    NUMBERS,
    TRUE,
    UNBOUNDED,
    Circular,
    Distinct,
    Formula,
    Formulas,
    ItemCount,
    Items,
    MemberCount,
    Members,
    Satisfies,
)
from jobshape_gen.describe.nodes import Node, closure
from jobshape_gen.load.drafts import LATEST

_TYPES = {"integer": ("integer", "whole"), "number": NUMBERS}
# This matches a pattern that only lists literal strings, such as ^(a|b)$.
_LITERAL_PATTERN = re.compile(r"\^(?:([\w-]+)|\((?:\?:)?([\w|-]+)\))\$", re.ASCII)
# This finds the parts of a pattern that may depend on the text after the match, such as $.
_CONTEXT_DEPENDENT = re.compile(r"\$|\(\?(?!:)|\(\*|\\[^dDsSwW.]|[*+?}]\+")
_MAX_CONDITIONS = 8  # Each condition under an unevaluated keyword doubles the size of its formula.
_MAX_EVALUATORS = 5000


class TooManyBranches(Exception):
    """An unevaluated keyword depends on more branches than can be written out."""


class Translator:
    """Translates the subschemas under some roots into one shared set of formulas."""

    def __init__(self, *roots: Node):
        self.formulas = Formulas(self._translate)
        self._representatives = representatives(roots)
        self._known: dict[Node, Formula] = {}

    def of(self, node: Node) -> Formula:
        """Return the formula for a subschema, expanded lazily so that schemas can be recursive."""
        node = self._representatives.get(node, node)
        if not assertions(node):
            return FALSE if node.is_false else TRUE
        return self.formulas.add(Satisfies(node))

    def _translate(self, node: Node) -> Formula:
        if node not in self._known:
            parts = (part for keyword in assertions(node) for part in self.parts(node, keyword))
            self._known[node] = self.formulas.all(parts)
        return self._known[node]

    def of_keyword(self, node: Node, keyword: str) -> Formula:
        """Return the formula for a single keyword of a subschema."""
        return self.formulas.all(self.parts(node, keyword))

    def parts(self, node: Node, keyword: str) -> list[Formula]:
        """Return the formulas that together mean the same as one keyword of a subschema."""
        f, value = self.formulas, node.schema[keyword]
        match keyword:
            case "type":
                names = [value] if isinstance(value, str) else value
                return [f.of_kind(*(kind for name in names for kind in _TYPES.get(name, (name,))))]
            case "const" | "enum":
                return [f.equal_to([value] if keyword == "const" else value)]
            case "minimum" | "maximum" | "exclusiveMinimum" | "exclusiveMaximum" | "multipleOf":
                return [f.check(keyword, value, *NUMBERS)]
            case "minLength" | "maxLength":
                return [f.check(keyword, value, "string")]
            case "pattern":
                return [self._matches(value)]
            case "format":
                return [f.check(keyword, value, "string")] if value in LATEST.formats else []
            case _ if keyword == OLDER_DRAFT:
                # The subschema has the same `type`, so draft 4 only adds that 1.0 is rejected.
                if "type" in value:
                    return [f.of_kind(*(kind for kind in KINDS if kind != "whole"))]
                return [f.check(keyword, value, "string")]
            case "$ref":
                return [self.of(node.tree.node(value))]
            case "allOf":
                return [*map(self.of, node.each(keyword))]
            case "anyOf":
                return [f.any(self._options(node.each(keyword))[0])]
            case "oneOf":
                options, repeated = self._options(node.each(keyword))
                options.sort()
                pairs = (f.all([each, f.any(options[:i])]) for i, each in enumerate(options))
                two = f.any([*pairs, *repeated])
                may_overlap = -f.of_kind("object") if _is_tagged(node) else TRUE
                return [f.any(options), -f.all([may_overlap, two])]
            case "not":
                return [-self.of(node.at(keyword))]
            case "if":
                test = self.of(node.at(keyword))
                then, otherwise = self._under(node, "then"), self._under(node, "else")
                return [f.any([-test, then]), f.any([test, otherwise])]
        return self._of_object(node, keyword, value) or self._of_array(node, keyword, value)

    def _options(self, branches: Iterable[Node]) -> tuple[list[Formula], list[Formula]]:
        """Translate the branches of a choice, merging those that differ only in listed scalars.

        A `oneOf` of many `const`s is then as cheap to search as one `enum`.

        Returns:
            The formula of each merged branch, and formulas for the values that satisfy more than
            one of the branches that were merged.
        """
        f = self.formulas
        options, repeated = [], []
        groups: dict[Formula, list[tuple[Node, list[Any]]]] = {}
        for branch in branches:
            node = self._representatives.get(branch, branch)
            keyword = "const" if "const" in node.schema else "enum"
            values = [node.schema[keyword]] if keyword == "const" else node.schema.get(keyword)
            if values and not any(isinstance(each, dict | list) for each in values):
                rest = f.all(self.of_keyword(node, k) for k in assertions(node) if k != keyword)
                groups.setdefault(rest, []).append((node, values))
            else:
                options.append(self.of(node))
        for rest, group in groups.items():
            if len(group) == 1:
                options += (self.of(node) for node, _ in group)
                continue
            # Each value is paired with whether it is a boolean, because in Python True == 1.
            counts = Counter(
                pair
                for _, values in group
                for pair in dict.fromkeys((each, isinstance(each, bool)) for each in values)
            )
            options.append(f.all([rest, f.equal_to(value for value, _ in counts)]))
            twice = (value for (value, _), count in counts.items() if count > 1)
            repeated.append(f.all([rest, f.equal_to(twice)]))
        return options, repeated

    def _under(self, node: Node, keyword: str) -> Formula:
        return self.formulas.all(map(self.of, node.under(keyword)))

    def _matches(self, pattern: str) -> Formula:
        if literal := _LITERAL_PATTERN.fullmatch(pattern):
            return self.formulas.among((literal[1] or literal[2]).split("|"))
        # A pattern that matches "" and ignores what follows matches the start of every string.
        if not _CONTEXT_DEPENDENT.search(pattern) and matcher(pattern).is_valid(""):
            return TRUE
        return self.formulas.check("pattern", pattern, "string")

    def _has(self, name: str) -> Formula:
        """Return the formula "the value is an object that has the property `name`"."""
        return -self.formulas.member(name, FALSE)

    def _if_object(self, formula: Formula) -> Formula:
        return self.formulas.any([-self.formulas.of_kind("object"), formula])

    def _if_array(self, formula: Formula) -> Formula:
        return self.formulas.any([-self.formulas.of_kind("array"), formula])

    def _declared(self, node: Node) -> Formula:
        """Return the formula for the names that `properties` or `patternProperties` covers."""
        f = self.formulas
        patterns = (self._matches(p) for p in node.schema.get("patternProperties", ()))
        return f.any([f.among(node.schema.get("properties", ())), *patterns])

    def _of_object(self, node: Node, keyword: str, value: Any) -> list[Formula]:
        f = self.formulas
        match keyword:
            case "properties":
                return [f.member(name, self.of(node.at(keyword, name))) for name in value]
            case "patternProperties":
                return [
                    f.add(Members(self._matches(p), self.of(node.at(keyword, p)))) for p in value
                ]
            case "additionalProperties":
                return [f.add(Members(-self._declared(node), self._under(node, keyword)))]
            case "propertyNames":
                return [f.add(Members(-self._under(node, keyword), FALSE))]
            case "required":
                return [self._if_object(self._has(name)) for name in value]
            case "dependentRequired":
                return [f.any([-self._has(n), f.all(map(self._has, value[n]))]) for n in value]
            case "dependentSchemas":
                return [f.any([-self._has(n), self.of(node.at(keyword, n))]) for n in value]
            case "minProperties":
                return [f.add(MemberCount(int(value)))]
            case "maxProperties":
                return [self._if_object(-f.add(MemberCount(int(value) + 1)))]
            case "unevaluatedProperties":
                return list(self._unevaluated_properties(node))
        return []

    def _of_array(self, node: Node, keyword: str, value: Any) -> list[Formula]:
        f = self.formulas
        match keyword:
            case "prefixItems":
                prefix = enumerate(node.each(keyword))
                return [f.add(Items(i, i + 1, self.of(each))) for i, each in prefix]
            case "items":
                start = len(node.schema.get("prefixItems", ()))
                return [f.add(Items(start, UNBOUNDED, self._under(node, keyword)))]
            case "minItems" if value:
                return [
                    self._if_array(-f.add(Items(min(int(value), UNBOUNDED) - 1, UNBOUNDED, FALSE)))
                ]
            case "maxItems" if value < UNBOUNDED:
                return [f.add(Items(int(value), UNBOUNDED, FALSE))]
            case "uniqueItems" if value:
                return [f.add(Distinct())]
            case "contains":
                counted, maximum = self._under(node, keyword), node.schema.get("maxContains")
                too_many = FALSE if maximum is None else self._at_least(int(maximum) + 1, counted)
                enough = self._at_least(int(node.schema.get("minContains", 1)), counted)
                return [self._if_array(enough), self._if_array(-too_many)]
            case "unevaluatedItems":
                return [self._unevaluated_items(node)]
        return []

    def _at_least(self, count: int, value: Formula) -> Formula:
        add = self.formulas.add
        return -add(Items(0, UNBOUNDED, -value)) if count == 1 else add(ItemCount(count, value))

    def _evaluators(self, top: Node) -> list[tuple[Node, Formula]]:
        """List the subschemas that can evaluate properties or items for `top`.

        Each is paired with the condition under which it does, given that the value satisfies `top`.
        """
        f = self.formulas
        found: list[tuple[Node, Formula, tuple[Node, ...]]] = [(top, TRUE, ())]
        for node, condition, above in found:
            if node in above:
                raise Circular
            if len(found) > _MAX_EVALUATORS:
                raise TooManyBranches
            below = [(each, TRUE) for each in node.always]
            below += ((each, self.of(each)) for each in node.each("anyOf") + node.each("oneOf"))
            for test in node.under("if"):
                below += ((each, self.of(test)) for each in (test, *node.under("then")))
                below += ((each, -self.of(test)) for each in node.under("else"))
            for name in node.schema.get("dependentSchemas", ()):
                below.append((node.at("dependentSchemas", name), self._has(name)))
            found += ((each, f.all([condition, when]), (*above, node)) for each, when in below)
        return [(node, condition) for node, condition, _ in found]

    def _cases(self, when: dict[Any, list[Formula]]) -> Iterator[tuple[Formula, list[Any]]]:
        """Yield each combination of keys that can apply together, after the condition for it.

        `when` maps each key to conditions, any one of which makes the key apply.
        """
        conditions = {key: self.formulas.any(options) for key, options in when.items()}
        always = [key for key in when if conditions[key] == TRUE]
        sometimes = [key for key in when if conditions[key] != TRUE]
        if len(sometimes) > _MAX_CONDITIONS:
            raise TooManyBranches
        for count in range(len(sometimes) + 1):
            for keys in combinations(sometimes, count):
                yield self.formulas.all(conditions[key] for key in keys), [*always, *keys]

    def _unevaluated_properties(self, top: Node) -> Iterator[Formula]:
        f, rest = self.formulas, self._under(top, "unevaluatedProperties")
        named: dict[str, list[Formula]] = {}
        matched: dict[Formula, list[Formula]] = {}
        for node, condition in self._evaluators(top):
            for name in node.schema.get("properties", ()):
                named.setdefault(name, []).append(condition)
            for pattern in node.schema.get("patternProperties", ()):
                matched.setdefault(self._matches(pattern), []).append(condition)
            if "additionalProperties" in node.schema or (
                node is not top and "unevaluatedProperties" in node.schema
            ):
                matched.setdefault(TRUE, []).append(condition)
        for name, conditions in named.items():
            by_pattern = (c for names in matched if f.holds(names, name) for c in matched[names])
            yield f.any([*conditions, *by_pattern, f.member(name, rest)])
        yield f.any(
            f.all([condition, f.add(Members(-f.any([f.among(named), *names]), rest))])
            for condition, names in self._cases(matched)
        )

    def _unevaluated_items(self, top: Node) -> Formula:
        f, rest = self.formulas, self._under(top, "unevaluatedItems")
        starts: dict[int, list[Formula]] = {}
        contained: dict[Formula, list[Formula]] = {}
        for node, condition in self._evaluators(top):
            takes_all = "items" in node.schema or (
                node is not top and "unevaluatedItems" in node.schema
            )
            start = UNBOUNDED if takes_all else len(node.schema.get("prefixItems", ()))
            starts.setdefault(start, []).append(condition)
            for each in node.under("contains"):
                contained.setdefault(self.of(each), []).append(condition)
        return f.any(
            f.all(
                [f.any(reached), condition, f.add(Items(start, UNBOUNDED, f.any([rest, *values])))]
            )
            for condition, values in self._cases(contained)
            for start, reached in starts.items()
        )


def _is_tagged(node: Node) -> bool:
    """Return whether a required property has different values in every branch of a `oneOf`.

    If so, an object can match only one branch, and overlaps need not be searched for.
    """
    branches = [(node, *closure((each,))) for each in node.each("oneOf")]

    def tags(atoms: tuple[Node, ...], name: str) -> list[Any] | None:
        if not any(name in atom.schema.get("required", ()) for atom in atoms):
            return None
        held = closure(each for atom in reversed(atoms) for each in atom.for_property(name))
        return min((each.values for each in held if each.values), key=len, default=None)

    for name in {name for atom in branches[0] for name in atom.schema.get("required", ())}:
        values = [value for atoms in branches for value in tags(atoms, name) or [None]]
        if all(isinstance(value, str | int) for value in values) and len({*values}) == len(values):
            return True
    return False
