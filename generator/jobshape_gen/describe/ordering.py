"""Orders types and subschemas by what each depends on."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TypeVar

from jobshape_gen.description import Alias, Record, names_in

T = TypeVar("T")


def in_dependency_order(
    types: Mapping[str, Record | Alias], roots: Iterable[str]
) -> dict[str, Record | Alias]:
    """Return the types that the roots use, each after those that it uses, except in cycles.

    A cycle is never broken at a plain alias, since Python evaluates that where it is written.
    """
    ordered: dict[str, Record | Alias] = {}
    blocked: dict[str, list[str]] = {}  # The aliases that wait for each type.
    for finished in depth_first(roots, lambda name: names_in(types[name])):
        ready = [finished]
        for name in ready:  # This list grows as aliases are freed.
            named = types[name]
            is_plain = isinstance(named, Alias) and not named.is_lazy
            missing = [each for each in names_in(named) if each not in ordered] if is_plain else []
            if missing:
                blocked.setdefault(missing[0], []).append(name)
            else:
                ordered[name] = named
                ready += blocked.pop(name, ())
    return ordered


def depth_first(roots: Iterable[T], successors: Callable[[T], Iterable[T]]) -> Iterator[T]:
    """Yield all that the roots lead to, each after what it leads to, except in cycles."""
    entered: set[T] = set()
    path, waiting = list[T](), [iter(roots)]
    while waiting:
        for each in waiting[-1]:
            if each not in entered:
                entered.add(each)
                path.append(each)
                waiting.append(iter(successors(each)))
                break
        else:
            waiting.pop()
            if path:
                yield path.pop()
