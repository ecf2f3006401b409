"""NVIDIA's own tritonserver, from the wheel of PyTriton. That has only the Python backend."""

import shutil
import sys
import sysconfig
from contextlib import contextmanager
from pathlib import Path

import httpx

from servers import free_port, run_server, wait_for


@contextmanager
def triton(vendors, repository, folder):
    """Runs the repository's text model, in this environment but for NumPy."""
    home, port = vendors / "tritonserver/pytriton/tritonserver", free_port()
    backend = shutil.copytree(home / "backends/python", folder / "backends/python")
    version = f"{sys.version_info.major}.{sys.version_info.minor}"
    shutil.copy(home / f"python_backend_stubs/{version}/triton_python_backend_stub", backend)
    # Its Python knows nothing of virtual environments, and ignores PYTHONPATH.
    (library := (python := folder / "python") / f"lib/python{version}").mkdir(parents=True)
    entries = {path.name: path for path in Path(sysconfig.get_path("stdlib")).iterdir()}
    # It crashes on NumPy 2.
    entries |= {name: vendors / "tritonserver" / name for name in ("numpy", "numpy.libs")}
    for name, path in (entries | {"site-packages": sysconfig.get_path("purelib")}).items():
        (library / name).symlink_to(path)
    command = [home / "bin/tritonserver", f"--model-repository={repository}"]
    command += ["--model-control-mode=explicit", "--load-model=text"]
    command += [f"--backend-directory={backend.parent}", "--http-address=127.0.0.1"]
    command += [f"--http-port={port}", "--allow-grpc=false", "--allow-metrics=false"]
    libraries = [f"{sys.base_prefix}/lib", vendors / "tritonserver/nvidia_pytriton.libs"]
    environment = {"PYTHONHOME": str(python), "LD_LIBRARY_PATH": ":".join(map(str, libraries))}
    url = f"http://127.0.0.1:{port}/v2"
    with run_server(command, f"{url}/health/live", folder, **environment):
        wait_for(lambda: httpx.get(f"{url}/models/text/ready").is_success, 60)

        def infer(parameters=None, **inputs):
            tensors = [
                {"name": name, "shape": [len(x), 1], "datatype": "BYTES", "data": x}
                for name, x in inputs.items()
            ]
            body = {"inputs": tensors, "parameters": parameters or {}}
            return httpx.post(f"{url}/models/text/infer", json=body, timeout=60).json()

        yield infer
