"""Files as people, Windows, spreadsheets and annotation tools save them."""

import bz2
import gzip
import io
import json
import math
import random
import zipfile

import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bertsmith import InputError, cli
from bertsmith.data.cells import parse_number
from bertsmith.data.limits import MAX_FIELD_CHARS
from bertsmith.data.readers import archives, dialect, json_records, read_table, text
from bertsmith.recipe import Data
from bertsmith.sources.download import download_data
from bertsmith.steps.dataset import read_examples, training_splits
from unit.data.test_reading import delimited

ROWS = [(f"some words about parcel {n}", "ab"[n % 2]) for n in range(12)]
RECORDS = [{"text": text, "label": label} for text, label in ROWS]


@pytest.fixture
def reading(tmp_path):
    def read(content, objective=None, **data):
        path = tmp_path / "file"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_examples({"file": path}, Data(train="file", **data), objective)

    return read


def column(reading, *keys):
    rows = [tuple(example[key] for key in keys) for example in reading.examples]
    return rows if len(keys) > 1 else [row[0] for row in rows]


def lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def labelled(cells, **options):
    return delimited([(f"some words {n}", cell) for n, cell in enumerate(cells)], **options)


def workbook(**sheets):
    book, buffer = openpyxl.Workbook(), io.BytesIO()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(buffer)
    return buffer.getvalue()


def zipped(files):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return buffer.getvalue()


