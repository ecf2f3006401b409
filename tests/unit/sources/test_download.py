import json
import os
import shutil
import sys

import httpx
import pytest

from bertsmith import BertsmithError, InputError
from bertsmith.cli.recipes import TINY_BERT
from bertsmith.models.download import download_model
from bertsmith.models.tokenizer import load_tokenizer
from bertsmith.recipe import Data
from bertsmith.sources import source_for
from bertsmith.sources.download import download_data
from bertsmith.sources.retry import with_retries
from bertsmith.store.folder import Folder

ROWS = b"text,label\nhello there,a\ngood night,b\n"


def fetch(store, source, split="train", **options):
    files = download_data(store, str(source), split, Data(train="-", **options))
    return files.artifacts[0], [path.read_bytes() for path in files.open(store).values()]


def test_an_edit_of_the_same_size_and_time_misses_and_a_move_hits(store, tmp_path):
    path = tmp_path / "a.csv"
    path.write_bytes(ROWS)
    fetch(store, path)
    assert fetch(store, path.rename(tmp_path / "b [1].txt"))[0].cached
    path = tmp_path / "b [1].txt"
    before = path.stat()
    path.write_bytes(ROWS.replace(b"good", b"cold"))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    artifact, [content] = fetch(store, path)
    assert not artifact.cached
    assert b"cold" in content


def test_a_glob_takes_files_in_order(store, tmp_path):
    folder = tmp_path / "week [2]"
    folder.mkdir()
    for name in ("b.csv", "a.csv", "c.txt"):
        (folder / name).write_text(name)
    assert fetch(store, folder / "*.csv")[1] == [b"a.csv", b"b.csv"]


@pytest.mark.parametrize(
    "faults", [[503, 429], [None, 500], [None, "truncated"], [None, "unframed", None]]
)
def test_transient_errors_are_retried_and_a_partial_file_is_never_kept(store, web, faults):
    web.files["/a.csv"], web.faults = ROWS, list(faults)
    assert fetch(store, f"{web.url}/a.csv")[1] == [ROWS]
    assert not web.faults


def test_a_download_that_is_always_truncated_fails_and_stores_nothing(store, web):
    web.files["/a.csv"], web.faults = ROWS, ["truncated"] * 20
    with pytest.raises(BertsmithError, match="Cannot reach"):
        fetch(store, f"{web.url}/a.csv")
    assert store.root.sizes() == {}


def test_a_404_is_not_retried_and_secrets_are_not_shown(store, web):
    address = web.url.replace("//", "//me:secret@") + "/a.csv?signature=secret"
    with pytest.raises(InputError, match="404") as raised:
        fetch(store, address)
    assert web.requests == ["/a.csv"]
    assert "secret" not in str(raised.value)


@pytest.mark.parametrize("sends_etag", [True, False])
def test_remote_data_is_checked_for_changes(store, web, sends_etag):
    web.files["/a.csv"], web.sends_etag = ROWS, sends_etag
    fetch(store, f"{web.url}/a.csv")
    web.requests.clear()
    assert fetch(store, f"{web.url}/a.csv")[0].cached
    assert len(web.requests) == (1 if sends_etag else 2)
    web.files["/a.csv"] = ROWS.upper()
    assert fetch(store, f"{web.url}/a.csv")[1] == [ROWS.upper()]


def test_unreachable_data_is_not_taken_for_fresh_unless_allowed(store, web):
    web.files["/a.csv"] = ROWS
    fetch(store, f"{web.url}/a.csv")
    web.stop()
    with pytest.raises(BertsmithError, match=r"data\.allow_stale"):
        fetch(store, f"{web.url}/a.csv")
    artifact, contents = fetch(store, f"{web.url}/a.csv", allow_stale=True)
    assert contents == [ROWS]
    assert "may be out of date" in artifact.warnings[0]


def test_data_in_a_bucket(store, bucket, tmp_path):
    def upload(name, content):
        (tmp_path / "file").write_bytes(content)
        Folder(bucket).put(tmp_path / "file", name)

    upload("data/a.csv", ROWS)
    upload("data/b.csv", b"more")
    assert fetch(store, f"{bucket}/data/*.csv")[1] == [ROWS, b"more"]
    assert fetch(store, f"{bucket}/data/*.csv")[0].cached
    upload("data/b.csv", b"less")
    assert fetch(store, f"{bucket}/data/b.csv")[1] == [b"less"]
    assert fetch(store, f"{bucket}/data/*.csv")[1] == [ROWS, b"less"]
    with pytest.raises(InputError, match="does not exist"):
        fetch(store, f"{bucket}/data/c.csv")


