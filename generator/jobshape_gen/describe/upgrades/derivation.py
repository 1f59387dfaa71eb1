"""Walks two versions of a schema together, and works out the rules that upgrade a value."""

from __future__ import annotations

from collections.abc import Container, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import chain, product
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from jobshape.codegen import UpgradeRule, is_credential, opts_out

from jobshape_gen.describe.nodes import Node, Term, Tree, closure, in_place, within
from jobshape_gen.describe.upgrades.branches import Form, forms_of, successor
from jobshape_gen.description import (
    Conversion,
    DerivedUpgrade,
    Path,
    Rename,
    SchemaDescription,
    SharedUse,
    Wildcard,
)
from jobshape_gen.diagnostics import Diagnostic, quote
from jobshape_gen.secret_marks import is_secret
from jobshape_gen.source import RENAMED_FROM, SHARED_VERSION

if TYPE_CHECKING:
    from jobshape_gen.load.documents import Location

T = TypeVar("T")

_DIGITS = "0123456789"


def keywords_in(schema: SchemaDescription, keyword: str) -> dict[str, Any]:
    """Return each value of a keyword in a schema, by the pointer of the subschema that has it."""
    if not schema.may_have(keyword):
        return {}
    found, waiting = {}, [Tree(dict(schema.document)).root]
    for node in waiting:
        waiting += (each for _, each in node.subschemas())
        if keyword in node.schema:
            found[node.pointer] = node.schema[keyword]
    return found


def location_of(schema: SchemaDescription, pointer: str) -> Location:
    while pointer not in schema.origins:
        pointer = pointer.rpartition("/")[0]
    return schema.origins[pointer]


class Raised(NamedTuple):
    """A shared definition whose `x-shared-version` is above 1, as one schema has it."""

    key: str  # Its key in that schema's `$defs`.
    use: SharedUse
    version: int
    location: Location


def raised_in(schema: SchemaDescription) -> dict[str, Raised]:
    """Return a schema's shared definitions that have a version above 1, by their source."""
    versions = keywords_in(schema, SHARED_VERSION)
    return {
        use.source: Raised(key, use, versions[pointer], location_of(schema, pointer))
        for key, use in schema.uses.items()
        if versions.get(pointer := f"#/$defs/{key}", 1) > 1
    }


@dataclass
class _Place:
    """The values that one term of the old schema and one of the new schema both describe."""

    old: Term
    new: Term
    old_path: Path
    path: Path
    rules: list[UpgradeRule] = field(default_factory=list)


