import csv
import gzip
import io
import json

import pyarrow
import pyarrow.parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bertsmith import InputError
from bertsmith.data.labels import match_to_model
from bertsmith.objectives.dataset import Schema
from bertsmith.objectives.examples import count_classes
from bertsmith.recipe import Data
from bertsmith.steps.dataset import read_examples, scoring_split, training_splits

ROWS = [("Café, s'il vous plaît", "yes"), ('a "quoted" word', "no"), ("null", "yes"), ("NA", "no")]


@pytest.fixture
def files(tmp_path):
    def save(content):
        path = tmp_path / "file"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return {"file": path}

    return save


@pytest.fixture
def read(files):
    def pairs(content, **data):
        reading = read_examples(files(content), Data(train="file", **data), None)
        return [(example["text"], example["label"]) for example in reading.examples]

    return pairs


def delimited(rows, header=("text", "label"), **options):
    text = io.StringIO()
    csv.writer(text, **options).writerows([header, *rows] if header else rows)
    return text.getvalue()


def parquet(table):
    buffer = io.BytesIO()
    pyarrow.parquet.write_table(table, buffer)
    return buffer.getvalue()


RECORDS = [{"text": text, "label": label} for text, label in ROWS]
FORMS = {
    "csv": delimited(ROWS),
    "all quoted": delimited(ROWS, quoting=csv.QUOTE_ALL),
    "semicolons": delimited(ROWS, delimiter=";"),
    "Excel's hint": "sep=;\r\n" + delimited(ROWS, delimiter=";"),
    "quoted tsv": delimited(ROWS, delimiter="\t"),
    "plain tsv": "text\tlabel\n" + "".join(f"{text}\t{label}\n" for text, label in ROWS),
    "old Mac lines": delimited(ROWS, lineterminator="\r"),
    "UTF-8 with a byte-order mark": delimited(ROWS).encode("utf-8-sig"),
    "UTF-16": delimited(ROWS, delimiter="\t").encode("utf-16"),
    "title and gaps": "Tickets,\n\n" + delimited(ROWS) + ",\n\n",
    "header twice": delimited(ROWS[:2]) + delimited(ROWS[2:]),
    "gzip": gzip.compress(delimited(ROWS).encode()),
    "JSON lines": "".join(json.dumps(record) + "\r\n\n" for record in RECORDS),
    "JSON array": json.dumps(RECORDS, indent=2),
    "parquet": parquet(pyarrow.Table.from_pylist(RECORDS)),
    "gzipped parquet": gzip.compress(parquet(pyarrow.Table.from_pylist(RECORDS))),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_rows(read, form):
    assert read(FORMS[form]) == ROWS


@given(
    st.lists(st.text('xy ,;"\n\u0085\u2028é😀', min_size=1).filter(str.strip), min_size=1),
    st.sampled_from(",\t;"),
)
def test_what_a_csv_writer_wrote_is_read_back(read, texts, separator):
    rows = [(text, "ab"[index % 2]) for index, text in enumerate(texts)]
    assert read(delimited(rows, delimiter=separator)) == rows


@pytest.mark.parametrize(
    "texts",
    [
        ['"an opening quote', "plain words", 'a closing quote"', "more words"],
        ['"never closed', "plain words"],
        ['"Yes" he said', '"all of it"'],
    ],
)
def test_a_stray_quote_in_a_tsv_merges_no_rows(read, texts):
    content = "text\tlabel\n" + "".join(f"{text}\tx\n" for text in texts)
    assert read(content) == [(text, "x") for text in texts]


def test_a_text_over_two_lines_is_told_from_two_stray_quotes_in_a_csv(read):
    start = "text,label\nfirst one,a\n"
    assert read(start + '"Hi, Ann\nthanks",a\n')[1:] == [("Hi, Ann\nthanks", "a")]
    assert read(start + '"Hi,a\nthanks",a\n')[1:] == [('"Hi', "a"), ('thanks"', "a")]


def test_a_first_row_of_data_is_not_lost_as_a_header(read):
    rows = [(f"some words {number}", "ab"[number % 2]) for number in range(8)]
    assert read(delimited(rows, header=None)) == rows


def test_columns_are_inferred_past_ids_dates_and_constants(read):
    rows = [(n, f"2026-01-0{n % 2 + 1}", "web shop", f"我的订单{n}", "ab"[n % 2]) for n in range(8)]
    content = delimited(rows, header=("id", "created", "channel", "内容", "类别"))
    assert read(content) == [row[3:] for row in rows]


def test_columns_are_chosen_by_name_or_number_and_joined(read):
    content = "subject,body,team\nLate box,Where is it,a\n"
    assert read(content, text=["Subject", 1], label="2") == [("Late box\nWhere is it", "a")]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("text,label\n", "has no rows"),
        ("text,label\none, two,a\nthree,b\n", "row 2: 3 fields"),
        ('text,label\nfine,a\n"open, never closed,b\nmore,a\n', "row 3: a quote is not closed"),
        ("q,r,label\nx y,z w,1\ny x,w z,0\n", "could be any of 'q', 'r'"),
        ("text\nonly texts\n", "no column for the label"),
        ('{"text": "a", "label": 1}\n{"text": "b", "lab\n', "line 2: not valid JSON"),
        ("text,label\n" + "a b,\n" * 9 + "a b,x\n", "9 of the 10 rows"),
        ('```json\n{"text": "a", "label": 1}\n```', "a line before its JSON"),
        ("<!DOCTYPE html><html>", "web page"),
        (b"PK\x03\x04", "truncated"),
        (FORMS["gzip"][:-9], "truncated"),
        (FORMS["parquet"][:-9], "truncated"),
    ],
)
def test_a_file_that_cannot_be_read_says_why(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content)


