"""The run forms: what each shows, what it accepts, and how its values become a recipe."""

import jsonschema
import pytest

from bertsmith.orchestration.forms import form_schema, from_form
from bertsmith.orchestration.unused_keys import used_keys
from bertsmith.recipe import Recipe

FLOWS = ["train", "retrain", "sweep", "evaluate", "export", "predict"]


def keys_of(schema):
    """Those that come first, and those under `more`."""

    def leaves(parent):
        for name, child in parent["properties"].items():
            yield from (f"{name}.{x}" for x in leaves(child)) if "properties" in child else [name]

    *first, _ = leaves(schema)
    return first, list(leaves(schema["properties"]["more"]["anyOf"][1]))


@pytest.mark.parametrize("flow", FLOWS)
def test_a_form_has_each_key_that_its_flow_uses_once_and_no_other(flow):
    first, more = keys_of(form_schema(flow))
    assert sorted(first + more) == sorted(used_keys(flow))
    assert len(first) <= 7
    assert ("train.epochs" in more) == (flow in FLOWS[:3])


def test_what_a_deployed_recipe_sets_comes_first():
    stored = Recipe(data={"train": ["a.csv", "b.csv"]}, train={"epochs": 3}).model_dump(mode="json")
    schema = form_schema("train", stored)
    assert keys_of(schema)[0][-2:] == ["name", "train.epochs"]
    assert schema["properties"]["data"]["properties"]["train"]["type"] == "array"


@pytest.mark.parametrize("flow", FLOWS)
def test_the_schema_that_prefect_deploy_enforces_takes_any_recipe(flow):
    recipe = Recipe(data={"train": ["a.csv"], "text": 0, "label": ["x", "y"]}, gate={"margin": 0})
    for values in (recipe.model_dump(mode="json"), recipe._non_default_values()):
        jsonschema.validate(values, form_schema(flow, enforced=True))


def test_a_forms_values_become_a_recipe():
    more = {"train": {"calibrate": "false", "seed": None}, "compute": {}, "secrets": {"A": "b"}}
    values = {"data": {"train": "a"}, "train": {"seed": 3}, "compute.pool": "gaudi", "more": more}
    assert Recipe(**from_form(values))._non_default_values() == {
        "name": "a",
        "data": {"train": "a"},
        "train": {"seed": 3, "calibrate": False},
        "compute": {"pool": "gaudi"},
        "secrets": {"A": "b"},
    }
    assert values["train"] == {"seed": 3}
