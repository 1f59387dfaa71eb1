"""Keeps the secrets in a schema's own examples and defaults out of witnesses and messages."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from jobshape.codegen import REDACTED

from jobshape_gen.compare.compatibility import Verdict, example_scalars
from jobshape_gen.compare.paths import Path, Wildcard
from jobshape_gen.description import Record, SchemaDescription


class ExampleSecrets:
    """Redacts each writeOnly value that was taken from an example or a default of some schemas.

    A value that the search made up is no secret, and is kept so that a witness can be tried.
    """

    def __init__(self, *schemas: SchemaDescription):
        records = [each for s in schemas for each in s.types.values() if isinstance(each, Record)]
        self._declared = {field.wire for record in records for field in record.fields}
        self._secret = {field.wire for record in records for field in record.fields if field.secret}
        self._has_secret_extras = any(record.secret_extras for record in records)
        documents = [each.document for each in schemas]
        self._written = {each for each in example_scalars(documents) if _is_revealing(each)}
        # The search tries every example's text against every pattern, so a secret can turn up in
        # a property that is not writeOnly.
        self._texts = {each for each in self._in_schema(documents) if isinstance(each, str)}

    def shown(self, value: Any, path: Path = ()) -> Any:
        """Return a copy of the value at a path, with its secrets redacted."""
        if isinstance(value, list):
            return [self.shown(item, path) for item in value]
        if isinstance(value, dict):
            return {key: self.shown(item, (*path, key)) for key, item in value.items()}
        known = self._written if any(map(self._hides, path)) else self._texts
        return REDACTED if _is_revealing(value) and value in known else value

    def _hides(self, step: object) -> bool:
        is_extra = (
            step not in self._declared if isinstance(step, str) else step is Wildcard.PROPERTY
        )
        return step in self._secret or (self._has_secret_extras and is_extra)

    def _in_schema(self, schema: Any) -> Iterator[Any]:
        """Yield the secret scalars in the examples and defaults of a schema, or a list of them."""
        if isinstance(schema, list):
            for each in schema:
                yield from self._in_schema(each)
        elif isinstance(schema, Mapping) and schema.get("writeOnly") is True:
            yield from example_scalars(schema)
        elif isinstance(schema, Mapping):
            for key, each in schema.items():
                if key in ("default", "examples"):
                    yield from self._in_data(each)
                elif key == "properties" and isinstance(each, Mapping):
                    for name, member in each.items():
                        find = example_scalars if name in self._secret else self._in_schema
                        yield from find(member)
                else:
                    yield from self._in_schema(each)

    def _in_data(self, value: Any) -> Iterator[Any]:
        if isinstance(value, list):
            for each in value:
                yield from self._in_data(each)
        elif isinstance(value, Mapping):
            for key, each in value.items():
                yield from example_scalars(each, True) if self._hides(key) else self._in_data(each)


def _is_revealing(value: Any) -> bool:
    return bool(value) and isinstance(value, str | int | float) and not isinstance(value, bool)


def without_example_secrets(verdict: Verdict, *schemas: SchemaDescription) -> Verdict:
    """Return a verdict whose witness has no secret from these schemas' examples or defaults."""
    if verdict.kind != "breaking":
        return verdict
    return replace(verdict, witness=ExampleSecrets(*schemas).shown(verdict.witness))