class Derivation:
    """The upgrade from one schema to another, given what the new one's properties were called.

    Args:
        old: The earlier schema.
        new: The later schema.
        claims: The old name of each renamed property, by the pointer of its subschema in `new`.
        settled: The pointers of the claims that some baseline already has. If such a claim is in
            a definition, it is not about an object that has only now started to use it.
        recorded: The renames that were accepted between these two versions, which still hold.

    Attributes:
        upgrade: The claims that hold, and the rules that follow from them.
        predecessors: For each property in `new`, its name and its pointers in `old`.
        unmatched: For each claim of a name that `old` lacks, the names that it may have meant.
        errors: The claims that cannot be carried out.
        unconverted: By its key in `new`, each definition that has a higher version than the values
            whose place it takes, with an error for the case that no baseline knows it.
        displaced: The source of each old definition that gave its place to something else.
    """

    def __init__(
        self,
        old: SchemaDescription,
        new: SchemaDescription,
        claims: Mapping[str, str],
        settled: Container[str] = (),
        recorded: Iterable[Rename] = (),
    ):
        self._recorded = {each.old_pointer for each in recorded}
        self._old, self._new, self._claims, self._settled = old, new, claims, settled
        self.predecessors: dict[str, tuple[str, list[str]]] = {}
        self.unmatched: dict[str, list[str]] = {}
        self.errors: list[Diagnostic] = []
        self.unconverted: dict[str, Diagnostic] = {}
        self.displaced: set[str] = set()
        self._left: list[tuple[list[Node], Path]] = []  # Old subschemas that nothing new succeeds.
        self._renames: list[Rename] = []
        self._conversions: list[Conversion] = []
        self._places: list[_Place] = []
        self._numbers: dict[tuple[Term, Term], int] = {}

        old_root, new_root = (Tree(dict(each.document)).root for each in (old, new))
        self._number((old_root,), (new_root,), (), ())
        for place in self._places:  # This list grows as values inside these are reached.
            self._note_displaced(place)
            place.rules += self._conversion_rules(place)
            place.rules += self._container_rules(place, "object")
            place.rules += self._container_rules(place, "array")
        self.upgrade = DerivedUpgrade(
            tuple(dict.fromkeys(self._renames)), tuple(self._conversions), _pruned(self._places)
        )

    def missed_conversions(self, raised: Iterable[Raised]) -> Iterator[tuple[str, Raised]]:
        """Yield the old values that a step would get unconverted, since their place is gone.

        Each is given as the name that it is under, with the definition among `raised` that it has.
        """
        for (nodes, path), each in product(self._left, raised):
            for old in nodes:
                is_behind = old.schema.get(SHARED_VERSION, 1) < each.version
                # Another schema's key says nothing of a definition that the old one did not share.
                key = each.key if self._new.uses.get(each.key) == each.use else None
                if is_behind and self._is_state_of(old, key, each.use):
                    name = next((quote(e) for e in path[::-1] if isinstance(e, str)), "the top")
                    yield name, each

    def _note_displaced(self, place: _Place) -> None:
        successors = [each for each in in_place(place.new) if each.definition_name]
        for old in in_place(place.old):
            use = self._old.uses.get(old.definition_name or "")
            if use and not any(self._is_same(old, new) for new in successors):
                self.displaced.add(use.source)
                self._left.append(([old], place.old_path))

    def _number(self, old: Term, new: Term, old_path: Path, path: Path) -> int:
        key = _through_references(old), _through_references(new)
        if key not in self._numbers:
            self._numbers[key] = len(self._places)
            self._places.append(_Place(*key, old_path, path))
        return self._numbers[key]

    def _conversion_rules(self, place: _Place) -> Iterator[UpgradeRule]:
        for new in reversed(in_place(place.new)):  # A definition follows those that it extends.
            if (use := self._new.uses.get(new.definition_name or "")) is None:
                continue
            earlier = [each for each in in_place(place.old) if self._is_same(each, new)]
            if not earlier:
                self._note_unconverted(place, new)
            for old in earlier:
                was, now = (each.schema.get(SHARED_VERSION, 1) for each in (old, new))
                at = location_of(self._new, new.pointer)
                if now < was:
                    message = f"{SHARED_VERSION} went down from {was} to {now}"
                    self.errors.append(at.error(f"{message}; to undo a change, make it {was + 1}"))
                for version in range(was, now):
                    self._conversions.append(Conversion(use.source, version, place.path, at))
                    when = [] if old in closure(place.old) else [old.pointer]
                    yield {"when": when, "convert": (use.source, version)}

    def _note_unconverted(self, place: _Place, new: Node) -> None:
        """Note a definition whose version promises a conversion that this place does not get."""
        replaced = in_place(place.old)
        version = new.schema.get(SHARED_VERSION, 1)
        if any(each.schema.get(SHARED_VERSION, 1) >= version for each in replaced):
            return
        remedy = "accept the definition without the keyword first, and then change it"
        uses = (self._old.uses.get(each.definition_name or "") for each in replaced)
        if was := next(filter(None, uses), None):
            title = f'give it "title": {quote(was.name)}'
            remedy = f"if it was {was.source}, {title}; otherwise remove the keyword"
        message = f"{SHARED_VERSION} would convert nothing, since no baseline has this definition"
        error = location_of(self._new, new.pointer).error(f"{message}; {remedy}")
        self.unconverted[new.definition_name or ""] = error

    def _is_same(self, old: Node, new: Node) -> bool:
        """Return whether a subschema of the old schema is an earlier state of a definition."""
        key = new.definition_name or ""
        return self._is_state_of(old, key, self._new.uses.get(key))

    def _is_state_of(self, old: Node, new_key: str | None, now: SharedUse | None) -> bool:
        if (key := old.definition_name) is None:
            return False
        was = self._old.uses.get(key)
        if was is None or now is None:  # Before format 3, no baseline says what was shared.
            return new_key is not None and key.rstrip(_DIGITS) == new_key.rstrip(_DIGITS)
        return was.source == now.source or was.name == now.name

    def _container_rules(self, place: _Place, kind: str) -> list[UpgradeRule]:
        olds, news = forms_of(place.old, kind), forms_of(place.new, kind)
        claimed = {new: self._claimed(new) for new in news}
        rules: list[UpgradeRule] = []
        for old in olds:
            origins = {n: self._holding(old, n, claimed[n]) for n in news}
            rule: UpgradeRule = {}
            if (new := successor(old, olds, news, origins)) and kind == "array":
                rule = {"inside": self._items(place, old, new)}
            elif new:
                self._record(place, old, new, claimed[new], origins[new])
                rule = {
                    "rename": {was: name for name, was in origins[new].items()},
                    "inside": self._members(place, old, new, origins[new]),
                }
            else:
                inner = old.item(0) if kind == "array" else chain(*old.properties.values())
                self._left.append((within(inner), place.old_path))
            rules.append(rule)
        return _with_conditions(rules, olds)

    def _claimed(self, form: Form) -> list[tuple[str, Node]]:
        """List the name and subschema of each property of a new form that claims an old name."""
        named = ((name, node) for name, nodes in form.properties.items() for node in nodes)
        return [(name, node) for name, node in named if node.pointer in self._claims]

    def _holding(self, old: Form, new: Form, claimed: list[tuple[str, Node]]) -> dict[str, str]:
        """Return the old name of each property whose claim is about this old form."""
        found = {}
        for name, node in claimed:
            was = self._claims[node.pointer]
            # The keyword was left in place after an earlier version had made this rename.
            is_spent = any(e.schema.get(RENAMED_FROM) == was for e in old.properties.get(name, ()))
            is_foreign = (
                name in old.properties
                and self._recorded.isdisjoint(e.pointer for e in old.properties.get(was, ()))
                and node.pointer in self._settled
                and self._is_new_to(node, old.properties[name])
            )
            if was != name and was in old.properties and not is_spent and not is_foreign:
                found[name] = was
        return found

    def _is_new_to(self, node: Node, declarations: Term) -> bool:
        """Return whether a subschema is in a definition that these old ones were no part of."""
        own, *others = (
            e.tree.node("/".join(e.pointer.split("/")[:3])) for e in (node, *declarations)
        )
        return bool(own.definition_name) and not any(self._is_same(e, own) for e in others)

    def _record(
        self,
        place: _Place,
        old: Form,
        new: Form,
        claimed: list[tuple[str, Node]],
        origins: Mapping[str, str],
    ) -> None:
        """Note the renames of one pair of forms, and report those that would lose something."""
        for name, node in claimed:
            was, at = self._claims[node.pointer], location_of(self._new, node.pointer)
            if name not in origins or was not in old.properties:
                gone = [each for each in old.properties if each not in new.properties]
                self.unmatched.setdefault(node.pointer, gone)
                continue
            rivals = [other for other in origins if other != name and origins[other] == was]
            problem = None
            if origins[name] != was:
                problem = f"is renamed from {quote(origins[name])} too; keep one of the two"
            elif rivals:
                problem = f"and {quote(rivals[0])} both claim {quote(was)}; only one can have it"
            elif name in old.properties and name not in origins.values():
                problem = (
                    "is in the baseline too, and its stored values would be overwritten; "
                    "rename that property as well, or remove it in a version of its own"
                )
            elif _is_hidden(was, old) and not _is_hidden(name, new) and not _is_shown(name, new):
                problem = (
                    f"would show the values that {quote(was)} hides; "
                    'give it "writeOnly": true, or false to show them'
                )
            if problem:
                self.errors.append(at.error(f"{quote(name)} {problem}"))
            pointers = node.pointer, old.properties[was][0].pointer
            self._renames.append(Rename(place.path, was, name, at, place.old_path, *pointers))

    def _members(
        self, place: _Place, old: Form, new: Form, origins: Mapping[str, str]
    ) -> dict[str, int]:
        inside: dict[str, int] = {}
        renamed = {was: name for name, was in origins.items()}
        for was, before in old.properties.items():
            name = renamed.get(was, was)
            if name in new.properties and origins.get(name, was) == was:
                for each in new.properties[name]:
                    first, found = self.predecessors.get(each.pointer, (name, []))
                    found += (node.pointer for node in before)
                    self.predecessors[each.pointer] = first if was == name else was, found
                inside |= self._enter(place, before, new.properties[name], was, name)
            else:
                self._left.append((within(before), (*place.old_path, was)))
        for pattern, node in old.patterns.items():
            after: Term = tuple(new.patterns.values()) or new.others
            after = (new.patterns[pattern],) if pattern in new.patterns else after
            inside |= self._enter(place, (node,), after, Wildcard.PROPERTY, Wildcard.PROPERTY)
        after = tuple(new.patterns.values()) if not old.patterns else ()
        after = tuple(each for each in new.others if not each.is_false) or after
        return inside | self._enter(place, old.others, after, Wildcard.PROPERTY, Wildcard.PROPERTY)

    def _items(self, place: _Place, old: Form, new: Form) -> dict[str, int]:
        inside: dict[str, int] = {}
        for index in range(old.prefix_length + 1):
            step = index if index < old.prefix_length else Wildcard.ITEM
            inside = self._enter(place, old.item(index), new.item(index), step, step) | inside
        return inside

    def _enter(
        self, place: _Place, old: Term, new: Term, was: str | int | Wildcard, now: Any
    ) -> dict[str, int]:
        """Return the place of a member or an item, by the pointer of each of its old subschemas."""
        if old and not new:
            self._left.append((within(old), place.old_path))
        if not (old and new):
            return {}
        number = self._number(old, new, (*place.old_path, was), (*place.path, now))
        return dict.fromkeys((each.pointer for each in old), number)


