import hashlib
import itertools
import logging
from pathlib import Path
from types import SimpleNamespace

import pytest

from bertsmith import BertsmithError, InputError
from bertsmith.store import Artifact, Step, StepOutput, Store
from bertsmith.store.cache import describe_changes
from bertsmith.store.folder import Folder
from bertsmith.store.output import check_complete, read_output_manifest, write_output

STEP = Step("work", 1, {"rate": 0.1}, "the work")


@pytest.fixture(params=["folder", "bucket"])
def location(request, tmp_path):
    return str(tmp_path) if request.param == "folder" else request.getfixturevalue("bucket")


@pytest.fixture
def store(location):
    return Store(f"{location}/store")


def writing(**files):
    def build(folder):
        for name, text in files.items():
            (folder / name).write_text(text)
        return StepOutput({"pair": (1, 2)}, ["take care"])

    return build


def put(folder, name, text, tmp_path):
    (tmp_path / "scratch").write_text(text)
    folder.put(tmp_path / "scratch", name)


def test_a_hit_gives_what_the_miss_gave(store):
    first = store.get_or_build(STEP, writing(a="one"))
    second = store.get_or_build(STEP, writing(a="other"))
    assert (first.cached, second.cached) == (False, True)
    assert second.model_copy(update={"cached": False}) == first
    assert (store.local_path(second) / "a").read_text() == "one"


def test_a_miss_says_which_input_changed(store, caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("bertsmith"), "propagate", True)
    store.get_or_build(STEP, writing(a="one"))
    with caplog.at_level(logging.INFO, "bertsmith"):
        assert not store.get_or_build(
            Step("work", 1, {"rate": 0.2}, "the work"), writing(a="2")
        ).cached
    assert "rate changed from 0.1 to 0.2" in caplog.text


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ({"keep": "head"}, {"keep": "tail"}, "tokenize.keep changed from head to tail"),
        ({"train.dropout": None}, {"train.dropout": 0}, "train.dropout changed from unset to 0"),
        ({"the base model": "a"}, {"the base model": "b"}, "the base model changed"),
        (
            {"cutting validation from train": True},
            {"cutting validation from train": False},
            "the source of the validation split changed",
        ),
    ],
)
def test_a_miss_is_explained_in_the_users_terms(old, new, expected):
    assert describe_changes(old, new) == expected


def test_metadata_keeps_its_stored_name(store):
    artifact = store.get_or_build(STEP, writing(a="one"))
    stored = artifact.model_dump(mode="json")
    assert stored["facts"] == store.manifest("work", STEP.key)["facts"] == {"pair": [1, 2]}
    assert Artifact(**stored).metadata_as(dict) == {"pair": [1, 2]}


def test_a_bad_store_address_names_the_variable_that_it_came_from(monkeypatch):
    monkeypatch.setenv("BERTSMITH_STORE", "az://bucket/store")
    with pytest.raises(InputError, match=r"^BERTSMITH_STORE: az://bucket/store is neither"):
        Store()
    with pytest.raises(InputError, match=r"^az://other is neither"):
        Store("az://other")


def test_a_new_version_of_a_step_misses(store):
    store.get_or_build(STEP, writing(a="one"))
    assert not store.get_or_build(Step("work", 2, STEP.inputs, ""), writing(a="one")).cached


@pytest.mark.parametrize("damage", ["deleted", "truncated", "manifest truncated"])
def test_damaged_files_are_rebuilt(store, damage, tmp_path):
    folder = Folder(store.get_or_build(STEP, writing(a="one", b="two")).uri)
    if damage == "deleted":
        folder.remove("b")
    elif damage == "truncated":
        put(folder, "b", "t", tmp_path)
    else:
        put(store.root, f"steps/work/{STEP.key}.json", '{"format_ver', tmp_path)
    again = store.get_or_build(STEP, writing(a="one", b="two"))
    assert not again.cached
    assert (store.local_path(again) / "b").read_text() == "two"


def test_an_interrupted_step_leaves_nothing(store):
    def interrupted(folder):
        (folder / "a").write_text("half")
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        store.get_or_build(STEP, interrupted)
    assert store.root.sizes() == {}


def test_a_newer_format_is_refused_not_overwritten(store):
    name = f"steps/work/{STEP.key}.json"
    store.root.write_json(name, {"format_version": 99})
    with pytest.raises(InputError, match="newer bertsmith"):
        store.get_or_build(STEP, writing(a="one"))
    assert store.root.read_json(name, 99) == {"format_version": 99}


def test_a_moved_store_still_hits(tmp_path):
    Store(str(tmp_path / "old")).get_or_build(STEP, writing(a="one"))
    (tmp_path / "old").rename(tmp_path / "new [1]")
    hit = Store(str(tmp_path / "new [1]")).get_or_build(STEP, writing(a="other"))
    assert Path(hit.uri, "a").read_text() == "one"


