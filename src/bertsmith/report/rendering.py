"""Render the templates. In an HTML one, every value is escaped."""

import math
from collections.abc import Mapping
from pathlib import Path

from bertsmith.objectives import signed_score
from bertsmith.report import charts
from bertsmith.report.markdown import escape_markdown
from bertsmith.store.digests import digest_of_files, hash_folder

_TEMPLATES = Path(__file__).with_name("templates")


def templates_digest() -> str:
    """For the cache key of a step that renders one."""
    return digest_of_files(hash_folder(_TEMPLATES))


def render(template: str, variables: Mapping[str, object]) -> str:
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_TEMPLATES),
        autoescape=template.endswith(".html.jinja"),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "escape_markdown": escape_markdown,
        "count": "{:,.0f}".format,
        "score": _format_score,
        "tick_label": lambda value: format(value, ",.6g" if abs(value) < 1e5 else ".3g"),
        "signed": "{:+.3f}".format,
        "percent": "{:.1%}".format,
    }
    return environment.get_template(template).render(variables, charts=charts, gain=signed_score)


def _format_score(value: float) -> str:
    if math.isnan(value):
        return "undefined"
    return f"{value:.3f}" if abs(value) < 100 else f"{value:,.1f}"
