"""Names the fewest rules of a schema that no value was found to meet together."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from jobshape.codegen import find_errors

from jobshape_gen.compare.changes.differences import join_words
from jobshape_gen.compare.compatibility import SchemaPair
from jobshape_gen.compare.paths import Path, Wildcard, format_path
from jobshape_gen.compare.random_inputs import ABSENT, holding
from jobshape_gen.compare.solver.equivalence import assertions
from jobshape_gen.compare.solver.formulas import FALSE, Circular, Formula
from jobshape_gen.compare.solver.outcomes import Found
from jobshape_gen.compare.solver.translation import TooManyBranches
from jobshape_gen.describe.nodes import Node, Term, closure
from jobshape_gen.diagnostics import did_you_mean, quote
from jobshape_gen.x_patterns import RULE

_MAX_DEPTH = 16
# Each entry of these keywords is a rule of its own.
_BY_ENTRY = ("properties", "required", "dependentRequired", "dependentSchemas", "patternProperties")
# The formula of each of these keywords also covers the keywords that are listed with it.
_COMPANIONS = {"if": ("then", "else"), "contains": ("minContains", "maxContains")}


class _Rule(NamedTuple):
    """One keyword or override. `inner` is the subschema that it applies at `step`, if any."""

    formula: Formula
    words: str
    pointer: str = "#"
    step: str | Wildcard | None = None
    inner: Node | None = None


def find_obstacle(schemas: SchemaPair, given: Mapping[str, Any]) -> tuple[str, str]:
    """Explain why no input has the `given` properties, without quoting their values.

    Returns:
        The message, and the JSON pointer of the subschema that has the rule in the way.
    """
    root, f = schemas.old, schemas.translator.formulas
    overrides = {
        name: _Rule(holding(f, name, value), f"{'no' if value is ABSENT else 'the given'} {name}")
        for name, value in given.items()
    }
    term: Term = (root,)
    path: Path = ()
    rules = _fewest(schemas, [*overrides.values(), *_rules(schemas, term)])
    conflicting = {name: given[name] for name, rule in overrides.items() if rule in rules}
    if len(conflicting) == 1 and (message := _own_error(root, *conflicting.popitem())):
        return message, root.pointer
    entered = {term}
    while len(path) < _MAX_DEPTH and (below := _hopeless_part(schemas, rules)):
        step, term = below
        path += (step,)
        if term in entered:
            return f"{format_path(path)}: it must contain itself without end", term[0].pointer
        entered.add(term)
        rules = _fewest(schemas, list(_rules(schemas, term)))
    if not rules:
        return f"{format_path(path)}: its rules have too many combinations to try", term[0].pointer
    own = [each for each in rules if each not in overrides.values()]
    asked = [each.words for each in rules if each not in own]
    start = f"no input with {join_words(asked, 'and')}" if asked else "no value"
    message = f"{start} was found that meets {join_words([each.words for each in own], 'and')}"
    return f"{format_path(path)}: {message}" if path else message, own[-1].pointer if own else "#"


def _own_error(root: Node, name: str, value: Any) -> str | None:
    """Return the error of an override that is wrong whatever the other properties are."""
    if value is ABSENT:
        return None
    atoms = closure((root,))
    pointers = [each.pointer for atom in atoms for each in atom.for_property(name)]
    for error in find_errors(root.tree.schema, pointers, value, limit=1):
        names = [each for atom in atoms for each in atom.schema.get("properties", ())]
        if name not in names and any(root.tree.node(each).is_false for each in pointers):
            return f"there is no property {quote(name)}; {did_you_mean(name, names, 'remove it')}"
        return f"{format_path((name, *error.path))}: {error.message}"
    return None


def _fewest(schemas: SchemaPair, rules: list[_Rule]) -> list[_Rule]:
    """Return rules that the search cannot meet together, but can without any one of them."""
    needed: list[_Rule] = []

    def fails_with_first(number: int) -> bool:
        wanted = [each.formula for each in (*needed, *rules[:number])]
        return not isinstance(schemas.search().find(wanted), Found)

    while (
        0 < (count := bisect_left(range(len(rules) + 1), True, key=fails_with_first)) <= len(rules)
    ):
        needed.insert(0, rules[count - 1])
        rules = rules[: count - 1]
    return needed


def _hopeless_part(schemas: SchemaPair, rules: list[_Rule]) -> tuple[str | Wildcard, Term] | None:
    """Return a property or item for which these rules leave no value, and its subschemas."""
    for step in dict.fromkeys(each.step for each in rules if each.step is not None):
        term = tuple(each.inner for each in rules if each.step == step and each.inner)
        if not isinstance(schemas.search().find([*map(schemas.translator.of, term)]), Found):
            return step, term
    return None


def _rules(schemas: SchemaPair, term: Term) -> Iterator[_Rule]:
    for node in closure(term):
        if node.is_false:
            yield _Rule(FALSE, "the schema false", node.pointer)
        for keyword in (each for each in assertions(node) if each not in ("$ref", "allOf")):
            with suppress(Circular, TooManyBranches):
                yield from _keyword_rules(schemas, node, keyword)


def _keyword_rules(schemas: SchemaPair, node: Node, keyword: str) -> Iterator[_Rule]:
    value, translator = node.schema[keyword], schemas.translator
    if keyword in _BY_ENTRY:
        for name, formula in zip(value, translator.parts(node, keyword), strict=False):
            entry = [name] if keyword == "required" else {name: value[name]}
            rule = _Rule(formula, f"{keyword} {quote(entry)}", node.pointer)
            is_property = keyword == "properties"
            yield rule._replace(step=name, inner=node.at(keyword, name)) if is_property else rule
        return
    shown = [each for each in (keyword, *_COMPANIONS.get(keyword, ())) if each in node.schema]
    words = " ".join(f"{each} {quote(node.schema[each])}" for each in shown)
    if keyword == "pattern" and RULE in node.schema:
        words = f"the rule to {node.schema[RULE]}"
    rule = _Rule(translator.of_keyword(node, keyword), words, node.pointer)
    yield rule._replace(step=Wildcard.ITEM, inner=node.at(keyword)) if keyword == "items" else rule
