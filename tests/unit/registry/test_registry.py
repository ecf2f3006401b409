"""The history under several writers, and readers of an `output` that is being replaced."""

import json
import os
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from bertsmith import BertsmithError, InputError
from bertsmith.registry import Ledger, Version, model_names, resolve_model
from bertsmith.registry.changes import promote, rollback, sync_output
from bertsmith.store import Step, StepOutput, Store
from bertsmith.store.folder import Folder
from bertsmith.store.output import output_files, read_lock, write_output
from servers import FakeWebServer


def register(store, name, content, champion=True, output=None, unfit=None):
    def build(folder):
        for file in ("config.json", "weights"):
            (folder / file).write_text(content)
        return StepOutput()

    artifact, path = (
        store.get_or_build(Step("work", 1, {"a": content}, ""), build),
        f"files/{content}",
    )
    write_output(store.root / path, {file: artifact.file_ref(file) for file in artifact.files})
    empty = {key: {} for key in ("recipe", "data", "base_model", "libraries", "scores", "exports")}
    fields = {"objective": "qa", "metric": "f1", "checkpoint": artifact.files, "unfit": unfit}
    while True:
        ledger = Ledger(store, name)
        number = len(ledger.state.entries) + 1
        state = ledger.state.promote(number, True) if champion else ledger.state.model_copy()
        state.entries, state.output = [*state.entries, ledger.length + 1], output
        version = Version(number=number, folder=path, **empty, **fields)
        entry = ledger.next_entry("promoted" if champion else "kept", number, content, state)
        entry.added = version
        if ledger.append(entry):
            return sync_output(store, name)


def weights_of(model, store):
    return Folder(resolve_model(model, store).location).read("weights").decode()


@pytest.mark.parametrize("links", [True, False])
def test_a_file_is_created_once(tmp_path, monkeypatch, links):
    def refuse(*_):
        raise PermissionError

    if not links:
        monkeypatch.setattr(os, "link", refuse)
    folder = Folder(str(tmp_path))
    assert [folder.create("a", content) for content in (b"1", b"1", b"2")] == [True, False, False]
    assert (folder.read("a"), list(folder.sizes())) == (b"1", ["a"])


def test_writers_at_once_lose_nothing_and_output_ends_with_the_champion(store, tmp_path):
    output, contents = str(tmp_path / "out"), [f"model-{number}" for number in range(24)]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda content: register(store, "m", content, output=output), contents))
    assert sorted(weights_of(f"models:/m/{n + 1}", store) for n in range(24)) == sorted(contents)
    assert len(Ledger(store, "m").state.earlier) == 23
    assert weights_of(output, store) == weights_of("models:/m", store)


def test_a_bucket_is_asked_to_create_only_and_its_refusal_is_heard(monkeypatch):
    """The emulator ignores preconditions, so this server answers as Google's documents say."""
    with FakeWebServer() as web:

        def refuse(request):
            request.rfile.read(int(request.headers["Content-Length"]))
            web.queries.append(request.path)
            request.send_error(412)

        monkeypatch.setattr(web.RequestHandlerClass, "do_POST", refuse, raising=False)
        monkeypatch.setenv("STORAGE_EMULATOR_HOST", web.url)
        web.files["/download/storage/v1/b/bucket/o/a"] = b"theirs"
        assert not Folder("gs://bucket").create("a", b"ours")
        assert "ifGenerationMatch=0" in web.queries[0]
        assert Folder("gs://bucket").create("a", b"theirs")  # its own, sent twice


