"""Whole runs on data where it lives, and on a store in S3."""

import csv
import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import datasets
import pandas
import polars
import pytest

from bertsmith import Predictor, Recipe, cli
from bertsmith.data.arrow import load_examples
from bertsmith.registry import Ledger
from bertsmith.steps.download import download, training_sources
from bertsmith.steps.fine_tune import fine_tune
from bertsmith.steps.gate import gate
from bertsmith.steps.tokenize import tokenize_for_training
from bertsmith.store import Store
from bertsmith.store.folder import Folder
from fine_tuning import recipe, run_all_steps, start_process
from learnable import TOPICS, keyword_rows, quick_recipe, save
from runs import COMMAND, uncached_steps, write_csv


def test_banking77_gives_one_split_and_one_model_from_every_source(
    public_data, small_model, s3_bucket, database, in_process, tmp_path, monkeypatch
):
    path = public_data / "banking77/train.csv"
    with path.open(newline="") as file:
        header, *rows = csv.reader(file)
    halves = [
        write_csv(tmp_path / "0.csv", rows[:5000], header),
        write_csv(tmp_path / "1.csv", [row[::-1] for row in rows[5000:]], header[::-1]),
    ]
    for half in halves:
        Folder(s3_bucket).put(half, half.name)
    database.load(
        "banking", "id int, text text, category text", ([n, *x] for n, x in enumerate(rows))
    )
    frame = pandas.read_csv(path)
    sources = {
        "file": {"data.train": path},
        "pandas": {"data.train": frame},
        "polars": {"data.train": polars.read_csv(path)},
        "dataset": {"data.train": datasets.Dataset.from_pandas(frame)},
        "halves": {"data.train": halves},
        "s3": {"data.train": f"{s3_bucket}/*.csv"},
        "sql": {"data.train": database.address, "data.query": "TABLE banking ORDER BY id"},
    }
    found = {}
    for name, settings in sources.items():
        monkeypatch.setenv("BERTSMITH_STORE", str(tmp_path / name))  # so that nothing is a hit
        store, parsed = (
            Store(),
            Recipe(**recipe(small_model(), settings, engine="torch", epochs=0.1)),
        )
        downloads = download(store, parsed, training_sources(parsed))
        splits = tokenize_for_training(store, parsed, downloads)
        model = fine_tune(store, parsed, downloads.model, splits).artifact
        validation = load_examples(splits.encoded["validation"].examples.path(store))
        assert (model.cached, splits.encoded["train"].examples.counts.rows + len(validation)) == (
            False,
            10_003,
        )
        found[name] = [row["text"] for row in validation], model.digest_of("model.safetensors")
    assert found == dict.fromkeys(sources, found["file"])


def test_every_flow_takes_a_frame_and_prefect_gets_no_rows(
    flows, server, small_model, database, store
):
    frame = pandas.DataFrame(keyword_rows(TOPICS, 400), columns=["text", "label"])
    frame["note"] = "a-cell-of-the-frame"
    database.load("notes", "text text, label text, note text", frame[:40].itertuples(index=False))
    values = quick_recipe(small_model, "", {"data.train": frame})
    trained = flows.train(values)
    assert uncached_steps(flows.train(Recipe(**values)).model_dump()) == []
    assert flows.retrain.with_options(name="nightly")(recipe=values).promotion.name == "table"
    swept = flows.sweep(
        values | {"sweep": {"vary": {"data.train": [frame, frame[:300]]}, "parallel": 1}}
    )
    assert [trial.status for trial in swept.trials] == ["completed"] * 2

    sources = [polars.from_pandas(frame[:10]), database.address]
    scoring = {"model": trained.model, "data": {"train": sources, "query": "TABLE notes"}}
    assert flows.evaluate(scoring).data["test"].rows == 50
    assert flows.export(scoring | {"export": {"formats": ["onnx"]}}).exports["onnx"].rows == 50
    predicted = pandas.read_json(flows.predict(scoring).predictions, lines=True)
    assert list(predicted["text"]) == [*frame["text"][:10], *frame["text"][:40]]
    one_column = datasets.Dataset.from_dict({"body": frame["text"][:10]})
    labels = [row["label"] for row in Predictor(trained.model).predict(one_column)]
    assert labels == list(predicted["predicted_label"][:10])

    held = json.dumps(
        [server.find(kind) for kind in ("flow_runs", "task_runs", "logs", "artifacts")]
    )
    assert "snapshot://table." in held
    assert not any(secret in held for secret in ("a-cell-of-the-frame", "swordfish", "marlin"))
    records = Path(store.root.uri).rglob("*.*")
    assert not any(b"marlin" in path.read_bytes() for path in records if path.is_file())


