"""A reader that drops or reshapes anything says so, and names a shape that it does not know."""

import io
import json
import zipfile

import pyarrow
import pyarrow.parquet
import pytest

from bertsmith import InputError, Recipe
from bertsmith.data.labels import match_to_model
from bertsmith.objectives.examples import count_classes
from bertsmith.recipe import Data
from bertsmith.recipe.parsing import parse_override
from bertsmith.sources.download import download_data
from bertsmith.steps.dataset import read_examples, read_training_file
from unit.data.test_reading import delimited
from unit.data.test_real_files import column, labelled, lines, reading, zipped  # noqa: F401

TEXTS = [f"the parcel number {n} went to Lyon by van" for n in range(30)]
CLASSES = ["billing", "fault", "delivery"] * 10


@pytest.fixture
def labels(tmp_path):
    def read(content, objective=None, **data):
        (tmp_path / "file").write_text(content)
        files = {"file": tmp_path / "file"}
        return read_training_file(files, Data(train="file", **data), objective)[1].findings.labels

    return read


@pytest.fixture
def read(reading):  # noqa: F811
    return reading


def flags(*names, count=30):
    rows = [
        (f"some text {n}", *(int(n % (k + 2) == 0) for k in range(len(names))))
        for n in range(count)
    ]
    return delimited(rows, ("text", *names))


def test_a_boolean_column_is_a_label_whatever_its_name(labels):
    found = labels(flags("spam", "wait_time", "aid", "due date"))
    assert found == {"spam": 15, "wait_time": 10, "aid": 8, "due date": 6}


