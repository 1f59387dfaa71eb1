"""Describes the properties of a class that were added, removed or changed."""

from __future__ import annotations

from collections.abc import Iterator
from difflib import SequenceMatcher

from jobshape.codegen import REDACTED, property_opts_out
from jsonschema_rs.canonical.json import to_string

from jobshape_gen.compare.changes.constraints import Constraints
from jobshape_gen.compare.changes.differences import Difference, inputs_if
from jobshape_gen.compare.changes.pairing import ClassMatch, PathPair, Slot, declared
from jobshape_gen.compare.paths import Path, Wildcard, format_path
from jobshape_gen.compare.secrets import ExampleSecrets
from jobshape_gen.describe.nodes import CLOSING, in_place
from jobshape_gen.description import ANY, Field, Record
from jobshape_gen.diagnostics import quote
from jobshape_gen.source import RENAMED_FROM

_MAX_RENAME_CANDIDATES = 20


def field_differences(pair: PathPair, constraints: Constraints) -> Iterator[Difference]:
    """Yield the changes to the classes at one path and to their fields."""
    for match in pair.matches:
        if match.new:
            yield from _of_class(pair, match, constraints)
        elif pair.new.maps:
            for field in match.lost:
                was, now = pair.old.view.member(match.old, field), pair.new.values()
                yield _removed(pair.path, field, [], constraints, was, now)
        elif pair.new.records:
            lost = _describe_class(constraints.secrets, pair.path, pair.old, match.old)
            yield Difference(pair.path, f"no longer allows {lost}", ("inputs",))

    successors = {each.name for match in pair.matches for each in match.new[:1]}
    for record in () if pair.is_repeat else pair.new.records:
        if pair.matches and record.name not in successors:
            gained = _describe_class(constraints.secrets, pair.path, pair.new, record)
            yield Difference(pair.path, f"now also allows {gained}", widens=True)
        elif pair.old.maps and not pair.matches and not pair.new.maps:
            for field in declared(record).values():
                now = pair.new.view.member(record, field)
                may_clash = constraints.narrows(pair.old.values(), now)
                is_open = pair.old.values().shape == ANY
                closing = _how_to_close(pair.new, record) if is_open else None
                yield _added(constraints.secrets, pair.path, field, may_clash, closing)


def _of_class(pair: PathPair, match: ClassMatch, constraints: Constraints) -> Iterator[Difference]:
    old, new = match.old, match.new[0]

    def slots(field: Field) -> tuple[Slot, Slot]:
        return pair.old.view.member(old, field), pair.new.view.member(new, field)

    before, after = declared(old), pair.new.view.successors(old, new)
    kept = {field.wire for field in after.values()}
    added = [field for wire, field in declared(new).items() if wire not in kept]
    for field in match.lost:
        yield _removed(pair.path, field, added, constraints, *slots(field))
    closing = _how_to_close(pair.new, new) if old.extras == ANY else None
    for field in added:
        # A rename has moved the values that this name had.
        may_clash = field.wire not in before and constraints.narrows(*slots(field))
        yield _added(constraints.secrets, pair.path, field, may_clash, closing)
    for wire, field in before.items():
        if wire in after:
            path = (*pair.path, after[wire].wire)
            if after[wire].wire != wire:
                yield rename_difference(path, wire)
            yield from _changed(constraints.secrets, path, field, after[wire])
            was = property_opts_out(pair.old.view.term(old), wire)
            now = property_opts_out(pair.new.view.term(new), after[wire].wire)
            if was != now and not (field.secret or after[wire].secret):
                yield _opt_out_difference(path, now)

    meant = {field.attribute: field.wire for field in new.fields}
    for field in old.fields:
        successor = after.get(field.wire, field).wire
        if meant.get(field.attribute, field.wire) not in (field.wire, successor):
            other = format_path([meant[field.attribute]])
            message = f"its attribute {field.attribute} would come to mean {other}"
            yield Difference((*pair.path, field.wire), message, ("names",), needs_version=True)
    if bool(old.extras) != bool(new.extras):
        start = "now allows" if new.extras else "no longer allows"
        message = f"{start} undeclared properties"
        yield Difference(pair.path, message, inputs_if(not new.extras), keywords=CLOSING)
    elif old.secret_extras != new.secret_extras:
        yield _secrecy_difference((*pair.path, Wildcard.PROPERTY), new.secret_extras)


