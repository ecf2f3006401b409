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
from bertsmith.store import Built, Store, lease
from bertsmith.store.folder import Folder
from faults import Link
from servers import wait_for
from unit.store.test_store import STEP, writing


@pytest.fixture
def said(caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("bertsmith"), "propagate", True)
    monkeypatch.setattr(lease, "RENEW_SECONDS", 0.1)
    caplog.set_level(logging.INFO, "bertsmith")
    return caplog


def test_the_second_run_waits_says_for_whom_and_gets_the_firsts_result(anywhere, said, monkeypatch):
    store = anywhere
    monkeypatch.setattr(lease, "EXPIRY_SECONDS", 2)
    began = threading.Event()

    def slow(folder):
        began.set()
        wait_for(lambda: "the work: waiting for" in said.text)
        time.sleep(2.5)  # a claim that is renewed outlasts its expiry
        return writing(a="first")(folder)

    with ThreadPoolExecutor() as pool:
        first = pool.submit(store.cached, STEP, slow)
        began.wait()
        second = store.cached(STEP, lambda _: pytest.fail("built twice"))
    assert (first.result().uri, first.result().cached) == (second.uri, False)
    assert second.cached
    assert f"{lease.user()}'s run on" in said.text
    assert (store.root / "claims").sizes() == {}


@pytest.mark.parametrize("holder", ["on this machine", "on another", "unreadable"])
def test_a_dead_holders_claim_is_taken_over(anywhere, said, monkeypatch, holder):
    store = anywhere
    take = f"Claim(Folder({store.root.uri!r}), 'work', {STEP.key!r}).take('')"
    subprocess.run([sys.executable, "-c", f"from bertsmith.store.lease import *; {take}"])
    claim = lease.Claim(store.root, "work", STEP.key)
    assert claim.holder()[0] == 1
    if holder == "on another":
        monkeypatch.setattr(lease, "_process_table", lambda: "another")
        monkeypatch.setattr(lease, "EXPIRY_SECONDS", 0.5)
    if holder == "unreadable":
        claim.folder.write("1.json", b"{")
    assert not store.cached(STEP, writing(a="x")).cached
    assert ("has died, so this one takes over" in said.text) == (holder == "on another")
    assert claim.holder() == (0, None)


def test_of_many_at_the_same_moment_one_builds(tmp_path):
    store, built = Store(str(tmp_path)), []
    with ThreadPoolExecutor(12) as pool:
        made = pool.map(
            lambda n: store.cached(STEP, lambda _: built.append(n) or Built()), range(12)
        )
        assert len({artifact.uri for artifact in made}) == len(built) == 1


def test_a_failed_step_frees_its_claim(anywhere):
    store = anywhere
    with pytest.raises(ZeroDivisionError):
        store.cached(STEP, lambda _: 1 / 0)
    assert (store.root / "claims").sizes() == {}


def test_a_bucket_that_is_down_is_named_and_is_no_miss(bucket, storage_emulator, monkeypatch):
    monkeypatch.setattr("gcsfs.retry.asyncio.sleep", lambda _, sleep=asyncio.sleep: sleep(0))
    with Link(storage_emulator) as link:
        monkeypatch.setenv("STORAGE_EMULATOR_HOST", link.url)
        Store(bucket).cached(STEP, writing(a="x"))
        link.fault = "down"
        for ask in (Store(bucket).check_writable, lambda: Store(bucket).find("work", STEP.key)):
            with pytest.raises(InterruptionError, match=f"The bucket {bucket} does not answer"):
                ask()
        link.fault = None
        assert Folder(Store(bucket).find("work", STEP.key).uri).read("a") == b"x"
