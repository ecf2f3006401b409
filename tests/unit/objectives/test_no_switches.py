"""No line outside objectives/ names an objective, or a metric that stands for one."""

import ast
import re
from pathlib import Path

from bertsmith.components import OBJECTIVES

ROOT = Path(__file__).parents[3]
PACKAGE = ROOT / "src" / "bertsmith"
# These two are also words of the training loop and of scores by class.
METRICS = {x.name for objective in OBJECTIVES.values() for x in objective.metrics} - {"loss", "f1"}


def sources(pattern):
    for folder in (PACKAGE, ROOT / "flows", ROOT / "tasks"):
        for path in folder.rglob(pattern):
            if (
                not path.is_relative_to(PACKAGE / "objectives")
                and path != PACKAGE / "components.py"
            ):
                yield path


def strings(node):
    return {x.value for x in ast.walk(node) if isinstance(x, ast.Constant)}


def switches(code):
    """An objective's name as a string anywhere, and a metric's in a comparison."""
    for node in ast.walk(ast.parse(code)):
        if (isinstance(node, ast.Constant) and node.value in OBJECTIVES) or (
            isinstance(node, ast.Compare | ast.MatchValue) and strings(node) & METRICS
        ):
            yield node.lineno


def test_the_check_finds_switches():
    assert sorted(switches('a = {"qa": 1}\nb = x in ("rmse",)\nc = "Pass --objective ner."')) == [
        1,
        2,
    ]


def test_no_python_switches_on_an_objective():
    found = [(path, line) for path in sources("*.py") for line in switches(path.read_text())]
    assert [f"{path.relative_to(ROOT)}:{line}" for path, line in found] == []


def test_no_template_switches_on_an_objective():
    objective = rf"""["']({"|".join(OBJECTIVES)})["']"""
    compared_metric = rf"""(==|!=|\bin\b)[^%}}]*["']({"|".join(METRICS)})["']"""
    found = [
        f"{path.name}: {tag}"
        for path in sources("*.jinja")
        for tag in re.findall(r"(?s)\{[{%].*?[%}]\}", path.read_text())
        if re.search(f"{objective}|{compared_metric}", tag)
    ]
    assert found == []
