"""The parts of the runtime that the generator uses. These names are not for applications.

The two packages are released together, so any of them may change in any release.
"""

from jobshape._rules.revisions import covers
from jobshape._rules.upgrading import Step, UpgradeError, upgrade
from jobshape.model._error_search import find_errors
from jobshape.model._errors import InputError, Path, follow, validator_errors
from jobshape.model._nodes import Graph, Node, closure, in_place
from jobshape.model._properties import (
    REDACTED,
    Property,
    declared_properties,
    models_within,
    resolve_alias,
)
from jobshape.model._schema import (
    MAX_INPUT_BYTES,
    OLDER_DRAFT,
    SCHEMA_KEYWORDS,
    SCHEMA_LIST_KEYWORDS,
    SCHEMA_MAP_KEYWORDS,
    matcher,
    pointer_below,
    retarget,
    rewrite,
    validator_for,
    without_prose,
)
from jobshape.model._wire import MAX_DEPTH, MAX_DIGITS, to_wire, too_large, within_limits
from jobshape.table._column import INT64
from jobshape.table._definition import DIALECTS, named_checks
from jobshape.table._layout import obstacles

__all__ = [
    "DIALECTS",
    "INT64",
    "MAX_DEPTH",
    "MAX_DIGITS",
    "MAX_INPUT_BYTES",
    "OLDER_DRAFT",
    "REDACTED",
    "SCHEMA_KEYWORDS",
    "SCHEMA_LIST_KEYWORDS",
    "SCHEMA_MAP_KEYWORDS",
    "Graph",
    "InputError",
    "Node",
    "Path",
    "Property",
    "Step",
    "UpgradeError",
    "closure",
    "covers",
    "declared_properties",
    "find_errors",
    "follow",
    "in_place",
    "matcher",
    "models_within",
    "named_checks",
    "obstacles",
    "pointer_below",
    "resolve_alias",
    "retarget",
    "rewrite",
    "to_wire",
    "too_large",
    "upgrade",
    "validator_errors",
    "validator_for",
    "within_limits",
    "without_prose",
]
