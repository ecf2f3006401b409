"""NVIDIA's own tritonserver, from the wheel of PyTriton. That has only the Python backend."""

import os
import shutil
import sys
import sysconfig
import venv
from contextlib import contextmanager

import httpx

from servers import free_port, run_server, wait_for


@contextmanager
def triton(vendors, repository, folder):
    """Runs the repository's text model, in this environment but for NumPy."""
    home, port = vendors / "tritonserver/pytriton/tritonserver", free_port()
    backend = shutil.copytree(home / "backends/python", folder / "backends/python")
    version = f"{sys.version_info.major}.{sys.version_info.minor}"
    shutil.copy(home / f"python_backend_stubs/{version}/triton_python_backend_stub", backend)
    # The backend runs the first Python on the PATH, and crashes on NumPy 2.
    venv.create(python := folder / "python", symlinks=True)
    paths = (
        f"{vendors}/tritonserver\nimport site; site.addsitedir({sysconfig.get_path('purelib')!r})"
    )
    (python / f"lib/python{version}/site-packages/ours.pth").write_text(paths)
    command = [home / "bin/tritonserver", f"--model-repository={repository}"]
    command += ["--model-control-mode=explicit", "--load-model=text"]
    command += [f"--backend-directory={backend.parent}", "--http-address=127.0.0.1"]
    command += [f"--http-port={port}", "--allow-grpc=false", "--allow-metrics=false"]
    libraries = [f"{sys.base_prefix}/lib", vendors / "tritonserver/nvidia_pytriton.libs"]
    environment = {
        "PATH": f"{python}/bin:{os.defpath}",
        "LD_LIBRARY_PATH": ":".join(map(str, libraries)),
    }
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
