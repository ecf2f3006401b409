"""Two runs that need one step do it once, on a folder and on a bucket."""

import asyncio
import logging
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from bertsmith.errors import InterruptionError
from bertsmith.store import StepOutput, Store, lease
from bertsmith.store.folder import Folder
from faults import FaultyProxy
from servers import wait_for
from unit.store.test_store import STEP, writing


@pytest.fixture
def logs(caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("bertsmith"), "propagate", True)
    monkeypatch.setattr(lease, "RENEW_SECONDS", 0.1)
    caplog.set_level(logging.INFO, "bertsmith")
    return caplog


def test_the_second_run_waits_says_for_whom_and_gets_the_firsts_result(
    any_store, logs, monkeypatch
):
    store = any_store
    monkeypatch.setattr(lease, "EXPIRY_SECONDS", 2)
    started = threading.Event()

    def slow(folder):
        started.set()
        wait_for(lambda: "the work: waiting for" in logs.text)
        time.sleep(2.5)  # a lease that is renewed outlasts its expiry
        return writing(a="first")(folder)

    with ThreadPoolExecutor() as pool:
        first = pool.submit(store.get_or_build, STEP, slow)
        started.wait()
        second = store.get_or_build(STEP, lambda _: pytest.fail("built twice"))
    assert (first.result().uri, first.result().cached) == (second.uri, False)
    assert second.cached
    assert f"{lease.current_user()}'s run on" in logs.text
    assert (store.root / "claims").sizes() == {}


@pytest.mark.parametrize("holder", ["on this machine", "on another", "unreadable"])
def test_a_dead_holders_lease_is_taken_over(any_store, logs, monkeypatch, holder):
    store = any_store
    acquire = f"Lease(Folder({store.root.uri!r}), 'work', {STEP.key!r}).acquire('')"
    subprocess.run([sys.executable, "-c", f"from bertsmith.store.lease import *; {acquire}"])
    held = lease.Lease(store.root, "work", STEP.key)
    assert held.holder()[0] == 1
    if holder == "on another":
        monkeypatch.setattr(lease, "_pid_namespace", lambda: "another")
        monkeypatch.setattr(lease, "EXPIRY_SECONDS", 0.5)
    if holder == "unreadable":
        held.folder.write("1.json", b"{")
    assert not store.get_or_build(STEP, writing(a="x")).cached
    assert ("has died, so this one takes over" in logs.text) == (holder == "on another")
    assert held.holder() == (0, None)


def test_of_many_at_the_same_moment_one_builds(tmp_path):
    store, built = Store(str(tmp_path)), []
    with ThreadPoolExecutor(12) as pool:
        artifacts = pool.map(
            lambda n: store.get_or_build(STEP, lambda _: built.append(n) or StepOutput()), range(12)
        )
        assert len({artifact.uri for artifact in artifacts}) == len(built) == 1


def test_a_failed_step_releases_its_lease(any_store):
    store = any_store
    with pytest.raises(ZeroDivisionError):
        store.get_or_build(STEP, lambda _: 1 / 0)
    assert (store.root / "claims").sizes() == {}


def test_a_bucket_that_is_down_is_named_and_is_no_miss(bucket, storage_emulator, monkeypatch):
    monkeypatch.setattr("gcsfs.retry.asyncio.sleep", lambda _, sleep=asyncio.sleep: sleep(0))
    with FaultyProxy(storage_emulator) as proxy:
        monkeypatch.setenv("STORAGE_EMULATOR_HOST", proxy.url)
        Store(bucket).get_or_build(STEP, writing(a="x"))
        proxy.fault = "down"
        for request in (Store(bucket).check_writable, lambda: Store(bucket).find("work", STEP.key)):
            with pytest.raises(InterruptionError, match=f"The bucket {bucket} does not answer"):
                request()
        proxy.fault = None
        assert Folder(Store(bucket).find("work", STEP.key).uri).read("a") == b"x"
