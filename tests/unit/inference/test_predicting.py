"""`Predictor` and `bertsmith predict`, and the export and predict flows around them."""

import csv
import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pyarrow.parquet
import pytest

from bertsmith import BertsmithError, InputError, Predictor, Recipe, cli
from bertsmith.data.readers import unlabelled
from bertsmith.steps import predict as step
from bertsmith.store import Store
from bertsmith.store.folder import Folder
from exporting import TEXTS, build_exporter, classifier
from runs import COMMAND, command, uncached_steps, write_csv, write_json_lines


@pytest.fixture(scope="module")
def stored_model(small_model, tmp_path_factory):
    return classifier(small_model("bert", "sequence"), tmp_path_factory.mktemp("store"))


@pytest.fixture(scope="module")
def model(stored_model, tmp_path_factory):
    return (
        build_exporter(Store(str(tmp_path_factory.mktemp("store"))), stored_model)
        .export("onnx")
        .uri
    )


@pytest.fixture
def predict(model, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(*arguments, status=0):
        assert cli.run(["predict", model, *map(str, arguments), "--json"]) == status
        output = capsys.readouterr()
        return output.err if status else json.loads(output.out)

    return run


def labels(stored_model, count):
    return [example["label"] for example in stored_model[1].examples[:count]]


def read_csv(path):
    with open(path, encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def test_top_predictions_and_abstaining(model):
    predictor = Predictor(model)
    [best], [ranked] = predictor.predict(TEXTS[0]), predictor.predict(TEXTS[0], top_k=9)
    scores = [each["score"] for each in ranked["top"]]
    assert ranked["top"][0] == best
    assert (scores, sum(scores)) == (sorted(scores, reverse=True), pytest.approx(1))
    assert predictor.predict(TEXTS[0], min_score=best["score"]) == [best | {"abstained": False}]
    assert predictor.predict(TEXTS[0], min_score=1) == [best | {"label": None, "abstained": True}]
    for wrong in ({"top_k": 0}, {"min_score": 80}):
        with pytest.raises(InputError, match="should be"):
            predictor.predict("text", **wrong)


def test_threads_share_a_predictor(model):
    predictor, requests = Predictor(model), [TEXTS * 4, TEXTS[:1], TEXTS[5:30]] * 3
    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(predictor.predict, requests)) == list(map(predictor.predict, requests))


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet"])
def test_a_file_keeps_its_columns_and_order(predict, stored_model, suffix, monkeypatch):
    monkeypatch.setattr(unlabelled, "PART_ROWS", 7)
    rows = [(f"{n:03}", text, "theirs") for n, text in enumerate(TEXTS[:30])]
    write_csv(Path("in.csv"), rows, ("id", "text", "label"))
    summary = predict("--input", "in.csv", "--output", f"out.{suffix}", "--top-k", 2)
    assert (summary["rows"], summary["errors"]) == (30, 0)
    written = {
        "csv": read_csv,
        "jsonl": lambda path: list(map(json.loads, path.read_text().splitlines())),
        "parquet": lambda path: pyarrow.parquet.read_table(path).to_pylist(),
    }[suffix](Path(f"out.{suffix}"))
    assert [(row["id"], row["text"], row["label"]) for row in written] == rows
    assert [row["predicted_label"] for row in written] == labels(stored_model, 30)
    top = written[0]["top"]
    assert len(json.loads(top) if suffix == "csv" else top) == 2


def test_a_key_that_first_appears_late_is_kept(predict, monkeypatch):
    monkeypatch.setattr(unlabelled, "PART_ROWS", 2)
    rows = [{"text": "a box", "n": n} for n in range(4)] + [{"text": "b", "n": 0.5, "late": [1]}]
    predict("--input", write_json_lines(Path("in"), rows), "--output", "out.parquet")
    table = pyarrow.parquet.read_table("out.parquet").to_pydict()
    assert (table["n"], table["late"]) == ([0, 1, 2, 3, 0.5], [None] * 4 + ["[1]"])


@pytest.mark.parametrize(
    "content",
    [
        b'id,text\n1,%b\n2,"never closed\n\n4,one,too many\n5,\xff \xc3\xa9\n6,%b\n\n',
        b'{"text": "%b"}\n{"text": \n\n[1]\n{"text": {"a": 1}}\n{"text": "%b"}\n\n',
    ],
)
def test_each_bad_line_gets_an_error_in_its_place(predict, model, content):
    texts = ["Where is my parcel?", "I cannot log in"]
    Path("in").write_bytes(content % tuple(text.encode() for text in texts))
    first, *bad, last = predict("--input", "in", "--set", "data.encoding=utf-8")
    assert [first, last] == [pytest.approx(x, abs=1e-5) for x in Predictor(model).predict(texts)]
    assert [list(each) for each in bad] == [["error"]] * 4


def test_a_broken_first_line_does_not_make_json_a_table(predict):
    Path("in").write_text('rcel"}\n{"text": "a box"}\n')
    assert [next(iter(prediction)) for prediction in predict("--input", "in")] == ["error", "label"]


def test_no_cell_becomes_a_formula(predict):
    cells = ["=1+1", "+44 20", "-2+3", "@SUM(A1)", "\t=1"]
    write_csv(Path("in.csv"), [(cell, cell, "-1.5") for cell in cells], ("text", "=note", "sum"))
    predict("--input", "in.csv", "--output", "out.csv")
    rows = [(row["text"], row["'=note"], row["sum"]) for row in read_csv("out.csv")]
    assert rows == [(f"'{cell}", f"'{cell}", "-1.5") for cell in cells]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--output in.csv", "also the input"),
        ("--output out.xlsx", "end 'out.xlsx' in"),
        ("--question Who?", "takes no question"),
        ("--format onnx_int8", "export to onnx, not onnx_int8"),
        ("--min-score 80", "predict.min_score"),
    ],
)
def test_a_wrong_command_is_refused(predict, flags, message):
    write_csv(Path("in.csv"), [("a box", 1)])
    assert message in predict("--input", "in.csv", *flags.split(), status=2)


