"""Renders pages, under a security policy that allows only their own style and script."""

from __future__ import annotations

import json
from base64 import b64encode
from datetime import UTC, datetime
from hashlib import sha256
from importlib.resources import files
from typing import Any
from urllib.parse import quote, urlencode

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup
from pydantic_core import to_jsonable_python
from starlette.requests import Request
from starlette.responses import HTMLResponse, Response

from jobshape.http._endpoint import Call, Site
from jobshape.http._problems import Problem

_UNITS = (("d", 86_400), ("h", 3600), ("min", 60), ("s", 1))


def _asset(*names: str) -> Markup:
    return Markup("".join(files(__package__).joinpath(name).read_text("utf-8") for name in names))


_STYLE, _SCRIPT = _asset("view.css", "form.css"), _asset("live.js")


def _hash(text: str) -> str:
    return f"'sha256-{b64encode(sha256(text.encode()).digest()).decode()}'"


_HEADERS = {
    "Content-Security-Policy": (
        f"default-src 'none'; style-src {_hash(_STYLE)}; script-src {_hash(_SCRIPT)}; "
        "connect-src 'self'; img-src data:; form-action 'self'; base-uri 'none'; "
        "frame-ancestors 'none'"
    ),
    "Referrer-Policy": "same-origin",  # With no-referrer, a form would send `Origin: null`.
}


def as_text(value: Any, limit: int = 80) -> str:
    """Format a value as text or JSON, cut to `limit` characters."""
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return text if len(text) <= limit else f"{text[:limit]}…"


def as_block(value: Any) -> str:
    """Format a value for a code block. Only a long object is spread over several lines."""
    value = to_jsonable_python(value)  # A typed result may hold models and dates.
    is_long = isinstance(value, dict) and len(as_text(value)) > 60
    return as_text(json.dumps(value, ensure_ascii=False, indent=2) if is_long else value, 2000)


def relative(moment: datetime) -> str:
    """Describe a time relative to now, such as "3 min ago" or "in 2 h"."""
    seconds = (datetime.now(UTC) - moment).total_seconds()
    for unit, length in _UNITS:
        if number := int(abs(seconds) // length):
            return f"{number} {unit} ago" if seconds > 0 else f"in {number} {unit}"
    return "now"


_TEMPLATES = Environment(
    loader=PackageLoader("jobshape.http._view"),
    autoescape=True,
    undefined=StrictUndefined,
    lstrip_blocks=True,
    auto_reload=False,
)
_TEMPLATES.globals |= {"style": _STYLE, "script": _SCRIPT}
_TEMPLATES.filters |= {
    "text": as_text,
    "block": as_block,
    "relative": relative,
    "count": "{:,}".format,
    "number": lambda value: as_text(round(value, 2), 20),
    "utc": lambda moment: moment.astimezone(UTC).strftime("%Y-%m-%d %H:%M:%S"),
    "fields": lambda model: {} if model is None else model.model_dump(mode="json"),
    "query": lambda values: urlencode({k: v for k, v in values.items() if v}, doseq=True),
}


def page(call: Call, template: str, code: int = 200, /, **values: Any) -> Response:
    scope = call.scope if isinstance(call.scope, str) else None
    return _render(call.site, call.request, template, code, scope=scope, **values)


def problem_page(site: Site, request: Request, problem: Problem) -> Response:
    response = _render(site, request, "problem", problem.status, scope="", problem=problem)
    response.headers.update(problem.headers)
    return response


def _render(site: Site, request: Request, template: str, code: int, /, **values: Any) -> Response:
    """Render a template. In `values`, `scope` is None for a caller who has every scope."""
    text = _TEMPLATES.get_template(f"{template}.html").render(
        values, base=quote(site.base(request))
    )
    return HTMLResponse(text, code, _HEADERS)
