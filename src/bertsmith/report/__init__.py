"""The report, one HTML file that loads nothing from the network, and the model card."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from bertsmith.objectives import merit
from bertsmith.report import charts
from bertsmith.report.markdown import plain

TEMPLATES = Path(__file__).with_name("templates")

_PIPELINES = {
    "ner": "token-classification",
    "qa": "question-answering",
    "masked_lm": "fill-mask",
}


def page(context: Mapping[str, Any]) -> str:
    return _render("report.html.jinja", True, **context, charts=charts)


def card(context: Mapping[str, Any]) -> str:
    """With the front matter that the Hugging Face hub reads."""
    task, base = _PIPELINES.get(context["objective"], "text-classification"), context["base"]
    front = {"library_name": "transformers", "pipeline_tag": task, "tags": ["bertsmith"]}
    if base["revision"]:  # a hub id
        front["base_model"] = base["model"].partition("@")[0]
    return _render("card.md.jinja", False, **context, front=yaml.safe_dump(front))


def _score(value: float) -> str:
    if math.isnan(value):
        return "undefined"
    return f"{value:.3f}" if abs(value) < 100 else f"{value:,.1f}"


def _render(template: str, html: bool, /, **context: Any) -> str:
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(TEMPLATES),
        autoescape=html,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "plain": plain,
        "count": "{:,.0f}".format,
        "score": _score,
        "signed": "{:+.3f}".format,
        "percent": "{:.1%}".format,
    }
    return environment.get_template(template).render(**context, merit=merit)
