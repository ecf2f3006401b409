"""`bertsmith store`: list, verify and clean."""

import json
import os
import sys
import time
from dataclasses import replace
from pathlib import Path

import pytest

from bertsmith import cli
from bertsmith.store.checkpoints import Checkpoints
from bertsmith.store.folder import Folder
from bertsmith.store.lease import Claim
from unit.registry.test_registry import register
from unit.store.test_store import STEP, writing

OTHER = replace(STEP, inputs={"rate": 0.2})


@pytest.fixture
def ask(capsys):
    def run(*arguments, status=0):
        assert cli.run(["store", *arguments, "--json"]) == status
        return json.loads(capsys.readouterr().out or "null")

    return run


def checkpoint(store, key):
    place = Checkpoints((store.root / f"checkpoints/{key * 32}").uri)
    return place.save(3, writing(weights="12345"))


def age(folder, days):
    for path in Path(folder).rglob("*"):
        os.utime(path, (time.time() - days * 86400,) * 2)


def test_list_counts_each_part_and_names_who_is_at_work(anywhere, ask):
    anywhere.cached(STEP, writing(a="x" * 5000))
    checkpoint(anywhere, "a")
    with Claim(anywhere.root, "work", OTHER.key).take(""):
        found = ask("list")
    parts = {part["part"]: part for part in found["parts"]}
    assert (parts["steps/work"]["count"], parts["checkpoints"]["count"]) == (1, 1)
    assert 5000 < parts["steps/work"]["bytes"] < found["bytes"]
    assert [busy["key"] for busy in found["in_progress"]] == [OTHER.key]


def test_verify_finds_a_changed_byte_and_repair_has_it_built_again(anywhere, ask):
    folders = anywhere.cached(STEP, writing(weights="12345")).uri, checkpoint(anywhere, "a")
    assert ask("verify")["files"] == 2
    for folder in folders:
        Folder(folder).write("weights", b"12346")
    problems = [x["problem"] for x in ask("verify", status=1)["problems"]]
    assert problems == ["weights does not match its checksum"] * 2
    assert len(ask("verify", "--repair")["repaired"]) == 2
    assert not anywhere.cached(STEP, writing(weights="12345")).cached
    assert ask("verify")["ok"]


def test_clean_spares_the_registry_young_checkpoints_work_in_progress_and_others_files(store, ask):
    register(store, "tickets", "champion")
    unused, used = store.cached(STEP, writing(a="x")), replace(STEP, name="used")
    store.cached(used, writing(a="x"))
    manifest = store.manifest("used", used.key) | {"created": "2020-01-01T00:00:00+00:00"}
    store.root.write_json(f"steps/used/{used.key}.json", manifest)
    store.root.write("steps/work/mine.txt", b"not bertsmith's")
    store.root.write(half := f"steps/work/{OTHER.key}/{'0' * 12}/part", b"half")
    old = checkpoint(store, "a")
    age(store.root.uri, 40)
    young, registry = checkpoint(store, "b"), (store.root / "registry").sizes()
    store.find("used", used.key)

    with Claim(store.root, "work", OTHER.key).take(""):
        before = store.root.sizes()
        planned = ask("clean", "--older-than=30d", "--dry-run")["removed"]
        assert store.root.sizes() == before
        assert ask("clean", "--older-than=30d")["removed"] == planned
    assert not any(Folder(uri).exists() for uri in (old, unused.uri))
    assert store.root.size(half)
    assert Folder(young).exists()
    assert store.find("used", used.key)
    assert store.root.size("steps/work/mine.txt")
    assert (store.root / "registry").sizes() == registry
    assert [x["path"] for x in ask("clean")["removed"]] == [f"steps/work/{OTHER.key}"]


def test_clean_without_an_age_takes_only_what_a_kill_left(anywhere, ask):
    kept = anywhere.cached(STEP, writing(a="x"))
    anywhere.root.write(f"steps/work/{STEP.key}/{'0' * 12}/a", b"half")
    checkpoint(anywhere, "a")
    assert [x["why"] for x in ask("clean")["removed"]] == [
        "an attempt that was cut short or replaced"
    ]
    assert anywhere.find("work", STEP.key).uri == kept.uri
    assert len(ask("clean", "--older-than=0s")["removed"]) == 2
    assert not (anywhere.root / "steps").sizes()


@pytest.mark.parametrize("part", ["steps", "checkpoints"])
def test_a_newer_format_is_neither_repaired_nor_cleaned(store, ask, part):
    store.cached(STEP, writing(a="x"))
    checkpoint(store, "a")
    (manifest,) = Path(store.root.uri, part).glob("*/*.json")
    manifest.write_text('{"format_version": 2}')
    age(store.root.uri, 1)
    before = store.root.sizes()
    assert "newer bertsmith" in ask("verify", "--repair", status=1)["problems"][0]["problem"]
    ask("clean", "--older-than=0s", status=2)
    assert store.root.sizes() == before


def test_an_absent_store_and_a_bad_age_are_refused(store, ask):
    ask("verify", status=2)
    store.check_writable()
    ask("clean", "--older-than=soon", status=2)


def test_a_look_up_and_models_show_touch_as_many_files_in_a_larger_store(store):
    touched, watching = [], []
    sys.addaudithook(lambda event, about: watching and watching[0](event, about))

    def note(event, about):
        if event in ("open", "os.scandir", "os.listdir") and store.root.uri in str(about[0]):
            touched.append(str(about[0]))

    def look():
        touched.clear()
        watching.append(note)
        assert store.find("work", STEP.key)
        assert cli.run(["models", "show", "tickets"]) == 0
        watching.clear()
        return list(touched)

    register(store, "tickets", "champion")
    store.cached(STEP, writing(a="x"))
    few = look()
    for n in range(20):
        store.cached(replace(STEP, inputs={"n": n}), writing(a="x"))
    assert look() == few
    assert any(STEP.key in path for path in few)
    assert all(STEP.key in path or "/registry/" in path for path in few)
