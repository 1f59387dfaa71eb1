"""Words the errors of keywords whose failure the validator states without saying what to change."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ._errors import NOT_ALLOWED, as_json, listed, type_phrases
from ._nodes import Node, closure
from ._schema import steps_of, without_prose

_MAX_QUOTED_SCHEMA = 120


def forbidden(node: Node) -> str:
    """Return the message for a value at a subschema that is `false`."""
    *_, keyword, name = ["", "", *steps_of(node.pointer)]
    if name in ("then", "else") and keyword != "properties":
        [condition] = node.tree.node(node.pointer.rpartition("/")[0]).under("if")
        return negated(condition) if name == "then" else f"Input should fit {_quoted(condition)}"
    if keyword == "dependentSchemas":
        return f"Input should not have {as_json(name)}"
    return NOT_ALLOWED


def negated(node: Node) -> str:
    """Return the message for a value that fits a subschema which it must not fit."""
    rules = _rules(node)
    if not rules:
        return NOT_ALLOWED
    if rules.keys() - {"type"} == {"required"} and rules["required"]:
        names = listed(map(as_json, rules["required"]), "and")
        together = " together; remove one" if len(rules["required"]) > 1 else ""
        return f"Input should not have {names}{together}"
    if rules.keys() - {"type"} in ({"const"}, {"enum"}):
        return f"Input should not be {listed(map(as_json, rules.get('enum') or [rules['const']]))}"
    if rules.keys() == {"type"}:
        types = [rules["type"]] if isinstance(rules["type"], str) else rules["type"]
        return f"Input should not be {listed(type_phrases(types))}"
    return f"Input should not fit {_quoted(node)}"


def wrong_count(owner: Node, count: int) -> str:
    """Return the message for an array with too few or too many items that fit `contains`."""
    least = owner.schema.get("minContains", 1)
    bound, limit = ("least", least) if count < least else ("most", owner.schema["maxContains"])
    items = "item that fits" if limit == 1 else "items that fit"
    wanted = _quoted(owner.at("contains"))
    return f"Input should have at {bound} {int(limit)} {items} {wanted}, but has {count}"


def fits_several(branches: Sequence[Node]) -> str:
    """Return the message for a value that fits all these branches of a `oneOf`."""
    message = f"Input fits {len(branches)} of the allowed forms, but may fit only one"
    required = [
        dict.fromkeys(
            name for each in closure([branch]) for name in each.schema.get("required", ())
        )
        for branch in branches
    ]
    own = [
        [name for name in names if not all(name in each for each in required)] for names in required
    ]
    if all(own):
        return f"{message}; give only one of {listed((as_json(each[0]) for each in own), 'and')}"
    return f"{message}; it fits {listed(map(_quoted, branches), 'and')}"


def _rules(node: Node) -> dict[str, Any]:
    """Return a subschema's own rules, or those of the definition that it only refers to."""
    rules: dict[str, Any] = {}
    for each in closure([node]):
        rules = {k: v for k, v in without_prose(each.schema).items() if k != "default"}
        if rules.keys() != {"$ref"}:
            break
    return rules


def _quoted(node: Node) -> str:
    text = as_json(_rules(node))
    return text if len(text) <= _MAX_QUOTED_SCHEMA else f"{text[:_MAX_QUOTED_SCHEMA]}..."
