"""The report in a real browser, and the model card, with hostile texts and 77 classes."""

from pathlib import Path

import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from bertsmith import Recipe
from bertsmith.registry.changes import promote
from bertsmith.report.charts import BOTTOM, LEFT, RIGHT, TOP, Axes
from bertsmith.report.markdown import escape_markdown, escape_table_cell
from bertsmith.steps.gate import gate
from browser import open_page
from fine_tuning import recipe, run_all_steps
from runs import write_csv
from small_models import tickets

HOSTILE = "<script>alert(1)</script> ![a](http://127.0.0.1:1/a.png) | **b**"
MARKDOWN = MarkdownIt("commonmark").enable(["table", "strikethrough"])


def test_users_text_stays_text_and_nothing_is_loaded(store, small_model, tmp_path):
    rows = [(f"{HOSTILE} {text}", f"{HOSTILE} {n % 77}") for n, (text, _) in enumerate(tickets())]
    held = write_csv(tmp_path / "held.csv", [(f"{text}?", label) for text, label in rows])
    for kept in ([row for row in rows if not row[1].endswith(" 76")], rows):
        settings = {"data.train": write_csv(tmp_path / "a.csv", kept), "data.validation": held}
        values = recipe(small_model(), settings | {"name": HOSTILE}, engine="torch")
        result = gate(store, Recipe(**values), run_all_steps(values, gated=True)).result
        promote(store, HOSTILE, 1, None)  # a random model is not promoted by the gate

    with open_page() as page:
        asked = []
        page.on("request", lambda request: asked.append(request.url))
        for width in (1280, 360):
            page.set_viewport_size({"width": width, "height": 800})
            page.goto(Path(result.report).as_uri())
            assert page.evaluate("document.documentElement.scrollWidth") <= width
        assert set(asked) == {Path(result.report).as_uri()}
        assert page.locator("script, img, a, link").count() == 0
        assert page.locator("h1").inner_text() == HOSTILE
        assert result.promotion.reason in page.locator(".verdict").first.inner_text()
        assert {"Champion against challenger", "Confusion", "Calibration", "Exports"} < set(
            page.locator("h2").all_inner_texts()
        )
        assert page.locator(".matrix tr").count() == 13

    card = MARKDOWN.render(Path(result.model, "README.md").read_text())
    assert f"<td>{HOSTILE.replace('<', '&lt;').replace('>', '&gt;')} " in card
    assert not [tag for tag in ("<script", "<img", "<a ", "<strong") if tag in card]


@given(st.text("ab1 \n\\`*_[]()<>!#|~&;:/.-+=@", min_size=1))
@example("1. one")
@example("snake_case _and_ &amp;")
@pytest.mark.parametrize("escape", [escape_markdown, escape_table_cell])
def test_markdown_shows_any_text_as_it_is(escape, text):
    tokens = MARKDOWN.parse(escape(text))
    assert [token.tag for token in tokens] in (["p", "", "p"], [])
    parts = tokens[1].children if tokens else []
    assert {part.type for part in parts} <= {"text", "code_inline"}
    assert "".join(part.content for part in parts) == " ".join(text.split())


@pytest.mark.parametrize("values", [[0], [0.9], [0.5, 0.5], [-3e7, 4e9], [0.9001, 0.9002]])
def test_every_point_lies_inside_its_chart(values):
    axes = Axes(points := list(enumerate(values, start=1)), counts=True, from_zero=True)
    for step, value in points:
        assert LEFT <= axes.x.position(step) <= RIGHT
        assert TOP <= axes.y.position(value) <= BOTTOM
