"""The chart, the OpenTofu files, the Dockerfiles and the workflow pass their usual linters."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from cluster import ROOT, program
from conftest import require

INFRA = ROOT / "infra"


def run(*command, status=0, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout + done.stderr


@pytest.mark.parametrize("store", ["store.bucket=models", "store.volume.enabled=true"])
def test_the_chart(store):
    values = f"--set=image=cpu,apiUrl=http://prefect/api,tensorboard.enabled=true,{store}"
    run(program("helm"), "lint", "--strict", INFRA / "chart", values)


def test_the_chart_needs_a_store():
    values = "--set=image=cpu,apiUrl=http://prefect/api"
    assert "store.bucket" in run(program("helm"), "template", INFRA / "chart", values, status=1)


def test_opentofu(tmp_path):
    tofu, folder = program("tofu"), shutil.copytree(INFRA / "tofu", tmp_path / "tofu")
    plugins = Path(tofu).parents[1] / "plugins"
    require(plugins.is_dir(), "the Google provider is not installed: run `make tools`")
    run(tofu, "fmt", "-check", "-diff", cwd=folder)
    run(tofu, "init", "-backend=false", f"-plugin-dir={plugins}", cwd=folder)
    run(tofu, "validate", cwd=folder)
    run(program("tflint"), cwd=folder)


def test_the_dockerfiles():
    hadolint = Path(sys.executable).with_name("hadolint")
    require(hadolint.exists(), "hadolint is installed on Linux only")
    files = sorted(INFRA.glob("docker/*.Dockerfile"))
    assert len(files) == 3
    run(hadolint, *files)


def test_the_workflow_and_its_scripts():
    shellcheck = program("shellcheck")
    run(program("actionlint"), f"-shellcheck={shellcheck}", INFRA / "workflows/deploy.yml")
    run(shellcheck, ROOT / ".ci/run")
