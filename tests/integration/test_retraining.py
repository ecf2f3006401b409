"""Nights of retraining, on the tiny BERT."""

import csv
import json
import random
import shutil
from pathlib import Path

import pytest

from bertsmith import Predictor, Recipe
from bertsmith.cli.recipes import TINY_BERT
from bertsmith.registry import Ledger
from bertsmith.registry.changes import promote
from bertsmith.results import ExportResult
from bertsmith.steps.export import Exports
from bertsmith.steps.gate import gate
from fine_tuning import recipe, run_all_steps
from runs import command, uncached_steps, write_csv, write_json_lines
from servers import wait_for
from small_models import tickets

QUICK = {"engine": "torch", "batch_size": 16, "learning_rate": 1e-3}


def test_five_nights(public_data, server, store, tmp_path):
    with (public_data / "banking77/train.csv").open(newline="") as file:
        rows = [tuple(row) for row in csv.reader(file)][1:]
    random.Random(0).shuffle(rows)
    *classes, newcomer = sorted({label for _, label in rows})[::7]
    good, new = ([row for row in rows if row[1] in names] for names in (classes, [newcomer]))
    held, good = good[:300], good[300:]
    write_csv(tmp_path / "held.csv", held)
    settings = {"name": "bank", "output": "out", "data.validation": "held.csv"}
    values = recipe(TINY_BERT, settings | {"data.train": "rows.csv"}, **QUICK, epochs=4)
    (tmp_path / "bank.yaml").write_text(json.dumps(values))

    def run(*arguments):
        done = command(*arguments, "--json", cwd=tmp_path, PREFECT_API_URL=server.url)
        return json.loads(done.stdout)

    def night(rows, decision, version):
        write_csv(tmp_path / "rows.csv", rows)
        before = output.exists() and output.read_bytes()
        result = run("retrain", "bank.yaml")
        promotion = result["promotion"]
        assert (promotion["decision"], promotion["version"]) == (decision, version), promotion
        assert (output.read_bytes() != before) == (decision == "promoted")
        assert predictions(tmp_path / "out") == predictions("models:/bank")
        return result, promotion

    def predictions(model):
        return Predictor(model).predict([text for text, _ in held[:5] + new[:5]])

    output = tmp_path / "out/model.safetensors"
    night(good[:100], "promoted", 1)
    serving, first = Predictor(tmp_path / "out"), predictions("models:/bank")
    assert uncached_steps(night(good[:100], "unchanged", 1)[0]) == []

    result, promotion = night(good, "promoted", 2)
    assert promotion["comparison"]["overall"]["interval"][0] > 0
    assert 60 < promotion["comparison"]["left_out"] < 120  # the selection splits
    assert (
        result["baselines"]["tfidf"]["accuracy"] > 0.8 > result["baselines"]["majority"]["accuracy"]
    )
    assert result["interval"][0] < result["metrics"]["accuracy"] < result["interval"][1]
    # One that was loaded before the promotion goes on with its own model, for large batches too.
    many = serving.predict([text for text, _ in held])
    assert [x["score"] for x in many[:5]] == pytest.approx(
        [x["score"] for x in first[:5]], abs=1e-4
    )

    labels = random.Random(1).sample([label for _, label in good], len(good))
    spoiled = [(text, label) for (text, _), label in zip(good, labels, strict=True)]
    _, promotion = night(good[:200] + spoiled[200:], "kept", 2)
    assert "The challenger is worse" in promotion["reason"]
    assert promotion["comparison"]["worse"]

    second = predictions("models:/bank")
    write_csv(tmp_path / "held.csv", held + new[:45])
    result, promotion = night(good + new[45:], "promoted", 4)
    assert promotion["comparison"]["added"][newcomer] > 0.7
    assert promotion["comparison"]["old_classes"]["interval"][1] >= 0
    assert "Promoted: version 4" in (tmp_path / "out/report.html").read_text()

    assert run("models", "rollback", "bank", "--reason", "a trial")["champion"] == 2
    assert (
        predictions("models:/bank")
        == predictions(tmp_path / "out")
        == second
        != predictions("models:/bank/4")
    )
    night(good + new[45:], "unchanged", 2)  # the next night does not undo it

    shown = run("models", "show", "bank")
    actions = ["promoted", "promoted", "kept", "promoted", "rolled_back"]
    assert [entry["action"] for entry in shown["history"]] == actions
    assert len(shown["versions"][0]["base_model"]["revision"]) == 40
    assert [(x["name"], x["champion"]) for x in run("models", "list")] == [("bank", 2)]
    scored = run("evaluate", "models:/bank/4", "held.csv", "--set", "train.engine=torch")
    assert scored["metrics"] == result["metrics"]

    def events():
        query = {"filter": {"event": {"prefix": ["bertsmith.model."]}, "order": "ASC"}}
        found = server.post("/events/filter", json=query).json()["events"]
        return len(found) == 7 and [(x["event"], x["payload"]["model"]) for x in found]

    assert wait_for(events, 60)[3:6] == [
        ("bertsmith.model.kept", "models:/bank/2"),
        ("bertsmith.model.promoted", "models:/bank/4"),
        ("bertsmith.model.rolled-back", "models:/bank/2"),
    ]
    assert len(server.find("artifacts", artifacts={"key": {"any_": ["bank-decision"]}})) == 7


