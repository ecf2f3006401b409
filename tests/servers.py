"""Servers on loopback, for the tests that need one."""

import hashlib
import json
import os
import signal
import socket
import subprocess
import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


def wait_for(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.1)
    return value


@contextmanager
def run_server(command, health_url, folder, **environment):
    log = folder / "server.log"
    with log.open("wb") as output:
        process = subprocess.Popen(
            command,
            cwd=folder,
            env=os.environ | environment,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )

    def responds():
        assert process.poll() is None, log.read_text()
        with suppress(httpx.TransportError):
            return httpx.get(health_url)

    try:
        wait_for(responds)
        yield
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


class FakeWebServer(ThreadingHTTPServer):
    """Serves `files`. `faults` fail the next requests: a status, "truncated" or "unframed"."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.files, self.faults, self.requests, self.queries = {}, [], [], []
        self.sends_etag, self.commit = True, ""

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.stop()

    def stop(self):
        self.shutdown()
        self.server_close()

    def handle_error(self, *_):
        pass  # clients hang up once they have the headers

    def publish(self, kind, name, files, card=None):
        """Respond as the hub does for a repository with these files and this card metadata."""
        self.commit = hashlib.sha1(repr(sorted(files.items())).encode()).hexdigest()
        listing = {"id": name, "sha": self.commit, "siblings": [{"rfilename": f} for f in files]}
        self.files[f"/api/{kind}s/{name}"] = json.dumps(listing | {"cardData": card}).encode()
        prefix = "/datasets" if kind == "dataset" else ""
        for file, content in files.items():
            self.files[f"{prefix}/{name}/resolve/{self.commit}/{file}"] = content


class _Handler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.do_GET()

    def do_GET(self):
        server, path = self.server, self.path.split("?")[0]
        server.requests.append(path)
        server.queries.append(self.path.partition("?")[2])
        fault = server.faults.pop(0) if server.faults else None
        if isinstance(fault, int) or path not in server.files:
            self.send_error(fault or 404)
            return
        content = server.files[path]
        self.send_response(200)
        if fault != "unframed":
            self.send_header("Content-Length", str(len(content)))
        if server.sends_etag:
            self.send_header("ETag", f'"{hashlib.sha1(content).hexdigest()}"')
        self.send_header("X-Repo-Commit", path.partition("/resolve/")[2].partition("/")[0])
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(content[: len(content) // 2] if fault else content)

    def log_message(self, *_):
        pass