FORMS = {
    "UTF-16 with no mark": lambda: delimited(ROWS).encode("utf-16-le"),
    "notes above": lambda: "Export\nBy,Ann\n\n" + delimited(ROWS),
    "notes above, other names": lambda: "Export,\nBy,Ann\n,\n" + delimited(ROWS, ("Frage", "Team")),
    "empty columns": lambda: delimited(
        [("", a, "", b, "") for a, b in ROWS], ("", "text", "", "label", "")
    ),
    "no header, with ids and dates": lambda: delimited(
        [(9100 + n, f"Jan {n % 2 + 1}, 2026", "web", *row) for n, row in enumerate(ROWS)], None
    ),
    "workbook": lambda: workbook(
        Notes=[["Read me"]], Data=[["Title"], [], ["text", "label"], *ROWS]
    ),
    "zip": lambda: zipped({"a.csv": delimited(ROWS), "__MACOSX/._a.csv": "x"}),
    "a total below": lambda: delimited([*ROWS, ("Total", 12)]),
    "spaces after commas": lambda: "label, text\n" + "".join(f"{b}, {a}\n" for a, b in ROWS),
    "no label agreed": lambda: delimited([*ROWS, ("words with none", "-")]),
    "stray cells": lambda: delimited(
        [(b, a, "xy"[: n == 3]) for n, (a, b) in enumerate(ROWS)], ("v1", "v2", "")
    ),
    "votes and names": lambda: lines(x | {"by": "Ann Lee", "helpful": [0, 2]} for x in RECORDS),
    "Prodigy": lambda: lines(
        [*(x | {"answer": "accept"} for x in RECORDS), RECORDS[0] | {"answer": "reject"}]
    ),
    "bz2": lambda: bz2.compress(delimited(ROWS).encode()),
    "wrapped": lambda: json.dumps({"count": 12, "results": RECORDS}),
    "by column": lambda: json.dumps(
        {key: dict(enumerate(x[key] for x in RECORDS)) for key in RECORDS[0]}
    ),
    "nested": lambda: lines({"text": a, "meta": {"team": b}} for a, b in ROWS),
    "doccano": lambda: lines({"id": n, "text": a, "label": [b]} for n, (a, b) in enumerate(ROWS)),
    "fastText": lambda: "".join(f"__label__{b} {a}\n" for a, b in ROWS),
    "one-hot": lambda: delimited([(x, y == "a", y == "b") for x, y in ROWS], ("text", "a", "b")),
    "Label Studio": lambda: json.dumps(
        [
            {"data": {"text": a}, "annotations": [{"result": [{"value": {"choices": [b]}}]}]}
            for a, b in ROWS
        ]
    ),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_rows(reading, form):
    read = reading(FORMS[form]())
    assert (read.objective, column(read, "text", "label")) == ("classification", ROWS)


# charset-normalizer takes these short, repetitive files for another code page.
MISGUESSED = {("cp1250", "Pr"), ("cp1254", "Si"), ("cp932", "荷物")}


@pytest.mark.parametrize(
    ("encoding", "sentence"),
    [
        ("cp1252", "Ça n\u2019a pas été livré, et ça coûte 5 € à la société"),
        ("cp1252", "Die Größe für Müller stimmt nicht"),
        ("mac-roman", "Ça n\u2019a pas été livré à la société"),
        ("cp1250", "Przesyłka już się zgubiła, proszę o zwrot pieniędzy"),
        ("cp1250", "Zásilka ještě nepřišla, děkuji za řešení"),
        ("cp1254", "Siparişim gelmedi, lütfen yardım edin, teşekkür ederim, doğru"),  # noqa: RUF001
        ("cp1251", "Моя посылка не пришла, пожалуйста верните деньги как можно скорее"),
        ("cp932", "荷物がまだ届いていません。できるだけ早く返金してください。"),
        ("cp949", "택배가 아직 도착하지 않았습니다. 빨리 환불해 주세요."),
        ("cp950", "我的包裹還沒有到。請你們盡快給我退款。這是我們的問題。"),
        ("cp1253", "Το δέμα μου δεν έφτασε ακόμη, παρακαλώ επιστρέψτε τα χρήματα"),  # noqa: RUF001
        ("gbk", "我的包裹还没有到。请你们尽快给我退款。这是我们的问题。"),
    ],
)
def test_a_guessed_encoding_is_shown_and_can_be_overridden(reading, encoding, sentence):
    rows = [(f"{sentence} {n}", "ab"[n % 2]) for n in range(8)]
    content = delimited(rows).encode(encoding)
    guessed = reading(content)
    assert "set data.encoding" in guessed.warnings[0]
    assert column(guessed, "text")[0][:12] in guessed.warnings[0]
    if (encoding, sentence[:2]) not in MISGUESSED:
        assert column(guessed, "text", "label") == rows
    named = reading(content, encoding=encoding)
    assert (column(named, "text", "label"), named.warnings) == (rows, [])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
@pytest.mark.parametrize("sentence", ["Ã©Ã©ÃÃ ¿½", "😀😀😀 日本語", "\x1b[31m ##$%^&*"])
def test_unicode_is_never_a_guess_wherever_the_sample_ends(
    reading, monkeypatch, encoding, sentence
):
    rows = [*ROWS, *((f"{sentence} {n}", "a") for n in range(20))]
    for size in range(400, 480, 4):
        monkeypatch.setattr(text, "_SAMPLE_BYTES", size)
        read = reading(delimited(rows).encode(encoding))
        assert (column(read, "text", "label"), read.warnings) == (rows, [])


def test_bytes_beyond_the_sample_are_never_misread_silently(reading, monkeypatch):
    monkeypatch.setattr(text, "_SAMPLE_BYTES", 200)
    late = "Die Größe für Müller stimmt nicht,a\n".encode("cp1252")
    assert "guessed" in reading(delimited(ROWS * 3).encode() + late).warnings[0]
    with pytest.raises(InputError, match="row 15: it holds bytes that are not utf-8"):
        reading(delimited([("café au lait", "a"), *ROWS]).encode() + late)


def test_a_named_encoding_always_wins(reading):
    rows = [("日本語 です", "a"), *ROWS]
    content = delimited(rows).encode("iso2022_jp")  # also valid UTF-8
    assert column(reading(content, encoding="iso2022_jp"), "text", "label") == rows
    for encoding, message in [("utf-16", "is not utf-16"), ("rot13", "not known")]:
        with pytest.raises(InputError, match=message):
            reading(content, encoding=encoding)


@pytest.mark.parametrize("content", [bytes(1000), random.Random(0).randbytes(5000)])
def test_a_binary_file_is_refused(reading, content):
    with pytest.raises(InputError, match=r"data\.encoding"):
        reading(content)


def test_json_keeps_what_python_and_pandas_write(tmp_path):
    (tmp_path / "f").write_text(f'[{{"a": NaN, "b": {10**30}, "c": "x\ty \\ud83d z"}}]')
    columns = read_table(tmp_path / "f", "f", Data(train="f")).columns
    assert math.isnan(columns["a"][0])
    assert (columns["b"], columns["c"]) == ([10**30], ["x\ty \ud83d z"])


@given(
    st.lists(st.text('xy ,;"\né😀', min_size=1).filter(str.strip), min_size=1),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    st.sampled_from(
        [lines, json.dumps, lambda rows: json.dumps(rows, indent=1, ensure_ascii=False)]
    ),
)
def test_json_is_read_back_wherever_its_blocks_end(reading, monkeypatch, texts, encoding, dump):
    monkeypatch.setattr(json_records, "_BLOCK_CHARACTERS", 64)
    rows = [{"text": text, "label": "a"} for text in texts]
    assert column(reading(dump(rows).encode(encoding)), "text") == texts


def test_quotes_beyond_the_sample_merge_no_rows(reading, monkeypatch):
    monkeypatch.setattr(dialect, "_SAMPLE_CHARACTERS", 50)
    texts = [
        '"whole"',
        *["plain words"] * 20,
        '"an opening quote',
        'a closing one"',
        '"Hi" he said',
    ]
    read = reading("text\tlabel\n" + "".join(f"{text}\tx\n" for text in texts))
    assert column(read, "text")[1:] == texts[1:]


def test_a_first_text_over_two_lines_is_no_title(reading):
    rows = [('two\nlines, "quoted"', "a"), *ROWS]
    assert column(reading(delimited(rows, None, delimiter="\t")), "text", "label") == rows


def test_a_folder_for_each_class(tmp_path, store):
    for n, (content, label) in enumerate(ROWS):
        (tmp_path / "d" / label).mkdir(parents=True, exist_ok=True)
        (tmp_path / "d" / label / f"{n}.txt").write_text(content, "utf-16" if n else "utf-8")
    for litter in ("README", "a/.DS_Store"):
        (tmp_path / "d" / litter).write_text("not data")
    stored = download_data(store, str(tmp_path / "d"), "train").open(store)
    for files in ({"d": tmp_path / "d"}, stored):
        read = read_examples(files, Data(train="d"), None)
        assert sorted(column(read, "text", "label")) == sorted(ROWS)


def test_a_folders_guessed_encoding_is_shown_once(tmp_path):
    for n in range(4):
        (tmp_path / "ab"[n % 2]).mkdir(exist_ok=True)
        sentence = f"Моя посылка не пришла, пожалуйста верните деньги как можно скорее {n}"
        (tmp_path / "ab"[n % 2] / f"{n}.txt").write_text(sentence, "cp1251")
    [warning] = read_examples({"d": tmp_path}, Data(train="d"), None).warnings
    assert "Моя посылка" in warning


SETS = [["a"], ["a", "b"], ["b", "c"], ["c"], ["a", "b", "c"]] * 2


@pytest.mark.parametrize(
    "spell", ["|".join, "; ".join, ",".join, json.dumps, str, lambda x: str(x).replace(",", "")]
)
def test_lists_in_a_cell(reading, spell):
    assert column(reading(labelled(map(spell, SETS))), "labels") == SETS


@pytest.mark.parametrize(
    ("yes", "no"), [(1, 0), ("TRUE", "FALSE"), ("WAHR", "FALSCH"), ("x", ""), ("1.0", "0.0")]
)
def test_a_column_for_each_label(reading, yes, no):
    rows = [
        (f"some words {n}", *(yes if x in own else no for x in "abc")) for n, own in enumerate(SETS)
    ]
    assert column(reading(delimited(rows, ("text", *"abc"))), "labels") == SETS


def test_a_class_name_with_commas_is_one_class(reading):
    names = ["Loans, cards, or other", "Savings", "Cheques, transfers"] * 3
    assert column(reading(labelled(names)), "label") == names


def test_scores_with_a_decimal_comma(reading):
    values = [n * 0.25 for n in range(20)]
    read = reading(labelled([f"{x:g}".replace(".", ",") for x in values], delimiter=";"))
    assert (read.objective, column(read, "value")) == ("regression", values)


@pytest.mark.parametrize(
    ("cell", "mark", "value"),
    [
        ("1,234.5", ".", 1234.5),
        ("1.234,5", ",", 1234.5),
        ("1 234,5 €", ",", 1234.5),
        ("45%", ".", 0.45),
        ("(3)", ".", -3),
        ("\u22122E-1", ".", -0.2),
        ("nan", ".", None),
        ("1,2", ".", None),
        ("1e999", ".", None),
    ],
)
def test_numbers_as_spreadsheets_write_them(cell, mark, value):
    assert parse_number(cell, mark) == value


TOKENS, TAGGED = (
    ["#", "Ann", "Lee", "😀", "left", "Oslo"],
    ["O", "B-PER", "I-PER", "O", "O", "B-LOC"],
)
SENTENCE, SPANS = " ".join(TOKENS), [[2, 9, "PER"], [17, 21, "LOC"]]
PAIRS = list(zip(TOKENS, TAGGED, strict=True))
IN_A_BROWSER = [
    {"start": 2, "end": 9, "labels": ["PER"]},
    {"start": 18, "end": 22, "labels": ["LOC"]},
]


@pytest.mark.parametrize(
    "content",
    [
        ("".join(f"{a}\t{b}\r\n" for a, b in PAIRS) + "\t\r\n") * 2,
        "-DOCSTART- -X- -X- O\n\n" + ("".join(f"{a} NN B-NP {b}\n" for a, b in PAIRS) + "\n") * 2,
        (
            "# sent_id = 1\n"
            + "".join(f"{n}\t{a}\t{b}\tO\n" for n, (a, b) in enumerate(PAIRS * 1))
            + "\n"
        )
        * 2,
        delimited(
            [("" if n else f"S {s}", *x) for s in (1, 2) for n, x in enumerate(PAIRS)],
            ("Sentence #", "Word", "Tag"),
        ),
        lines([{"tokens": TOKENS, "pos": [1] * 6, "ner_tags": TAGGED}] * 2),
        delimited([(SENTENCE, " ".join(TAGGED))] * 2),
        delimited([(str(TOKENS), str(TAGGED))] * 2, ("words", "tags")),
        lines([{"text": SENTENCE, "label": SPANS}] * 2),
        lines(
            [
                {
                    "text": SENTENCE,
                    "entities": [
                        {"start_offset": a, "end_offset": b, "label": x} for a, b, x in SPANS
                    ],
                }
            ]
            * 2
        ),
        json.dumps([[SENTENCE, {"entities": SPANS}]] * 2),
        json.dumps(
            [
                {
                    "data": {"text": SENTENCE},
                    "annotations": [{"result": [{"value": x} for x in IN_A_BROWSER]}],
                }
            ]
            * 2
        ),
    ],
    ids=[
        "WNUT",
        "CoNLL-2003",
        "GermEval",
        "a token a row",
        "hub",
        "words",
        "pandas",
        "doccano",
        "relations",
        "spaCy",
        "Label Studio",
    ],
)
def test_entities_in_every_layout(reading, content):
    entities = [{"start": a, "end": b, "label": label} for a, b, label in SPANS]
    assert column(reading(content), "text", "entities") == [(SENTENCE, entities)] * 2


def test_questions_from_a_flat_table(reading):
    rows = [(f"Who won {n}?", f"The party of art{n} and art", f"art{n}") for n in range(6)]
    rows += [("What?", "The party of art", "art"), ("Why?", "No reason", "")]
    for header in [("question", "context", "answer"), ("domanda", "brano", "risposta")]:
        read = reading(delimited(rows, header), unanswerable=True)
        assert column(read, "answers", "answer_start")[-3:] == [
            (["art5"], 13),
            (["art"], 13),
            ([], -1),
        ]
    yes_or_no = [
        (question, passage, "no" if n % 2 else "yes")
        for n, (question, passage, _) in enumerate(rows)
    ]
    assert (
        reading(delimited(yes_or_no, ("question", "passage", "answer"))).objective
        == "classification"
    )


def test_plain_text_keeps_its_commas(reading):
    texts = ["One, two and three.", "Four, five.", "Six, seven."]
    assert column(reading("\n\n".join(texts), "masked_lm"), "text") == texts
    assert column(reading("\n".join(texts * 9), "masked_lm"), "text") == texts * 9
    assert column(reading(delimited(ROWS), "masked_lm"), "text") == [text for text, _ in ROWS]


@pytest.mark.parametrize(
    ("content", "question", "answer"),
    [
        (labelled(["1,2", "2,1", "1", "2"]), "lists or scores", {"decimal": ","}),
        (labelled(f"{n * 7},250" for n in range(1, 20)), "decimals or thousands", {"decimal": "."}),
        (
            workbook(A=[["text", "label"], *ROWS], B=[["text", "label"], *ROWS]),
            "'A', 'B'",
            {"sheet": "B"},
        ),
        (
            delimited([(*x, x[1] * 2) for x in ROWS], ("text", "team", "mood")),
            "'team', 'mood'",
            {"label": "team"},
        ),
        (
            lines([{"tokens": ["a", "b"], "tags": [0, 1]}]),
            "label_names",
            {"label_names": ["O", "B-X"]},
        ),
        (
            delimited([("Why?", "So.", "")] * 9, ("question", "context", "answers")),
            "unanswerable or",
            {"unanswerable": True},
        ),
    ],
    ids=range(6),
)
def test_two_readings_are_one_question_with_its_flag(reading, content, question, answer):
    with pytest.raises(InputError, match=question):
        reading(content)
    assert reading(content, **answer).examples


def test_validation_is_the_newest_rows(tmp_path):
    def newest(dates, **data):
        rows = [(f"some words {n}", "ab"[n % 2], date) for n, date in enumerate(dates)]
        (tmp_path / "f").write_text(delimited(rows, ("text", "label", "when")))
        _, splits = training_splits(
            {"f": tmp_path / "f"}, Data(train="f", time="when", **data), None
        )
        return [dates[example["row"] - 2] for example in splits["validation"].examples]

    assert newest([f"{day}/{1 + day % 3}/2026" for day in range(1, 21)]) == [
        "17/3/2026",
        "20/3/2026",
    ]
    unclear = [f"{n}/{11 - n}/2026" for n in range(1, 11)]
    with pytest.raises(InputError, match=r"data\.day_first"):
        newest(unclear)
    assert newest(unclear, day_first=False) == ["10/1/2026"]


def test_past_a_limit_a_file_is_refused(reading, monkeypatch):
    monkeypatch.setattr(archives, "MAX_EXPANDED_BYTES", 100_000)
    far = openpyxl.Workbook()
    far.active["A1"] = far.active["XFD1048576"] = "x"
    far.save(sparse := io.BytesIO())
    for content in [
        gzip.compress(b"a,b\n" * 10**6),
        zipped({"a.csv": "a,b\n" * 10**6}),
        sparse.getvalue(),
        "text,label\n" + "x" * (MAX_FIELD_CHARS + 1),
        '{"text": "a", "label": ' + "[" * 200 + "]" * 200 + "}",
        '{"a": ' * 10_000,
        "a," * 20_000,
    ]:
        with pytest.raises(InputError, match="limit"):
            reading(content)


def test_inspect(tmp_path, small_model, store, capsys):
    rows = [*ROWS, (ROWS[0][0].upper(), "b"), ("", "a"), ("word " * 600, "a")]
    (tmp_path / "a.csv").write_text(delimited(rows, delimiter=";"))
    (tmp_path / "b.csv").write_text(delimited([ROWS[1], ("new words", "a")]))
    arguments = [tmp_path / "a.csv", "--test", tmp_path / "b.csv", "--model", small_model()]
    assert cli.run(["inspect", *map(str, arguments), "--json"]) == 0
    found = json.loads(capsys.readouterr().out)
    assert found["columns"] == {"text": "text", "text_pair": None, "label": "label"}
    assert (found["rows"], found["dropped"], found["labels"]) == (14, 1, {"a": 7, "b": 7})
    assert found["data"]["test"] == {"rows": 2, "dropped": 0, "also_in_train": 1}
    assert "separated by ';'" in found["read_as"]
    for words in (
        "empty text (row 15)",
        "conflicting labels: 1 (rows 2 and 14)",
        "7% of the rows are truncated",
    ):
        assert any(words in warning for warning in found["warnings"])
