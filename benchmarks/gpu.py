"""Training speed on a GPU, beside transformers' Trainer at its best.

It needs no network, model files, TensorFlow or Prefect: weights and tokens are random, and the
rows have the lengths of real data sets.
"""

import argparse
import multiprocessing
import os
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, redirect_stdout
from dataclasses import dataclass
from io import StringIO
from itertools import pairwise, product
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import pyarrow
import torch
import transformers

from bertsmith.engines.config import Rank, Runtime
from bertsmith.engines.torch.framework import TorchFramework
from bertsmith.models.inference_config import InferenceConfig
from bertsmith.objectives.windows import Window, ints, write_windows
from bertsmith.store.artifact import FileRef
from bertsmith.store.digests import hash_folder
from bertsmith.training.jobs import Hyperparameters, TrainJob
from bertsmith.training.trainer import Trainer

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
# Layers, width and heads.
MODELS = {"base": (12, 768, 12), "large": (24, 1024, 16), "tiny": (2, 32, 4)}
VOCABULARY = 30522
# Of 5,000 training rows under BERT's tokenizer, cut at 512 tokens, or at 384 for SQuAD.
QUANTILES = [0, 0.01, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99, 1]
LENGTHS = {
    "Banking77": [5, 7, 8, 9, 10, 11, 12, 13, 15, 16, 19, 27, 36, 52, 87],
    "IMDB": [24, 57, 87, 130, 160, 179, 203, 235, 277, 340, 437, 512, 512, 512, 512],
    "SQuAD": [36, 51, 69, 82, 103, 119, 135, 150, 165, 185, 210, 261, 303, 384, 384],
}
CLASSES = {"Banking77": 77, "IMDB": 2, "SQuAD": 0}
BASELINE = "Trainer-compiled"
CONTENDERS = ["bertsmith", "bertsmith-compiled", "Trainer", BASELINE]
# The first turn warms up. Trainer sorts by length within 50 batches, so that is a turn.
REPEATS, STEPS_PER_REPEAT = 4, 50


@dataclass(frozen=True)
class BenchmarkCase:
    model: str
    work: str
    contender: str
    batch_size: int
    steps: int
    folder: Path

    def windows(self) -> list[Window]:
        random, classes = np.random.default_rng(0), CLASSES[self.work]
        quantiles = random.random(REPEATS * self.steps * self.batch_size)
        lengths = np.interp(quantiles, QUANTILES, LENGTHS[self.work]).round().astype(int)
        return [
            Window(
                row,
                ints(random.integers(5, VOCABULARY, length)),
                np.zeros(length, np.int32),
                ints([random.integers(classes)] if classes else [1, length - 2]),
            )
            for row, length in enumerate(lengths)
        ]


class StepTimer:
    """Lets many trials warm up at once, and then times each with the machine to itself."""

    def __init__(self, trial: BenchmarkCase, warm: Any, alone: Any) -> None:
        self.trial, self.warm, self.alone = trial, warm, alone
        self.marks: list[float] = []
        self.began = time.perf_counter()

    def after(self, step: int) -> None:
        if step % self.trial.steps:
            return
        if DEVICE == "cuda":
            torch.cuda.synchronize()
        if not self.marks:
            self.warm_up = time.perf_counter() - self.began
            torch.cuda.empty_cache()
            self.warm.wait()
            self.alone.acquire()
        self.marks.append(time.perf_counter())
        if len(self.marks) == REPEATS:
            torch.cuda.empty_cache()
            self.alone.release()
            self.warm.wait()

    def results(self) -> tuple[list[float], float, float]:
        rows = self.trial.steps * self.trial.batch_size
        peak = torch.cuda.max_memory_reserved() / 1e9 if DEVICE == "cuda" else float("nan")
        return [rows / (end - start) for start, end in pairwise(self.marks)], self.warm_up, peak


def save_model(name: str, folder: Path) -> None:
    layers, hidden, heads = MODELS[name]
    config = transformers.BertConfig(
        vocab_size=VOCABULARY,
        hidden_size=hidden,
        num_hidden_layers=layers,
        num_attention_heads=heads,
        intermediate_size=4 * hidden,
    )
    transformers.BertModel(config).save_pretrained(folder)
    transformers.BertTokenizer().save_pretrained(folder)


def train_bertsmith(trial: BenchmarkCase, clock: StepTimer, scratch: Path) -> None:
    """The product's own loop, with its batching, logging and TensorBoard events."""
    windows, classes = trial.windows(), CLASSES[trial.work]
    write_windows(scratch / "train", [windows])
    write_windows(scratch / "held", [windows[:1]])
    examples = pyarrow.table({"text": [""]})
    with pyarrow.ipc.new_stream(scratch / "examples", examples.schema) as writer:
        writer.write_table(examples)

    def place(name: str) -> FileRef:
        return FileRef(uri=str(scratch), files=hash_folder(scratch), name=name)

    compiled = trial.contender.endswith("compiled")
    job = TrainJob(
        runtime=Runtime(engine="torch", device=DEVICE, precision="bfloat16", compiled=compiled),
        hyperparameters=Hyperparameters(
            epochs=1,
            batch_size=trial.batch_size,
            learning_rate=2e-5,
            warmup=0.1,
            weight_decay=0.01,
            optimizer="adamw",
            seed=0,
        ),
        config=InferenceConfig(
            objective="classification" if classes else "qa",
            max_length=512,
            labels=tuple(map(str, range(classes))),
        ),
        metric="accuracy" if classes else "f1",
        base=FileRef(uri=str(trial.folder), files={}),
        train_windows=place("train"),
        validation_windows=place("held"),
        validation_examples=place("examples"),
        target=scratch,
        checkpoints=str(scratch / "checkpoints"),
        tensorboard=str(scratch / "tensorboard"),
    )

    def send(event: dict[str, Any]) -> None:
        if event["kind"] == "step":
            clock.after(event["step"])
            if event["step"] == event["steps"]:
                raise StopIteration  # before validation, which the peer is spared too

    try:
        Trainer(job, TorchFramework(job.runtime, Rank()), Rank(), send).run()
    except StopIteration:
        return
    raise SystemExit("Training ended early.")


