"""Loads and renders the Jinja templates of the generated files."""

from __future__ import annotations

from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

_ENVIRONMENT = Environment(
    loader=PackageLoader("jobshape_gen.emit"),
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    keep_trailing_newline=True,
    auto_reload=False,
)


def render_template(template: str, **values: Any) -> str:
    """Render a template with values that are already escaped for the file's language."""
    return _ENVIRONMENT.get_template(f"{template}.jinja").render(values)
