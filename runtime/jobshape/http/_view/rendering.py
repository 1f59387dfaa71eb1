"""Templates into pages, under a policy that lets only their own style and script run."""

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
from starlette.requests import Request
from starlette.responses import HTMLResponse, Response

from jobshape.http._endpoint import Call, Site
from jobshape.http._problems import Problem

_UNITS = (("d", 86_400), ("h", 3600), ("min", 60), ("s", 1))

_STYLE, _SCRIPT = (
    Markup(files(__package__).joinpath(name).read_text("utf-8")) for name in ("view.css", "live.js")
)


def _hashed(text: str) -> str:
    return f"'sha256-{b64encode(sha256(text.encode()).digest()).decode()}'"


_HEADERS = {
    "Content-Security-Policy": (
        f"default-src 'none'; style-src {_hashed(_STYLE)}; script-src {_hashed(_SCRIPT)}; "
        "connect-src 'self'; img-src data:; form-action 'self'; base-uri 'none'; "
        "frame-ancestors 'none'"
    ),
    "Referrer-Policy": "same-origin",  # With no-referrer, a form would send `Origin: null`.
}


def as_text(value: Any, limit: int = 80) -> str:
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return text if len(text) <= limit else f"{text[:limit]}…"


def as_block(value: Any) -> str:
    """An object takes several lines only if it is long."""
    is_long = isinstance(value, dict) and len(as_text(value)) > 60
    return as_text(json.dumps(value, ensure_ascii=False, indent=2) if is_long else value, 2000)


def relative(moment: datetime) -> str:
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


def refusal(site: Site, request: Request, problem: Problem) -> Response:
    response = _render(site, request, "refusal", problem.status, scope="", problem=problem)
    response.headers.update(problem.headers)
    return response


def _render(site: Site, request: Request, template: str, code: int, /, **values: Any) -> Response:
    """`scope` is None for a caller who has all of them."""
    text = _TEMPLATES.get_template(f"{template}.html").render(
        values, base=quote(site.base(request))
    )
    return HTMLResponse(text, code, _HEADERS)
