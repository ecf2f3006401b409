"""The image, nodes and machines that a pool's job asks for."""

import pytest

from bertsmith import InputError, Recipe
from bertsmith.components import POOLS
from bertsmith.pools.base import read_settings
from bertsmith.pools.job_spec import ModelJobSpec
from bertsmith.pools.placement import Placement
from bertsmith.pools.validation import build_job_variables
from bertsmith.runtime import hardware

TENSORFLOW, TORCH = (f"registry/b:0.1.0-{name}-0123456789ab" for name in ("tensorflow", "torch"))
BOTH = {"image": TENSORFLOW, "torch_image": TORCH}
GOOGLE = {"image": "us-docker.pkg.dev/p/r/b:1"}
LABEL = "cloud.google.com/gke-accelerator"


def place(pool, settings, changes=()):
    recipe = Recipe(data={"train": "a.csv"})._with_overrides(dict(changes))
    return Placement(POOLS[pool], read_settings(POOLS[pool].build_template(None, settings)), recipe)


def job(placement):
    return build_job_variables(placement, "gs://store")


@pytest.mark.parametrize(
    ("settings", "changes", "engine", "image"),
    [
        (BOTH, {}, "tensorflow", TENSORFLOW),
        (BOTH, {"train.engine": "torch"}, "torch", TORCH),
        (BOTH, {"compute.image": TORCH}, "torch", TORCH),
        (BOTH, {"train.engine": "torch", "compute.image": "mine"}, "torch", "mine"),
        ({"image": "b:0.1.0-cuda-0123456789ab"}, {"train.engine": "torch"}, "torch", None),
    ],
)
def test_the_engine_picks_the_image(settings, changes, engine, image):
    placement = place("kubernetes", settings, changes)
    assert placement.resolve().recipe.train.engine == engine
    assert job(placement)["image"] == (image or settings["image"])


def test_an_image_of_the_other_engine_is_refused_before_a_job_is_sent():
    with pytest.raises(InputError, match="is for tensorflow, and this run needs torch"):
        job(place("kubernetes", {"image": TENSORFLOW}, {"train.engine": "torch"}))


def test_a_job_in_an_unknown_image_without_its_engine_says_so(store, monkeypatch):
    monkeypatch.setattr(hardware, "is_installed", lambda module: module != "torch")
    recipe = Recipe(data={"train": "a.csv"}, train={"engine": "torch"})
    spec = ModelJobSpec.model_construct(work="train", recipe=recipe, model=None, splits=None)
    with pytest.raises(InputError, match="image has no torch"):
        spec.run(store)


def test_only_our_own_images_get_a_read_only_root():
    assert job(place("kubernetes", BOTH))["security"]["readOnlyRootFilesystem"]
    assert "runAsUser" not in job(place("kubernetes", {"image": "mine"}))["security"]


@pytest.mark.parametrize(
    ("settings", "changes", "selector"),
    [
        (GOOGLE, {}, {LABEL: "nvidia-l4"}),
        ({"image": "x", "gke": True}, {"compute.accelerator": "H100"}, {LABEL: "nvidia-h100-80gb"}),
        ({"image": "x"}, {}, {}),
        (GOOGLE | {"gke": False}, {}, {}),
        (GOOGLE, {"compute.devices": 0}, {}),
        (GOOGLE | {"node_selector": {LABEL: "mine"}}, {}, {LABEL: "mine"}),
    ],
)
def test_on_gke_the_accelerator_selects_the_nodes(settings, changes, selector):
    variables = job(place("kubernetes", settings | {"accelerator": "L4"}, changes))
    assert variables["node_selector"] == selector
    disk = "10Gi" if "compute.devices" in changes else "20Gi"
    assert variables["resources"]["requests"]["ephemeral-storage"] == disk


@pytest.mark.parametrize(
    ("devices", "spot", "strategy"),
    [(1, False, "FLEX_START"), (4, True, "SPOT"), (8, False, "STANDARD")],
)
def test_small_h100_machines_are_not_requested_on_demand(devices, spot, strategy):
    settings = {"image": "x", "region": "us-east1", "service_account": "a@b", "accelerator": "H100"}
    variables = job(place("vertex", settings, {"compute.devices": devices, "compute.spot": spot}))
    assert variables["scheduling"]["strategy"] == strategy


@pytest.mark.parametrize(
    ("changes", "gpus"),
    [({}, 1), ({"predict.device": "cpu"}, None), ({"predict.format": "onnx_int8"}, None)],
)
def test_a_predict_job_is_one_pod_with_a_gpu_only_if_it_uses_one(changes, gpus):
    placement = place("kubernetes", BOTH | {"devices": 8}, changes | {"compute.workers": 3})
    variables = job(placement.for_prediction())
    assert (variables["workers"], variables["resources"]["limits"].get("nvidia.com/gpu")) == (
        1,
        gpus,
    )
