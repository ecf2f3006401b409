"""Whatever the bytes, our parsers give a result or an InputError. FUZZ_ROUNDS makes it longer."""

import bz2
import gzip
import io
import json
import lzma
import os
import tarfile
import zipfile
from contextlib import suppress

import pyarrow
import pyarrow.parquet
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from bertsmith import InputError, Recipe
from bertsmith.recipe import Data
from bertsmith.recipe.parsing import parse_override, parse_search_space
from bertsmith.recipe.secrets import mask_secrets
from bertsmith.steps.dataset import read_examples
from bertsmith.store.gc import plan_removals
from bertsmith.store.verify import verify_store
from unit.store.test_store import STEP, writing

FUZZ = settings(max_examples=int(os.environ.get("FUZZ_ROUNDS", 40)))
ROWS = [{"text": f"words about parcel {n}", "label": "ab"[n % 2]} for n in range(4)]
CSV = "text,label\n" + "".join(f'"{row["text"]}",{row["label"]}\n' for row in ROWS)
ANSWER = {"id": "1", "question": "Who?", "answers": [{"text": "Ann", "answer_start": 0}]}


def to_bytes(write):
    write(file := io.BytesIO())
    return file.getvalue()


def write_zip(file):
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(zipfile.ZipInfo("rows.csv"), CSV)


def write_tar(file):
    with tarfile.open(fileobj=file, mode="w") as archive:
        (member := tarfile.TarInfo("rows.csv")).size = len(CSV)
        archive.addfile(member, io.BytesIO(CSV.encode()))


SAMPLES = {
    "csv": CSV,
    "scores": "a\tb\tscore\nsome words\tother words\t1,5\nmore words\tand more\t2,25\n",
    "lists": "text;labels\nsome words here;\"['a', 'b']\"\nother words here;['b']\n",
    "jsonl": "".join(json.dumps(row) + "\n" for row in ROWS),
    "spans": json.dumps([{"text": "Ann is here", "entities": [[0, 3, "PER"]]}] * 2),
    "tokens": json.dumps([{"tokens": ["Ann", "is"], "tags": ["B-PER", "O"]}] * 2),
    "squad": json.dumps({"data": [{"paragraphs": [{"context": "Ann is here", "qas": [ANSWER]}]}]}),
    "conll": "Ann B-PER\nis O\nhere O\n\nBo B-PER\ntoo O\n",
    "fasttext": "__label__a some words\n__label__b other words\n",
    "utf-16": CSV.encode("utf-16"),
    "gzip": gzip.compress(CSV.encode(), mtime=0),
    "bz2": bz2.compress(CSV.encode()),
    "xz": lzma.compress(CSV.encode()),
    "zip": to_bytes(write_zip),
    "tar": to_bytes(write_tar)[:1024],
    "parquet": to_bytes(lambda x: pyarrow.parquet.write_table(pyarrow.Table.from_pylist(ROWS), x)),
}
PIECES = [*'",;\t\n\r[]{}:\\\0-0 &*!', "null", "1e999", "NaN", "true", "\\ud800", "[]", "{}", '""']
EDITS = st.lists(
    st.tuples(
        st.integers(0, 9999),
        st.integers(0, 9),
        st.binary(max_size=3) | st.sampled_from(PIECES).map(str.encode),
    ),
    min_size=1,
    max_size=3,
)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=4),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=4), inner),
    max_leaves=4,
)


def mutate(sample, edits):
    content = bytearray(sample.encode() if isinstance(sample, str) else sample)
    for offset, length, piece in edits:
        offset %= len(content) + 1
        content[offset : offset + length] = piece
    return bytes(content)


def with_value(tree, path, value):
    """A copy with the node that `path` leads to replaced."""
    if not path or not tree or not isinstance(tree, dict | list):
        return value
    keys = list(tree) if isinstance(tree, dict) else range(len(tree))
    key, copy = keys[path[0] % len(keys)], tree.copy()
    copy[key] = with_value(tree[key], path[1:], value)
    return copy


def read(path, content):
    path.write_bytes(content)
    return read_examples({"file": path}, Data(train="file"), None).examples


def assert_read_or_refused(path, content):
    with suppress(InputError):
        examples = read(path, content)
        assert examples
        json.dumps(examples, allow_nan=False, ensure_ascii=False).encode()


@pytest.mark.parametrize("kind", SAMPLES)
def test_each_sample_is_valid(kind, tmp_path):
    assert read(tmp_path / "file", mutate(SAMPLES[kind], []))


@pytest.mark.parametrize("kind", SAMPLES)
@FUZZ
@given(edits=EDITS)
@example(edits=[(4, 1, b"")])
@example(edits=[(161, 0, rb"\ud800")])
def test_a_mutated_data_file(kind, tmp_path, edits):
    assert_read_or_refused(tmp_path / "file", mutate(SAMPLES[kind], edits))


@pytest.mark.parametrize("kind", ["spans", "tokens", "squad"])
@FUZZ
@given(path=st.lists(st.integers(0, 5), min_size=1, max_size=9), value=VALUES)
def test_json_of_another_shape(kind, tmp_path, path, value):
    content = json.dumps(with_value(json.loads(SAMPLES[kind]), path, value))
    assert_read_or_refused(tmp_path / "file", content.encode())


@FUZZ
@given(edits=EDITS)
@example(edits=[(38, 0, b"[")])
def test_a_mutated_recipe_or_flag(tmp_path, edits):
    recipe = "model: a/b\ndata: {train: 'https://u:p@h/a.csv?x=1'}\ntrain:\n  epochs: 2\noutput: o"
    (tmp_path / "recipe.yaml").write_bytes(mutate(recipe, edits))
    with suppress(InputError):
        assert mask_secrets(Recipe.load(tmp_path / "recipe.yaml").model_dump())["data"]["train"]
    flag = mutate("train.class_weights={a: 1},[2]", edits).decode(errors="replace")
    for parse in (parse_override, lambda flag: parse_search_space([flag])):
        with suppress(InputError):
            assert parse(flag)


@FUZZ
@given(path=st.lists(st.integers(0, 9), min_size=1, max_size=3), value=VALUES)
def test_a_mutated_manifest(store, path, value):
    store.root.remove_all()
    store.get_or_build(STEP, writing(a="x"))
    manifest = with_value(store.manifest("work", STEP.key), path, value)
    store.root.write_json(f"steps/work/{STEP.key}.json", manifest)
    with suppress(InputError):
        verify_store(store)
        plan_removals(store, set)
        assert (store.local_path(store.get_or_build(STEP, writing(a="x"))) / "a").read_text() == "x"