def test_a_stream_is_predicted_line_by_line(model):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 1, "text": True}
    with subprocess.Popen([COMMAND, "predict", model, "--input", "-"], **pipes) as process:
        for line, key in [('"a box"', "label"), ("", "error"), ('{"text": "late"}', "label")]:
            process.stdin.write(f"{line}\n")
            assert key in json.loads(process.stdout.readline())
    assert process.returncode == 0


@pytest.mark.parametrize("output", ["predictions", "predictions/mine.csv"])
def test_stored_predictions_with_a_changed_byte_are_not_delivered(model, store, tmp_path, output):
    data = {"train": str(write_csv(tmp_path / "new.csv", [("one text", "a")]))}
    recipe = Recipe(model=model, data=data, output=str(tmp_path / output))
    inputs = step.download_inputs(store, recipe)
    predictions = step.predict(store, recipe, inputs)
    stored = predictions.artifact.file_ref(step.file_name(recipe)).local_path()
    stored.write_bytes(stored.read_bytes().replace(b"one", b"two"))
    with pytest.raises(BertsmithError, match="verify --repair"):
        step.deliver_predictions(store, recipe, inputs, predictions)
    assert not list(tmp_path.glob("predictions/*"))


def test_export_to_a_bucket_then_score_a_batch_there(
    stored_model, store, bucket, prefect_server, tmp_path
):
    from prefect.settings import PREFECT_API_URL, temporary_settings

    from bertsmith import flows

    rows = list(zip(TEXTS, labels(stored_model, 80), strict=True))
    data, out = write_csv(tmp_path / "held.csv", rows), f"{bucket}/model"
    arguments = [
        "export",
        stored_model[0].uri,
        "--output",
        out,
        "--json",
        "--set=export.max_drop=0.1",
    ]
    formats = ["--data", data, "--format", "onnx_int8,saved_model"]
    result = json.loads(command(*arguments, *formats, PREFECT_API_URL=prefect_server).stdout)
    statuses = {kind: export["status"] for kind, export in result["exports"].items()}
    assert statuses == dict.fromkeys(["onnx", "onnx_int8", "saved_model"], "verified")
    assert Folder(out).size("exports/saved_model/saved_model.pb")

    with temporary_settings({PREFECT_API_URL: prefect_server}):
        compared = flows.export({"model": out, "output": out})
        assert (compared.exports["onnx"].status, compared.metrics) == ("compared", {})
        assert Folder(out).size("exports/saved_model/saved_model.pb")
        assert b'"verified"' in Folder(out).read("exports/onnx/export.json")

        recipe = {"model": out, "data": {"train": data}, "output": f"{bucket}/predictions"}
        recipe["predict"] = {"format": "onnx", "file_type": "csv"}
        first, again = flows.predict(recipe), flows.predict(recipe)
        with pytest.raises(InputError, match="holds a trained model"):
            flows.predict(recipe | {"output": out})
    assert (first.rows, uncached_steps(again.model_dump())) == (80, [])
    written = Folder(f"{bucket}/predictions").read("predictions.csv").decode().splitlines()
    assert [row["predicted_label"] for row in csv.DictReader(written)] == labels(stored_model, 80)


def test_first_use_exports_in_a_child_and_loads_no_training_code(small_model, store):
    script = """
import json, logging, sys
from bertsmith import Predictor
logging.basicConfig(level=logging.INFO, format="%(message)s")
Predictor(sys.argv[1]).predict("a box")
print(json.dumps(list(sys.modules)))
"""
    arguments = [sys.executable, "-c", script, small_model("bert", "sequence")]
    done = subprocess.run(arguments, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "export onnx: running for the first time" in done.stderr
    assert "Its outputs match the checkpoint's" in done.stderr
    unwanted = ("bertsmith.training", "bertsmith.engines", "bertsmith.export", "prefect", "onnx.")
    assert not [name for name in json.loads(done.stdout) if name.startswith(unwanted)]