def test_empty_cells_are_dropped_counted_and_named(files):
    content = delimited([*ROWS, (" ", "yes"), ("no label", "")])
    reading = read_examples(files(content), Data(train="file"), None)
    assert (len(reading.examples), reading.dropped) == (4, 2)
    assert "1 with an empty text (row 6); 1 with an empty label (row 7)" in reading.warnings[0]


def test_spellings_of_a_label_are_one_class_and_the_merge_is_reported(files):
    labels = [1, 1.0, "1", "Spam", "Spam", "spam "]
    content = json.dumps([{"text": f"t {n}", "label": label} for n, label in enumerate(labels)])
    schema, splits = training_splits(files(content), Data(train="file", validation="v"), None)
    assert schema.classes == ["1", "Spam"]
    assert "'Spam', 'spam ' as 'Spam'" in splits["train"].warnings[0]


@pytest.mark.parametrize(
    ("other", "warns"),
    [("c.", True), ("c,", True), ("\uff43", True), ("c#", False), ("c++", False)],
)
def test_labels_that_look_alike_are_kept_apart_and_named(files, other, warns):
    content = delimited([(f"some words {n}", x) for n, x in enumerate(["c", "c", "go", other])])
    data = Data(train="file", validation="v")
    schema, splits = training_splits(files(content), data, "classification")
    assert set(schema.classes) == {"c", "go", other}
    assert any(f"apart: 'c', {other!r}" in x for x in splits["train"].warnings) == warns


def test_the_hubs_class_names_and_order_are_kept(files):
    from datasets import ClassLabel, Dataset, Features, Value

    features = Features(text=Value("string"), label=ClassLabel(names=["pos", "neg"]))
    rows = Dataset.from_dict({"text": ["a b", "c d", "e f"], "label": [1, 0, -1]}, features)
    data = Data(train="file", validation="v")
    schema, splits = training_splits(files(parquet(rows.data.table)), data, None)
    assert schema.classes == ["pos", "neg"]
    assert [example["label"] for example in splits["train"].examples] == ["neg", "pos"]


@pytest.mark.parametrize(
    ("labels", "classes", "expected"),
    [
        (["b", "A "], ["a", "b"], ["b", "a"]),
        (["1", "0.0"], ["NEGATIVE", "POSITIVE"], ["POSITIVE", "NEGATIVE"]),
        (["1", "2"], ["2", "1"], ["1", "2"]),
        (["0", "1"], ["1", "2"], ["0", "1"]),
    ],
)
def test_labels_match_by_name_and_numbers_mean_ids(labels, classes, expected):
    assert list(match_to_model(labels, classes, "file")[0].values()) == expected


def test_unseen_and_absent_classes_warn(files):
    schema = Schema(objective="classification", classes=["a", "b"])
    split = scoring_split(files("text,label\nx y,a\ny z,new\n"), Data(train="file"), schema)
    assert [example["label"] for example in split.examples] == ["a", "new"]
    assert "count as wrong: 'new'" in split.warnings[0]
    assert "no row has the class 'b'" in split.warnings[1]
    with pytest.raises(InputError, match="None of the labels"):
        scoring_split(files("text,label\nx y,new\n"), Data(train="file"), schema)


def test_squads_nested_and_flat_layouts_agree(files):
    asked = {"id": "q", "question": "Who?"}
    question = {**asked, "answers": [{"text": "Ann", "answer_start": 4}]}
    nested = {"data": [{"paragraphs": [{"context": "Ask Ann", "qas": [question]}]}]}
    flat = {**asked, "context": "Ask Ann", "answers": {"text": ["Ann"], "answer_start": [4]}}
    for content in (
        json.dumps(nested),
        json.dumps(flat),
        parquet(pyarrow.Table.from_pylist([flat])),
    ):
        reading = read_examples(files(content), Data(train="file"), None)
        assert reading.objective == "qa"
        assert reading.examples == [
            flat | {"file": 1, "row": 1, "answers": ["Ann"], "answer_start": 4}
        ]


def test_an_answer_at_a_wrong_offset_is_found_or_dropped(files):
    rows = [
        {
            "question": "?",
            "context": "Ann and Ann",
            "answers": {"text": [text], "answer_start": [7]},
        }
        for text in ("Ann", "Bob")
    ]
    reading = read_examples(files(json.dumps(rows)), Data(train="file"), None, for_training=True)
    assert ([example["answer_start"] for example in reading.examples], reading.dropped) == ([8], 1)


@pytest.mark.parametrize(
    ("name", "objective", "rows", "labels"),
    [
        ("banking77/train.csv", "classification", 10_003, 10_003),
        ("imdb/test.parquet", "classification", 25_000, 25_000),
        ("sst2/dev.tsv", "classification", 872, 872),
        ("mrpc/train.tsv", "classification", 3668, 3668),
        ("stsb/train.tsv", "regression", 5749, 0),
        ("goemotions/test.tsv", "multi_label", 5427, 6329),
        ("wnut17/wnut17train.conll", "ner", 3394, 1975),
        ("wnut17/emerging.test.annotated", "ner", 1287, 1079),
        ("squad_v1/dev-v1.1.json.gz", "qa", 10_570, 0),
        ("squad_v2/train-v2.0-sample.json.gz", "qa", 4719, 0),
    ],
)
def test_public_files_give_their_known_counts(public_data, name, objective, rows, labels):
    reading = read_examples({name: public_data / name}, Data(train=name), None)
    assert (reading.objective, len(reading.examples), reading.dropped) == (objective, rows, 0)
    assert count_classes(reading.examples).total() == labels
    assert bool(reading.columns.text_pair) == name.startswith(("mrpc", "stsb", "squad"))
