"""No optimization changes the result, and a step never makes the host wait for the device."""

import sys
from contextlib import nullcontext

import numpy as np
import pytest
import tensorflow as tf
import torch

from bertsmith.engines import dropout_masks
from bertsmith.engines.base import OptimizerConfig
from bertsmith.engines.packing import MAX_SHAPES, FixedShapes
from bertsmith.engines.tensorflow import operations as tensorflow_operations
from bertsmith.engines.torch import encoder as torch_encoder
from bertsmith.objectives.windows import Window, ints
from bertsmith.training.batching import MicroBatcher
from unit.engines.test_parity import NO_DROPOUT, ON_EACH_ENGINE, Case, gradients_of, head_and_loss


@ON_EACH_ENGINE
@pytest.mark.parametrize("head", ["sequence", "span"])
def test_attention_row_by_row_equals_transformers(small_model, engine, head):
    case = Case(small_model("bert", head, **NO_DROPOUT), head)
    case.windows.pop()
    engine, loss = case.engine(engine, long=True), case.their_loss()
    loss.backward()
    expected = dict(case.theirs.named_parameters())
    case.assert_logits(case.batcher(60).infer(engine, case.windows))
    assert case.accumulate(engine, case.batcher(60)) == pytest.approx(loss.item(), abs=1e-4)
    for name, ours in gradients_of(engine).items():
        np.testing.assert_allclose(ours, expected[case.names[name]].grad, atol=1e-4, err_msg=name)


@ON_EACH_ENGINE
@pytest.mark.parametrize(("long", "fresh"), [(False, False), (True, False), (True, True)])
def test_with_dropout_the_gradient_is_the_slope_of_the_loss(small_model, engine, long, fresh):
    rates = dict.fromkeys(NO_DROPOUT, 0.3)
    case = Case(small_model("bert", "sequence", **rates), "sequence")
    engine = case.engine(engine, long=long, fresh_dropout=fresh)
    assert (engine.mask_cache is None) == fresh
    loss = case.accumulate(engine)
    gradients = {name: value.copy() for name, value in gradients_of(engine).items()}
    assert case.accumulate(engine) == loss != case.accumulate(engine, seed=1)
    for name in ("0.query.weight", "0.value.weight", "1.key.weight", "1.value.bias"):
        length, ends = np.linalg.norm(gradients[name]), []
        for step in (5e-3, -5e-3):
            moved = case.weights[name] + step * gradients[name] / length
            engine.set_state("weights", case.weights | {name: moved})
            ends.append(case.accumulate(engine))
        assert (ends[0] - ends[1]) / 1e-2 == pytest.approx(length, rel=0.03), name


@ON_EACH_ENGINE
@pytest.mark.parametrize("cached", [False, True])
def test_masks_keep_the_mean_and_are_unrelated_from_layer_to_layer(engine, cached):
    buffers = {0.1: dropout_masks.draw_mask_buffer(0.1, 2**17)} if cached else {}
    if engine == "torch":
        torch.manual_seed(0)
        masks = torch_encoder.Dropout(True, {k: torch.from_numpy(v) for k, v in buffers.items()})
        ones = torch.ones(301, 333)
    else:
        masks, ones = (
            tensorflow_operations.Dropout(tf.constant(1, tf.int64), buffers),
            tf.ones([301, 333]),
        )
    first, second = (masks.apply(ones, 0.1).numpy().ravel() for _ in range(2))
    assert ((first == 0).mean(), first.mean()) == pytest.approx((0.1, 1), abs=0.005)
    assert abs(np.corrcoef(first, second)[0, 1]) < 0.02


def test_a_longer_mask_buffer_begins_as_a_shorter_one():
    short, long = (
        dropout_masks.draw_mask_buffer(0.1, 100),
        dropout_masks.draw_mask_buffer(0.1, 5000),
    )
    assert (long[: len(short)] == short).all()


@ON_EACH_ENGINE
@pytest.mark.parametrize("algorithm", ["adamw", "lamb"])
def test_a_skipped_update_changes_nothing(small_model, engine, algorithm):
    case = Case(small_model("bert", "sequence"), "sequence")
    engine = case.engine(engine, optimizer=OptimizerConfig(0.1, 1, algorithm))
    engine.all_reduce = list  # as one of several workers, for TensorFlow
    case.accumulate(engine)
    assert np.isnan(float(engine.update(1, 0.01, skip=True)))
    assert all((x == case.weights[name]).all() for name, x in engine.get_state("weights").items())
    assert not any(x.any() for x in engine.get_state("second_moments").values())


