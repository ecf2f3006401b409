"""What every registered pool must do. No server is needed."""

import json
import re
from dataclasses import replace

import jsonschema
import pytest

from bertsmith import InputError, Recipe
from bertsmith.components import POOLS
from bertsmith.pools import JOB_ID_VARIABLE
from bertsmith.pools.base import SCAFFOLD, read_settings
from bertsmith.pools.placement import Placement, Server, collect_setup_errors
from bertsmith.pools.validation import (
    build_job_variables,
    check_without_a_server,
    list_setup_errors,
)
from bertsmith.recipe.schema import Compute

STORE, SERVER = "gs://bucket/store", Server("https://prefect.example/api")


@pytest.fixture(params=POOLS)
def pool(request):
    return POOLS[request.param]


@pytest.fixture(params=[name for name, pool in POOLS.items() if not pool.is_local])
def placement(request):
    """A plain recipe on a pool that is sent jobs, with placeholders for its required settings."""
    pool = POOLS[request.param]
    recipe = Recipe(data={"train": "a.csv"}, compute={"pool": pool.name})
    with collect_setup_errors():
        yield Placement(pool, read_settings(pool.build_template(None, {})), recipe, SERVER)


def test_its_names_are_its_own(pool):
    assert POOLS[pool.name] is pool
    assert [other for other in POOLS.values() if other.work_pool == pool.work_pool] == [pool]


def test_a_recipe_can_name_it(pool):
    check_without_a_server(STORE, Recipe(data={"train": "a.csv"}, compute={"pool": pool.name}))
    assert set(pool.compute_keys) <= set(Compute.model_fields)


def test_each_image_has_a_setting_a_dockerfile_and_pins(pool):
    assert "image" in pool.images
    for setting, name in pool.images.items():
        assert setting in pool.setting_schemas()
        assert (SCAFFOLD / f"infra/docker/{name}.Dockerfile").is_file()
        assert (SCAFFOLD / f"infra/docker/requirements/{name}.txt").is_file()


def test_each_setting_is_described_and_takes_its_default(pool):
    schemas = pool.setting_schemas()
    assert all(schema["description"] for schema in schemas.values())
    for name, default in read_settings(pool.build_template(None, {})).items():
        jsonschema.validate(default, schemas[name])


def test_its_template_declares_every_placeholder(pool):
    template = pool.build_template(None, {})
    placeholders = re.findall(r"{{ (\w+) }}", json.dumps(template["job_configuration"]))
    assert set(placeholders) <= set(template["variables"]["properties"])


def test_a_setting_is_kept_until_it_is_removed(pool):
    template = pool.build_template(None, {"image": "mine"})
    assert read_settings(pool.build_template(template, {}))["image"] == "mine"
    assert "image" not in read_settings(pool.build_template(template, {"image": None}))


@pytest.mark.parametrize(
    ("changes", "message"),
    [({"imag": "x"}, "Did you mean 'image'"), ({"env": {"HF_TOKEN": "x"}}, "no secret")],
)
def test_a_bad_setting_is_refused(pool, changes, message):
    with pytest.raises(InputError, match=message):
        pool.build_template(None, changes)


def test_auto_is_resolved_before_a_job_is_sent(placement):
    train = placement.resolve().recipe.train
    assert "auto" not in (train.engine, train.precision)


def test_a_job_is_told_its_id_its_store_and_its_server(placement):
    variables = json.loads(json.dumps(build_job_variables(placement, STORE, "abc")))
    expected = {JOB_ID_VARIABLE: "abc", "BERTSMITH_STORE": STORE, "PREFECT_API_URL": SERVER.url}
    assert variables["env"].items() >= expected.items()


def test_what_its_machines_cannot_reach_is_refused(placement):
    placement = replace(placement, server=Server("http://localhost/api"))
    errors = " ".join(list_setup_errors(placement, "/home/me"))
    assert "/home/me, on this machine" in errors
    assert "--var api_url=URL" in errors


def test_its_preview_shows_the_job_with_nothing_left_to_fill(placement):
    from bertsmith.orchestration.work_pools import preview_job

    preview = json.dumps(preview_job(placement, STORE))
    assert STORE in preview
    assert not re.search(r"{{ \w+ }}", preview)
    assert ("IMAGE" in preview) == placement.pool.starts_containers
