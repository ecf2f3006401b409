"""`labels check` and `labels next`, from the command and from Python."""

import csv
import json

import pandas
import pytest

from bertsmith import InputError, cli, labels
from bertsmith.recipe import Data
from bertsmith.steps.dataset import read_examples
from learnable import TOPICS, save
from small_models import as_sentence_encoder, tickets

pytestmark = pytest.mark.usefixtures("store", "in_process")
WORDS = sorted(
    {word for text, _ in tickets() for word in text.split() if word.isalpha() and word.islower()}
)


@pytest.fixture(scope="module")
def model(small_model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("labels") / "encoder"
    return str(as_sentence_encoder(small_model("bert", initializer_range=0.1), folder))


def plain_rows(count, start=0):
    """The class's keyword three times, and a word that makes the text its own."""
    topics = list(TOPICS.items())
    return [
        (f"{topics[n % 3][0]} " * 3 + WORDS[n], topics[n % 3][1])
        for n in range(start, start + count)
    ]


def run(capsys, *arguments, status=0):
    assert cli.run(["labels", *map(str, arguments)]) == status
    out, err = capsys.readouterr()
    out = out.replace("loading torch\n", "")  # the worker's, which runs in this process
    return err if status else json.loads(out) if "--json" in arguments else out


def read_sheet(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def test_wrong_labels_are_found_corrected_and_trained_on(model, tmp_path, capsys):
    truth = plain_rows(90)
    rows = [(f"{n}", x, "shipping" if n in (9, 60) else y) for n, (x, y) in enumerate(truth)]
    # A row that is dropped, and one of two lines, must not shift the numbers.
    rows[2], rows[4] = ("2", truth[2][0], ""), ("4", f"{truth[4][0]}\n=né", truth[4][1])
    source, sheet = (
        save(tmp_path / "rows.csv", rows, ("id", "body", "dept")),
        tmp_path / "sheet.csv",
    )
    result = run(capsys, "check", source, "--model", model, "--output", sheet, "--json")
    assert all(x["score"] > 0.5 for x in result["rows"])
    assert sorted(
        (x["row"], x["text"], x["label"], x["suggested"]) for x in result["rows"][:2]
    ) == [(n + 2, truth[n][0], "shipping", "billing") for n in (9, 60)]
    assert (result["estimated_errors"], result["checked"]) == (2, 89)

    written = read_sheet(sheet)
    assert list(written[0]) == ["row", "body", "dept", "suggested", "score", "id"]
    assert all(rows[int(x["row"]) - 2] == (x["id"], x["body"], x["dept"]) for x in written)
    scores = [float(x["score"]) for x in written]
    assert (len(scores), scores) == (89, sorted(scores, reverse=True))
    assert "about 2 of 89" in run(capsys, "check", source, "--model", model, "--output", sheet)

    save(sheet, [(x | {"dept": x["suggested"]}).values() for x in written], written[0])
    assert "may hold someone's labels" in run(capsys, "check", source, "--output", sheet, status=2)
    corrected = read_examples({"sheet": sheet}, Data(train="-"), None)
    assert {(x["text"], x["label"]) for x in corrected.examples} >= {truth[9], truth[60]}
    again = run(
        capsys,
        "check",
        sheet,
        "--model",
        model,
        "--count",
        3,
        "--output",
        tmp_path / "2.csv",
        "--json",
    )
    assert (again["estimated_errors"], len(again["rows"])) == (0, 3)
    assert list(read_sheet(tmp_path / "2.csv")[0]) == list(written[0])


@pytest.mark.parametrize("header", [("content", "score"), ("text", "suggested"), ("row", "label")])
def test_a_column_named_as_one_of_the_sheets_is_read_back(header, model, tmp_path):
    source = save(tmp_path / "0.csv", rows := plain_rows(15), header)
    for sheet in (tmp_path / "1.csv", tmp_path / "2.csv"):
        labels.check({"model": model, "data": {"train": str(source)}}, output=sheet)
        read = read_examples({"sheet": (source := sheet)}, Data(train="-"), None).examples
        assert sorted((x["text"], x.get("label")) for x in read) == sorted(rows)


def test_a_class_of_one_row_is_named_once_and_harms_no_other(model, tmp_path):
    rows = [*plain_rows(60), ("parcel parcel parcel my", "billing")]
    table = pandas.DataFrame([*rows, ("thanks thanks", "praise")], columns=["text", "label"])
    result = labels.check({"model": model, "data": {"train": table}})
    assert [(x.row, x.suggested) for x in result.rows] == [(61, "shipping")]
    assert ["'praise' are not judged" in x for x in result.warnings if "praise" in x] == [True]


def test_rows_of_several_sources_name_theirs(model, tmp_path):
    first = save(tmp_path / "a.csv", plain_rows(45))
    second = save(tmp_path / "b.csv", [*plain_rows(9, 45), ("refund refund refund", "account")])
    [row] = labels.check({"model": model, "data": {"train": [first, second]}}, count=1).rows
    assert (row.source, row.row) == (second, 11)


def test_the_unsure_rows_are_picked_once_each(model, tmp_path, capsys):
    known = plain_rows(45)
    source, sheet = (
        save(tmp_path / "rows.csv", known, ("message", "category")),
        tmp_path / "next.csv",
    )
    unsure = ["refund parcel", "parcel password"]
    pool = [x for x, _ in plain_rows(30, 45)] + [known[0][0].upper(), "", *unsure, "Refund  parcel"]
    pool += ["refund parcel refund parcel " * 5, "refund parcel refund parcel " * 5 + "it"]
    (file := tmp_path / "new.txt").write_text("\n".join(pool))
    flags = "--unlabelled", file, "--model", model, "--output", sheet
    result = run(capsys, "next", source, *flags, "--count", 4, "--json")
    picked = [x["text"] for x in result["rows"]]
    assert [pool[x["row"] - 1].strip() for x in result["rows"]] == [x.strip() for x in picked]
    assert set(unsure) <= set(picked)
    assert (len(picked), sum(len(text) > 100 for text in picked)) == (4, 1)
    assert "left out 1 row with a labelled text" in " ".join(result["warnings"])

    written = read_sheet(sheet)
    assert [(x["message"], x["category"]) for x in written] == [(text, "") for text in picked]
    with pytest.raises(InputError, match="no labels yet: 'category' is empty"):
        read_examples({"sheet": sheet}, Data(train="-"), None)
    save(sheet, [(x | {"category": "billing"}).values() for x in written], written[0])
    both = read_examples({"rows": tmp_path / "rows.csv", "sheet": sheet}, Data(train="-"), None)
    assert [(x["text"], x["label"]) for x in both.examples[45:]] == [(x, "billing") for x in picked]


def test_a_formula_stays_text_and_is_read_back_as_it_was(model, tmp_path):
    source = save(tmp_path / "rows.csv", [(f"={x}", f"@{y}") for x, y in plain_rows(15)])
    labels.check({"model": model, "data": {"train": source}}, output=tmp_path / "out.csv")
    assert {x["text"][:2] + x["label"][:2] for x in read_sheet(tmp_path / "out.csv")} == {"'='@"}
    read = read_examples({"out": tmp_path / "out.csv"}, Data(train="-"), None).examples
    assert {(x["text"], x["label"]) for x in read} == {
        (f"={x}", f"@{y}") for x, y in plain_rows(15)
    }


@pytest.mark.parametrize(
    ("rows", "header", "message"),
    [
        ([(x, n / 7) for n, (x, _) in enumerate(tickets())], None, "this data is regression"),
        (
            [(x, f"{y}|all") for x, y in plain_rows(20)] + [("it", "billing|account")],
            None,
            "this data is multi_label",
        ),
        ([(x, x, y) for x, y in tickets()], ("sentence1", "sentence2", "label"), "pairs of texts"),
        ([(x, "billing") for x, _ in plain_rows(9)], None, "Add rows of another class"),
        ([("one text", "a"), ("One text", "b")], None, "All rows have one text"),
    ],
)
def test_data_that_is_not_covered_is_refused(rows, header, message, tmp_path, capsys):
    source = save(tmp_path / "rows.csv", rows, header or ("text", "label"))
    assert message in run(capsys, "check", source, status=2)
    assert message in run(capsys, "next", source, "--unlabelled", source, status=2)


def test_bad_flags_are_refused(model, tmp_path, capsys):
    source = save(tmp_path / "rows.csv", plain_rows(9))
    assert "labelled already" in run(capsys, "next", source, "--unlabelled", source, status=2)
    assert "at least 1" in run(capsys, "check", source, "--count", 0, status=2)
    assert "may hold someone's labels" in run(capsys, "check", source, "--output", source, status=2)
    with pytest.raises(InputError, match=r"end 'a.xlsx' in .csv"):
        labels.check(source, output="a.xlsx")
