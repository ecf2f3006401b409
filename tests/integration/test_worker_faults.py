"""One worker's fault ends them all, and the error says which it was."""

import socket
import struct

import psutil
import pytest

from fine_tuning import prepend_pythonpath, recipe, start_process, wait_for_exit

HANG_ONCE = """
import os, sys, time

class Hang:
    def find_spec(self, name, *_):
        if name == "torch" and "bertsmith.training.worker" in sys.orig_argv:
            try:
                os.mkdir(__file__ + ".taken")
            except FileExistsError:
                return None
            print("waiting for a disk that never answers", flush=True)
            time.sleep(1000)

sys.meta_path.insert(0, Hang())
"""


def two_workers(model, engine, timeout=600):
    settings = {"compute.workers": 2, "compute.timeout_seconds": timeout}
    return recipe(model, settings, engine=engine, epochs=1e4)


def reachable_only_on_loopback(listener):
    if listener.laddr.ip.removeprefix("::ffff:").startswith("127.") or listener.laddr.ip == "::1":
        return True
    return device_of(listener.laddr.port) == "lo"


def device_of(port):
    """The device that a listening socket is tied to, from the kernel's socket diagnostics."""
    for family in (socket.AF_INET, socket.AF_INET6):
        with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, 4) as kernel:
            listening = struct.pack("BBxxI48x", family, socket.IPPROTO_TCP, 1 << 10)
            kernel.send(struct.pack("IHHII", 16 + len(listening), 20, 0x301, 0, 0) + listening)
            reply = kernel.recv(1 << 20)
        while len(reply) > 72:
            (size,), (index,) = struct.unpack("I", reply[:4]), struct.unpack("I", reply[56:60])
            if int.from_bytes(reply[20:22]) == port and index:
                return socket.if_indextoname(index)
            reply = reply[size:]
    return None


@pytest.mark.parametrize(
    ("engine", "victim"), [("torch", 1), pytest.param("tensorflow", 0, marks=pytest.mark.stress)]
)
def test_a_dead_worker_is_named_with_its_last_output(small_model, store, tmp_path, engine, victim):
    with start_process(two_workers(small_model(), engine), tmp_path / "log") as run:
        run.wait_for_log("Validation after")
        workers = run.workers()
        listeners = [
            connection
            for worker in workers
            for connection in worker.net_connections()
            if connection.status == psutil.CONN_LISTEN
        ]
        assert listeners
        assert all(reachable_only_on_loopback(listener) for listener in listeners), listeners
        workers[victim].kill()
        error = run.wait_for_status(1).rpartition("\nWorker ")[2]
    assert error.startswith(f"{victim} was killed by SIGKILL")
    assert "Its last output:" in error
    assert ": loss " in error
    assert wait_for_exit(workers)


@pytest.mark.stress
def test_a_frozen_worker_is_named(small_model, store, tmp_path):
    with start_process(two_workers(small_model(), "torch", timeout=30), tmp_path / "log") as run:
        run.wait_for_log("Validation after")
        workers = run.workers()
        workers[1].suspend()
        assert "Worker 1 has been silent for 30 s. Its last output:" in run.wait_for_status(1)
    assert wait_for_exit(workers)


@pytest.mark.stress
def test_a_worker_that_never_joins_is_named(small_model, store, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(HANG_ONCE)
    values = two_workers(small_model(), "torch", timeout=25)
    with start_process(values, tmp_path / "log", PYTHONPATH=prepend_pythonpath(tmp_path)) as run:
        log = run.wait_for_status(1)
    assert "did not join the others within 25 s" in log
    assert log.endswith("waiting for a disk that never answers\n")
