"""Seeded random orders of commands, by two projects that share a store and a file's name."""

import json
import random
from pathlib import Path

import pytest

from bertsmith import Predictor, cli
from bertsmith.registry import Ledger
from bertsmith.store import Store
from learnable import SENTIMENTS, TOPICS, keyword_rows, quick_recipe, save

LABELS = {"a": TOPICS, "b": SENTIMENTS}
COMMANDS = [*["retrain"] * 3, "train", "promote", "rollback", "clean", "export"]


class TwoProjects:
    """Each command is for one project. `names` holds those that have retrained."""

    def __init__(self, flows, small_model, root, draws):
        self.flows, self.small_model, self.root, self.draws = flows, small_model, root, draws
        self.names, self.files = {}, {}
        for project in LABELS:
            (root / project / "out").mkdir(parents=True)
            for path in (root / project / "out" / name for name in ("notes.txt", "README.md")):
                path.write_text(str(path))
                self.files[path] = path.read_bytes()

    def recipe(self, project, output):
        labels, count = LABELS[project], self.draws.choice([400, 500])
        if project in self.names and self.draws.random() < 0.3:
            labels = dict(zip(labels, reversed(labels.values()), strict=True))
        source = Path(save(self.root / project / "train.csv", keyword_rows(labels, count)))
        self.files[source] = source.read_bytes()
        settings = {"output": str(self.root / project / output), "gate.margin": 0.2}
        return quick_recipe(self.small_model, source, settings, epochs=3)

    def retrain(self, project):
        self.flows.retrain(self.recipe(project, "out"))
        self.names.setdefault(project, f"{project}-train" if self.names else "train")

    def train(self, project):
        output = self.draws.choice(["out", "other"])
        warnings = " ".join(self.flows.train(self.recipe(project, output)).warnings)
        _, warned, advice = warnings.partition("To get it back: bertsmith ")
        assert bool(warned) == (output == "out")
        if warned:
            assert cli.run(advice.split()[:4]) == 0

    def promote(self, project):
        number = self.draws.randint(1, len(Ledger(Store(), self.names[project]).state.entries))
        assert cli.run(["models", "promote", self.names[project], str(number)]) == 0

    def rollback(self, project):
        state = Ledger(Store(), self.names[project]).state
        possible = any(number != state.champion for number, _ in state.earlier)
        assert cli.run(["models", "rollback", self.names[project]]) == (0 if possible else 2)

    def clean(self, project):
        assert cli.run(["store", "clean", *self.draws.choice([[], ["--older-than", "0s"]])]) == 0

    def export(self, project):
        output = self.root / project / self.draws.choice(["out", "exported"])
        values = {"model": f"models:/{self.names[project]}", "train": {"engine": "torch"}}
        self.flows.export(values | {"output": str(output)})

    def check(self):
        for project, name in self.names.items():
            output, ledger = self.root / project / "out", Ledger(Store(), name)
            labels = json.loads((output / "bertsmith.json").read_text())["labels"]
            assert set(labels) == set(LABELS[project].values())
            champion = Path(ledger.version_folder(ledger.champion()).uri, "model.safetensors")
            assert (output / "model.safetensors").read_bytes() == champion.read_bytes()
            texts = [text for text, _ in keyword_rows(LABELS[project], 4)]
            assert Predictor(f"models:/{name}").predict(texts) == Predictor(output).predict(texts)
        assert {path: path.read_bytes() for path in self.files} == self.files


@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(seed, marks=pytest.mark.stress) for seed in range(1, 20))]
)
def test_any_order_of_commands(flows, small_model, tmp_path, seed):
    draws = random.Random(seed)
    projects = TwoProjects(flows, small_model, tmp_path, draws)
    plan = [(command, project) for command in COMMANDS for project in LABELS]
    for command, project in draws.sample(plan, len(plan)):
        for step in ["retrain"] * (project not in projects.names) + [command]:
            print(step, project)
            getattr(projects, step)(project)
            projects.check()
