"""The parts of the runtime that the generator uses. These names are not for applications.

The two packages are released together, so any of them may change in any release.
"""

# Every name that this module imports is exported.
# mypy: implicit-reexport
# ruff: noqa: F401

from jobshape._cli.diagnostics import (
    Diagnostic,
    DiagnosticError,
    did_you_mean,
    file_error,
    printable,
    quote,
)
from jobshape._cli.imports import (
    generated_jobs,
    import_app,
    import_object,
    open_package,
    unhandled_jobs,
    upgrade_steps,
)
from jobshape._cli.options import Against
from jobshape._cli.settings import OUTPUTS, AppSettings, chosen_app, find_root
from jobshape._cli.terminal import count, fail, reporting, say
from jobshape._job import UpgradeRule
from jobshape._queue.rules.revisions import covers
from jobshape._queue.rules.upgrading import Steps, UpgradeError, upgrade, upgrade_result
from jobshape._secrets.scrubber import Scrubber
from jobshape.model._corrections import uncorrected
from jobshape.model._credentials import (
    extras_opt_out,
    has_url_password,
    is_credential,
    leads_to_credential,
    opts_out,
    property_opts_out,
)
from jobshape.model._error_search import find_errors
from jobshape.model._errors import InputError, Path, follow, validator_errors
from jobshape.model._nodes import Graph, Node, closure, in_place, within
from jobshape.model._properties import (
    REDACTED,
    Property,
    declared_properties,
    models_within,
    resolve_alias,
)
from jobshape.model._redaction import redact
from jobshape.model._result import RESULT, held_schema
from jobshape.model._schema import (
    MAX_INPUT_BYTES,
    OLDER_DRAFT,
    SCHEMA_KEYWORDS,
    SCHEMA_LIST_KEYWORDS,
    SCHEMA_MAP_KEYWORDS,
    SHARED_NAME,
    matcher,
    pointer_below,
    retarget,
    rewrite,
    steps_of,
    validator_for,
    without_prose,
)
from jobshape.model._wire import MAX_DEPTH, MAX_DIGITS, to_wire, too_large, within_limits
from jobshape.table._column import INT64
from jobshape.table._definition import DIALECTS, named_checks
from jobshape.table._layout import obstacles
from jobshape.table._statements import column_clause
from jobshape.table._versions import cells_by_version