def _with_conditions(rules: list[UpgradeRule], forms: list[Form]) -> list[UpgradeRule]:
    """Return one rule for what all the forms have in common, and one for the rest of each."""
    if not rules:
        return []
    rename = dict(_common([rule.get("rename", {}) for rule in rules]))
    inside = dict(_common([rule.get("inside", {}) for rule in rules]))
    own: list[UpgradeRule] = [
        {
            "when": [each.pointer for each in form.taken],
            "unless": [each.pointer for each in form.failed],
            "rename": {k: v for k, v in rule.get("rename", {}).items() if k not in rename},
            "inside": {k: v for k, v in rule.get("inside", {}).items() if k not in inside},
        }
        for form, rule in zip(forms, rules, strict=True)
    ]
    return [{"rename": rename, "inside": inside}, *own]


def _common(mappings: list[dict[str, T]]) -> Iterator[tuple[str, T]]:
    return (item for item in mappings[0].items() if all(item in e.items() for e in mappings))


def _through_references(term: Term) -> Term:
    """Replace each subschema that only refers to another, so that a definition is one place."""

    def target(node: Node) -> Node:
        is_bare = "$ref" in node.schema and node.definition_name is None and node.pointer != "#"
        return node.always[0] if is_bare and next(node.subschemas(), None) is None else node

    return tuple(dict.fromkeys(map(target, term)))


