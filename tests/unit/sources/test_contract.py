"""What every source in the registry must do. A new one needs an entry in `publish`."""

import pytest

from bertsmith import InputError
from bertsmith.sources import SOURCES, source_for
from bertsmith.sources.download import download_data
from bertsmith.sources.fsspec import BucketSource
from bertsmith.sources.http import HttpSource
from bertsmith.sources.hub import HubSource
from bertsmith.sources.local import LocalSource
from bertsmith.store.folder import Folder

ROWS = b"text,label\nhello there,a\ngood night,b\n"

pytestmark = pytest.mark.parametrize("source_type", SOURCES, ids=lambda each: each.__name__)


@pytest.fixture
def publish(source_type, request, web, tmp_path, monkeypatch):
    """Puts content in a source of this type, always at the same address, and returns that."""

    def local(content):
        (tmp_path / "train.csv").write_bytes(content)
        return str(tmp_path / "train.csv")

    def http(content):
        web.files["/train.csv"] = content
        return f"{web.url}/train.csv"

    def bucket(content):
        local(content)
        Folder(root := request.getfixturevalue("bucket")).put(tmp_path / "train.csv", "train.csv")
        return f"{root}/train.csv"

    def hub(content):
        monkeypatch.setenv("HF_ENDPOINT", web.url)
        monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
        web.publish("dataset", "a/b", {"train.csv": content})
        return "hf://datasets/a/b"

    return {LocalSource: local, HttpSource: http, BucketSource: bucket, HubSource: hub}[source_type]


def test_only_it_recognises_its_addresses(source_type, publish):
    address = publish(ROWS)
    assert [each for each in SOURCES if each.recognises(address)] == [source_type]
    assert not source_for(address).is_glob_or_folder


def test_an_unknown_scheme_is_told_its_syntax(source_type):
    with pytest.raises(InputError, match="Cannot read from unknown://") as raised:
        source_for("unknown://a/b")
    assert source_type.syntax in str(raised.value)


def test_a_fingerprint_changes_with_the_content_and_only_then(publish, tmp_path):
    source = source_for(publish(ROWS))
    [first], [again] = source.list_files("train"), source.list_files("train")
    assert first.fingerprint == again.fingerprint
    publish(ROWS.upper())
    [edited] = source.list_files("train")
    assert edited.fingerprint is None or edited.fingerprint != first.fingerprint
    edited.download(tmp_path / "copy")
    assert (tmp_path / "copy").read_bytes() == ROWS.upper()


def test_the_cache_key_is_the_content_alone(publish, store, tmp_path):
    (tmp_path / "other.txt").write_bytes(ROWS)
    download_data(store, str(tmp_path / "other.txt"), "train")
    assert download_data(store, publish(ROWS), "train").artifact.cached
    edited = download_data(store, publish(ROWS.upper()), "train")
    assert not edited.artifact.cached
    assert [path.read_bytes() for path in edited.open(store).values()] == [ROWS.upper()]


def test_a_missing_file_is_an_input_error(publish, store):
    with pytest.raises(InputError):
        download_data(store, publish(ROWS) + "-missing", "train")


def test_its_secrets_are_redacted(source_type):
    for prefix in source_type.prefixes:
        source = source_type(f"{prefix}me:hunter2@place/train.csv?signature=hunter2")
        assert "hunter2" not in f"{source.title} {source!r}"
