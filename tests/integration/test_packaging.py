"""What a wheel holds, and that it runs away from the checkout."""

import json
import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    # Through the source distribution, so that both are checked.
    subprocess.run([sys.executable, "-m", "uv", "build", "-q", "-o", folder, ROOT], check=True)
    return next(folder.glob("*.whl"))


def test_the_wheel_has_one_top_level_name_and_every_source_file(wheel):
    packed = {name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in name}
    source = ROOT / "src"
    expected = {
        Path(folder, name).relative_to(source).as_posix()
        for folder, _, names in os.walk(source, followlinks=True)
        for name in names
        if not name.endswith(".pyc")
    }
    assert packed == expected
    assert {"bertsmith/flows/training.py", "bertsmith/tasks/__init__.py"} < packed


def test_the_wheel_runs_the_pipeline(wheel, tmp_path, store, prefect_server):
    site = tmp_path / "site"
    zipfile.ZipFile(wheel).extractall(site)
    script = (
        "import bertsmith.cli, bertsmith.flows, sys;"
        f"assert bertsmith.flows.__file__.startswith({str(site)!r});"
        "from bertsmith.examples import TICKETS;"
        "sys.exit(bertsmith.cli.run(['train', str(TICKETS), '--small', '--json']))"
    )
    environment = os.environ | {"PYTHONPATH": str(site), "PREFECT_API_URL": prefect_server}
    done = subprocess.run(
        [sys.executable, "-c", script],
        cwd=tmp_path,
        env=environment,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["exports"]["onnx"]["status"] == "verified"
