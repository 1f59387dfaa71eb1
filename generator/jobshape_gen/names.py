"""Turns users' text into names that are safe in Python, SQL, TypeScript and OpenAPI."""

from __future__ import annotations

import keyword
import re
import unicodedata
from collections.abc import Callable, Iterable
from functools import lru_cache

from jobshape.openapi import component_name
from jobshape.table import fit_identifier

# A field must not hide these attributes of a model. They are listed here rather than read from
# Pydantic, so that the output does not depend on Pydantic's version.
MODEL_ATTRIBUTES = frozenset({
    "construct", "copy", "dict", "from_orm", "json", "model_computed_fields", "model_config",
    "model_construct", "model_copy", "model_dump", "model_dump_json", "model_extra",
    "model_fields", "model_fields_set", "model_json_schema", "model_parametrized_name",
    "model_post_init", "model_rebuild", "model_validate", "model_validate_json",
    "model_validate_strings", "mro", "parse_file", "parse_obj", "parse_raw", "register", "schema",
    "schema_json", "update_forward_refs", "validate", "with_defaults",
})  # fmt: skip
# The generated package of the shared types, and the module in it that has their schema. A job may
# have this name too, so no file of the shared types has the name of one of a job's files.
SHARED, SHARED_SCHEMA = "shared", "definitions"
_SYSTEM_COLUMNS = frozenset({"cmax", "cmin", "ctid", "oid", "rowid", "tableoid", "xmax", "xmin"})

# A generated type must not take these names, which the output imports or its language defines.
RESERVED_TYPES = frozenset({
    "Annotated", "Any", "Array", "ClassVar", "False", "Field", "Literal", "Model", "Never", "None",
    "Nullable", "Object", "SCHEMA", "True", "TypeAlias", "TypeAliasType", "UUID", "WriteOnly",
})  # fmt: skip


def _words(text: str) -> list[str]:
    # Python normalizes identifiers with NFKC, so names that normalize alike must count as one.
    folded = unicodedata.normalize("NFKC", text)
    return "".join(c if c != "_" and f"a{c}".isidentifier() else " " for c in folded).split()


@lru_cache(maxsize=4096)
def snake(text: str) -> str:
    """Convert text to snake_case. The result may be empty, or start with a digit."""
    letters = []
    for word in _words(text):
        for index, letter in enumerate(word):
            before, after = word[index - 1 : index], word[index + 1 :]
            ends_acronym = before.isupper() and after[:1].islower() and not _is_plural(after)
            if index == 0 or (letter.isupper() and (ends_acronym or not before.isupper())):
                letters.append("_")
            letters.append(letter)
    return unicodedata.normalize("NFKC", "".join(letters[1:]).lower())


def _is_plural(rest: str) -> bool:
    """Return whether the text after an acronym is only a plural "s", as in `userIDs`."""
    return rest[0] == "s" and not rest[1:2].islower()


@lru_cache(maxsize=4096)
def pascal(text: str) -> str:
    """Convert text to a PascalCase name that starts with an ASCII capital.

    No attribute starts with a capital, so an attribute never shadows a type.
    """
    name = unicodedata.normalize("NFKC", "".join(w[0].upper() + w[1:] for w in _words(text)))
    return name if re.match("[A-Z]", name) else f"Type{name}"


def is_type_name(name: object) -> bool:
    """Return whether a value can be the name of a generated class or alias."""
    return isinstance(name, str) and pascal(name) == name and name not in RESERVED_TYPES


def ascii_name(text: str) -> str:
    """Return a name for `$defs` or an OpenAPI component that needs no escaping in a pointer."""
    return component_name(pascal(text))


def numbered(name: str, taken: Callable[[str], bool], separator: str = "") -> str:
    """Return `name` if it is free, or else `name` with the lowest free number from 2 appended."""
    candidate, number = name, 1
    while taken(candidate):
        number += 1
        candidate = f"{name.rstrip('_')}{separator}{number}"
    return candidate


def _identifier(text: str, prefix: str) -> str:
    name = snake(text)
    return name if name.isidentifier() else f"{prefix}_{name}"


def attribute_names(wires: Iterable[str]) -> dict[str, str]:
    """Map each JSON property name to a unique Python attribute name."""

    def attribute(wire: str) -> str:
        name = _identifier(wire, "field")
        return f"{name}_" if keyword.iskeyword(name) or name in MODEL_ATTRIBUTES else name

    return _unique_names(wires, attribute, lambda name: name)


def column_names(wires: Iterable[str]) -> dict[str, str]:
    """Map each JSON property name to a unique SQL column name."""

    def column(wire: str) -> str:
        name = _identifier(wire, "field")
        return f"{name}_" if name in _SYSTEM_COLUMNS else name

    return _unique_names(wires, column, fit_identifier)


def _unique_names(
    wires: Iterable[str], preferred: Callable[[str], str], fit: Callable[[str], str]
) -> dict[str, str]:
    """Give each property its preferred name, shortened by `fit` and numbered if it is taken.

    A property that is already spelled like its preferred name keeps it, and the order of the
    properties does not affect the result. No property gets another's JSON name, so a keyword
    argument of a model's constructor is never ambiguous.
    """
    preferences = {wire: preferred(wire) for wire in wires}
    names: dict[str, str] = {}
    taken: set[str] = set()
    for wire in sorted(preferences, key=lambda wire: (preferences[wire] != wire, wire)):

        def clashes(name: str, wire: str = wire) -> bool:
            return fit(name).casefold() in taken or (name != wire and name in preferences)

        names[wire] = fit(numbered(preferences[wire], clashes, "_"))
        taken.add(names[wire].casefold())
    return names


def job_name(file_name: str) -> str:
    """Return the name of the job that a schema file with this name defines."""
    return snake(file_name.partition(".")[0])


def module_name(job: str) -> str:
    """Return the name of a job's generated package, which is also its variable in jobs.py.

    `int` and `str` are avoided because jobs.py uses them as types.
    """
    name = _identifier(job, "job")
    return f"{name}_" if keyword.iskeyword(name) or name in ("jobs", "int", "str") else name


def input_name(job: str) -> str:
    """Return the name of a job's input class, such as `SendEmailInput`."""
    name = pascal(job)
    return f"{name if job[0].isascii() and job[0].isalpha() else pascal(f'job {job}')}Input"


def result_names(job: str) -> tuple[str, str, str]:
    """Return the names of a job's result, of its holder, and of what its handler may return."""
    name = input_name(job).removesuffix("Input") + "Result"
    return name, f"{name}Holder", f"{name}Like"


def table_name(job: str, version: int) -> str:
    """Return the name of the table for one version of a job, such as `send_email_v1`."""
    name = _identifier(job, "job")
    reserved = f"{name}_".startswith("sqlite_")
    return fit_identifier(f"job_{name}" if reserved else name, f"_v{version}")
