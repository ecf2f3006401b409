"""The command, end to end, against a real Prefect server. The tests share one trained model."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import httpx
import pytest

from bertsmith import InputError, Predictor
from bertsmith.cli.recipes import TINY_BERT
from exporting import STANDIN
from fine_tuning import prepend_pythonpath
from runs import command, uncached_steps, write_csv
from servers import wait_for
from small_models import tickets

STEPS = ["download", "tokenize", "fine_tune", "evaluate", "export"]
HOSTILE = "<script>alert(1)</script> I was charged twice"


@pytest.fixture(scope="module")
def project(tmp_path_factory, prefect_server):
    folder = tmp_path_factory.mktemp("project")
    rows = tickets()
    write_csv(folder / "tickets.csv", rows[:240])
    write_csv(folder / "test.csv", [*rows[240:], rows[0], (HOSTILE, "<b>unseen</b>")])
    (folder / "tickets.yaml").write_text(
        f"model: {TINY_BERT}\noutput: out\ndata: {{train: tickets.csv, test: test.csv}}\n"
        "train: {epochs: 8, batch_size: 16, learning_rate: 1e-3}\ncompute: {devices: 0}"
    )
    environment = {
        "BERTSMITH_STORE": str(folder / "store"),
        "PREFECT_API_URL": prefect_server,
        "CUDA_VISIBLE_DEVICES": "",
    }

    def run(*arguments, **options):
        done = command(*arguments, "--json", cwd=folder, **(environment | options))
        return json.loads(done.stdout) if done.stdout else done.stderr

    def train(*arguments, **options):
        return run("train", "tickets.yaml", *arguments, **options)

    def read(path, **body):
        return httpx.post(f"{prefect_server}/{path}/filter", json=body).json()

    def latest_run():
        flow_run = read("flow_runs", sort="START_TIME_DESC")[0]
        only = {"flow_runs": {"id": {"any_": [flow_run["id"]]}}}

        def states():
            found = {run["name"].split()[0]: run["state_name"] for run in read("task_runs", **only)}
            return len(found) >= 5 and not {"Running", "Pending"} & {*found.values()} and found

        return wait_for(states), read("artifacts", **only)

    first = train()
    return SimpleNamespace(
        folder=folder,
        environment=environment,
        run=run,
        train=train,
        latest_run=latest_run,
        first=first,
        first_run=latest_run(),
    )


def read_predictions(result):
    return [json.loads(line) for line in Path(result["predictions"]).read_text().splitlines()]


def test_the_first_run_learns_and_reports_every_part(project):
    result = project.first
    assert uncached_steps(result) == STEPS
    assert result["split"] == "test"
    assert result["metrics"]["accuracy"] > 0.5
    assert result["data"]["train"]["rows"] + result["data"]["validation"]["rows"] == 240
    assert result["data"]["test"] == {"rows": 62, "dropped": 0, "also_in_train": 1}
    assert result["training"]["resumed_from_step"] is None
    assert result["exports"]["onnx"]["status"] == "verified"
    assert result["exports"]["onnx"]["metrics"] == result["metrics"]
    assert result["exports"]["tensorrt"] == {
        "status": "skipped",
        "reason": "this machine has no NVIDIA GPU",
    }
    assert any("count as wrong" in warning for warning in result["warnings"])


def test_the_server_shows_each_step_and_the_scores(project):
    states, artifacts = project.first_run
    assert states == dict.fromkeys(STEPS, "Completed")
    [scores] = [json.loads(a["data"]) for a in artifacts if a["key"] == "tickets-scores"]
    shown = {row["metric"]: row["score"] for row in scores}
    assert shown == pytest.approx(project.first["metrics"], abs=1e-6)


def test_a_second_run_is_all_cached_and_imports_no_framework(project):
    done = command(
        "train",
        "tickets.yaml",
        "--json",
        cwd=project.folder,
        PYTHONPROFILEIMPORTTIME=1,
        **project.environment,
    )
    result = json.loads(done.stdout)
    assert uncached_steps(result) == []
    assert result | {"steps": None} == project.first | {"steps": None}
    assert project.latest_run()[0] == dict.fromkeys(STEPS, "Cached")
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "prefect" in imported
    assert not imported & {"tensorflow", "torch", "transformers", "datasets", "gcsfs", "scipy"}


def test_a_new_learning_rate_reruns_from_fine_tune(project):
    result = project.train("--set", "train.learning_rate=9e-4", "--set", "output=null")
    assert uncached_steps(result) == STEPS[2:]


def test_a_new_test_file_does_not_retrain(project):
    write_csv(project.folder / "other.csv", tickets()[250:])
    result = project.train("--test", "other.csv", "--set", "output=null")
    assert uncached_steps(result) == ["download", "tokenize", "evaluate", "export"]
    assert result["model"] == project.first["model"]


def test_an_edited_row_retrains_and_a_moved_file_does_not(project):
    shutil.copy(project.folder / "tickets.csv", project.folder / "moved.txt")
    moved = ["--set", "data.train=moved.txt", "--set", "name=other", "--set", "output=null"]
    assert uncached_steps(project.train(*moved)) == []
    write_csv(project.folder / "moved.txt", [("an edited row", "billing"), *tickets()[1:240]])
    assert uncached_steps(project.train(*moved)) == STEPS


def test_deleted_outputs_are_rebuilt(project):
    result = project.train()
    os.truncate(Path(result["exports"]["onnx"]["uri"], "model.onnx"), 100)
    Path(result["report"]).unlink()
    (project.folder / "out/model.safetensors").unlink()
    again = project.train()
    assert uncached_steps(again) == ["export"]
    assert Path(again["report"]).exists()
    assert (project.folder / "out/model.safetensors").exists()
    project.first["report"], project.first["exports"] = again["report"], again["exports"]


def test_a_later_run_on_a_gpu_builds_only_the_engine(project):
    gpu = {
        "PATH": f"{STANDIN}:{os.environ['PATH']}",
        "PYTHONPATH": prepend_pythonpath(STANDIN),
        "CUDA_VISIBLE_DEVICES": 0,
    }
    failed = project.train("--set", "output=null", STANDIN_BUILD_ERROR="no tactic", **gpu)
    assert failed["exports"]["tensorrt"]["status"] == "failed"
    assert any("no tactic" in warning for warning in failed["warnings"])
    result = project.train("--set", "output=null", **gpu)
    assert uncached_steps(result) == ["export"]
    assert result["exports"]["tensorrt"]["status"] == "verified"
    assert result["exports"]["tensorrt"]["metrics"] == result["metrics"]


def test_the_best_checkpoint_is_kept_even_when_it_is_not_the_last(project):
    # Validation labels that are all shifted by one class: the more it learns, the lower it scores.
    names = sorted({label for _, label in tickets()})
    shifted = [(text, names[names.index(label) - 1]) for text, label in tickets()[:240]]
    write_csv(project.folder / "shifted.csv", shifted)
    flags = ["--set", "output=null", "--set", "data.test=null", "--set", "train.precision=float32"]
    result = project.train("--validation", "shifted.csv", "--set", "export.formats=[]", *flags)
    history = json.loads(Path(result["model"]).parent.with_suffix(".json").read_text())["facts"]
    scores = [entry["accuracy"] for entry in history["validations"]]
    assert result["metrics"]["accuracy"] == max(scores) > scores[-1]


def test_a_diverging_run_fails_and_says_so(project):
    assert "turned NaN" in project.train("--set", "train.learning_rate=1e30", status=1)


def test_transformers_and_the_export_give_the_saved_predictions(project):
    from transformers import pipeline

    rows = read_predictions(project.first)
    assert [row["row"] for row in rows] == list(range(2, 64))
    texts = [row["text"] for row in rows]
    reference = pipeline("text-classification", str(project.folder / "out"), device="cpu")(texts)
    for predictions in (reference, Predictor(project.folder / "out").predict(texts)):
        assert [x["label"] for x in predictions] == [row["label"] for row in rows]
        scores = [x["score"] for x in predictions]
        assert scores == pytest.approx([row["score"] for row in rows], abs=1e-4)


def test_the_report_shows_scores_curve_and_mistakes_as_text(project):
    page = (project.folder / "out/report.html").read_text()
    assert f"{project.first['metrics']['accuracy']:.3f}" in page
    assert "<polyline" in page
    assert "&lt;b&gt;unseen" in page
    assert "<script" not in page
    assert "<b>unseen" not in page


def test_evaluate_gives_the_same_scores_from_a_copy_of_the_model(project):
    result = project.run("evaluate", "out", "test.csv")
    assert result["metrics"] == project.first["metrics"]
    assert list(result["steps"]) == ["download", "tokenize", "evaluate"]
    assert "holds a trained model" in project.run(
        "evaluate", "out", "test.csv", "--output", "out", status=2
    )


def test_evaluate_takes_an_export_for_its_checkpoint(project, tmp_path):
    uri = project.train()["exports"]["onnx"]["uri"]
    for export in (uri, "out/exports/onnx/model.onnx"):
        result = project.run("evaluate", export, "test.csv")
        assert result["metrics"] == project.first["metrics"]
        assert any("its checkpoint is used" in warning for warning in result["warnings"])
    elsewhere = {"BERTSMITH_STORE": tmp_path, "status": 2}
    assert "not in this store" in project.run("evaluate", uri, "test.csv", **elsewhere)


def test_predict_takes_every_kind_of_model_name(project, tmp_path):
    result, text = project.train(), "I was charged twice"
    copy = shutil.copytree(project.folder / "out", tmp_path / "copy")
    alone = project.run("predict", copy, text, BERTSMITH_STORE=tmp_path / "none")
    assert not (tmp_path / "none").exists()
    assert alone[0].keys() == {"label", "score"}
    uri = result["exports"]["onnx"]["uri"]
    for model in (result["model"], uri, f"{uri}/model.onnx"):
        assert project.run("predict", model, text) == alone


def test_predict_keeps_order_and_puts_errors_in_their_place(project):
    texts = ["Where is my parcel, please?", "I cannot log in"]
    expected = [x["label"] for x in project.run("predict", "out", *texts)]
    write_csv(project.folder / "new.csv", [(1, texts[0]), (2, ""), (3, texts[1])], ("id", "text"))
    (project.folder / "new.txt").write_text(f"{texts[0]}\n\n{texts[1]}\n")
    stream = f"{json.dumps(texts[0])}\n{{oops\n{json.dumps({'text': texts[1]})}\n"
    for source in ("new.csv", "new.txt", "-"):
        first, bad, last = project.run("predict", "out", "--input", source, input=stream)
        assert [first["label"], last["label"]] == expected
        assert bad.keys() == {"error"}


def test_the_predictor_refuses_inputs_that_the_model_was_not_made_for(project):
    predictor = Predictor(project.folder / "out")
    assert predictor.predict([]) == []
    assert len(predictor.predict("one text, not twenty letters \ud83d")) == 1
    for inputs, message in [(["a", None], "Input 2"), ([("a", "b")], "single texts")]:
        with pytest.raises(InputError, match=message):
            predictor.predict(inputs)


def test_the_predictor_imports_no_framework_and_no_prefect(project):
    script = (
        "import sys; from bertsmith import Predictor; Predictor('out').predict(['hello']);"
        "sys.exit(str({'tensorflow', 'torch', 'prefect', 'transformers'} & set(sys.modules)))"
    )
    done = subprocess.run([sys.executable, "-c", script], cwd=project.folder, capture_output=True)
    assert done.stderr.decode().strip() == "set()"
