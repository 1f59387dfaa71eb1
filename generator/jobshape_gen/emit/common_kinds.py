"""Chooses one kind for a column whose type differs between versions, and the SQL to convert it."""

from __future__ import annotations

from jobshape.table import Kind

_NUMBERS = {"integer", "wide integer", "number", "decimal"}
_CAST = "CAST({} AS TEXT)"
_BOOLEAN = "CASE WHEN {0} THEN 'true' WHEN NOT {0} THEN 'false' END"
# How each kind of cell becomes text, on PostgreSQL and on SQLite, whatever the session's settings.
_AS_TEXT: dict[Kind, tuple[str, str]] = {
    "text": ("{}", "{}"),
    "boolean": (_BOOLEAN, _BOOLEAN),
    "decimal": (_CAST, "trim({}, char(9, 32))"),
    "date": ("to_char(CAST({} AS TIMESTAMP), 'YYYY-MM-DD')", _CAST),
    "time": ("to_char({}, 'HH24:MI:SS.US')", _CAST),
    "date-time": (
        "to_char({} AT TIME ZONE 'UTC', 'YYYY-MM-DD\"T\"HH24:MI:SS.US\"Z\"')",
        "replace({}, ' ', 'T') || 'Z'",
    ),
    "timedelta": (
        (
            "CASE WHEN {0} < INTERVAL '0' THEN '-' ELSE '' END"
            " || 'PT' || abs(extract(epoch FROM {0})) || 'S'"
        ),
        (
            "CASE WHEN {0} < 0 THEN '-' ELSE '' END"
            " || 'PT' || (abs({0}) / 1000000) || printf('.%06dS', abs({0}) % 1000000)"
        ),
    ),
}


def converted(kinds: set[Kind]) -> tuple[Kind, dict[Kind, tuple[str, str]]]:
    """Return the kind that holds all of these, and the SQL for each that needs converting."""
    forms = {kind: _conversion(kind, kinds) for kind in sorted(kinds)}
    return _common(kinds), {kind: form for kind, form in forms.items() if form != ("{}", "{}")}


def _common(kinds: set[Kind]) -> Kind:
    """Return the kind of a column that can hold the values of columns of these kinds."""
    if kinds <= _NUMBERS:
        return "number" if kinds == {"integer", "number"} else "decimal"
    return "json" if "json" in kinds else "text"


def _conversion(kind: Kind, kinds: set[Kind]) -> tuple[str, str]:
    """Return the SQL that gives a cell the common kind, on PostgreSQL and on SQLite."""
    common = _common(kinds)
    if kind == "json":
        return "{}", "{}"
    if common == "number":
        return "CAST({} AS DOUBLE PRECISION)", "CAST({} AS REAL)"
    if common == "decimal":  # PostgreSQL rounds a double to 15 digits, unless it goes through text.
        return f"CAST({_CAST if kind == 'number' else '{}'} AS NUMERIC)", "CAST({} AS NUMERIC)"
    postgresql, sqlite = _AS_TEXT.get(kind, (_CAST, _CAST))
    if common == "text":
        return postgresql, sqlite
    if kind in ("boolean", "integer", "wide integer", "number"):
        return f"CAST({postgresql} AS JSON)", sqlite
    return f"to_json({postgresql})", f"nullif(json_quote({sqlite}), 'null')"
