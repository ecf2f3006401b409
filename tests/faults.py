"""What the fault harness breaks things with: kills, a small volume, and a bad network."""

import json
import os
import select
import socket
import socketserver
import subprocess
import threading
import time
import uuid
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import urlsplit

import psutil

from bertsmith.examples import TICKETS
from bertsmith.registry.verify import verify_store_and_registry
from bertsmith.store import Store
from bertsmith.store.folder import Folder
from fine_tuning import BackgroundProcess
from runs import COMMAND
from servers import wait_for


class Sandbox:
    """One user's folder, store and processes."""

    def __init__(self, folder, model, engine, **environment):
        self.folder, self.marker, self.prefix = folder, uuid.uuid4().hex, []
        self.environment = {"BERTSMITH_STORE": folder / "store", "STRESS_SANDBOX": self.marker}
        self.environment |= {"TMPDIR": folder, "PREFECT_HOME": folder / "prefect", **environment}
        self.flags = ["--model", model, "--epochs", 2, "--output", folder / "output", "--json"]
        settings = {"engine": engine, "precision": "float32", "checkpoint_steps": 3}
        self.flags += [f"--set=train.{key}={value}" for key, value in settings.items()]
        self.flags += ["--set=compute.devices=0", "--set=export.formats=[onnx]"]

    def start(self, *flags):
        command = [*self.prefix, COMMAND, "train", TICKETS, *self.flags, *flags]
        log = self.folder / f"{uuid.uuid4().hex[:6]}.log"
        return BackgroundProcess(command, log, self.folder, self.environment)

    def finish(self):
        """What a whole run delivers: the weights, the export and the scores."""
        scores = parse_result(self.start())["metrics"]
        output = Folder(str(self.folder / "output"))
        names = "model.safetensors", "exports/onnx/model.onnx", "predictions.jsonl"
        return [output.hash_file(name).sha256 for name in names], scores

    def problems(self, location=None):
        report = verify_store_and_registry(
            Store(str(location or self.environment["BERTSMITH_STORE"]))
        )
        assert report.files
        return report.problems

    def processes(self):
        """All that this sandbox started, orphans too."""
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if process.environ().get("STRESS_SANDBOX") == self.marker:
                    found.append(process)
        return found

    def assert_no_process_is_left(self):
        with suppress(AssertionError):
            wait_for(lambda: not self.processes(), 30)
        assert [process.cmdline() for process in self.processes()] == []

    def wait_for_folders(self, run, count):
        """Until the store has gained so many folders, which puts a fault amid writes."""
        seen = set()
        while len(seen) < count and run.poll() is None:
            seen |= {path for path, *_ in os.walk(self.folder / "store")}
            time.sleep(0.005)
        return len(seen)


def parse_result(run):
    lines = run.wait(900) == 0 and run.log.read_text().splitlines()
    assert lines, run.log.read_text()
    return json.loads("".join(lines[lines.index("{") : lines.index("}") + 1]))


def kill(processes):
    """Whether any was there to be killed."""
    hit = False
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            alive = process.status() != psutil.STATUS_ZOMBIE
            process.kill()
            hit |= alive
    return hit


@contextmanager
def small_volume(folder, megabytes):
    """Mounts memory on `folder`, for commands run behind the prefix. The path reaches it too."""
    script = f'mount -t tmpfs -o size={megabytes}m none "$0" && echo && read _'
    command = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, folder]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout.readline()
        prefix = ["nsenter", "--user", "--mount", "--preserve-credentials", "-t", holder.pid]
        yield prefix, Path(f"/proc/{holder.pid}/root{folder}")


class FaultyProxy(socketserver.ThreadingTCPServer):
    """Relays to a server on loopback. After `healthy` requests it is "down" or has "stalled"."""

    daemon_threads = True

    def __init__(self, url):
        super().__init__(("127.0.0.1", 0), _Relay)
        self.port = urlsplit(url).port
        self.url = url.replace(str(self.port), str(self.server_address[1]))
        self.fault, self.healthy, self.triggered = None, 0, threading.Event()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.fault = None
        self.shutdown()
        self.server_close()

    def should_forward(self, sent):
        self.healthy -= b" HTTP/1.1\r\n" in sent
        if self.fault and self.healthy < 0:
            self.triggered.set()
            while self.fault == "stalled":
                time.sleep(0.1)
            return not self.fault
        return True


class _Relay(socketserver.BaseRequestHandler):
    def handle(self):
        with (
            suppress(OSError),
            socket.create_connection(("127.0.0.1", self.server.port)) as upstream,
        ):
            other = {self.request: upstream, upstream: self.request}
            while True:
                for side in select.select(list(other), [], [])[0]:
                    if not (sent := side.recv(2**16)) or not self.server.should_forward(sent):
                        return
                    other[side].sendall(sent)
