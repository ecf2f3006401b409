"""A release's flags, keys, results and deployments stay, and its caches are still hit."""

import json

import pytest

from release_surface import FIXTURES, OBJECTIVES, SURFACES, cache_keys


@pytest.fixture(params=sorted(FIXTURES.glob("pins-*.json")), ids=lambda path: path.stem)
def pins(request):
    return json.loads(request.param.read_text())


def cut_to(pinned, present):
    """Later releases may add keys."""
    if not (isinstance(pinned, dict) and isinstance(present, dict)):
        return present
    return {key: cut_to(pinned[key], present[key]) for key in pinned if key in present}


@pytest.mark.parametrize("surface", SURFACES, ids=lambda surface: surface.__name__)
def test_nothing_released_is_gone_or_changed(pins, surface):
    pinned = pins[surface.__name__]
    assert cut_to(pinned, surface()) == pinned


@pytest.mark.parametrize(
    "objective",
    [OBJECTIVES[0], *(pytest.param(x, marks=pytest.mark.integration) for x in OBJECTIVES[1:])],
)
def test_a_released_store_is_still_hit(pins, objective, store, in_process, tmp_path):
    found, pinned = cache_keys(objective, tmp_path), pins["cache_keys"][objective]
    assert {step: found.get(step) for step in pinned} == pinned
    # The one newer step joins the input's other columns to cached predictions, and runs no model.
    assert found.keys() - pinned.keys() <= {"predictions"}
