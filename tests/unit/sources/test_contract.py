"""What every source in the registry must do. A new one needs an entry in `publish`."""

import io
import sqlite3
from contextlib import closing

import pandas
import pytest

from bertsmith import InputError
from bertsmith.data.readers import read_table
from bertsmith.recipe import Data
from bertsmith.sources import SOURCES, source_for
from bertsmith.sources.download import download_data
from bertsmith.sources.in_memory import InMemorySource, snapshot_table
from bertsmith.sources.sql import SqlSource
from bertsmith.store.folder import Folder

DATA = Data(train="-", query="SELECT * FROM rows")
ROWS = b"text,label\nhello there,a\ngood night,b\n"

pytestmark = pytest.mark.parametrize("source_type", SOURCES, ids=lambda each: each.__name__)


@pytest.fixture
def publish(source_type, request, store, web, tmp_path):
    """Puts content in a source of this type, over what was there, and returns its address."""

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
        request.getfixturevalue("hub").publish("dataset", "a/b", {"train.csv": content})
        return "hf://datasets/a/b"

    def in_memory(content):
        return snapshot_table(pandas.read_csv(io.BytesIO(content)))

    def sql(content):
        with closing(sqlite3.connect(tmp_path / "rows.db")) as connection:
            frame = pandas.read_csv(io.BytesIO(content))
            frame.to_sql("rows", connection, index=False, if_exists="replace")
        return f"sqlite:///{tmp_path}/rows.db"

    by_name = {"Local": local, "Http": http, "Fsspec": bucket, "Hub": hub}
    by_name |= {"InMemory": in_memory, "Sql": sql}
    return by_name[source_type.__name__.removesuffix("Source")]


def texts(path):
    return next(iter(read_table(path, "file", DATA).columns.values()))


def test_only_it_recognises_its_addresses(source_type, publish):
    address = publish(ROWS)
    assert [each for each in SOURCES if each.recognises(address)] == [source_type]
    assert not source_for(address).is_glob_or_folder


def test_an_unknown_scheme_is_told_its_syntax(source_type):
    with pytest.raises(InputError, match="Cannot read from unknown://") as raised:
        source_for("unknown://a/b")
    assert source_type.syntax in str(raised.value)


def test_a_fingerprint_changes_with_the_content_and_only_then(publish, tmp_path):
    def listing(content):
        return source_for(publish(content), DATA.query).list_files("train")

    source = source_for(publish(ROWS), DATA.query)
    [first], [again] = source.list_files("train"), source.list_files("train")
    assert first.fingerprint == again.fingerprint
    [edited] = listing(ROWS.upper())
    assert edited.fingerprint is None or edited.fingerprint != first.fingerprint
    edited.download(tmp_path / "copy")
    assert texts(tmp_path / "copy") == ["HELLO THERE", "GOOD NIGHT"]


def test_the_cache_key_is_the_content_alone(source_type, publish, store, tmp_path):
    (tmp_path / "other.txt").write_bytes(ROWS)
    download_data(store, str(tmp_path / "other.txt"), "train")
    first = download_data(store, publish(ROWS), "train", DATA)
    edited = download_data(store, publish(ROWS.upper()), "train", DATA)
    if source_type not in (InMemorySource, SqlSource):  # those are stored as Parquet
        assert (first.artifacts[0].cached, edited.artifacts[0].cached) == (True, False)
        assert [path.read_bytes() for path in edited.open(store).values()] == [ROWS.upper()]
    assert edited.digest != first.digest
    assert [texts(path) for path in edited.open(store).values()] == [["HELLO THERE", "GOOD NIGHT"]]
    [again] = download_data(store, publish(ROWS), "train", DATA).artifacts
    assert (again.cached, again.key) == (True, first.artifacts[0].key)


def test_a_missing_file_is_an_input_error(publish, store):
    with pytest.raises(InputError):
        download_data(store, publish(ROWS) + "-missing", "train", DATA)


def test_its_secrets_are_redacted(source_type):
    for prefix in (x for x in source_type.prefixes if x.endswith("://")):
        source = source_type(f"{prefix}me:hunter2@place/train.csv?signature=hunter2")
        assert "hunter2" not in f"{source.title} {source!r}"