def test_a_hub_data_set_gives_each_split_its_own_files(store, hub):
    shards = ["data/train-00000-of-00002.parquet", "data/train-00001-of-00002.parquet"]
    names = ["README.md", "data/test-00000-of-00001.parquet", *shards]
    hub.publish("dataset", "shop/tickets", {name: name.encode() for name in names})
    source = "hf://datasets/shop/tickets"
    assert fetch(store, source)[1] == [name.encode() for name in shards]
    assert fetch(store, source, "test")[1] == [names[1].encode()]
    assert fetch(store, source)[0].cached
    with pytest.raises(InputError, match="no validation files"):
        fetch(store, source, "validation")


def test_an_unchanged_hub_data_set_is_listed_without_importing_datasets(store, hub, monkeypatch):
    hub.publish("dataset", "a/b", {"train.csv": b"first"})
    fetch(store, "hf://datasets/a/b")
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "datasets", None)
        assert fetch(store, "hf://datasets/a/b")[0].cached
    hub.publish("dataset", "a/b", {"data/train.csv": b"moved"})
    assert fetch(store, "hf://datasets/a/b")[1] == [b"moved"]


def test_a_hub_data_set_with_subsets_asks_which(store, hub):
    hub.publish("dataset", "a/glue", {"sst2/train.csv": b"sst2", "mrpc/train.csv": b"mrpc"})
    with pytest.raises(InputError, match="several sets of train files"):
        fetch(store, "hf://datasets/a/glue")
    assert fetch(store, "hf://datasets/a/glue/sst2")[1] == [b"sst2"]


@pytest.mark.parametrize(
    ("names", "split", "expected"),
    [
        (["README.md", "dataset_infos.json", "tickets.csv"], "train", ["tickets.csv"]),
        (["Train.csv", "Test.csv", "train.py"], "train", ["Train.csv"]),
        (["train.jsonl.gz", "dev.jsonl.gz"], "validation", ["dev.jsonl.gz"]),
        (
            ["train/00.csv", "train/01.csv", "test/00.csv"],
            "train",
            ["train/00.csv", "train/01.csv"],
        ),
        (["data/valid-00000-of-00001.csv"], "validation", ["data/valid-00000-of-00001.csv"]),
    ],
)
def test_a_hub_split_is_found_by_its_file_names(hub, names, split, expected):
    hub.publish("dataset", "a/b", dict.fromkeys(names, b""))
    assert [file.name for file in source_for("hf://datasets/a/b").list_files(split)] == expected


def test_a_hub_cards_configs_name_the_files(store, hub):
    splits = [{"split": "train", "path": ["x/a.csv", "x/b*"]}, {"split": "dev", "path": "x/c.csv"}]
    configs = [
        {"config_name": "main", "default": True, "data_files": splits},
        {"config_name": "raw", "data_files": "y/*.csv"},
    ]
    files = {name: name.encode() for name in ("x/a.csv", "x/b.csv", "x/c.csv", "y/test.csv")}
    hub.publish("dataset", "a/b", files, {"configs": configs})
    assert fetch(store, "hf://datasets/a/b")[1] == [b"x/a.csv", b"x/b.csv"]
    assert fetch(store, "hf://datasets/a/b", "validation")[1] == [b"x/c.csv"]
    assert fetch(store, "hf://datasets/a/b/raw")[1] == [b"y/test.csv"]


@pytest.mark.parametrize("pattern", ["{url}/a.csv", "zip://a.csv::{url}/a.csv", "{folder}/a.csv"])
def test_a_hub_card_cannot_point_outside_its_repository(store, hub, tmp_path, pattern):
    (tmp_path / "a.csv").write_bytes(ROWS)
    hub.files["/a.csv"] = ROWS
    config = {"config_name": "default", "data_files": pattern.format(url=hub.url, folder=tmp_path)}
    hub.publish("dataset", "a/b", {"b.csv": ROWS}, {"configs": [config]})
    with pytest.raises(InputError, match="file or glob"):
        fetch(store, "hf://datasets/a/b")
    assert hub.requests == ["/api/datasets/a/b"]