@pytest.mark.parametrize("remote", [False, True])
def test_promote_and_rollback_move_the_name_and_the_output(store, tmp_path, request, remote):
    root = request.getfixturevalue("bucket") if remote else tmp_path
    store, output, name = Store(f"{root}/store"), f"{root}/out", "../Tickets ü/2"
    for content, champion in [("one", True), ("two", True), ("three", False)]:
        register(store, name, content, champion, output)
    register(store, name, "four", False, output, "Its onnx export was rejected")

    def served():
        assert weights_of(output, store) == weights_of(f"models:/{name}", store)
        return weights_of(output, store)

    assert (model_names(store), served()) == ([name], "two")
    promote(store, name, 3, "it reads better")
    assert served() == "three"
    promote(store, name, 2, None)
    for expected in ("three", "one"):  # never back to the one that was rolled back
        rollback(store, name, None)
        assert served() == expected
    with pytest.raises(InputError, match="no earlier champion"):
        rollback(store, name, None)
    with pytest.raises(InputError, match="onnx export was rejected"):
        promote(store, name, 4, None)
    assert Ledger(store, name).entry(5).reason == "it reads better"


def test_what_was_added_to_the_output_stays_until_the_next_champion(store, tmp_path):
    output = Folder(str(tmp_path / "out"))
    register(store, "m", "one", output=output.uri)
    files = output_files(output)
    write_output(output, {"exports/int8": files["weights"]}, kept=files)
    register(store, "m", "two", champion=False, output=output.uri)
    assert output.read("exports/int8") == b"one"
    output.remove("weights")
    sync_output(store, "m")
    assert output.read("weights") == b"one"


@pytest.mark.parametrize("remote", [False, True])
def test_overwritten_weights_in_the_output_are_restored(store, tmp_path, request, remote):
    output = Folder(f"{request.getfixturevalue('bucket') if remote else tmp_path}/out")
    register(store, "m", "one", output=output.uri)
    output.write("weights", b"onf")
    sync_output(store, "m")
    assert output.read("weights") == b"one"


def test_a_reader_never_sees_two_models_in_one_output(store, tmp_path):
    output, done, seen = tmp_path / "out", threading.Event(), set()
    register(store, "m", "first", output=str(output))

    def read():
        while not done.wait(0.001):
            with read_lock(str(output / "exports/onnx")):
                config = (output / "config.json").read_text()
                done.wait(0.01)
                seen.add((config, (output / "weights").read_text()))

    with ThreadPoolExecutor(1) as pool:
        reader = pool.submit(read)
        for number in range(20):
            register(store, "m", f"model-{number}", output=str(output))
        done.set()
        reader.result()
    assert len(seen) > 1
    assert all(config == weights for config, weights in seen)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ("models:/tikets", "Did you mean 'tickets'. It has 'tickets', 'young'"),
        ("models:/", "It has 'tickets'"),
        ("models:/tickets/3", "versions 1 to 2"),
        ("models:/tickets/0", "versions 1 to 2"),
        ("models:/tickets/latest", "no version latest"),
        ("models:/young", "no champion yet"),
    ],
)
def test_an_unknown_model_or_version_lists_the_known(store, model, message):
    for name, champion in [("tickets", True), ("tickets", False), ("young", False)]:
        register(store, name, name, champion)
    with pytest.raises(InputError, match=message):
        resolve_model(model, store)


def test_a_name_is_pinned_to_the_champion_and_other_models_pass_through(store):
    register(store, "m", "one")
    register(store, "m", "two", champion=False)
    names = [resolve_model(model, store).name for model in ("models:/m", "models:/m/2")]
    assert names == ["models:/m/1", "models:/m/2"]
    assert resolve_model("a/bert", store) == ("a/bert", "a/bert", None, None)


def test_a_damaged_or_newer_record_is_never_passed_over(store):
    for content in ("one", "two"):
        register(store, "m", content)
    store.root.write("registry/history/m/2.json", b"{")
    with pytest.raises(BertsmithError, match="damaged"):
        resolve_model("models:/m", store)
    store.root.write("registry/history/m/2.json", json.dumps({"format_version": 2}).encode())
    with pytest.raises(InputError, match="newer bertsmith"):
        resolve_model("models:/m", store)
