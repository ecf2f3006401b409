"""The chart, the OpenTofu files, the Dockerfiles and the workflow pass their usual linters."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from cluster import ROOT, find_executable
from conftest import require
from image_pins import FOLDER, pins

INFRA = ROOT / "infra"


def run(*command, status=0, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout + done.stderr


@pytest.mark.parametrize("store", ["store.bucket=models", "store.volume.enabled=true"])
def test_the_chart(store):
    values = f"--set=image=cpu,apiUrl=http://prefect/api,tensorboard.enabled=true,{store}"
    run(find_executable("helm"), "lint", "--strict", INFRA / "chart", values)


def test_the_chart_with_its_own_server():
    values = "--set=image=cpu,server.enabled=true,store.bucket=models,pools.vertex=true"
    run(find_executable("helm"), "lint", "--strict", INFRA / "chart", values)
    both = run(
        find_executable("helm"), "template", INFRA / "chart", values, "--set=apiUrl=x", status=1
    )
    assert "not both" in both


def test_an_upgrade_that_reuses_values_from_before_the_server_renders():
    values = (
        "--set=image=cpu,apiUrl=http://prefect/api,store.bucket=models,server=null,serving=null"
    )
    assert "bertsmith-server" not in run(
        find_executable("helm"), "template", INFRA / "chart", values
    )


@pytest.mark.parametrize("image", ["cpu", "tensorflow", "torch", "gaudi", "serving"])
def test_an_images_pins_are_the_lock_files(image):
    assert (FOLDER / f"{image}.txt").read_text() == pins(image), "run `make pins`"


def test_the_chart_needs_a_store():
    values = "--set=image=cpu,apiUrl=http://prefect/api"
    assert "store.bucket" in run(
        find_executable("helm"), "template", INFRA / "chart", values, status=1
    )


def test_opentofu(tmp_path):
    tofu, folder = find_executable("tofu"), shutil.copytree(INFRA / "tofu", tmp_path / "tofu")
    plugins = Path(tofu).parents[1] / "plugins"
    require(plugins.is_dir(), "the Google provider is not installed: run `make tools`")
    run(tofu, "fmt", "-check", "-diff", cwd=folder)
    run(tofu, "init", "-backend=false", f"-plugin-dir={plugins}", cwd=folder)
    run(tofu, "validate", cwd=folder)
    run(find_executable("tflint"), cwd=folder)
    edges = run(tofu, "graph", cwd=folder)
    for waiting, first in [
        ("google_storage_bucket_iam_member.users", "local.submitters"),
        ("local.submitters", "local.on_gke"),
        ("local.on_gke", "local.workload_pool"),
        ("local.workload_pool", "google_container_cluster.autopilot"),
    ]:
        assert f'{waiting} (expand)" -> "[root] {first} (expand)' in edges


def test_the_dockerfiles():
    hadolint = Path(sys.executable).with_name("hadolint")
    require(hadolint.exists(), "hadolint is installed on Linux only")
    files = sorted(INFRA.glob("docker/*.Dockerfile"))
    assert len(files) == 5
    run(hadolint, *files)


def test_the_workflow_and_its_scripts():
    shellcheck = find_executable("shellcheck")
    run(find_executable("actionlint"), f"-shellcheck={shellcheck}", INFRA / "workflows/deploy.yml")
    run(shellcheck, ROOT / ".ci/run")
