"""Infers a closed schema from sample inputs, without copying any of their values.

genson infers the types and the required properties. It would make every key a property, so the
objects whose keys are data, such as ids or e-mail addresses, are first marked as maps.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from genson import SchemaBuilder
from jobshape.codegen import rewrite

from jobshape_gen.compare.paths import Path, Wildcard, format_path
from jobshape_gen.describe.nodes import kind_of
from jobshape_gen.diagnostics import Diagnostic, DiagnosticError
from jobshape_gen.inputs import read_objects

Json = dict[str, Any]

_ANY_KEY = ""  # This pattern matches every key.
_MAX_FIELDS = 100  # An object with more keys than this, all of one type, is taken to be a map.
_NAME = re.compile(r"[$@#_]*[^\W\d_][\w-]{0,63}")
_STANDARD = re.compile(r"(sha|iso|rfc|aes|rsa)[_-]?\d+|x509|e164|h26\d", re.IGNORECASE)
# An id has a long number, digits scattered in one word, or letters in random case.
_ID = re.compile(r"\d{3}|\d[^\W\d_]+\d|(?:[A-Z]{1,2}[a-z\d]{1,2}){4}")


def schema_of_samples(files: Sequence[str], limit: int) -> tuple[Json, list[str]]:
    """Return a schema that accepts every input in the files, and notes on what to check in it.

    Raises:
        DiagnosticError: A file cannot be read, or holds something other than JSON objects.
    """
    samples, errors = [], list[Diagnostic]()
    for file in files:
        for sample, diagnostics in read_objects(file, limit):
            if sample is None:
                errors += diagnostics
            else:
                samples.append(sample)
    if errors:
        raise DiagnosticError(*errors)
    layout = _Layout(samples)
    builder = SchemaBuilder(schema_uri=None)
    builder.add_schema(layout.seed(samples, ()))
    for sample in samples:
        builder.add_object(sample)
    return rewrite(builder.to_schema(), _closed), layout.notes


def _closed(schema: Json) -> Json:
    types = schema.get("type", ())
    if "object" in ([types] if isinstance(types, str) else types):
        schema["additionalProperties"] = schema.pop("patternProperties", {}).get(_ANY_KEY, False)
    return schema


class _Layout:
    """Decides which objects in the samples have fields and which are maps."""

    def __init__(self, samples: list[Json]):
        self._texts = set(_texts(samples))
        self.notes: list[str] = []

    def seed(self, values: list[Any], path: Path) -> Json:
        """Return the schema that genson starts from, for all the values at one path."""
        objects = [each for each in values if isinstance(each, dict)]
        arrays = [each for each in values if isinstance(each, list)]
        if path and all(each in (None, [], {}) for each in values):
            self._note(path, "always null or empty in the samples; give it its real type")
        options = [self._seed_object(objects, path)] if objects else []
        if items := [item for each in arrays for item in each]:
            options.append({"type": "array", "items": self.seed(items, (*path, Wildcard.ITEM))})
        return {"anyOf": options} if options else {}

    def _seed_object(self, objects: list[Json], path: Path) -> Json:
        by_key: dict[str, list[Any]] = {}
        for each in objects:
            for key, value in each.items():
                by_key.setdefault(key, []).append(value)
        if path:
            fields = {} if self._is_map(objects, by_key) else by_key
        else:
            # The input itself has fields, whose names may also be written "First name" or "a.b".
            fields = {k: v for k, v in by_key.items() if _is_name(re.sub("[ .]", "_", k))}
        properties = {key: self.seed(values, (*path, key)) for key, values in fields.items()}
        seed = {"type": "object", "properties": properties}
        if rest := [value for key in by_key if key not in fields for value in by_key[key]]:
            self._note(path, "has keys that look like data, so any key is allowed")
            seed["patternProperties"] = {_ANY_KEY: self.seed(rest, (*path, Wildcard.PROPERTY))}
        return seed

    def _is_map(self, objects: list[Json], by_key: dict[str, list[Any]]) -> bool:
        """Return whether the keys of the objects at one path are data, not names of fields."""
        if not all(map(_is_name, by_key)):
            return True
        filled = [each for each in objects if each]
        if len(by_key) > 4 * max(map(len, filled), default=0):
            return True
        kinds = {kind_of(value) for values in by_key.values() for value in values} - {"null"}
        if len({"integer" if kind == "fraction" else kind for kind in kinds}) != 1:
            return False
        # The values are all alike, as in a map. The keys decide.
        counts = [len(values) for values in by_key.values()]
        rare = sum(2 * count <= len(filled) for count in counts)
        stems = Counter(key.rstrip("0123456789") for key in by_key if key[-1].isdigit())
        return (
            len(by_key) > _MAX_FIELDS
            or (2 * rare > len(by_key) and (max(counts) < len(filled) or rare > 4))
            or 2 * len(self._texts.intersection(by_key)) > len(by_key)
            or (len(by_key) > 1 and list(stems.values()) == [len(by_key)])
        )

    def _note(self, path: Path, note: str) -> None:
        self.notes.append(f"{format_path(path)}: {note}")


def _is_name(key: str) -> bool:
    """Return whether a key is spelled like the name of a field."""
    return bool(_NAME.fullmatch(key)) and not _ID.search(_STANDARD.sub("_", key))


def _texts(value: Any) -> Iterator[str]:
    """Yield every string inside a value, except the keys."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _texts(each)
