"""Renders pages, under a security policy that allows only their own style and script."""

from __future__ import annotations

import json
from base64 import b64encode
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime, timedelta, tzinfo
from hashlib import sha256
from importlib.resources import files
from typing import Any
from urllib.parse import quote, urlencode

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup
from pydantic_core import to_jsonable_python
from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response

from jobshape import Assignment, Scope, TargetState
from jobshape._operate.filters import FILTERS
from jobshape._operate.operations import ACTIONS
from jobshape.http._endpoint import Call, Site
from jobshape.http._responses import Problem
from jobshape.http._view import filtering

_UNITS = (("d", 86_400), ("h", 3600), ("min", 60), ("s", 1))
_FEW_JOBS = 15  # More jobs than this would push everything else off the screen.


def _asset(*names: str) -> Markup:
    return Markup("".join(files(__package__).joinpath(name).read_text("utf-8") for name in names))


_STYLE = _asset("view.css", "form.css", "operating.css")
_SCRIPTS = {f"{name}_script": _asset(f"{name}.js") for name in ("page", "live", "form")}


def _hash(text: str) -> str:
    return f"'sha256-{b64encode(sha256(text.encode()).digest()).decode()}'"


_HEADERS = {
    "Content-Security-Policy": (
        f"default-src 'none'; style-src {_hash(_STYLE)}; "
        f"script-src {' '.join(map(_hash, _SCRIPTS.values()))}; "
        "connect-src 'self'; img-src data:; form-action 'self'; base-uri 'none'; "
        "frame-ancestors 'none'"
    ),
    "Referrer-Policy": "same-origin",  # With no-referrer, a form would send `Origin: null`.
}


def as_text(value: Any, limit: int = 80) -> str:
    """Format a value as text or JSON, cut to `limit` characters."""
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return text if len(text) <= limit else f"{text[:limit]}…"


def as_shown(value: Any) -> str:
    """Format a value in full. Text that could look blank or like null is quoted, as in JSON."""
    if not isinstance(value, str):
        return json.dumps(value, ensure_ascii=False)
    if value not in ("", "null") and value == value.strip() and value[0].isprintable():
        return value
    quoted = json.dumps(value, ensure_ascii=False)
    return "".join(each if each.isprintable() else json.dumps(each)[1:-1] for each in quoted)


def as_block(value: Any) -> str:
    """Format a value for a code block. Only a long object is spread over several lines."""
    value = to_jsonable_python(value)  # A typed result may hold models and dates.
    is_long = isinstance(value, dict) and len(as_text(value)) > 60
    return json.dumps(value, ensure_ascii=False, indent=2) if is_long else as_shown(value)


def worst_first(targets: Sequence[Assignment | TargetState]) -> list[int]:
    """Return the positions of a run's targets, with failed and degraded ones first.

    Among many targets the running one comes next, since it could be pages away.
    """
    rank = {"failed": 0, "degraded": 1}
    if len(targets) > filtering.PAGE_ROWS:
        rank["running"] = 2
    return sorted(range(len(targets)), key=lambda position: rank.get(targets[position].status, 3))


def in_zone(moment: datetime, zone: tzinfo) -> str:
    """Format a time as a clock in that time zone shows it."""
    return moment.astimezone(zone).strftime("%a %Y-%m-%d %H:%M %Z")


def relative(moment: datetime) -> str:
    """Describe a time relative to now, such as "3 min ago" or "in 2 h"."""
    seconds = (datetime.now(UTC) - moment).total_seconds()
    for unit, length in _UNITS:
        if number := int(abs(seconds) // length):
            return f"{number} {unit} ago" if seconds > 0 else f"in {number} {unit}"
    return "now"


def duration(length_of_time: timedelta) -> str:
    """Describe a length of time, such as "1 d 23 h". One unit could hide half of it."""
    seconds = int(length_of_time.total_seconds())
    parts = list[str]()
    for unit, length in _UNITS:
        number, seconds = divmod(seconds, length)
        if number or parts:
            parts.append(f"{number} {unit}")
    return " ".join(parts[:2]) or "under 1 s"


def _query(values: Mapping[str, Any]) -> str:
    return urlencode({name: value for name, value in values.items() if value}, doseq=True)


_TEMPLATES = Environment(
    loader=PackageLoader("jobshape.http._view"),
    autoescape=True,
    undefined=StrictUndefined,
    lstrip_blocks=True,
    auto_reload=False,
)
_TEMPLATES.globals |= {"style": _STYLE, **_SCRIPTS}
_TEMPLATES.globals |= {"ACTIONS": ACTIONS, "FILTERS": FILTERS, "FEW_JOBS": _FEW_JOBS}
_TEMPLATES.filters |= {
    "text": as_text,
    "shown": as_shown,
    "worst_first": worst_first,
    "in_zone": in_zone,
    "block": as_block,
    "relative": relative,
    "duration": duration,
    "count": "{:,}".format,
    "number": lambda value: as_text(round(value, 2), 20),
    "utc": lambda moment: moment.astimezone(UTC).strftime("%Y-%m-%d %H:%M:%S"),
    "fields": lambda model: {} if model is None else model.model_dump(mode="json"),
    "query": _query,
    "scope_text": filtering.scope_text,
    "scope_named": filtering.scope_named,
}


def page(call: Call, template: str, code: int = 200, /, **values: Any) -> Response:
    return _render(call.site, call.request, call.scope, template, code, **values)


def redirect(call: Call, path: str, query: Mapping[str, Any] | None = None) -> Response:
    """Redirect to a page of the view, so that reloading does not repeat an action."""
    address = quote(f"{call.site.base(call.request)}/queue{path}")
    return RedirectResponse(f"{address}?{_query(query)}" if query else address, 303)


def problem_page(site: Site, request: Request, scope: Scope | None, problem: Problem) -> Response:
    handle = request.path_params.get("handle") if problem.status == 409 else None
    values = {"problem": problem, "handle": handle, "method": request.method}
    response = _render(site, request, scope, "problem", problem.status, **values)
    response.headers.update(problem.headers)
    return response


def _render(
    site: Site, request: Request, scope: Scope | None, template: str, code: int, /, **values: Any
) -> Response:
    """Render a template. There, `scope` is None for a caller who has every scope."""
    text = _TEMPLATES.get_template(f"{template}.html").render(
        values,
        base=quote(site.base(request)),
        now=datetime.now(UTC),
        is_authorized=scope is not None,
        scope=scope if isinstance(scope, str) else None,
        is_for_operators=site.is_for_operators,
        read_only=site.read_only,
    )
    return HTMLResponse(text, code, _HEADERS)
