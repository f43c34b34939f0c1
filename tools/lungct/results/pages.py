"""Self-contained HTML pages. Every value is escaped."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import jinja2


def _figure(value: float | None, pattern: str = ",.1f") -> str:
    return "\N{EN DASH}" if value is None else format(value, pattern).replace("-", "\N{MINUS SIGN}")


_TEMPLATES = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.filters["figure"] = _figure


def render(template: str, **values: Any) -> str:
    return _TEMPLATES.get_template(template).render(**values)
