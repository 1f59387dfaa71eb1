"""Chooses the project-wide name of each shared definition, and of the types nested in it."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from itertools import accumulate
from typing import TypeVar

from jobshape.codegen import SCHEMA_KEYWORDS, SCHEMA_LIST_KEYWORDS, SCHEMA_MAP_KEYWORDS

from jobshape_gen.describe.shared.definitions import Definition
from jobshape_gen.describe.type_names import is_name
from jobshape_gen.names import RESERVED_TYPES, ascii_name, numbered, pascal

K = TypeVar("K")

_CATALOGUES = ("$defs", "definitions", "schemas")  # The keys under these are names.
_STRUCTURE = {
    *SCHEMA_KEYWORDS,
    *SCHEMA_LIST_KEYWORDS,
    *SCHEMA_MAP_KEYWORDS,
    *_CATALOGUES,
    "components",
}
_VERSION = re.compile(r"v?[0-9]+([._-][0-9]+)*", re.IGNORECASE)
_SAYS_NOTHING = ("..", "current", "index", "jsonschema", "latest", "schema")
_SUFFIXES = re.compile(r"(\.schema)?\.(json|ya?ml)$", re.IGNORECASE)


def definition_names(definition: Definition) -> list[str]:
    """List the names that a definition could have, best first.

    The first is its key in `$defs`, or else its title, or else the name of its file or folder.
    The others add its version, or the names of what it is inside.
    """
    steps, file = definition.location.steps, definition.file
    stem = _SUFFIXES.sub("", file.name)
    path = [*file.parent.parts, *([stem] if _VERSION.fullmatch(stem) else stem.split(".", 1))]
    versions = [each for each in path if _VERSION.fullmatch(each)]
    if len(path) > len(file.parts) and not versions:  # As in `address.billing.yaml`.
        path[-2:] = reversed(path[-2:])
    words = [each for each in path if each not in versions and each.lower() not in _SAYS_NOTHING]
    has_key = len(steps) > 1 and steps[-2] in _CATALOGUES
    words += (
        each
        for each in steps[: -1 if has_key else None]
        if isinstance(each, str) and each not in _STRUCTURE
    )
    title = definition.node.schema.get("title", "")
    if has_key:
        wanted = ascii_name(str(steps[-1]))
    elif is_name(title) and title.isascii():
        wanted = ascii_name(title)
    else:
        wanted = ascii_name(words[-1] if words else stem)
    version = "".join("V" + re.sub("[^0-9]", "", each) for each in versions)
    outer = [name for each in reversed(words) if (name := ascii_name(each)) != wanted]
    prefixes = [*outer, *accumulate(outer, lambda inner, each: each + inner), "Shared"]
    names = [wanted, *(each + wanted for each in prefixes)]
    return list(dict.fromkeys([wanted, wanted + version, *names, *(n + version for n in names)]))


def nested_names(owner: str, wanted: str) -> list[str]:
    """List the names that a type inside the definition `owner` could have, best first."""
    return [pascal(wanted), pascal(owner + wanted)]


def choose(
    options: Mapping[K, Sequence[str]], accepted: Mapping[K, str], reserved: Collection[str]
) -> dict[K, str]:
    """Give each type a name of its own.

    A type keeps its accepted name for as long as that is one of its options. Any other gets its
    first option that no other type could have too, so the order of the jobs does not matter.
    """
    chosen: dict[K, str] = {}
    taken = {*RESERVED_TYPES, *reserved}

    def give(key: K, name: str) -> None:
        chosen[key] = name
        taken.add(name)

    for key, names in options.items():
        name = accepted.get(key, "")
        if name not in taken and (name in names or name.rstrip("0123456789") == names[0]):
            give(key, name)
    open_options = {key: names for key, names in options.items() if key not in chosen}
    firsts = Counter(names[0] for names in open_options.values())
    for key, names in open_options.items():
        if firsts[names[0]] == 1 and names[0] not in taken:
            give(key, names[0])
    rivals = Counter(name for names in options.values() for name in set(names))
    for key, names in open_options.items():
        own = (each for each in names if rivals[each] == 1 and each not in taken)
        if key not in chosen and (name := next(own, "")):
            give(key, name)
    for key, names in open_options.items():
        if key not in chosen:
            free = next((each for each in names if each not in taken), names[0])
            give(key, numbered(free, taken.__contains__))
    return chosen
