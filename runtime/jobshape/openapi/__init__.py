"""The OpenAPI document. The generator writes it, and the server takes its routes from it.

The server also reads schemas, and finds their secrets, with the functions that are passed on here.
"""

# Every name that this module imports is exported.
# mypy: implicit-reexport
# ruff: noqa: F401

from jobshape._secrets.keeping import Kept, Path, is_redacted, replaced
from jobshape.model._credentials import (
    has_url_password,
    is_paired_credential,
    leads_to_credential,
    mentions_credential,
)
from jobshape.model._nodes import Node, closure, root_of, within
from jobshape.model._redaction import redacted_paths
from jobshape.openapi._document import document, for_client_generators, listed_values
from jobshape.openapi._interface import Interface, component_name
from jobshape.openapi._parameters import run_filters
from jobshape.openapi._paths import MAX_PREDECESSORS
from jobshape.openapi._responses import (
    RESPONSE_SCHEMAS,
    WRAPPERS,
    EndingCounts,
    ErrorDetail,
    JobState,
    Overview,
    Problem,
    status_of,
)