@pytest.mark.parametrize("algorithm", ["adamw", "lamb"])
def test_pytorch_on_a_gpu_reads_nothing_back_and_asks_for_fused_attention(
    small_model, algorithm, monkeypatch
):
    """The `meta` device has no values, so any read of one fails."""
    case, asked = Case(small_model("bert", "span"), "span"), []
    engine = case.engine("torch", fresh_dropout=True)
    device, attend = engine.device, torch.nn.functional.scaled_dot_product_attention
    device.target = torch.device("meta")
    monkeypatch.setattr(torch, "autocast", lambda *_, **__: nullcontext())
    monkeypatch.setattr(sys.modules["torch.optim.adam"], "_device_dtype_check_for_fused", id)
    monkeypatch.setattr(
        torch.nn.functional,
        "scaled_dot_product_attention",
        lambda *parts: asked.append(parts) or attend(*parts),
    )
    engine = type(engine)(engine.network, device, OptimizerConfig(0.1, 1, algorithm))
    losses = case.batcher(60).accumulate(engine, case.windows, 1, lambda _: 0)
    norm = engine.update(1, 0.01)
    with pytest.raises(RuntimeError, match="meta"):
        float(norm)
    assert len(asked) == len(losses) * case.architecture.layers > case.architecture.layers
    # What the memory-efficient kernel needs.
    assert all(x.ndim == 4 and x.stride(-1) == 1 for parts in asked for x in parts[:4])


def test_tensorflow_on_a_gpu_has_no_branch_in_a_step(small_model):
    case = Case(small_model("bert", "span"), "span")
    engine = case.engine("tensorflow", optimizer=OptimizerConfig(0.1, 1), long=True, device="cuda")
    losses = case.batcher().accumulate(engine, case.windows, 1, lambda _: 0)
    traced = [
        engine._traced["span"].get_concrete_function(),
        engine.optimizer.apply.get_concrete_function(engine.gradients, *[tf.constant(1.0)] * 3),
    ]
    assert all(map(tf.is_tensor, [*losses, engine.update(1, 0.01)]))
    graphs = [function.graph.as_graph_def() for function in traced]
    nodes = [node for graph in graphs for node in graph.node]
    nodes += [node for graph in graphs for part in graph.library.function for node in part.node_def]
    kinds = {node.op.removeprefix("Stateless") for node in nodes}
    assert "MatMul" in kinds
    assert not kinds & {"If", "While", "Switch", "Where", "Unique", "EagerPyFunc"}
    # int32 arithmetic would run on the host, which suits only shapes and short vectors.
    assert not [
        op.name
        for op in traced[0].graph.get_operations()
        if op.type in ("Equal", "Less", "GreaterEqual", "Mul", "AddV2")
        and op.inputs[0].dtype == tf.int32
        and op.outputs[0].shape.rank > 1
    ]
    # The loss checks its inputs' shapes, which the host knows.
    assert all("CrossEntropy" in node.name for node in nodes if node.op == "Assert")


def test_fixed_shapes_are_few_and_mostly_real_tokens(small_model):
    random = np.random.default_rng(0)
    lengths = ints(np.clip(random.lognormal(2.6, 0.5, 3200), 4, 96))  # as Banking77's
    windows = [Window(0, ints([5] * n), ints([0] * n), ints([0])) for n in lengths]
    sizes = Case(small_model("bert", "sequence"), "sequence").architecture
    batcher = MicroBatcher(
        sizes,
        *head_and_loss("sequence"),
        30_000,
        None,
        True,
        lambda n: FixedShapes(lengths, 512, 32, n, True),
    )
    steps = [windows[start : start + 32] for start in range(0, len(windows), 32)]
    batches = [batch for rows in steps for *_, batch in batcher.split(rows)]
    assert len({tuple(part.shape for part in batch) for batch in batches}) <= MAX_SHAPES
    assert lengths.sum() / sum(len(batch.tokens) for batch in batches) > 0.8
