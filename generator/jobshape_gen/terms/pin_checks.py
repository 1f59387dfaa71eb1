"""Reports each field that has a pinned name and does not use the pinned definition."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from jobshape.codegen import RESULT

from jobshape_gen.describe.nodes import KINDS, Node, Tree, closure, in_place
from jobshape_gen.description import SchemaDescription
from jobshape_gen.diagnostics import Diagnostic, did_you_mean, quote
from jobshape_gen.project import Project
from jobshape_gen.terms.pins import Pin, load_pins
from jobshape_gen.terms.spellings import term_key
from jobshape_gen.terms.uses import is_local

_FOR_MEMBERS = (
    "additionalProperties", "contains", "items", "unevaluatedItems", "unevaluatedProperties",
)  # fmt: skip


def check_pins(project: Project) -> list[Diagnostic]:
    """Return the errors in the pins and in their uses. An error in a shared file is given once."""
    diagnostics: list[Diagnostic] = []
    pins = load_pins(project, diagnostics)
    names: set[str] = set()
    for job in project.jobs if pins else ():
        diagnostics += _Checker(job.input, pins, names).errors()
        if job.result:
            diagnostics += _Checker(job.result.holder, pins, names).errors("properties", RESULT)
    for key in pins.keys() - set(map(term_key, names)):
        # A term may be pinned before its first use, so only a likely typing mistake is reported.
        if guess := did_you_mean(pins[key].name, sorted(names), cutoff=0.85):
            message = f"no job has a field {quote(pins[key].name)}; {guess}"
            error = project.settings.error(message, "vocabulary", pins[key].name)
            diagnostics.append(replace(error, is_warning=True))
    return sorted(set(diagnostics))


class _Checker:
    """Checks one schema, and adds the names of its fields to `names`.

    It reads the subschemas and not the types, because a type does not say which definition it came
    from, and merges branches that must each be checked.
    """

    def __init__(self, schema: SchemaDescription, pins: Mapping[str, Pin], names: set[str]):
        self._tree, self._origins = Tree(dict(schema.bundled)), schema.origins
        self._pins, self._names = pins, names

    def errors(self, *start: str) -> Iterator[Diagnostic]:
        """Yield the errors at and below the subschema that these keys lead to."""
        # Each subschema is paired with the others that are known to apply to the same value.
        waiting = [(self._tree.root.at(*start), frozenset[Node]())]
        seen = set(waiting)
        while waiting:
            node, others = waiting.pop()
            own = closure([node])
            known = others.union(own)
            for each in own:
                yield from self._own_errors(each, known)
                for inner, beside in _inside(each, known):
                    # In a recursive schema the combinations could multiply without this limit.
                    has_room = len(seen) < 1000 + 20 * len(self._origins)
                    pair = inner, frozenset(beside if has_room else ())
                    if pair not in seen:
                        seen.add(pair)
                        waiting.append(pair)

    def _own_errors(self, node: Node, known: frozenset[Node]) -> Iterator[Diagnostic]:
        declared, required = node.schema.get("properties", {}), node.schema.get("required", [])
        for name in (*declared, *required):
            self._names.add(name)
            pin = self._pins.get(term_key(name))
            if pin is None:
                continue
            at = self._origins[node.pointer]
            rules = (rule for each in known for rule in each.for_property(name))
            if pin.holds(at) or not is_local(at) or any(self._follows(r, pin) for r in rules):
                continue
            problem = f"{quote(name)} must use the definition pinned for {pin.name}"
            remedy: dict[str, Any] = {"$ref": pin.address_from(at)}
            if name in declared:
                kinds = node.at("properties", name).kinds
                if "null" in kinds and len(kinds) < len(KINDS):
                    remedy = {"anyOf": [remedy, {"type": "null"}]}
                message = f"{problem}; replace its type with {_json(remedy)}"
                yield (at / "properties" / name).error(message)
            elif not any(name in each.schema.get("properties", ()) for each in in_place(known)):
                message = f"{problem}; declare it in properties as {_json(remedy)}"
                yield (at / "required").error(message)

    def _follows(self, node: Node, pin: Pin, entered: frozenset[Node] = frozenset()) -> bool:
        """Return whether every value of a subschema, other than null, must satisfy a pin."""
        rules = closure([node])
        if node.kinds <= {"null"} or any(self._is_definition(each, pin) for each in rules):
            return True
        return any(
            all(self._follows(branch, pin, entered.union(rules)) for branch in each.each(keyword))
            for each in rules
            for keyword in ("anyOf", "oneOf")
            if keyword in each.schema and each not in entered
        )

    def _is_definition(self, node: Node, pin: Pin) -> bool:
        return self._origins.get(node.pointer) == pin.definition


def _inside(node: Node, known: frozenset[Node]) -> Iterator[tuple[Node, Iterable[Node]]]:
    """Yield the subschemas that can declare fields, each with those that apply beside it."""

    def beside(keyword: str, *name: str) -> Iterable[Node]:
        holders = (each for each in known if keyword in each.schema)
        return closure(
            each.at(keyword, *name)
            for each in holders
            if not name or name[0] in each.schema[keyword]
        )

    for name in node.schema.get("properties", ()):
        yield node.at("properties", name), beside("properties", name)
    for keyword in filter(node.schema.__contains__, _FOR_MEMBERS):
        yield node.at(keyword), beside("items" if keyword == "contains" else keyword)
    for each in node.each("prefixItems") + node.each("patternProperties"):
        yield each, ()
    for branch in node.maybe:
        if branch not in node.under("if"):  # A condition tests a field without declaring it.
            yield branch, known


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)
