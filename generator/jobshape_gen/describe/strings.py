"""Decides which strings have a Python type and a column type of their own."""

from __future__ import annotations

from jobshape_gen.describe.nodes import Term
from jobshape_gen.description import TYPED_FORMATS, X_TYPES
from jobshape_gen.x_patterns import RULE, SYNTAX


def string_kind(atoms: Term) -> str:
    """Return the kind of Scalar for the strings that satisfy all these subschemas.

    An `x-type` counts by the pattern that it was expanded to. A baseline may hold another tool's
    `x-type`, which was never expanded, and which must stay a plain string.
    """
    patterns = {atom.schema.get("pattern") for atom in atoms if RULE in atom.schema}
    x_types = (name for name in X_TYPES if SYNTAX[name][0].pattern in patterns)
    formats = (atom.schema.get("format") for atom in atoms)
    return next(x_types, None) or next((f for f in formats if f in TYPED_FORMATS), "string")
