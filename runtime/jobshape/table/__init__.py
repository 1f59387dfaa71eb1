"""A job's SQL table, and the lossless conversion between inputs and its rows."""

from jobshape.table._column import HANDLE, REST, Column, Kind
from jobshape.table._definition import define_table, fit_identifier
from jobshape.table._layout import Layout
from jobshape.table._statements import create_statements
from jobshape.table._storage import Storage
from jobshape.table._versions import select_versions

__all__ = [
    "HANDLE",
    "REST",
    "Column",
    "Kind",
    "Layout",
    "Storage",
    "create_statements",
    "define_table",
    "fit_identifier",
    "select_versions",
]