def collate(rows: list[dict[str, torch.Tensor]]) -> dict[str, torch.Tensor]:
    """Several times as fast as transformers' own collator, which would hold the GPU up."""
    pad = torch.nn.utils.rnn.pad_sequence
    return {
        name: pad(values, batch_first=True) if values[0].ndim else torch.stack(values)
        for name in rows[0]
        for values in [[row[name] for row in rows]]
    }


def train_baseline(trial: BenchmarkCase, clock: StepTimer, scratch: Path) -> None:
    class Timing(transformers.TrainerCallback):
        def on_step_end(self, arguments: Any, state: Any, *_: Any, **__: Any) -> None:
            clock.after(state.global_step)

    classes, rows = CLASSES[trial.work], []
    names = ["labels"] if classes else ["start_positions", "end_positions"]
    for window in trial.windows():
        tokens, targets = torch.tensor(window.tokens).long(), torch.tensor(window.targets).long()
        row = {"input_ids": tokens, "attention_mask": torch.ones_like(tokens)}
        rows.append(row | dict(zip(names, targets, strict=True)))
    task = "SequenceClassification" if classes else "QuestionAnswering"
    model = getattr(transformers, f"BertFor{task}").from_pretrained(
        trial.folder, num_labels=classes or 2
    )
    arguments = transformers.TrainingArguments(
        scratch,
        num_train_epochs=1,
        per_device_train_batch_size=trial.batch_size,
        learning_rate=2e-5,
        weight_decay=0.01,
        bf16=True,
        use_cpu=DEVICE == "cpu",
        optim="adamw_torch_fused",
        train_sampling_strategy="group_by_length",
        torch_compile=trial.contender == BASELINE,
        logging_nan_inf_filter=False,  # it would wait for the GPU at each step
        save_strategy="no",
        logging_strategy="no",
        report_to=[],
        disable_tqdm=True,
    )
    if DEVICE == "cuda":  # on an H100 it would build a cuDNN plan for each new length
        torch.backends.cuda.enable_cudnn_sdp(False)
    transformers.Trainer(model, arguments, collate, rows, callbacks=[Timing()]).train()


def run(trial: BenchmarkCase, warm: Any, alone: Any) -> tuple[list[float], float, float]:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    clock = StepTimer(trial, warm, alone)
    train = train_baseline if trial.contender.startswith("Trainer") else train_bertsmith
    try:
        with tempfile.TemporaryDirectory() as scratch, redirect_stdout(StringIO()):
            train(trial, clock, Path(scratch))
    except BaseException:
        warm.abort()
        raise
    return clock.results()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=["base", "large"])
    parser.add_argument("--work", nargs="+", choices=LENGTHS, default=list(LENGTHS))
    parser.add_argument("--contenders", nargs="+", choices=CONTENDERS, default=CONTENDERS)
    parser.add_argument("--batch-size", type=int, help="By default 32, or 16 for large")
    parser.add_argument("--steps", type=int, default=STEPS_PER_REPEAT, help="In each turn")
    parser.add_argument("--at-once", type=int, default=6, help="Trials that share the GPU's memory")
    options = parser.parse_args()
    os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "3")
    os.environ.setdefault("OMP_NUM_THREADS", "2")
    name = torch.cuda.get_device_name() if DEVICE == "cuda" else "CPU"
    print(f"{name}, PyTorch {torch.__version__}, transformers {transformers.__version__}\n")
    print("| Model | Work | Contender | Rows a second | Times the peer's | Warm-up | GPU memory |")
    print("| --- " * 7 + "|", flush=True)

    spawn, peers = multiprocessing.get_context("spawn"), {}
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        # Nothing that an earlier run compiled shortens a warm-up.
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(scratch / "inductor")
        manager = stack.enter_context(spawn.Manager())
        for model in options.models:
            save_model(model, scratch / model)
        for contender in sorted(options.contenders, key=CONTENDERS.index, reverse=True):
            trials = [
                BenchmarkCase(model, work, contender, size, options.steps, scratch / model)
                for model, work in product(options.models, options.work)
                for size in [options.batch_size or (16 if model == "large" else 32)]
            ]
            for start in range(0, len(trials), options.at_once):
                group = trials[start : start + options.at_once]
                warm, alone = manager.Barrier(len(group)), manager.Lock()
                with ProcessPoolExecutor(len(group), spawn) as pool:
                    futures = [pool.submit(run, trial, warm, alone) for trial in group]
                # One failure breaks the barrier for the rest, so show them all.
                if errors := [error for future in futures if (error := future.exception())]:
                    raise BaseExceptionGroup(f"{contender} failed", errors)
                for trial, future in zip(group, futures, strict=True):
                    speeds, warm_up, peak = future.result()
                    speed, key = median(speeds), (trial.model, trial.work)
                    if contender == BASELINE:
                        peers[key] = speed
                    spread = f"{speed:,.0f} ({min(speeds):,.0f} to {max(speeds):,.0f})"
                    ratio = f"{speed / peers[key]:.2f}" if key in peers else ""
                    cells = *key, contender, spread, ratio, f"{warm_up:.0f} s", f"{peak:.1f} GB"
                    print("|", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
