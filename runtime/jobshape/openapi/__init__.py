"""The OpenAPI document. The generator writes it, and the server takes its routes from it.

The server also reads schemas, and finds their secrets, with the functions that are passed on here.
"""

from jobshape.model._credentials import (
    has_url_password,
    is_paired_credential,
    leads_to_credential,
    mentions_credential,
)
from jobshape.model._nodes import Node, closure, root_of, within
from jobshape.model._redaction import redacted_paths
from jobshape.openapi._bodies import (
    Accepted,
    Callbacks,
    Changed,
    EndingCounts,
    ErrorDetail,
    Failures,
    JobState,
    Overview,
    Paused,
    Problem,
    Replayed,
    Schedules,
    Workers,
)
from jobshape.openapi._document import document, for_client_generators
from jobshape.openapi._go_names import GO_KEYWORDS
from jobshape.openapi._interface import Interface, component_name
from jobshape.openapi._paths import MAX_PREDECESSORS
from jobshape.openapi._responses import RESPONSE_SCHEMAS

__all__ = [
    "GO_KEYWORDS",
    "MAX_PREDECESSORS",
    "RESPONSE_SCHEMAS",
    "Accepted",
    "Callbacks",
    "Changed",
    "EndingCounts",
    "ErrorDetail",
    "Failures",
    "Interface",
    "JobState",
    "Node",
    "Overview",
    "Paused",
    "Problem",
    "Replayed",
    "Schedules",
    "Workers",
    "closure",
    "component_name",
    "document",
    "for_client_generators",
    "has_url_password",
    "is_paired_credential",
    "leads_to_credential",
    "mentions_credential",
    "redacted_paths",
    "root_of",
    "within",
]
