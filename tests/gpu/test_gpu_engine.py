"""The PyTorch engine on the device against itself on the CPU, which is held to transformers."""

import numpy as np
import pytest
import torch
from on_device import DEVICE, HALF_PRECISIONS, NEEDS_GPU

from bertsmith.engines.base import ModelSpec, OptimizerConfig, OutOfMemoryError
from bertsmith.engines.config import Rank, Runtime
from bertsmith.engines.torch.framework import TorchFramework
from bertsmith.models.config import parse_architecture, read_config, with_dropout
from bertsmith.models.heads import HEADS
from bertsmith.models.losses import LOSSES
from bertsmith.models.weights import read_weights
from bertsmith.objectives.windows import Window, ints
from bertsmith.training.batching import MicroBatcher
from servers import free_port

# Of the gradient's norm.
TOLERANCE = {"float32": 1e-3, "float16": 1e-2, "bfloat16": 8e-2}
LOSS_SCALE = 64
ADAMW = OptimizerConfig(0.01, 1)


class Case:
    def __init__(self, small_model, head, family="bert", dropout=0.0, **config):
        folder = small_model(family, head, **config)
        self.head = head
        self.loss = LOSSES["span" if head == "span" else "class"]()
        self.architecture = parse_architecture(with_dropout(read_config(folder), dropout))
        self.weights = read_weights(folder, self.architecture, head)

    def engine(self, precision="float32", device=DEVICE, optimizer=ADAMW, rank=None, **how):
        runtime = Runtime(engine="torch", device=device, precision=precision, **how)
        framework = TorchFramework(runtime, rank or Rank())
        torch.use_deterministic_algorithms(False)  # a CPU engine sets it for its whole process
        model = ModelSpec(self.architecture, self.head, self.weights, long_rows=True)
        return framework.build_engine(model, optimizer)

    def windows(self, lengths, seed=0):
        random, windows = np.random.default_rng(seed), []
        for row, length in enumerate(lengths):
            targets = {
                "sequence": [row % 3],
                "span": np.sort(random.integers(0, length, 2)),
                "token": random.integers(-1, 5, length),
                "masked": np.where(np.arange(length) % 7 == 1, random.integers(5, 99, length), -1),
            }[self.head]
            tokens, segments = random.integers(5, 99, length), np.arange(length) > length // 2
            windows.append(Window(row, ints(tokens), ints(segments), ints(targets)))
        return windows

    def batcher(self, max_tokens=10_000, **options):
        return MicroBatcher(self.architecture, HEADS[self.head], self.loss, max_tokens, **options)

    def step(self, engine, windows, batcher=None, seed=0, scale=LOSS_SCALE):
        """The loss and all gradients, end to end."""
        engine.zero_grad()
        batcher = batcher or self.batcher()
        losses = batcher.accumulate(engine, windows, scale / len(windows), lambda _: seed)
        return sum(map(float, losses)), gradient_of(engine)


def gradient_of(engine):
    parts = (0 * w.data if w.grad is None else w.grad for w in engine.weights.values())
    return torch.cat([part.flatten() for part in parts]).cpu().numpy()


def distance(ours, expected):
    return np.linalg.norm(ours - expected) / np.linalg.norm(expected)


def assert_same_steps(case, engine, precision):
    """Shapes come, go and come back, and the last step takes several micro-batches."""
    reference = case.engine(device="cpu")
    short, long = [3, 9, 20, 14, 2], [300, 5, 129, 128, 512, 64, 31, 77, 8]
    steps = [(short, 10_000), (long, 10_000), (short[::-1], 10_000), ([40], 10_000), (long, 520)]
    for seed, (lengths, max_tokens) in enumerate(steps):
        windows = case.windows(lengths, seed)
        loss, gradient = case.step(engine, windows, case.batcher(max_tokens))
        expected_loss, expected_gradient = case.step(reference, windows)
        assert loss == pytest.approx(expected_loss, rel=TOLERANCE[precision])
        assert distance(gradient, expected_gradient) < TOLERANCE[precision]
        *_, batch = next(case.batcher().split(windows))
        assert distance(engine.infer(batch), reference.infer(batch)) < TOLERANCE[precision]


@pytest.mark.parametrize("precision", ["float32", *HALF_PRECISIONS])
@pytest.mark.parametrize(
    ("family", "head"),
    [*(("bert", head) for head in HEADS), ("distilbert", "token"), ("roberta", "sequence")],
)
def test_logits_and_gradients_equal_the_cpus(small_model, family, head, precision):
    case = Case(small_model, head, family)
    assert_same_steps(case, case.engine(precision), precision)


