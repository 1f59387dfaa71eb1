"""Keeps the secrets that are written in a schema out of witnesses and messages."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import chain
from typing import Any

from jobshape.codegen import REDACTED, has_url_password, leads_to_credential, property_opts_out

from jobshape_gen.compare.compatibility import Verdict, example_scalars
from jobshape_gen.compare.fixed_secrets import FixedSecrets
from jobshape_gen.compare.paths import Path, Wildcard
from jobshape_gen.describe.nodes import Tree
from jobshape_gen.description import NULL, Literals, Record, SchemaDescription, unaliased

# A message may cut a long rule short, and so leave a string without its closing quote.
_JSON_SCALAR = re.compile(r'"(?:[^"\\]|\\.)*"?|-?\d+(?:\.\d+)?(?:e[+-]?\d+)?')


class ExampleSecrets:
    """Redacts each secret that was taken from an example, default, `const` or `enum` of schemas.

    A value that the search made up is no secret, and is kept so that a witness can be tried.
    """

    def __init__(self, *schemas: SchemaDescription):
        records = [each for s in schemas for each in s.types.values() if isinstance(each, Record)]
        self._declared = {field.wire for record in records for field in record.fields}
        self._secret = {field.wire for record in records for field in record.fields if field.secret}
        self._has_secret_extras = any(record.secret_extras for record in records)
        self._never_by_name = self._declared.difference(*map(_hidden_by_name, schemas))
        documents = [each.document for each in schemas]
        fixed = example_scalars([FixedSecrets(each).values for each in schemas], True)
        self._fixed = set(filter(_is_revealing, fixed))
        self._written = self._fixed.union(filter(_is_revealing, example_scalars(documents)))
        # The search tries every example's text against every pattern, so a secret can turn up in
        # a property that is not writeOnly.
        found = chain(self._in_schema(documents), self._credentials_in(documents, ()))
        self._texts = {each for each in found if isinstance(each, str)}

    def shown(self, value: Any, path: Path = ()) -> Any:
        """Return a copy of the value at a path, with its secrets redacted."""
        if isinstance(value, list):
            return [self.shown(item, path) for item in value]
        if isinstance(value, dict):
            return {key: self.shown(item, (*path, key)) for key, item in value.items()}
        is_credential = isinstance(value, str) and (
            leads_to_credential(path, self._never_by_name) or has_url_password(value)
        )
        known = self._written if is_credential or any(map(self._hides, path)) else self._texts
        return REDACTED if _is_revealing(value) and value in known else value

    def without_fixed(self, value: Any, path: Path = ()) -> Any:
        """Like `shown`, but redact only what comes from a `const` or an `enum`.

        A made-up value stays even if it happens to equal an example, so that a sample stays valid.
        """
        if isinstance(value, list):
            return [self.without_fixed(item, path) for item in value]
        if isinstance(value, dict):
            return {key: self.without_fixed(item, (*path, key)) for key, item in value.items()}
        return self.shown(value, path) if value in self._fixed else value

    def in_message(self, message: str) -> str:
        """Redact the values that a validation error quotes from a secret's `const` or `enum`."""
        fixed = [json.dumps(each, ensure_ascii=False) for each in self._fixed]

        def shown(match: re.Match[str]) -> str:
            text, cut, _ = match[0].rpartition("...")
            is_secret = match[0] in fixed or (cut and any(e.startswith(text) for e in fixed))
            return json.dumps(REDACTED) if is_secret else match[0]

        return _JSON_SCALAR.sub(shown, message)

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

    def _credentials_in(self, value: Any, path: Path, is_data: bool = False) -> Iterator[Any]:
        """Yield the scalars under a credential's name in the examples and defaults of a schema."""
        if isinstance(value, list):
            for each in value:
                yield from self._credentials_in(each, path, is_data)
        elif isinstance(value, Mapping):
            for key, each in value.items():
                if is_data:
                    yield from self._credentials_in(each, (*path, key), is_data=True)
                elif key == "properties" and isinstance(each, Mapping):
                    for name, member in each.items():
                        yield from self._credentials_in(member, (*path, name))
                else:
                    yield from self._credentials_in(each, path, key in ("default", "examples"))
        elif is_data and leads_to_credential(path, self._never_by_name):
            yield value

    def _in_data(self, value: Any) -> Iterator[Any]:
        if isinstance(value, list):
            for each in value:
                yield from self._in_data(each)
        elif isinstance(value, Mapping):
            for key, each in value.items():
                yield from example_scalars(each, True) if self._hides(key) else self._in_data(each)


def _hidden_by_name(schema: SchemaDescription) -> Iterator[str]:
    """Yield the properties that a credential's name would hide: those not enums or opted out."""
    tree = Tree(dict(schema.document))
    for record in (each for each in schema.types.values() if isinstance(each, Record)):
        owners = list(map(tree.node, schema.pointers_of(record)))
        for field in record.fields:
            variants = (each for each in unaliased(field.shape, schema.types) if each != NULL)
            is_enum = all(isinstance(each, Literals) for each in variants)
            if not (is_enum or property_opts_out(owners, field.wire)):
                yield field.wire


def _is_revealing(value: Any) -> bool:
    return bool(value) and isinstance(value, str | int | float) and not isinstance(value, bool)


def without_example_secrets(verdict: Verdict, *schemas: SchemaDescription) -> Verdict:
    """Return a verdict whose witness and reason have no secret that these schemas spell out."""
    if verdict.kind != "breaking":
        return verdict
    secrets = ExampleSecrets(*schemas)
    reason = secrets.in_message(verdict.reason or "")
    return replace(verdict, witness=secrets.shown(verdict.witness), reason=reason)
