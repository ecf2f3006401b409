"""Objects on a real MinIO server, and fsspec's other file systems."""

import zipfile

import fsspec
import pytest

from bertsmith import BertsmithError, InputError
from bertsmith.redaction import has_secret, redact_url
from bertsmith.runtime import environment
from bertsmith.sources.download import download_data
from bertsmith.store import Store
from bertsmith.store.bucket import Bucket
from bertsmith.store.folder import Folder


def contents(store, address):
    files = download_data(store, address, "train").open(store)
    return {title: path.read_bytes() for title, path in files.items()}


def test_each_run_asks_the_bucket_afresh(s3_bucket, store):
    folder = Folder(s3_bucket)
    folder.write("a.csv", b"one")
    assert contents(store, f"{s3_bucket}/*.csv") == {f"{s3_bucket}/*.csv": b"one"}
    folder.write("a.csv", b"two")
    folder.write("b.csv", b"three")
    expected = {f"{s3_bucket}/a.csv": b"two", f"{s3_bucket}/b.csv": b"three"}
    assert contents(store, f"{s3_bucket}/?.csv") == expected


def test_a_file_in_an_archive_in_a_bucket(s3_bucket, store, tmp_path):
    for content in (b"one", b"two"):
        with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
            archive.writestr("rows.csv", content)
        Folder(s3_bucket).put(tmp_path / "a.zip", "a.zip")
        assert [*contents(store, f"zip://rows.csv::{s3_bucket}/a.zip").values()] == [content]


def test_a_file_with_no_version_is_fetched_each_time(store):
    for content in (b"one", b"two"):
        fsspec.filesystem("memory").pipe("/sources/a.csv", content)
        assert [*contents(store, "memory://sources/a.csv").values()] == [content]


def test_credentials_may_be_a_runs_secrets_and_wrong_ones_are_named(
    s3_bucket, store, monkeypatch, minio
):
    Folder(s3_bucket).write("a.csv", b"one")
    for change in (lambda name: monkeypatch.setenv(name, "wrong-value"), monkeypatch.delenv):
        change("AWS_ACCESS_KEY_ID")
        change("AWS_SECRET_ACCESS_KEY")
        for attempt in (
            lambda: contents(store, f"{s3_bucket}/a.csv"),
            lambda: Store(s3_bucket).check_writable(),
        ):
            with pytest.raises(InputError, match="Check AWS_ACCESS_KEY_ID"):
                attempt()
    with environment.use_secrets(minio):
        assert contents(store, f"{s3_bucket}/a.csv")


def test_a_missing_bucket_and_a_server_that_is_down(s3_bucket, store, monkeypatch):
    with pytest.raises(InputError, match="no such bucket"):
        Store(f"{s3_bucket}-missing/store").check_writable()
    with pytest.raises(InputError, match="does not exist"):
        contents(store, f"{s3_bucket}/missing.csv")
    monkeypatch.setenv("AWS_ENDPOINT_URL", "http://127.0.0.1:1")
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
    with pytest.raises(BertsmithError, match="Cannot reach s3://"):
        contents(store, f"{s3_bucket}/a.csv")
    with pytest.raises(BertsmithError, match="does not answer"):
        Folder(s3_bucket).read("a.csv")


def test_a_server_that_ignores_create_only_writes_is_no_store(s3_bucket, monkeypatch):
    Store(s3_bucket).check_writable()

    def overwrite(self, path, content, mode=None):
        self._filesystem.pipe_file(path, content)

    monkeypatch.setattr(Bucket, "pipe_file", overwrite, raising=False)
    with pytest.raises(InputError, match="ignores If-None-Match"):
        Store(s3_bucket).check_writable()


@pytest.mark.parametrize(("protocol", "extra"), [("s3", "s3"), ("az", "azure")])
def test_a_missing_extra_is_named(store, monkeypatch, protocol, extra):
    def missing(name):
        raise ImportError(name)

    monkeypatch.setattr(fsspec, "get_filesystem_class", missing)
    with pytest.raises(InputError, match=rf'pip install "bertsmith\[{extra}\]"'):
        contents(store, f"{protocol}://bucket/a.csv")


def test_an_azure_container_is_no_password():
    address = "abfss://tickets@account.dfs.core.windows.net/part-?.csv"
    assert (has_secret(address), redact_url(address)) == (False, address)
