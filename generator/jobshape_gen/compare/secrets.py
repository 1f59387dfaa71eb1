"""Keeps the secrets in a schema's own examples and defaults out of a witness."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from jobshape.codegen import REDACTED

from jobshape_gen.compare.compatibility import Verdict, example_scalars
from jobshape_gen.description import Record, SchemaDescription


def without_example_secrets(verdict: Verdict, *schemas: SchemaDescription) -> Verdict:
    """Redact each writeOnly text in a witness that was taken from an example or a default.

    Text that the search made up is no secret, and is kept so that the witness can be tried.
    """
    if verdict.kind != "breaking":
        return verdict
    records = [each for s in schemas for each in s.types.values() if isinstance(each, Record)]
    declared = {field.wire for record in records for field in record.fields}
    secret = {field.wire for record in records for field in record.fields if field.secret}
    has_secret_extras = any(record.secret_extras for record in records)
    written = set(example_scalars([each.document for each in schemas]))

    def shown(value: Any, is_secret: bool) -> Any:
        if isinstance(value, list):
            return [shown(item, is_secret) for item in value]
        if isinstance(value, dict):
            return {key: shown(item, is_secret or hides(key)) for key, item in value.items()}
        is_written = isinstance(value, str) and value and value in written
        return REDACTED if is_secret and is_written else value

    def hides(key: str) -> bool:
        return key in secret or (has_secret_extras and key not in declared)

    return replace(verdict, witness=shown(verdict.witness, False))
