"""Run a command, and measure its time and the memory of all its processes."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

BERTSMITH = str(Path(sys.executable).with_name("bertsmith"))


@dataclass
class Measured:
    output: str
    seconds: float
    peak_gigabytes: float


def measure(command: Sequence[object], environment: Mapping[str, str]) -> Measured:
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
            time.sleep(0.1)
        seconds = time.perf_counter() - began
        output.seek(0)
        errors.seek(0)
        if process.returncode:
            sys.exit(errors.read())
        return Measured(output.read(), seconds, peak / 1e9)


def own_home(scratch: str) -> dict[str, str]:
    """A store and a Prefect home that hold nothing from earlier runs."""
    return {
        "BERTSMITH_STORE": f"{scratch}/store",
        "PREFECT_HOME": f"{scratch}/prefect",
        "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
        "DO_NOT_TRACK": "1",
    }