def rename_difference(path: Path, old: str) -> Difference:
    """Describe a declared rename, which needs a new version even if the two schemas are alike."""
    return Difference(
        path,
        f"was renamed from {format_path([old])}, and an upgrade moves its stored values",
        ("inputs", "names"),
        needs_version=True,
        topic="presence",
        widens=True,
        is_declared=True,
    )


def _describe_class(secrets: ExampleSecrets, path: Path, slot: Slot, record: Record) -> str:
    """Name a class's objects for a message, by their tag if they have one."""
    for wire, values in slot.view.tags(record).items():
        if len(values) == 1:
            [tag] = secrets.shown(list(values), (*path, wire))
            return f"objects whose {format_path([wire])} is {quote(tag)}"
    return f"objects of the class {record.name}"


def _removed(
    path: Path, field: Field, added: list[Field], constraints: Constraints, was: Slot, now: Slot
) -> Difference:
    """Describe a removed field, and suggest the added field that it was probably renamed to."""

    def similarity(other: Field) -> float:
        spelling = SequenceMatcher(None, field.attribute, other.attribute).ratio()
        return spelling + 0.5 * (other.shape == field.shape)

    message = "was removed"
    successor = max(added[:_MAX_RENAME_CANDIDATES], key=similarity, default=None)
    if successor and similarity(successor) >= (0.5 if len(added) == 1 else 0.9):
        keyword = f"{RENAMED_FROM}: {quote(field.wire)}"
        message += f"; if it became {format_path([successor.wire])}, give that {keyword}"
    return Difference(
        (*path, field.wire),
        message,
        (*inputs_if(constraints.narrows(was, now)), "names"),
        topic="presence",
        widens=field.required or constraints.narrows(now, was),
    )


def _how_to_close(slot: Slot, record: Record) -> str | None:
    """Return the keyword that closes a class's objects, or None if they are not open."""
    if record.extras != ANY:
        return None
    # additionalProperties would reject the properties that the other subschemas declare.
    declaring = [node for node in in_place(slot.view.term(record)) if "properties" in node.schema]
    if len(declaring) > 1:
        return "unevaluatedProperties: false (draft 2019-09 or later) where its parts are combined"
    return "additionalProperties: false"


def _added(
    secrets: ExampleSecrets, path: Path, field: Field, may_clash: bool, closing: str | None
) -> Difference:
    message = "was added"
    if field.required:
        message += ", and is required"
    elif may_clash and closing:
        message += (
            ", which is breaking only because the object is open to any value under that name; "
            f"to make later additions safe, close it in the new version with {closing}"
        )
    elif may_clash:
        message += ", but stored inputs were free to hold other values under that name"
    elif field.default:
        shown = quote(secrets.shown(field.default.value, (*path, field.wire)))
        message += f", with the default {REDACTED if field.secret else shown}"
    affects = inputs_if(field.required or may_clash)
    return Difference((*path, field.wire), message, affects, topic="presence")


def _changed(secrets: ExampleSecrets, path: Path, old: Field, new: Field) -> Iterator[Difference]:
    if old.required != new.required:
        message = "is now required" if new.required else "is no longer required"
        affects = inputs_if(new.required)
        yield Difference(path, message, affects, topic="required", widens=old.required)
    was, now = (each.default and to_string(each.default.value) for each in (old, new))
    if was != now:
        if old.secret or new.secret:
            message = "its default has changed"
        elif old.default and new.default:
            before, after = (secrets.shown(d.value, path) for d in (old.default, new.default))
            message = f"its default went from {quote(before)} to {quote(after)}"
        elif default := new.default or old.default:
            start = "now has" if new.default else "no longer has"
            message = f"{start} the default {quote(secrets.shown(default.value, path))}"
        yield Difference(path, message, ("behaviour",), topic="default", keywords=("default",))
    if old.secret != new.secret:
        yield _secrecy_difference(path, new.secret)
    if old.attribute != new.attribute and old.wire == new.wire:
        yield Difference(path, f"its attribute {old.attribute} is now {new.attribute}", ("names",))


def _opt_out_difference(path: Path, opts_out: bool) -> Difference:
    start, effect = ("now has", "shown") if opts_out else ("no longer has", "hidden")
    message = f"{start} writeOnly: false, so any credential in it is {effect}"
    return Difference(path, message, ("behaviour",), topic="secrecy", keywords=("writeOnly",))


def _secrecy_difference(path: Path, is_secret: bool) -> Difference:
    message = "is now writeOnly" if is_secret else "is no longer writeOnly, so its value is shown"
    return Difference(path, message, ("behaviour",), topic="secrecy", keywords=("writeOnly",))
