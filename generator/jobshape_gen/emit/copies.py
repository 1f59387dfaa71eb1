"""Finds the definitions that a job's generated code can import instead of repeating."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from jobshape.codegen import SHARED_NAME

from jobshape_gen.description import SharedDescription
from jobshape_gen.emit.reuse import once_per_description


def is_importable(name: str, definition: object) -> bool:
    """Return whether a shared definition can be a constant. `$defs` may have `true` and `false`."""
    return isinstance(definition, dict) and name.isidentifier() and not name.islower()


def copied_definitions(document: Mapping[str, Any], shared: SharedDescription) -> set[str]:
    """Return the keys in a document's `$defs` whose schemas are exactly the shared ones.

    An older version's copy can differ, and so can one that the job has marked as secret.
    """
    # `==` would ignore the order of properties, and the difference between 1 and true.
    texts, own = _texts(shared), document.get("$defs", {})
    return {name for name, each in own.items() if name in texts and repr(each) == texts[name]}


@once_per_description
def _texts(shared: SharedDescription) -> dict[str, str]:
    """Return the `repr` of a job's exact copy of each importable definition."""
    originals = shared.document["$defs"] if shared.types else {}
    return {
        name: repr({**each, SHARED_NAME: name})
        for name, each in originals.items()
        if is_importable(name, each)
    }