def test_another_machine_fetches_from_the_bucket(bucket, tmp_path, monkeypatch):
    artifact = Store(bucket).get_or_build(STEP, writing(a="only here"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    path = Store(bucket).local_path(artifact) / "a"
    assert path.is_relative_to(tmp_path)
    assert path.read_text() == "only here"


def test_a_damaged_mirror_is_fetched_again(bucket, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    store = Store(bucket)
    artifact = store.get_or_build(STEP, writing(a="one"))
    Folder(str(store.local_path(artifact))).write("a", b"onf")
    assert (store.local_path(artifact) / "a").read_text() == "one"


def test_a_file_that_is_built_or_fetched_is_hashed_once(bucket, tmp_path, monkeypatch):
    hashed, digest = [], hashlib.file_digest
    monkeypatch.setattr(hashlib, "file_digest", lambda *a: hashed.append(a) or digest(*a))
    store = Store(bucket)
    for machine in ("builds", "fetches"):
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / machine))
        hashed.clear()
        artifact = store.get_or_build(STEP, writing(a="one"))
        assert (store.local_path(artifact) / "a").read_text() == "one"
        assert artifact.file_ref("a").verified_path().is_relative_to(tmp_path / machine)
        assert len(hashed) == 1


def test_a_missing_bucket_is_refused(bucket):
    with pytest.raises(InputError, match="Cannot write to the store"):
        Store(f"{bucket}-absent/store").check_writable()


def test_output_replaces_its_own_files_and_no_others(store, location, tmp_path):
    output = Folder(f"{location}/output")
    put(output, "notes", "mine", tmp_path)
    old = store.get_or_build(STEP, writing(a="one", b="two"))
    write_output(output, {"a": old.file_ref("a"), "deep/b": old.file_ref("b")})
    new = store.get_or_build(Step("work", 2, {}, ""), writing(a="three"))
    write_output(output, {"a": new.file_ref("a")})
    assert output.sizes().keys() == {"a", "notes", "bertsmith-output.json"}
    assert output.size("a") == len("three")
    with pytest.raises(InputError, match="'notes', which bertsmith did not write"):
        write_output(output, {"notes": new.file_ref("a")})
    assert output.size("notes") == len("mine")


def test_a_users_own_readme_stays(store, location, tmp_path):
    output = Folder(f"{location}/output")
    put(output, "README.md", "mine", tmp_path)
    card = store.get_or_build(STEP, writing(a="the card")).file_ref("a")
    write_output(output, {"a": card, "README.md": card})
    assert (output.read("README.md"), output.read("a")) == (b"mine", b"the card")


def test_edits_to_the_model_card_are_kept_beside_the_new_one(store, location):
    output, card = (
        Folder(f"{location}/output"),
        store.get_or_build(STEP, writing(a="the card")).file_ref("a"),
    )
    write_output(output, {"README.md": card, "config.json": card})
    output.write("README.md", b"the card, and my notes")
    new = store.get_or_build(Step("work", 2, {}, ""), writing(a="the new card")).file_ref("a")
    write_output(output, {"README.md": new, "config.json": new})
    (copy,) = (name for name in output.sizes() if ".edited-" in name)
    assert output.read(copy) == b"the card, and my notes"
    assert output.read("README.md") == b"the new card"


@pytest.mark.parametrize("hardlink", [False, True])
def test_a_stored_file_with_a_changed_byte_is_not_delivered(tmp_path, hardlink):
    store = Store(str(tmp_path / "store"))
    output, artifact = Folder(str(tmp_path / "output")), store.get_or_build(STEP, writing(a="one"))
    Folder(artifact.uri).write("a", b"onf")
    with pytest.raises(BertsmithError, match="verify --repair"):
        write_output(output, {"a": artifact.file_ref("a")}, hardlink=hardlink)
    assert output.sizes() == {}


def test_an_output_file_that_was_overwritten_at_the_same_size_is_restored(store, location):
    output, source = (
        Folder(f"{location}/output"),
        store.get_or_build(STEP, writing(a="one")).file_ref("a"),
    )
    write_output(output, {"a": source, "b": source})
    untouched = output.stat("b")
    output.write("a", b"onf")
    write_output(output, {"a": source, "b": source})
    assert (output.read("a"), output.stat("b")) == (b"one", untouched)


def test_a_missing_source_leaves_the_old_output(store, location):
    output, artifact = Folder(f"{location}/output"), store.get_or_build(STEP, writing(a="one"))
    broken = artifact.model_copy(update={"files": {"gone": artifact.files["a"]}})
    write_output(
        output, {"a": store.get_or_build(Step("work", 2, {}, ""), writing(a="old")).file_ref("a")}
    )
    with pytest.raises(FileNotFoundError):
        write_output(output, {"a": artifact.file_ref("a"), "b": broken.file_ref("gone")})
    assert read_output_manifest(output).complete
    assert (output.read("a"), len(output.sizes())) == (b"old", 2)


def test_a_copy_that_fails_leaves_the_old_output_or_one_that_is_refused(
    store, location, monkeypatch, caplog
):
    caplog.set_level(logging.INFO)
    monkeypatch.setattr("bertsmith.store.output._BUCKET_WAIT_SECONDS", 2)
    output, artifact = Folder(f"{location}/output"), store.get_or_build(STEP, writing(a="one"))
    write_output(
        output, {"a": store.get_or_build(Step("work", 2, {}, ""), writing(a="old")).file_ref("a")}
    )

    def put_all_but_b(folder, source, name, link_from=None, real=Folder.put):
        if name == "b":
            raise ConnectionError
        real(folder, source, name, link_from)

    monkeypatch.setattr(Folder, "put", put_all_but_b)
    with pytest.raises(ConnectionError):
        write_output(output, {"a": artifact.file_ref("a"), "b": artifact.file_ref("a")})
    if output.remote:
        now = itertools.count(read_output_manifest(output).since + 0.5)
        clock = SimpleNamespace(time=lambda: next(now), sleep=lambda _: None)
        monkeypatch.setattr("bertsmith.store.output.time", clock)
        with pytest.raises(InputError, match="partly written"):
            check_complete(output)
        assert caplog.text.count("is being written") == 1
    else:
        check_complete(output)
        assert (output.read("a"), len(output.sizes())) == (b"old", 2)
    write_output(output, {"a": artifact.file_ref("a")})
    check_complete(output)


def test_a_bucket_is_reached_by_its_json_api_alone(bucket):
    from gcsfs.core import GCSFileSystem

    from bertsmith.store.bucket import bucket_filesystem

    assert type(bucket_filesystem()) is GCSFileSystem
