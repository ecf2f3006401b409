"""Write infra/docker/requirements/ from uv.lock, which an installed wheel does not have."""

import subprocess
import sys
from pathlib import Path

from packaging.requirements import Requirement

ROOT = Path(__file__).parents[1]
FOLDER = ROOT / "infra/docker/requirements"
_OPTIONS = {
    "cpu": ["--extra=mlflow", "--extra=azure", "--extra=postgres"],
    "tensorflow": ["--extra=tensorflow-cuda", "--extra=tensorrt-cu12"],
    "torch": ["--extra=torch", "--extra=tensorrt-cu13", "--prune=tensorflow"],
    # Intel's image has a PyTorch of its own, and Gaudi runs no TensorFlow.
    "gaudi": ["--prune=tensorflow"],
    "serving": ["--only-group=serving"],
}
_LINUX = {"sys_platform": "linux", "platform_machine": "x86_64", "os_name": "posix"}


def pins(image):
    command = [sys.executable, "-m", "uv", "export", "--quiet", "--frozen", "--no-hashes"]
    command += ["--no-header", "--no-annotate", "--no-emit-project", *_OPTIONS[image]]
    command += ["--extra=s3"] * (image != "serving")
    lines = subprocess.check_output(command, cwd=ROOT, text=True).splitlines()
    kept = [line for line in lines if _on_linux(Requirement(line))]
    return "\n".join(["# Written from uv.lock by `make pins`.", *kept, ""])


def _on_linux(requirement):
    pythons = (
        {"python_version": f"3.{minor}", "python_full_version": f"3.{minor}.0"}
        for minor in range(11, 15)
    )
    marker = requirement.marker
    return not marker or any(marker.evaluate(_LINUX | python) for python in pythons)


if __name__ == "__main__":
    for name in _OPTIONS:
        (FOLDER / f"{name}.txt").write_text(pins(name))