@pytest.mark.parametrize("card", [None, {"configs": "x"}, {"configs": [{}]}, {"configs": [1]}])
def test_a_hub_data_set_with_no_tables_or_a_malformed_card_is_refused(store, hub, card):
    hub.publish("dataset", "a/b", {"README.md": b""}, card)
    with pytest.raises(InputError, match="file or glob"):
        fetch(store, "hf://datasets/a/b")


def test_a_hub_model_is_fetched_once_and_works_with_the_network_down(store, hub, small_model):
    hub.publish(
        "model", "a/bert", {path.name: path.read_bytes() for path in small_model().iterdir()}
    )
    first = download_model(store, "a/bert")
    hub.requests.clear()
    assert download_model(store, "a/bert").cached
    assert hub.requests == ["/api/models/a/bert"]
    with pytest.raises(InputError, match="404"):
        download_model(store, "a/other")

    hub.stop()
    offline = download_model(store, "a/bert")
    assert offline.digest == first.digest
    assert "Cannot reach the model a/bert" in offline.warnings[0]
    with pytest.raises(BertsmithError, match="Cannot reach"):
        download_model(store, "a/other")


def test_a_models_revision_moves_only_with_its_files(store, hub, small_model):
    files = {path.name: path.read_bytes() for path in small_model().iterdir()}
    hub.publish("model", "a/bert", files)
    first = {"revision": hub.commit}
    assert download_model(store, "a/bert").metadata == first

    hub.publish("model", "a/bert", files | {"README.md": b"A new card"})
    assert download_model(store, "a/bert").metadata == first
    hub.requests.clear()
    assert download_model(store, "a/bert").metadata == first
    assert hub.requests == ["/api/models/a/bert"]

    hub.publish("model", "a/bert", files | {"config.json": files["config.json"] + b" "})
    assert download_model(store, "a/bert").metadata == {"revision": hub.commit} != first


def test_a_model_is_the_same_from_a_folder_and_a_bucket(store, bucket, small_model):
    for path in small_model().iterdir():
        Folder(bucket).put(path, f"base/{path.name}")
    assert not download_model(store, f"{bucket}/base").cached
    assert download_model(store, str(small_model())).cached


def test_a_model_with_only_a_vocabulary_gets_a_tokenizer(store):
    tokenizer = load_tokenizer(store.local_path(download_model(store, TINY_BERT)))
    assert tokenizer.encode("Hello World").ids == [101, 7592, 2088, 102]


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        ({"model_type": "gpt2"}, "its type is 'gpt2'"),
        ({"position_embedding_type": "relative_key"}, "relative positions"),
        ({"num_hidden_layers": 3}, "lack weights"),
        ({"vocab_size": 10}, "tokenizer has"),
        ("model.safetensors", "pickled weights are not read"),
        ("tokenizer.json", "no tokenizer"),
        ("config.json", "no config.json"),
        (1000, "damaged"),
    ],
)
def test_a_model_that_we_would_run_wrongly_is_refused(
    store, small_model, tmp_path, damage, message
):
    folder = shutil.copytree(small_model(), tmp_path / "model")
    if isinstance(damage, dict):
        config = json.loads((folder / "config.json").read_text())
        (folder / "config.json").write_text(json.dumps(config | damage))
    elif isinstance(damage, str):
        (folder / damage).unlink()
    else:
        os.truncate(folder / "model.safetensors", damage)
    with pytest.raises(InputError, match=message):
        download_model(store, str(folder))


def test_the_hubs_own_branches_are_revisions_and_not_paths(store, hub):
    hub.publish("dataset", "a/b", {"default/train/0000.parquet": b"rows"})
    listing = hub.files.pop("/api/datasets/a/b")
    hub.files["/api/datasets/a/b/revision/refs%2Fconvert%2Fparquet"] = listing
    assert fetch(store, "hf://datasets/a/b@refs/convert/parquet/default")[1] == [b"rows"]
    with pytest.raises(InputError, match="404"):
        download_model(store, "a/bert@refs/pr/3")
    assert hub.requests[-1] == "/api/models/a/bert/revision/refs%2Fpr%2F3"


def test_the_hubs_rate_limit_is_waited_out(monkeypatch):
    rate_limited = httpx.Response(429, headers={"RateLimit": '"api";r=0;t=240'})
    errors = [
        httpx.HTTPStatusError("", request=None, response=rate_limited),
        OSError("CAS Client Error"),
    ]
    monkeypatch.setattr("time.sleep", (waits := []).append)

    def call():
        if errors:
            raise errors.pop(0)

    with_retries(call, "the hub", "")
    assert waits == [240, 0.02]
