"""All that differs between two revisions of a job, and whether it takes a new version."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import get_args

from jobshape.model._schema import without_prose

from jobshape_gen.compare.constraints import Constraints
from jobshape_gen.compare.fields import field_notes
from jobshape_gen.compare.inputs import Revisions, Verdict
from jobshape_gen.compare.notes import Affected, Note
from jobshape_gen.compare.paths import Path, written
from jobshape_gen.compare.places import Place, Revision, places
from jobshape_gen.compare.tables import table_notes
from jobshape_gen.describe.nodes import Tree
from jobshape_gen.description import JobDescription, Named, Record
from jobshape_gen.diagnostics import quote


@dataclass(frozen=True)
class Change:
    path: str
    message: str
    affects: tuple[Affected, ...]  # Empty for a widening that no table or name reflects.
    needs_version: bool


@dataclass(frozen=True)
class Comparison:
    verdict: Verdict
    changes: tuple[Change, ...]

    @property
    def needs_version(self) -> bool:
        return self.verdict.kind != "compatible" or any(c.needs_version for c in self.changes)


def compare(old: JobDescription, new: JobDescription) -> Comparison:
    notes = [*table_notes(old.table, new.table), *_option_notes(old, new)]
    verdict = Verdict("compatible")
    # As text, since Python takes True for 1.
    if repr(without_prose(old.schema)) != repr(without_prose(new.schema)):
        revisions = Revisions(old.schema, new.schema)
        verdict = revisions.verdict()
        before = Revision(old, revisions.old)
        paired = list(places(before, Revision(new, revisions.new)))
        notes = [
            *_value_notes(paired, Constraints(revisions), verdict),
            *_name_notes(paired, before, new),
            *notes,
        ]
    return Comparison(verdict, _merged(notes, verdict))


def undeclared(old: JobDescription, new: JobDescription) -> list[str]:
    """The paths of the properties that only the old one declares, without those inside them."""
    before, after = (Revision(job, Tree(dict(job.schema)).root) for job in (old, new))
    paths = (
        written((*place.path, field.wire))
        for place in places(before, after)
        for match in place.matches
        for field in match.lost
    )
    return list(dict.fromkeys(paths))


def _option_notes(old: JobDescription, new: JobDescription) -> Iterator[Note]:
    for name, was, now in (
        ("targets", old.targets, new.targets),
        ("coalesce", old.coalesce, new.coalesce),
    ):
        if was != now:
            words = ["unset" if each is None else quote(each) for each in (was, now)]
            message = f"went from {words[0]} to {words[1]}"
            yield Note(("x-job", name), message, ("behaviour",), needs_version=name == "targets")


def _value_notes(paired: list[Place], constraints: Constraints, verdict: Verdict) -> list[Note]:
    paired = [place for place in paired if place.new.shape]  # Else the place above says it all.
    notes = [
        n for each in paired for n in (*constraints.notes(each), *field_notes(each, constraints))
    ]
    secret = {note.path for note in notes if note.topic == "secrecy"}
    notes = [n for n in notes if n.topic != "secrecy" or secret.isdisjoint(_down_to(n.path)[:-1])]

    # Innermost first, each place with a difference that no note at or below it explains.
    for narrowing in (False,) if verdict.kind == "compatible" else (True, False):
        told = (note for note in notes if "inputs" in note.affects or not narrowing)
        explained = {path for note in told for path in _down_to(note.path)}
        for place in reversed(paired):
            if place.path in explained:
                continue
            if note := constraints.last_resort(place, narrowing=narrowing):
                notes += [] if place.is_repeat else [note]  # A repeat is told at its first path.
                explained.update(_down_to(place.path))
    if verdict.kind != "compatible" and not any("inputs" in note.affects for note in notes):
        notes.append(Note((), f"may refuse stored inputs ({verdict.reason})", ("inputs",)))
    return notes


def _down_to(path: Path) -> list[Path]:
    return [path[:length] for length in range(len(path) + 1)]


def _name_notes(paired: list[Place], before: Revision, new: JobDescription) -> Iterator[Note]:
    """The input's own class is named after the job, and so is left out."""
    old = before.job
    heirs: dict[str, tuple[Path, str]] = {}
    for place in reversed(paired):
        pairs = [(m.old.name, m.new[0].name) for m in place.matches if m.new]
        for was, now in (*zip(place.old.aliases, place.new.aliases, strict=False), *pairs):
            if was not in heirs or heirs[was][1] != was:
                heirs[was] = place.path, now
    homes: dict[str, Path] = {}
    if old.types.keys() - new.types.keys() - heirs.keys():
        for place in places(before, before):
            for variant in place.old.shape:
                if isinstance(variant, Named):
                    homes.setdefault(variant.name, place.path)
    for name, named in old.types.items():
        noun = "class" if isinstance(named, Record) else "alias"
        path, heir = heirs.get(name, (homes.get(name, ()), None))
        if heir not in (None, name) and name != old.input_name:
            yield Note(path, f"its {noun} {name} is now {heir}", ("names",))
        elif heir is None and name not in new.types:
            yield Note(path, f"its {noun} {name} is gone", ("names",))


def _merged(notes: list[Note], verdict: Verdict) -> tuple[Change, ...]:
    """In the order of their paths."""
    on_table = {(n.path, n.topic) for n in notes if n.topic and n.affects == ("table",)}
    joined = on_table & {(n.path, n.topic) for n in notes if n.affects != ("table",)}
    changes: dict[tuple[str, str], Change] = {}
    for note in notes:
        affects = set(note.affects) - ({"inputs"} if verdict.kind == "compatible" else set())
        if (note.path, note.topic) in joined:
            if note.affects == ("table",):
                continue
            affects.add("table")
        key = written(note.path), note.message
        earlier = changes.get(key, Change(*key, (), needs_version=False))
        changes[key] = replace(
            earlier,
            affects=tuple(a for a in get_args(Affected) if a in affects or a in earlier.affects),
            needs_version=earlier.needs_version or note.needs_version or "inputs" in affects,
        )
    return tuple(sorted(changes.values(), key=lambda change: change.path))
