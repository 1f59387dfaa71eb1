"""Decides which strings have a Python type and a column type of their own."""

from __future__ import annotations

from jobshape_gen.describe.nodes import Term
from jobshape_gen.description import TYPED_FORMATS


def string_kind(atoms: Term) -> str:
    """Return the kind of Scalar for the strings that satisfy all these subschemas."""
    formats = (atom.schema.get("format") for atom in atoms)
    return next((name for name in formats if name in TYPED_FORMATS), "string")
