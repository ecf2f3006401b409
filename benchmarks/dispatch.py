"""What dispatch adds: the same small recipe run in place and as a job on this machine, alternating.

The pool is a process worker that starts `bertsmith job`, as a pod or a replica does, so it has no
start-up of its own.
"""

import os
import signal
import socket
import statistics
import subprocess
import sys
import tempfile
from contextlib import ExitStack

import httpx
from measuring import BERTSMITH, isolated_environment, measure

from bertsmith.examples import TICKETS

REPEATS = 3


def main() -> None:
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    api, seconds = f"http://127.0.0.1:{port}/api", dict[str, list[float]](local=[], gaudi=[])
    with tempfile.TemporaryDirectory() as scratch, ExitStack() as stack:
        environment = isolated_environment(scratch) | {"PREFECT_API_URL": api}
        environment["PREFECT_WORKER_QUERY_SECONDS"] = "2"  # as in the chart

        def start(*command: str) -> None:
            process = stack.enter_context(
                subprocess.Popen(command, env=os.environ | environment, stdout=subprocess.PIPE)
            )
            stack.callback(process.send_signal, signal.SIGINT)
            assert process.stdout
            process.stdout.readline()

        start(BERTSMITH, "up", "--port", str(port))
        settings = [f"--var=shared_folder={scratch}", "--var=loopback_ok=true"]
        measure([BERTSMITH, "deploy", "--pool=gaudi", *settings], environment)
        pool = f"{api}/work_pools/bertsmith-gaudi"
        template = httpx.get(pool).json()["base_job_template"]
        template["job_configuration"] |= {"command": f"{BERTSMITH} job", "stream_output": False}
        httpx.patch(pool, json={"base_job_template": template}).raise_for_status()
        environment["PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL"] = "CRITICAL"
        start(sys.executable, "-um", "prefect", "worker", "start", "--pool", "bertsmith-gaudi")

        train = [BERTSMITH, "train", TICKETS, "--small", "--epochs=1", "--set=train.engine=torch"]
        train += ["--set=compute.devices=0", "--set=train.precision=float32"]
        measure(train, environment)
        for turn in range(REPEATS):
            for place, name in enumerate(seconds):
                flags = [f"--pool={name}", f"--set=train.seed={2 * turn + place}"]
                seconds[name].append(measure([*train, *flags], environment).seconds)
    for title, values in zip(["in place", "as a job"], seconds.values(), strict=True):
        print(
            f"{title}: {statistics.median(values):.1f} s ({min(values):.1f} to {max(values):.1f})"
        )


if __name__ == "__main__":
    main()
