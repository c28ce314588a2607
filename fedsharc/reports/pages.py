"""Self-contained pages. Every value is escaped, so a user's text stays text."""

import math
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

_ABSENT = "\N{EN DASH}"


def render_page(template: str, **values: Any) -> str:
    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "score": lambda value: _ABSENT if value is None or math.isnan(value) else f"{value:.3f}",
        "percent": lambda value: _ABSENT if value is None or math.isnan(value) else f"{value:.1%}",
        "whole": lambda value: f"{value:,.0f}",
        "megabytes": lambda value: f"{value / 1e6:,.1f} MB",
    }
    return environment.get_template(template).render(**values)
