"""Run a command, and measure its time and the memory of all its processes."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import httpx
import psutil

from bertsmith.training.distributed.rendezvous import free_ports

BERTSMITH = str(Path(sys.executable).with_name("bertsmith"))


@dataclass
class Measurement:
    output: str
    seconds: float
    peak_gigabytes: float


def measure(command: Sequence[object], environment: Mapping[str, str]) -> Measurement:
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        began, peak = time.perf_counter(), 0
        process = subprocess.Popen(
            list(map(str, command)), env=os.environ | environment, stdout=output, stderr=errors
        )
        while process.poll() is None:
            with suppress(psutil.NoSuchProcess):
                parent = psutil.Process(process.pid)
                family = [parent, *parent.children(recursive=True)]
                peak = max(peak, sum(member.memory_info().rss for member in family))
            with suppress(subprocess.TimeoutExpired):
                process.wait(0.1)
        seconds = time.perf_counter() - began
        output.seek(0)
        errors.seek(0)
        if process.returncode:
            sys.exit(errors.read())
        return Measurement(output.read(), seconds, peak / 1e9)


def isolated_environment(scratch: str) -> dict[str, str]:
    """A store and a Prefect home that hold nothing from earlier runs."""
    return {
        "BERTSMITH_STORE": f"{scratch}/store",
        "PREFECT_HOME": f"{scratch}/prefect",
        "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
        "DO_NOT_TRACK": "1",
    }


@contextmanager
def prefect_server(scratch: str) -> Iterator[subprocess.Popen[bytes]]:
    """A server on loopback, which every command within this uses."""
    port = free_ports(1)[0]
    url = f"http://127.0.0.1:{port}/api"
    command = [sys.executable, "-m", "prefect", "server", "start", "--no-ui", "--port", str(port)]
    environment = os.environ | isolated_environment(f"{scratch}/server")
    os.makedirs(environment["PREFECT_HOME"], exist_ok=True)
    with subprocess.Popen(
        [*command, "--host", "127.0.0.1"], env=environment, stdout=subprocess.DEVNULL
    ) as server:
        try:
            while True:
                if server.poll() is not None:
                    sys.exit("Prefect's server did not start.")
                with suppress(httpx.TransportError):
                    httpx.get(f"{url}/health")
                    break
                time.sleep(0.2)
            os.environ["PREFECT_API_URL"] = url
            yield server
        finally:
            os.environ.pop("PREFECT_API_URL", None)
            server.kill()
