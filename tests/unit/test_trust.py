"""Nothing in a model, a file or a store runs code, leads elsewhere or sends telemetry."""

import io
import os
import shutil
import subprocess
import sys
import tarfile
import zipfile
from contextlib import suppress

import pytest
import torch
from safetensors.torch import load_file

from bertsmith import InputError, Recipe
from bertsmith.models.download import download_model
from bertsmith.orchestration.preflight import check_training
from bertsmith.recipe import Data
from bertsmith.runtime.environment import OPT_OUT_VARIABLES
from bertsmith.steps.dataset import read_examples
from bertsmith.store import Store
from bertsmith.store.folder import Folder
from bertsmith.store.output import OUTPUT_MANIFEST_FILE, write_output
from unit.store.test_store import STEP, writing


@pytest.fixture
def pickled(small_model, tmp_path):
    folder = shutil.copytree(small_model(), tmp_path / "model")
    torch.save(load_file(folder / "model.safetensors"), folder / "pytorch_model.bin")
    (folder / "model.safetensors").unlink()
    return folder


def test_pickled_weights_are_read_only_if_the_recipe_allows_it(store, pickled, small_model):
    read = store.local_path(download_model(store, str(pickled), pickled=True))
    ours, theirs = (load_file(x / "model.safetensors") for x in (read, small_model()))
    assert all(ours[name].equal(value) for name, value in theirs.items())
    assert not list(read.glob("*.bin"))
    with pytest.raises(InputError, match="allow_pickled_weights"):  # though the store has them
        download_model(store, str(pickled))


def test_an_allowed_pickle_still_runs_no_code(store, pickled, tmp_path):
    class Code:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    torch.save({"weight": Code()}, pickled / "pytorch_model.bin")
    with pytest.raises(InputError, match="more than tensors"):
        download_model(store, str(pickled), pickled=True)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("kind", ["zip", "tar"])
def test_an_archives_members_are_never_written(kind, tmp_path, monkeypatch):
    (inner := tmp_path / "inner").mkdir()
    monkeypatch.chdir(inner)
    rows, name = b"text,label\nsome words here,a\nother words here,b\n", "x/../../rows.csv"
    if kind == "zip":
        with zipfile.ZipFile(inner / "data", "w") as archive:
            archive.writestr(name, rows)
    else:
        with tarfile.open(inner / "data", "w") as archive:
            (member := tarfile.TarInfo(name)).size = len(rows)
            archive.addfile(member, io.BytesIO(rows))
    with suppress(InputError):
        read_examples({"data": inner / "data"}, Data(train="data"), None)
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["data", "inner"]


@pytest.mark.parametrize("key", ["attempt", "files"])
def test_a_manifest_that_points_outside_is_no_hit(store, tmp_path, key):
    artifact, outside = store.get_or_build(STEP, writing(a="x")), "../../../.."
    (tmp_path / "a").write_text("y")
    changes = {"attempt": outside, "files": {f"../{outside}/a": artifact.files["a"].model_dump()}}
    manifest = store.manifest("work", STEP.key) | {key: changes[key]}
    store.root.write_json(f"steps/work/{STEP.key}.json", manifest)
    assert store.find("work", STEP.key) is None


@pytest.mark.parametrize("name", ["../mine/a", "link/a"])
def test_an_outputs_manifest_cannot_have_a_file_outside_removed(store, tmp_path, name):
    artifact, output = store.get_or_build(STEP, writing(a="x")), Folder(str(tmp_path / "output"))
    Folder(str(tmp_path / "mine")).write("a", b"x")
    files = {name: artifact.files["a"].model_dump()}
    output.write_json(OUTPUT_MANIFEST_FILE, {"format_version": 1, "complete": True, "files": files})
    (tmp_path / "output/link").symlink_to(tmp_path / "mine")
    with pytest.raises(InputError, match="out"):
        write_output(output, {"b": artifact.file_ref("a")})
    assert (tmp_path / "mine/a").exists()


@pytest.mark.parametrize("output", ["store/registry/models/a/1-ab", "store/steps", "link/a"])
def test_the_stores_own_parts_cannot_be_the_output(tmp_path, output):
    store, recipe = Store(str(tmp_path / "store")), Recipe(data=Data(train="a.csv"))
    (tmp_path / "link").symlink_to(tmp_path / "store/registry")
    check_training(store, recipe._with_overrides({"output": str(tmp_path / "store/steps-of-mine")}))
    with pytest.raises(InputError, match="store's own files"):
        check_training(store, recipe._with_overrides({"output": str(tmp_path / output)}))


def test_a_newer_model_in_the_output_is_not_replaced(store, tmp_path):
    newer = store.get_or_build(STEP, writing(a='{"format_version": 99}')).file_ref("a")
    write_output(output := Folder(str(tmp_path / "output")), {"bertsmith.json": newer})
    with pytest.raises(InputError, match="newer bertsmith"):
        check_training(store, Recipe(data=Data(train="a.csv"), output=output.uri))


def test_a_newer_recipe_is_refused(tmp_path):
    (tmp_path / "a.yaml").write_text("format_version: 2\ndata: {train: a.csv}")
    with pytest.raises(InputError, match="upgrade"):
        Recipe.load(tmp_path / "a.yaml")


def test_prefect_and_the_hub_have_telemetry_off():
    program = (
        "import bertsmith, huggingface_hub.constants as hub, prefect.settings as settings\n"
        "server = settings.get_current_settings().server\n"
        "print(hub.HF_HUB_DISABLE_TELEMETRY, server.analytics_enabled)"
    )
    bare = {name: value for name, value in os.environ.items() if name not in OPT_OUT_VARIABLES}
    assert subprocess.check_output([sys.executable, "-c", program], env=bare) == b"True False\n"