@pytest.mark.parametrize(
    ("precision", "compiled"),
    [("float32", False), *(pytest.param("float16", on, marks=NEEDS_GPU) for on in (False, True))],
)
def test_dropout_follows_the_seed_and_the_gradient_is_its_slope(small_model, precision, compiled):
    case = Case(small_model, "token", dropout=0.3)
    engine, windows = case.engine(precision, compiled=compiled), case.windows([30, 200, 9, 140])
    loss, _ = case.step(engine, windows, scale=1)
    assert case.step(engine, windows, seed=1, scale=1)[0] != loss
    assert case.step(engine, windows, scale=1)[0] == loss
    gradients = {name: weight.grad.cpu().numpy().copy() for name, weight in engine.weights.items()}
    for name in ("0.query.weight", "0.value.weight", "1.key.weight", "1.up.weight"):
        length, ends = np.linalg.norm(gradients[name]), []
        for step in (0.03, -0.03):
            moved = case.weights[name] + step * gradients[name] / length
            engine.set_state("weights", case.weights | {name: moved})
            ends.append(case.step(engine, windows, scale=1)[0])
        assert (ends[0] - ends[1]) / 0.06 == pytest.approx(length, rel=0.05), name


@pytest.mark.parametrize("algorithm", ["adamw", "lamb"])
@pytest.mark.parametrize("precision", HALF_PRECISIONS)
def test_updates_follow_the_cpus_and_an_overflow_changes_nothing(small_model, algorithm, precision):
    case, optimizer = (
        Case(small_model, "sequence"),
        OptimizerConfig(0.1, 1, algorithm, epsilon=1e-3),
    )
    engines = [case.engine(precision, DEVICE, optimizer), case.engine("float32", "cpu", optimizer)]
    case.step(engines[0], case.windows([9, 30]), scale=1e12 if precision == "float16" else np.inf)
    assert not np.isfinite(float(engines[0].update(1, 0.01)))
    assert all(
        (x == case.weights[name]).all() for name, x in engines[0].get_state("weights").items()
    )
    changes = []
    for engine in engines:
        for step in (1, 2, 3):
            case.step(engine, case.windows([9, 30, 50], step))
            engine.update(step, 1e-3, LOSS_SCALE)
        trained = engine.get_state("weights")
        changes.append(np.concatenate([(trained[k] - x).ravel() for k, x in case.weights.items()]))
    assert distance(*changes) < 2 * TOLERANCE[precision]


@NEEDS_GPU
@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_a_micro_batch_that_runs_out_of_memory_is_halved(small_model, precision):
    case = Case(small_model, "sequence", intermediate_size=16384)
    engine, windows, notes = case.engine(precision), case.windows([500] * 64), []
    batcher = case.batcher(64 * 500, notify=notes.append)
    _, expected = case.step(case.engine(), windows, case.batcher(2000))
    total = torch.cuda.get_device_properties().total_memory
    try:
        torch.cuda.empty_cache()
        torch.cuda.set_per_process_memory_fraction((torch.cuda.memory_reserved() + 1e9) / total)
        assert distance(case.step(engine, windows, batcher)[1], expected) < TOLERANCE[precision]
        assert "Out of device memory" in notes[0]
        engine, batcher = case.engine(precision), case.batcher()
        torch.cuda.empty_cache()
        torch.cuda.set_per_process_memory_fraction(1e-6)
        with pytest.raises(OutOfMemoryError, match="even with one row"):
            case.step(engine, windows[:2], batcher)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)


def test_gradients_pass_through_the_collective_library(small_model):
    """One device holds one rank, so this is NCCL's set-up and its calls, and no real sum."""
    case, rank = Case(small_model, "sequence"), Rank(addresses=[("127.0.0.1", free_port())])
    try:
        engines = [case.engine("bfloat16", rank=rank), case.engine("bfloat16")]
        for step, lengths in enumerate([[9, 30], [100, 80, 70], [9, 30]], start=1):
            for engine in engines:
                case.step(engine, case.windows(lengths))
            joined, alone = (float(engine.update(step, 1e-3)) for engine in engines)
            assert joined == pytest.approx(alone, rel=1e-3)
    finally:
        torch.distributed.destroy_process_group()