def test_a_boolean_id_does_not_turn_classes_into_flags(labels):
    rows = [
        (x, y, n % 2, n // 2 % 2, n // 4 % 2)
        for n, (x, y) in enumerate(zip(TEXTS, CLASSES, strict=True))
    ]
    content = delimited(rows, ("text", "team", "vip", "open", "batch_id"))
    with pytest.raises(InputError, match="could be any of 'team', 'vip', 'open'"):
        labels(content)


def test_a_rare_label_is_not_missed_by_sampling(labels):
    rows = [(f"text {n}", *("x" * (n % k == 1) for k in (2, 3, 5, 3000))) for n in range(18_000)]
    assert labels(delimited(rows, ("text", "a", "b", "c", "rare")))["rare"] == 6


def test_a_column_that_loses_to_the_flags_is_named(read):
    rows = [(x, n % 2, n // 2 % 2, n // 4 % 2, "01?"[n % 3]) for n, x in enumerate(TEXTS)]
    assert "and not 'legal'" in read(delimited(rows, ("text", "a", "b", "c", "legal"))).warnings[0]


@pytest.fixture
def joined(tmp_path):
    def read(*contents, as_list=True):
        files = {f"{n}.csv": tmp_path / f"{n}.csv" for n in range(len(contents))}
        for path, content in zip(files.values(), contents, strict=True):
            path.write_text(content)
        data = Data(train=list(files) if as_list else "*.csv")
        return read_training_file(files, data, None)[1]

    return read


@pytest.mark.parametrize("as_list", [True, False])
@pytest.mark.parametrize(("order", "words"), [(1, "has 'legal'"), (-1, "lacks 'legal'")])
def test_a_label_that_only_one_file_has_is_refused(joined, order, words, as_list):
    with pytest.raises(InputError, match=rf"1\.csv {words}, unlike 0\.csv"):
        joined(*[flags("a", "b", "c"), flags("a", "b", "c", "legal")][::order], as_list=as_list)


def test_sources_are_joined_by_name_and_messages_name_them(joined):
    first = delimited(zip(TEXTS, CLASSES, strict=True))
    second = delimited([("fault", 7, TEXTS[0]), ("fault", 8, "")], ("Label ", "id", "TEXT"))
    split = joined(first, second)
    assert column(split, "file", "text", "label")[-1] == (2, TEXTS[0], "fault")
    said = " ".join(split.warnings)
    assert "1.csv: it has 'id', unlike 0.csv" in said
    assert "an empty text (row 3 of 1.csv)" in said
    assert "rows 2 of 0.csv and 2 of 1.csv" in said

    renamed = first.replace("text,label", "body,label")
    with pytest.raises(InputError, match=r"1\.csv lacks 'text' and has 'body'"):
        joined(first, renamed)
    assert len(joined(first, renamed, as_list=False).examples) == 60


def test_a_second_text_that_repeats_is_read_or_named(read):
    passages = [f"Shop {n} opens at nine and closes at six on weekdays" for n in range(4)]
    rows = [(x, passages[n % 4], n % 2) for n, x in enumerate(TEXTS)]
    assert read(delimited(rows, ("query", "passage", "label"))).columns.text_pair == "passage"
    [warning] = read(delimited(rows, ("claim", "evidence", "label"))).warnings
    assert "not read the text in 'evidence'" in warning


def test_columns_that_are_derived_from_a_pair_are_no_rivals(read):
    rows = [
        {"gold_label": y, "sentence1": x, "sentence1_tree": f"S {x}", "sentence2": x[::-1]}
        for x, y in zip(TEXTS, CLASSES, strict=True)
    ]
    assert read(lines(rows)).columns.names == ["sentence1", "sentence2", "gold_label"]


def test_an_id_is_no_target_beside_annotations(read):
    def rows(key):
        entity = {key: [4, 10], "type": "ITEM"}
        return lines(
            {"page": str(n * 7919 % 101), "text": x, "found": [entity]} for n, x in enumerate(TEXTS)
        )

    assert count_classes(read(rows("span")).examples) == {"ITEM": 30}
    with pytest.raises(InputError, match="not in a known shape: 'found' holds objects"):
        read(rows("whereabouts"))


def test_prodigy(read):
    span, base = [{"start": 4, "end": 10, "label": "ITEM"}], {"_input_hash": 1, "answer": "accept"}
    choices = [
        {**base, "text": x, "spans": span, "accept": [y]}
        for x, y in zip(TEXTS, CLASSES, strict=True)
    ]
    assert column(read(lines(choices)), "label") == CLASSES
    assert "--label spans" in read(lines(choices)).warnings[0]
    assert read(lines(choices), label="spans").objective == "ner"

    rows = [{**base, "text": x} | ({"spans": span} if n % 3 else {}) for n, x in enumerate(TEXTS)]
    rows += [{**row, "answer": "reject"} for row in rows]
    entities = read(lines(rows))
    assert (len(entities.examples), count_classes(entities.examples)) == (30, {"ITEM": 20})
    assert "30 with the answer 'reject'" in entities.warnings[0]

    plain = zip(TEXTS, ["accept", "reject"] * 15, CLASSES, strict=True)
    assert column(read(delimited(plain, ("text", "answer", "label"))), "label") == CLASSES


def test_groups_on_both_sides_of_a_given_split_are_counted(read):
    def split(texts, threads):
        rows = zip(texts, CLASSES, threads, strict=False)
        return read(delimited(rows, ("text", "label", "thread")), group="thread")

    validation = split(TEXTS[20:], "aabbccddee")
    validation.check_leakage(split(TEXTS[:20], "abxyz" * 4).examples)
    assert validation.warnings[0].startswith("2 of 5 groups in data.group, with 4 rows,")


def test_a_linked_class_folder_is_read(tmp_path, store):
    for folder in ("data/a", "elsewhere"):
        (tmp_path / folder).mkdir(parents=True)
        (tmp_path / folder / "0.txt").write_text(f"a text in {folder}")
    (tmp_path / "data/b").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "data/a/loop").symlink_to(tmp_path / "data")
    stored = download_data(store, str(tmp_path / "data"), "train").open(store)
    for files in ({"data": tmp_path / "data"}, stored):
        assert column(read_examples(files, Data(train="-"), None), "label") == ["a", "b"]
    (tmp_path / "data/c").symlink_to(tmp_path / "unmounted")
    with pytest.raises(InputError, match="c is a link to nothing"):
        download_data(store, str(tmp_path / "data"), "train")


@pytest.mark.parametrize(
    ("names", "objective"),
    [
        (["1,000", "5,000", "25,000"], None),
        (["1.000", "5.000", "25.000"], "classification"),
        (["1,000", "10,000", "1,000,000"], None),
        (["$1,000", "$5,000", "over $5,000"], "multi_label"),
        (["C#", "C", "F#"], "multi_label"),
        (["#love", "#hate", "love"], "multi_label"),
    ],
)
def test_labels_stay_as_they_are_typed(labels, names, objective):
    assert labels(labelled(names * 10), objective) == dict.fromkeys(names, 10)


def test_a_sharp_beside_a_separator(labels):
    assert labels(labelled(["C##Java", "Java#Go", "C#"] * 4), "multi_label") == {
        "C#": 8,
        "Java": 8,
        "Go": 4,
    }


def test_names_in_a_recipe_stay_as_they_are_typed(tmp_path):
    names = ["007", "010", "1.10", "true", "1e3", "5"]
    typed = f"[{', '.join(names)}]"
    (tmp_path / "r.yaml").write_text(f"name: 1.10\ndata: {{train: a.csv, label_names: {typed}}}")
    recipe = Recipe.load(tmp_path / "r.yaml")
    assert (recipe.name, recipe.data.label_names) == ("1.10", names)
    assert list(map(str, parse_override(f"data.label_names={typed}")[1])) == names
    assert parse_override("train.class_weights={007: 2.50}")[1] == {"007": 2.5}


def test_the_keys_of_one_object_are_the_labels(labels):
    rows = [
        {"text": x, "cats": {k: float(k == y) for k in CLASSES}}
        for x, y in zip(TEXTS, CLASSES, strict=True)
    ]
    assert labels(lines(rows)) == dict.fromkeys(CLASSES, 10)
    assert match_to_model(["fault"], ["cats.billing", "cats.fault"], "")[0] == {
        "fault": "cats.fault"
    }


def test_iso_2022_is_read_if_it_is_named_and_never_as_ascii(read):
    content = labelled(["配送", "請求"] * 5).encode("iso2022_jp")
    assert set(column(read(content, encoding="iso2022_jp"), "label")) == {"配送", "請求"}
    with pytest.raises(InputError, match="iso2022_jp"):
        read(content)


@pytest.mark.parametrize("dates", [("Dec 30", "Jan 2"), ("23:50", "00:10")])
def test_dates_without_a_year_are_refused(labels, dates):
    rows = zip(TEXTS, CLASSES, dates * 15, strict=True)
    with pytest.raises(InputError, match="year is missing"):
        labels(delimited(rows, ("text", "label", "day")), time="day")


def arrow_stream():
    table, sink = pyarrow.table({"text": TEXTS}), io.BytesIO()
    with pyarrow.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    return sink.getvalue()


PAIRS = list(zip(TEXTS, CLASSES, strict=True))
UNKNOWN_SHAPES = {
    "parallel files": zipped({"texts.txt": "\n".join(TEXTS), "teams.txt": "\n".join(CLASSES)}),
    "parallel files in folders": zipped(
        {f"{x}/{y}": "\n".join(TEXTS) for x in ("atis", "snips") for y in ("input", "label")}
    ),
    "standoff": zipped({f"b{n % 2}/{n}.{x}": TEXTS[n] for n in range(6) for x in ("txt", "ann")}),
    "parts of speech": "1\tThe\tthe\tDET\n2\tvan\tvan\tNOUN\n3\tleft\tleave\tVERB\n\n" * 9,
    "arff": "% tickets\n@relation t\n@attribute body string\n@data\n'a b',x\n'c d',y\n",
    "xml": "<rows>\n" + "".join(f"<row label='{y}'>{x}, ok</row>\n" for x, y in PAIRS) + "</rows>",
    "splits in one object": json.dumps({"train": PAIRS, "test": PAIRS}),
    "chat": lines({"messages": [{"role": "user", "content": x}]} for x in TEXTS),
    "a label and a space": "".join(f"{y} {x}\n" for x, y in PAIRS),
    "the same with a comma": "".join(f"{y} {x}\n" for x, y in [*PAIRS, ("fault", "so, no")]),
    "arrow": arrow_stream(),
}


@pytest.mark.parametrize("shape", UNKNOWN_SHAPES)
def test_an_unknown_shape_is_called_that(read, shape):
    with pytest.raises(InputError, match="pass a DataFrame") as raised:
        read(UNKNOWN_SHAPES[shape])
    assert not any(word in str(raised.value) for word in ("separator", "encoding"))


def test_a_token_with_two_tags_is_refused(read):
    with pytest.raises(InputError, match="several tags, 'B-CITY,B-ORG'"):
        read("to\tO\nLyon\tB-CITY,B-ORG\nnow\tO\n\n" * 5)


@pytest.mark.parametrize(
    ("start", "end", "cause"), [(4, 9, "add 1"), (5, 11, "from 1,"), (5, 10, "from 1,")]
)
def test_spans_that_split_words_are_counted(read, start, end, cause):
    [warning] = read(lines({"text": x, "label": [[start, end, "ITEM"]]} for x in TEXTS)).warnings
    assert warning.startswith("30 of 30 entities start or end inside a word")
    assert cause in warning


def test_predictions_with_their_top_can_be_trained_on(read):
    tops = [json.dumps([{"label": f"class {n % 6}", "score": 0.912345678}] * 2) for n in range(30)]
    rows = [(f"why {n}?", f"class {n % 6}", n / 31, tops[n], "") for n in range(30)]
    found = read(delimited(rows, ("text", "label", "score", "top", "error")))
    assert (found.objective, found.columns.names) == ("classification", ["text", "label"])


def test_a_repeated_name_matters_only_if_it_is_used(read):
    content = delimited([(x, y, "u1", "u2") for x, y in PAIRS], ("Summary", "Type", "By", "By"))
    assert column(read(content, text=0, label=1), "label") == CLASSES
    assert set(column(read(content, text=0, label=3), "label")) == {"u2"}
    with pytest.raises(InputError, match=r"two columns named 'By'.* index: 2, 3"):
        read(content, text=0, label="By")


def test_a_header_whose_name_is_also_a_value(read):
    sentence = "Sentence: {},Ann,NN,B-PER\n,'s,POS,O\n,van,NN,O\n"
    found = read("Sentence #,Word,POS,Tag\n" + "".join(map(sentence.format, range(9))))
    assert column(found, "text") == ["Ann 's van"] * 9


def test_a_comment_that_ends_in_capitals(read):
    found = read("# text = we fly with KLM and SAS\n1\twith\tO\t-\n2\tSAS\tB-ORG\t-\n\n" * 5)
    assert column(found, "text") == ["with SAS"] * 5


def test_texts_that_spill_into_unnamed_columns(read):
    rows = [
        (y, x, *([f"and more of it {n}"] * 2 if n < 3 else ["", ""]))
        for n, (x, y) in enumerate(PAIRS)
    ]
    found = read(delimited(rows, ("team", "body", "", "")))
    assert found.columns.text == ["body"]
    assert found.warnings[0].startswith("3 rows (row 2, 3, 4) have cells in columns with no name")


@pytest.mark.parametrize("keys", [{}, {"quote": "'"}])
def test_single_quotes(read, keys):
    content = "text;label\n'\"so; it''s late';a\n" + "".join(f"{x};{y}\n" for x, y in PAIRS)
    assert column(read(content, **keys), "text")[0] == "\"so; it's late"


def test_apostrophes_are_no_quotes(read):
    texts = ["'tis late", "the kids'", "'cause of the dogs'", *TEXTS]
    assert column(read(delimited(zip(texts, CLASSES, strict=False))), "text") == texts[:30]


def test_small_files_that_would_fill_the_memory_are_refused(read):
    cell = '<t:table-cell o:value-type="string"/>'
    far = '<t:table-row t:number-rows-repeated="900000"/><t:table-row>'
    far += f'<t:table-cell t:number-columns-repeated="900"/>{cell}</t:table-row>'
    sheet = io.BytesIO()
    with zipfile.ZipFile(sheet, "w") as archive:
        archive.writestr(
            "content.xml", f"<t:table><t:table-row>{cell}</t:table-row>{far}</t:table>"
        )
    with pytest.raises(InputError, match="spans more than"):
        read(sheet.getvalue())

    texts = pyarrow.DictionaryArray.from_arrays([0] * 3000, ["a" * 10**6])
    for array in (texts, pyarrow.ListArray.from_arrays([0, 3000], texts)):
        pyarrow.parquet.write_table(
            pyarrow.table({"text": array}), file := io.BytesIO(), store_schema=False
        )
        with pytest.raises(InputError, match="expands to more than"):
            read(file.getvalue())


@pytest.mark.parametrize(
    "value",
    [
        "[" * 5000 + "]" * 5000,
        "&a [*a]",
        "[&a0 [x, x], " + ", ".join(f"&a{n + 1} [{f'*a{n}, ' * 9}]" for n in range(9)) + "]",
    ],
    ids=["deep", "cycle", "aliases"],
)
def test_a_recipe_that_expands_is_refused(tmp_path, value):
    (tmp_path / "r.yaml").write_text(f"data: {{train: a.csv}}\nname: {value}")
    with pytest.raises(InputError, match="past the limit"):
        Recipe.load(tmp_path / "r.yaml")


def test_keys_of_each_rows_own_are_left_out(read):
    found = read(
        lines({"text": f"text {n}", "label": "ab"[n % 2], f"k{n}": 1} for n in range(20_000))
    )
    assert len(found.examples) == 20_000
    assert len(found.sources[0].others) < 300
    assert "keys that hardly any row has" in found.warnings[0]


def token_table(key, city="Lyon"):
    words = [("Ana", "B-PER"), ("went", "O"), ("by", "O"), ("van", "O"), ("to", "O")]
    rows = [(n, *word) for n in range(30) for word in [*words, (city, "B-CITY")]]
    return delimited(rows, (key, "word", "tag")).splitlines(keepends=True)


def sentences(read, table_lines):
    return column(read("".join(table_lines)), "text")


@pytest.mark.parametrize(
    ("key", "first"), [("sentence_id", "Ana went by van to Lyon"), ("doc_id", "Ana went")]
)
def test_an_empty_row_does_not_split_a_numbered_sentence(read, key, first):
    table = token_table(key)
    assert sentences(read, [*table[:3], ",,\n", *table[3:]])[0] == first


@pytest.mark.parametrize("city", ["New York", " Lyon "])
def test_a_token_in_a_table_may_hold_spaces(read, city):
    found = sentences(read, token_table("sentence_id", city))
    assert found == [f"Ana went by van to {city.strip()}"] * 30


def test_a_word_among_numeric_labels_is_named(read):
    rows = [(x, n % 2 if n else "NaN") for n, x in enumerate(TEXTS)]
    assert "numbers, except 'NaN'" in read(delimited(rows, ("text", "label"))).warnings[0]


def test_boolean_columns_with_a_row_of_totals_are_offered_as_labels(labels):
    with pytest.raises(InputError, match="or all as labels of their own"):
        labels(flags("spam", "urgent", "legal") + "Total,15,10,8\n")


def test_a_header_repeated_in_another_order_is_refused(labels):
    rows = list(zip(TEXTS, CLASSES, ["web", "chat"] * 15, strict=True))
    first = delimited(rows, ("text", "label", "channel"))
    with pytest.raises(InputError, match="row 32: the header again, rearranged"):
        labels(first + delimited([(x, z, y) for x, y, z in rows], ("text", "channel", "label")))
    assert labels(first + delimited(rows, ("Text", "Label", "Channel"))) == dict.fromkeys(
        CLASSES, 20
    )


@pytest.mark.parametrize(
    ("first", "second", "warns"),
    [(CLASSES, [0, 1, 2] * 10, True), (CLASSES, CLASSES, False), (["a"] * 30, ["b"] * 30, False)],
)
def test_sources_that_share_no_label_are_named(tmp_path, first, second, warns):
    files = {name: tmp_path / name for name in ("a.csv", "b.csv")}
    for (name, path), classes in zip(files.items(), (first, second), strict=True):
        rows = [(f"{text} {name}", label) for text, label in zip(TEXTS, classes, strict=True)]
        path.write_text(delimited(rows, ("text", "label")))
    _, split = read_training_file(files, Data(train=list(files)), None)
    assert ("b.csv shares no label" in "".join(split.warnings)) == warns


def test_the_markers_of_lost_values_are_named(read, labels):
    rows = [("#NAME?", "fault"), ("one text", "\\N"), ("another text", "NULL")]
    content = delimited([*rows, *zip(TEXTS, CLASSES, strict=True)], ("text", "label"))
    assert labels(content) == {"billing": 10, "fault": 11, "delivery": 10, "NULL": 1}
    assert "1 texts in 'text' (row 2) are only a marker" in read(content).warnings[0]


def test_one_column_is_no_pair_and_a_list_needs_brackets(labels):
    content = delimited(list(zip(TEXTS, TEXTS, CLASSES, strict=True)), ("a", "b", "label"))
    with pytest.raises(InputError, match="cannot be both texts"):
        labels(content, text="a", text_pair="a")
    with pytest.raises(InputError, match=r"For several, write \[a,b\]"):
        labels(content, text="a,b")
