"""Says which properties of a class have come, gone, or changed how they are read."""

from __future__ import annotations

from collections.abc import Iterator
from difflib import SequenceMatcher

from jobshape.model._members import REDACTED
from jsonschema_rs.canonical.json import to_string

from jobshape_gen.compare.constraints import Constraints
from jobshape_gen.compare.notes import Note, inputs_if
from jobshape_gen.compare.paths import Each, Path, written
from jobshape_gen.compare.places import Match, Place, Side, declared
from jobshape_gen.description import Field, Record
from jobshape_gen.diagnostics import quote

_MOST_HEIRS = 20


def field_notes(place: Place, constraints: Constraints) -> Iterator[Note]:
    for match in place.matches:
        if match.new:
            yield from _of_class(place, match, constraints)
        elif place.new.maps:
            for field in match.lost:
                was = place.old.revision.member(match.old, field)
                yield _removed(place.path, field, [], constraints.narrows(was, place.new.values()))
        elif place.new.records:
            yield Note(place.path, f"no longer allows {_form(place.old, match.old)}", ("inputs",))

    heirs = {each.name for match in place.matches for each in match.new[:1]}
    for record in () if place.is_repeat else place.new.records:
        if place.matches and record.name not in heirs:
            yield Note(place.path, f"now also allows {_form(place.new, record)}")
        elif place.old.maps and not place.matches and not place.new.maps:
            for field in declared(record).values():
                now = place.new.revision.member(record, field)
                yield _added(place.path, field, constraints.narrows(place.old.values(), now))


def _of_class(place: Place, match: Match, constraints: Constraints) -> Iterator[Note]:
    old, new = match.old, match.new[0]

    def narrows(field: Field) -> bool:
        was, now = place.old.revision.member(old, field), place.new.revision.member(new, field)
        return constraints.narrows(was, now)

    before, after = declared(old), declared(new)
    added = [field for wire, field in after.items() if wire not in before]
    yield from (_removed(place.path, field, added, narrows(field)) for field in match.lost)
    yield from (_added(place.path, field, narrows(field)) for field in added)
    for wire, field in before.items():
        if wire in after:
            yield from _changed((*place.path, wire), field, after[wire])

    meant = {field.attribute: field.wire for field in new.fields}
    for field in old.fields:
        if meant.get(field.attribute, field.wire) != field.wire:
            other = written([meant[field.attribute]])
            message = f"its attribute {field.attribute} would come to mean {other}"
            yield Note((*place.path, field.wire), message, ("names",), needs_version=True)
    if bool(old.extras) != bool(new.extras):
        start = "now allows" if new.extras else "no longer allows"
        yield Note(place.path, f"{start} undeclared properties", inputs_if(not new.extras))
    elif old.secret_extras != new.secret_extras:
        yield _secrecy((*place.path, Each.PROPERTY), new.secret_extras)


def _form(side: Side, record: Record) -> str:
    for wire, values in side.revision.tags(record).items():
        if len(values) == 1:
            return f"objects whose {written([wire])} is {quote(*values)}"
    return f"objects of the class {record.name}"


def _removed(path: Path, field: Field, added: list[Field], may_refuse: bool) -> Note:
    def likeness(other: Field) -> float:
        spelling = SequenceMatcher(None, field.attribute, other.attribute).ratio()
        return spelling + 0.5 * (other.shape == field.shape)

    message = "was removed"
    heir = max(added[:_MOST_HEIRS], key=likeness, default=None)
    if heir and likeness(heir) >= (0.5 if len(added) == 1 else 0.9):
        message += f"; if it became {written([heir.wire])}, move its value in an upgrade step"
    return Note((*path, field.wire), message, (*inputs_if(may_refuse), "names"), topic="presence")


def _added(path: Path, field: Field, may_clash: bool) -> Note:
    message = "was added"
    if field.required:
        message += ", and is required"
    elif may_clash:
        message += ", but stored inputs were free to hold other values under that name"
    elif field.default:
        message += f", with the default {REDACTED if field.secret else quote(field.default.value)}"
    affects = inputs_if(field.required or may_clash)
    return Note((*path, field.wire), message, affects, topic="presence")


def _changed(path: Path, old: Field, new: Field) -> Iterator[Note]:
    if old.required != new.required:
        message = "is now required" if new.required else "is no longer required"
        yield Note(path, message, inputs_if(new.required), topic="required")
    was, now = (each.default and to_string(each.default.value) for each in (old, new))
    if was != now:
        if old.secret or new.secret:
            message = "its default has changed"
        elif old.default and new.default:
            message = (
                f"its default went from {quote(old.default.value)} to {quote(new.default.value)}"
            )
        elif default := new.default or old.default:
            start = "now has" if new.default else "no longer has"
            message = f"{start} the default {quote(default.value)}"
        yield Note(path, message, ("behaviour",), topic="default")
    if old.secret != new.secret:
        yield _secrecy(path, new.secret)
    if old.attribute != new.attribute:
        yield Note(path, f"its attribute {old.attribute} is now {new.attribute}", ("names",))


def _secrecy(path: Path, is_secret: bool) -> Note:
    message = "is now writeOnly" if is_secret else "is no longer writeOnly, so its value is shown"
    return Note(path, message, ("behaviour",), topic="secrecy")