def test_slices_and_other_columns_through_the_command(flows, small_model, tmp_path, capsys):
    def rows(seed, count):
        for n, (text, label) in enumerate(keyword_rows(TOPICS, count, seed)):
            channel = ["mail", "<b>chat</b>", ""][n % 3]
            yield f"{seed}-{n}", text, "billing" if n % 3 == 1 and seed else label, channel, 5

    header = "id", "text", "label", "channel", "score"
    first, *tests = (
        save(tmp_path / f"{n}.csv", rows(n, 60 if n else 400), header) for n in range(3)
    )
    (tmp_path / "r.yaml").write_text(json.dumps(quick_recipe(small_model, "replaced.csv")))
    arguments = ["train", str(tmp_path / "r.yaml"), "--train", first, "--json"]
    arguments += ["--test", tests[0], "--test", tests[1], "--output", str(tmp_path / "out")]

    def run(*more):
        assert cli.run([*arguments, *more]) == 0
        printed = capsys.readouterr().out  # Prefect is loaded already, so its log is there too
        return json.loads(printed[printed.index("{\n") :])

    assert "slices" not in run()
    result = run("--set", "data.slices=[channel]")
    assert uncached_steps(result) == ["tokenize"]
    predictions = pandas.read_json(tmp_path / "out/predictions.jsonl", lines=True)
    assert list(predictions["id"]) == [f"{seed}-{n}" for seed in (1, 2) for n in range(60)]
    assert list(predictions["source"]) == [tests[0]] * 60 + [tests[1]] * 60
    assert (set(predictions["input_score"]), predictions["score"].max() <= 1) == ({5}, True)

    expected = predictions.groupby(predictions["channel"].replace("", "(empty)"))["correct"].mean()
    slices = result["slices"]["channel"]
    assert {k: x["metrics"]["accuracy"] for k, x in slices.items()} == pytest.approx(dict(expected))
    worst = slices[next(iter(slices))]
    assert (next(iter(slices)), worst["rows"]) == ("<b>chat</b>", 40)
    assert worst["interval"][0] < worst["metrics"]["accuracy"] < worst["interval"][1] < 0.7
    report = (tmp_path / "out/report.html").read_text()
    assert ("&lt;b&gt;chat" in report, "<b>chat" in report) == (True, False)

    assert cli.run([*arguments, "--set", "data.slices=chanel"]) == 2
    assert "Did you mean 'channel'?" in capsys.readouterr().err


def test_the_gate_names_a_slice_that_got_worse(small_model, store, in_process, tmp_path):
    def with_channel(rows):
        return [(text, label, "chat" if label == "account" else "mail") for text, label in rows]

    header = "text", "label", "channel"
    held_out = save(tmp_path / "held.csv", with_channel(keyword_rows(TOPICS, 200, 9)), header)
    settings = {"name": "m", "data.validation": held_out, "data.slices": ["channel"]}
    rows = keyword_rows(TOPICS, 400)
    starved = [row for n, row in enumerate(rows) if row[1] != "account" or n < 5]
    for train in (rows, starved):
        values = quick_recipe(small_model, save(tmp_path / "train.csv", train), settings)
        result = gate(store, Recipe(**values), run_all_steps(values, gated=True)).result
    assert result.promotion.decision == "kept"
    assert "Slices that got worse: channel='chat' (1.0000 to 0." in result.promotion.reason
    assert list(result.promotion.comparison.worse_slices["channel"]) == ["chat"]
    assert "Slices that got worse" in Path(result.report).read_text()


@pytest.mark.parametrize("count", [3, pytest.param(8, marks=pytest.mark.stress)])
def test_runs_at_once_on_s3_do_no_step_twice(count, s3_bucket, small_model, server, tmp_path):
    environment = {"BERTSMITH_STORE": f"{s3_bucket}/store", "PREFECT_API_URL": server.url}
    with ExitStack() as stack:
        runs = []
        for n in range(count):
            settings = {"name": f"m{n % 2}", "output": f"{s3_bucket}/out{n}"}
            values = recipe(small_model(), settings, engine="torch", seed=n % 2)
            (tmp_path / f"{n}.yaml").write_text(json.dumps(values))
            command, log = [COMMAND, "train", tmp_path / f"{n}.yaml"], tmp_path / f"{n}.log"
            cache = {"XDG_CACHE_HOME": tmp_path / f"cache{n}"}  # as on several machines
            runs.append(stack.enter_context(start_process(command, log, **environment, **cache)))
        logs = "".join(run.wait_for_status(0) for run in runs)
    files = (Folder(s3_bucket) / "store/steps").sizes()
    manifests = [name for name in files if name.count("/") == 1 and name.endswith(".json")]
    assert sum(name.startswith("fine_tune/") for name in manifests) == 2
    assert logs.count(": running") == len(manifests)
    assert not (Folder(s3_bucket) / "store/claims").sizes()
    assert Predictor(f"{s3_bucket}/out{count - 1}").predict(["my parcel"])[0]["label"]


def test_two_promotions_at_once_on_s3_lose_nothing(
    s3_bucket, small_model, in_process, tmp_path, monkeypatch
):
    monkeypatch.setenv("BERTSMITH_STORE", f"{s3_bucket}/store")
    source = save(tmp_path / "rows.csv", keyword_rows(TOPICS, 600))
    settings = {"name": "m", "output": f"{s3_bucket}/out", "gate.margin": 1}
    recipes = [quick_recipe(small_model, source, settings, seed=seed) for seed in (1, 2)]
    runs = [run_all_steps(values, gated=True) for values in recipes]
    with ThreadPoolExecutor(2) as pool:
        decided = pool.map(
            lambda x, run: gate(Store(), Recipe(**x), run).result.promotion, recipes, runs
        )
        assert sorted((x.decision, x.challenger) for x in decided) == [
            ("promoted", 1),
            ("promoted", 2),
        ]
    ledger = Ledger(Store(), "m")
    weights = {ledger.version(n).checkpoint["model.safetensors"] for n in (1, 2)}
    assert weights == {run.model.files["model.safetensors"] for run in runs}
    champion = ledger.champion().checkpoint["model.safetensors"]
    assert Folder(f"{s3_bucket}/out").hash_file("model.safetensors") == champion
    assert cli.run(["store", "verify"]) == 0
