"""`bertsmith store`: list, verify and clean."""

import json
import os
import sys
import time
from dataclasses import replace
from pathlib import Path

import pytest

from bertsmith import cli
from bertsmith.store import gc
from bertsmith.store.checkpoints import Checkpoints
from bertsmith.store.folder import Folder
from bertsmith.store.lease import Lease
from unit.registry.test_registry import register
from unit.store.test_store import STEP, writing

OTHER = replace(STEP, inputs={"rate": 0.2})


@pytest.fixture
def run_store(capsys):
    def run(*arguments, status=0):
        assert cli.run(["store", *arguments, "--json"]) == status
        return json.loads(capsys.readouterr().out or "null")

    return run


def checkpoint(store, key):
    checkpoints = Checkpoints((store.root / f"checkpoints/{key * 32}").uri)
    return checkpoints.save(3, writing(weights="12345"))


def age(folder, days):
    for path in Path(folder).rglob("*"):
        os.utime(path, (time.time() - days * 86400,) * 2)


def test_list_counts_each_part_and_names_who_is_at_work(any_store, run_store):
    any_store.get_or_build(STEP, writing(a="x" * 5000))
    checkpoint(any_store, "a")
    with Lease(any_store.root, "work", OTHER.key).acquire(""):
        usage = run_store("list")
    parts = {part["part"]: part for part in usage["parts"]}
    assert (parts["steps/work"]["count"], parts["checkpoints"]["count"]) == (1, 1)
    assert 5000 < parts["steps/work"]["bytes"] < usage["bytes"]
    assert [busy["key"] for busy in usage["in_progress"]] == [OTHER.key]


def test_verify_finds_a_changed_byte_and_repair_has_it_built_again(any_store, run_store):
    folders = any_store.get_or_build(STEP, writing(weights="12345")).uri, checkpoint(any_store, "a")
    assert run_store("verify")["files"] == 2
    for folder in folders:
        Folder(folder).write("weights", b"12346")
    problems = [x["problem"] for x in run_store("verify", status=1)["problems"]]
    assert problems == ["weights does not match its checksum"] * 2
    assert len(run_store("verify", "--repair")["repaired"]) == 2
    assert not any_store.get_or_build(STEP, writing(weights="12345")).cached
    assert run_store("verify")["ok"]


def test_clean_spares_the_registry_young_checkpoints_work_in_progress_and_others_files(
    store, run_store
):
    register(store, "tickets", "champion")
    unused, used = store.get_or_build(STEP, writing(a="x")), replace(STEP, name="used")
    store.get_or_build(used, writing(a="x"))
    manifest = store.manifest("used", used.key) | {"created": "2020-01-01T00:00:00+00:00"}
    store.root.write_json(f"steps/used/{used.key}.json", manifest)
    store.root.write("steps/work/mine.txt", b"not bertsmith's")
    store.root.write(half := f"steps/work/{OTHER.key}/{'0' * 12}/part", b"half")
    old = checkpoint(store, "a")
    age(store.root.uri, 40)
    young, registry = checkpoint(store, "b"), (store.root / "registry").sizes()
    store.find("used", used.key)

    with Lease(store.root, "work", OTHER.key).acquire(""):
        before = store.root.sizes()
        planned = run_store("clean", "--older-than=30d", "--dry-run")["removed"]
        assert store.root.sizes() == before
        assert run_store("clean", "--older-than=30d")["removed"] == planned
    assert not any(Folder(uri).exists() for uri in (old, unused.uri))
    assert store.root.size(half)
    assert Folder(young).exists()
    assert store.find("used", used.key)
    assert store.root.size("steps/work/mine.txt")
    assert (store.root / "registry").sizes() == registry
    assert [x["path"] for x in run_store("clean")["removed"]] == [f"steps/work/{OTHER.key}"]


def test_clean_keeps_protected_data_at_any_age(store):
    kept = store.get_or_build(replace(STEP, name="data"), writing(a="registered"))
    other = store.get_or_build(replace(OTHER, name="data"), writing(a="unregistered"))
    age(store.root.uri, 40)
    plan = gc.plan_removals(store, lambda: {kept.digest}, older_than=0)
    assert [entry.name for entry, _ in plan] == [f"steps/data/{other.key}"]


def test_clean_without_an_age_takes_only_what_a_kill_left(any_store, run_store):
    kept = any_store.get_or_build(STEP, writing(a="x"))
    any_store.root.write(f"steps/work/{STEP.key}/{'0' * 12}/a", b"half")
    checkpoint(any_store, "a")
    assert [x["why"] for x in run_store("clean")["removed"]] == [
        "an interrupted or replaced attempt"
    ]
    assert any_store.find("work", STEP.key).uri == kept.uri
    assert len(run_store("clean", "--older-than=0s")["removed"]) == 2
    assert not (any_store.root / "steps").sizes()


@pytest.mark.parametrize("part", ["steps", "checkpoints"])
def test_a_newer_format_is_neither_repaired_nor_cleaned(store, run_store, part):
    store.get_or_build(STEP, writing(a="x"))
    checkpoint(store, "a")
    (manifest,) = Path(store.root.uri, part).glob("*/*.json")
    manifest.write_text('{"format_version": 2}')
    age(store.root.uri, 1)
    before = store.root.sizes()
    assert "newer bertsmith" in run_store("verify", "--repair", status=1)["problems"][0]["problem"]
    run_store("clean", "--older-than=0s", status=2)
    assert store.root.sizes() == before


def test_an_absent_store_and_a_bad_age_are_refused(store, run_store):
    run_store("verify", status=2)
    store.check_writable()
    run_store("clean", "--older-than=soon", status=2)


def test_a_lookup_and_models_show_touch_as_many_files_in_a_larger_store(store):
    touched, watching = [], []
    sys.addaudithook(lambda event, args: watching and watching[0](event, args))

    def record(event, args):
        if event in ("open", "os.scandir", "os.listdir") and store.root.uri in str(args[0]):
            touched.append(str(args[0]))

    def files_touched():
        touched.clear()
        watching.append(record)
        assert store.find("work", STEP.key)
        assert cli.run(["models", "show", "tickets"]) == 0
        watching.clear()
        return list(touched)

    register(store, "tickets", "champion")
    store.get_or_build(STEP, writing(a="x"))
    few = files_touched()
    for n in range(20):
        store.get_or_build(replace(STEP, inputs={"n": n}), writing(a="x"))
    assert files_touched() == few
    assert any(STEP.key in path for path in few)
    assert all(STEP.key in path or "/registry/" in path for path in few)