def decided(store, values, run=None):
    return gate(store, Recipe(**values), run or run_all_steps(values, gated=True)).result.promotion


def test_four_nights_of_question_answering(store, in_process, tmp_path):
    texts = [text for text, _ in tickets() if not any(map(str.isdigit, text))]

    def asked(count, seed, shuffled=False):
        draws = random.Random(seed)
        for _ in range(count):
            words, number = draws.choice(texts).split(), str(draws.randrange(100))
            words.insert(place := draws.randrange(len(words)), number)
            place = draws.randrange(len(words)) if shuffled else place
            answers = {
                "text": [words[place]],
                "answer_start": [len(" ".join([*words[:place], ""]))],
            }
            yield {"question": "How many?", "context": " ".join(words), "answers": answers}

    held = write_json_lines(tmp_path / "held.jsonl", asked(200, 0))

    def night(*batches):
        train = write_json_lines(tmp_path / "rows.jsonl", [x for rows in batches for x in rows])
        settings = {"data.train": str(train), "data.validation": str(held), "export.formats": []}
        return decided(store, recipe(TINY_BERT, settings, **QUICK))

    nights = [night(asked(20, 1)), night(asked(20, 1)), night(asked(400, 1))]
    nights.append(night(asked(20, 1), asked(600, 2, shuffled=True)))
    assert [(each.decision, each.version) for each in nights] == [
        ("promoted", 1),
        ("unchanged", 1),
        ("promoted", 2),
        ("kept", 2),
    ]
    assert "The challenger is worse: f1" in nights[3].reason


def test_what_keeps_a_champion_besides_its_score(store, in_process, small_model, tmp_path):
    rows, names = tickets(), sorted({label for _, label in tickets()})

    def values(train, held, **settings):
        files = {"data.train": write_csv(tmp_path / "train.csv", train)}
        files["data.validation"] = write_csv(tmp_path / "held.csv", held)
        settings |= {"name": "m", "export.formats": []}
        return recipe(small_model(), files | settings, engine="torch")

    run = run_all_steps(first := values(rows[:200], rows[200:]), gated=True)
    low = decided(store, first | {"gate": {"floor": 0.99}}, run)
    assert (low.decision, low.version, "gate.floor" in low.reason) == ("kept", None, True)

    broken = ExportResult(status="rejected", reason="its outputs are not numbers")
    unfit = run.model_copy(update={"exports": [Exports(not_built={"onnx": broken})]})
    refused = decided(store, first | {"export": {}}, unfit)
    assert (refused.decision, "onnx export is required" in refused.reason) == ("kept", True)
    assert "has learned nothing" in decided(store, first, run).reason
    promote(store, "m", 3, None)

    # The champion has trained on all but ten of these validation rows.
    few = decided(store, values(rows[210:], rows[:210]))
    assert (few.decision, "too few unseen rows" in few.reason) == ("kept", True)

    shifted = [(text, names[names.index(label) - 1].upper()) for text, label in rows]
    run = run_all_steps(
        wrong := values(shifted[:200], shifted[200:], **{"gate.margin": 1}), gated=True
    )
    relabelled = decided(store, wrong, run)
    assert (relabelled.decision, "have other labels" in relabelled.reason) == ("kept", True)
    assert relabelled.comparison.added == {}  # only their spelling is new

    numbers = [(text, len(text) / 7) for text, _ in rows]
    other = decided(store, values(numbers[:200], numbers[200:], objective="regression"))
    assert (other.decision, other.version) == ("kept", 3)
    assert "is for classification" in other.reason

    promote(store, "m", 5, None)
    assert "was replaced manually" in decided(store, values(rows[:200], rows[200:])).reason
    shutil.rmtree(Path(store.root.uri, "steps"))  # a version needs nothing from the cache
    assert Predictor("models:/m").predict("hello")[0]["label"].isupper()
    assert Ledger(store, "m").champion().libraries.keys() >= {"bertsmith", "torch", "prefect"}


def test_a_model_that_starts_from_the_champion_has_seen_its_rows(
    store, in_process, small_model, tmp_path
):
    def night(model, train, held):
        files = {"data.train": write_csv(tmp_path / "train.csv", train), "name": "m"}
        files |= {"data.validation": write_csv(tmp_path / "held.csv", held), "export.formats": []}
        decided(store, recipe(model, files, engine="torch"))
        ledger = Ledger(store, "m")
        return ledger.version(len(ledger.state.entries)).scores

    rows = tickets()
    assert "judged" in night(small_model(), rows[:100], rows[100:150])
    assert "judged" not in night("models:/m/1", rows[200:], rows[:100])