def _is_hidden(name: str, form: Form) -> bool:
    nodes = in_place(form.properties[name])
    return any(is_secret(each.schema) for each in nodes) or (
        is_credential(name) and not _is_shown(name, form)
    )


def _is_shown(name: str, form: Form) -> bool:
    return opts_out(form.properties[name])


def _pruned(places: list[_Place]) -> tuple[tuple[UpgradeRule, ...], ...]:
    """Return the rules of the places at or inside which something changes, numbered afresh."""
    outer: dict[int, set[int]] = {}
    for number, place in enumerate(places):
        for inner in (n for rule in place.rules for n in rule.get("inside", {}).values()):
            outer.setdefault(inner, set()).add(number)
    needed = [
        number
        for number, place in enumerate(places)
        if any(rule.get("rename") or rule.get("convert") for rule in place.rules)
    ]
    for number in needed:  # This list grows as the places around these are reached.
        needed += outer.pop(number, set()).difference(needed)
    numbers = {number: index for index, number in enumerate(sorted(needed))}

    def kept(rules: list[UpgradeRule]) -> Iterator[UpgradeRule]:
        for rule in rules:
            inside = {k: numbers[n] for k, n in rule.get("inside", {}).items() if n in numbers}
            full: Any = {key: each for key, each in {**rule, "inside": inside}.items() if each}
            if full.keys() - {"when", "unless"}:
                yield full

    return tuple(tuple(kept(places[number].rules)) for number in numbers)
