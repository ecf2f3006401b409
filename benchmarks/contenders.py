"""bertsmith and Trainer, each run as a whole program with the same settings."""

import argparse
import json
import os
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from measuring import BERTSMITH, isolated_environment, measure
from workloads import Workload

from bertsmith import Recipe
from bertsmith.models.download import download_model
from bertsmith.store.cache import Store
from bertsmith.training.resolve import resolve_runtime

BASELINE = "Trainer"
BERTSMITH_VARIANTS = {
    "tensorflow": {},
    "torch": {"train.engine": "torch"},
    "fresh-dropout": {"train.fresh_dropout": "true"},
}
LEARNING_RATE = 1e-4


def common_options(description: str | None, contenders: list[str]) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument(
        "--data", type=Path, help="A folder with the data; by default it is fetched"
    )
    parser.add_argument(
        "--model", default="distilbert/distilbert-base-uncased", help="A hub id or a folder"
    )
    parser.add_argument(
        "--precision",
        default="auto",
        choices=["auto", "float32", "bfloat16", "float16"],
        help="auto is what bertsmith would choose here",
    )
    parser.add_argument(
        "--contenders", nargs="+", choices=[*BERTSMITH_VARIANTS, BASELINE], default=contenders
    )
    return parser


@dataclass
class TrainingBenchmark:
    model: str
    precision: str
    scratch: str

    def __post_init__(self) -> None:
        recipe = {"data": {"train": "rows.jsonl"}, "train": {"precision": self.precision}}
        runtime, _ = resolve_runtime(Recipe.model_validate(recipe))
        self.device, self.precision = runtime.device, runtime.precision
        download_model(Store(isolated_environment(self.scratch)["BERTSMITH_STORE"]), self.model)

    def run(
        self,
        name: str,
        work: Workload,
        rows: Path,
        validation: Path,
        seed: int,
        test: Path | None = None,
        epochs: int = 1,
    ) -> dict[str, Any]:
        """Its `rows_per_second` and `gigabytes`, or with a test file its `accuracy`."""
        both = ["--model", self.model, "--epochs", epochs, *(["--test", test] if test else [])]
        if name == BASELINE:
            command = [sys.executable, Path(__file__).with_name("trainer_peer.py"), rows, *both]
            command += ["--batch-size", work.batch_size, "--max-length", work.max_length]
            command += ["--precision", self.precision, "--device", self.device, "--seed", seed]
            command += ["--learning-rate", LEARNING_RATE]
        else:
            settings = BERTSMITH_VARIANTS[name] | {
                "train.batch_size": work.batch_size,
                "train.precision": self.precision,
                "train.learning_rate": LEARNING_RATE,
                "train.seed": seed,
                "tokenize.max_length": work.max_length,
                "compute.devices": int(self.device != "cpu"),
                "export.formats": "[]",
            }
            command = [BERTSMITH, "train", rows, "--validation", validation, "--json", *both]
            command += [f"--set={key}={value}" for key, value in settings.items()]
        run = measure(command, isolated_environment(self.scratch) | _one_gpu())
        if name == BASELINE:
            return json.loads(run.output.splitlines()[-1]) | {"gigabytes": run.peak_gigabytes}
        result = json.loads(run.output)
        assert not result["steps"]["fine_tune"]["cached"]
        return result["training"] | result["metrics"] | {"gigabytes": run.peak_gigabytes}


def _one_gpu() -> dict[str, str]:
    """Trainer would take them all, and multiply its batch."""
    return {"CUDA_VISIBLE_DEVICES": os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]}
