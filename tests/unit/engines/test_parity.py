"""Our encoder, its gradients, its update and its ONNX graph, each against transformers."""

import json
import shutil

import numpy as np
import onnx
import pytest
import torch
from safetensors.torch import load_file, save_file

from bertsmith.engines.base import ModelSpec, OptimizerConfig, OutOfMemoryError
from bertsmith.engines.config import Rank, Runtime
from bertsmith.engines.packing import FixedShapes
from bertsmith.engines.tensorflow import optimizers
from bertsmith.engines.tensorflow.engine import TensorFlowEngine
from bertsmith.engines.tensorflow.saved_model import write_saved_model
from bertsmith.engines.torch.device import Device
from bertsmith.engines.torch.encoder import Encoder
from bertsmith.engines.torch.engine import TorchEngine
from bertsmith.formats.onnx import graph
from bertsmith.formats.onnx.quantize import write_int8
from bertsmith.formats.onnx.runner import OnnxRunner
from bertsmith.formats.runner import run_windows
from bertsmith.formats.saved_model import SavedModelRunner
from bertsmith.models.config import parse_architecture, read_config
from bertsmith.models.heads import HEADS
from bertsmith.models.inference_config import InferenceConfig
from bertsmith.models.losses import LOSSES
from bertsmith.models.tokenizer import load_tokenizer
from bertsmith.models.weights import is_matrix, read_weights, stored_names, write_weights
from bertsmith.objectives.checkpoint_head import write_checkpoint_configs
from bertsmith.objectives.windows import Window, ints, window_lengths
from bertsmith.training.batching import MicroBatcher
from bertsmith.training.initialization import init_weights
from bertsmith.training.model import EmbeddingSubset
from exporting import StrictRunner
from small_models import FAMILIES, LABELS, auto_class, tickets

EVERY_MODEL = [(family, head) for family in FAMILIES for head in ("sequence", "span")]
ON_EACH_ENGINE = pytest.mark.parametrize("engine", ["tensorflow", "torch"])
NO_DROPOUT = {
    "hidden_dropout_prob": 0.0,
    "attention_probs_dropout_prob": 0.0,
    "dropout": 0.0,
    "attention_dropout": 0.0,
    "seq_classif_dropout": 0.0,
    "qa_dropout": 0.0,
}


def head_and_loss(head):
    return HEADS[head], LOSSES["span" if head == "span" else "class"]()


class Case:
    def __init__(self, folder, head):
        self.head, self.architecture = head, parse_architecture(read_config(folder))
        self.weights = read_weights(folder, self.architecture, head)
        self.names = stored_names(self.architecture, head)
        self.theirs = auto_class(head).from_pretrained(folder).eval()
        texts = [text for text, _ in tickets()]
        inputs = ["a", *texts[:4], " ".join(texts[4:9]), (texts[9], texts[10]), "x <pad> y"]
        self.windows = [
            Window(
                row,
                ints(e.ids),
                ints(e.type_ids),
                ints([row % 3] if head == "sequence" else [1, 2]),
            )
            for row, e in enumerate(load_tokenizer(folder).encode_batch(inputs))
        ]

    def engine(self, name, precision="float32", optimizer=None, weights=None, long=False, **how):
        model = ModelSpec(self.architecture, self.head, weights or self.weights, long)
        runtime = Runtime(**{"engine": name, "device": "cpu", "precision": precision} | how)
        if name == "tensorflow":
            return TensorFlowEngine(model, runtime, optimizer)
        return TorchEngine(Encoder(model, True), Device(runtime, Rank()), optimizer)

    def batcher(self, max_tokens=10_000, fixed=False, **options):
        def shapes(budget):
            return FixedShapes(window_lengths(self.windows), 512, 9, budget, True)

        fix = shapes if fixed else None
        head, loss = head_and_loss(self.head)
        return MicroBatcher(self.architecture, head, loss, max_tokens, make_shapes=fix, **options)

    def their_output(self, window):
        inputs = {"input_ids": torch.tensor(window.tokens)[None].long()}
        if self.architecture.segments:
            inputs["token_type_ids"] = torch.tensor(window.segments)[None].long()
        targets = torch.tensor(window.targets).long()
        if self.head == "sequence":
            output = self.theirs(**inputs, labels=targets)
            return output.logits[0], output.loss
        output = self.theirs(**inputs, start_positions=targets[:1], end_positions=targets[1:])
        return torch.stack([output.start_logits[0], output.end_logits[0]], -1), output.loss

    def their_loss(self):
        return torch.stack([self.their_output(window)[1] for window in self.windows]).mean()

    def accumulate(self, engine, batcher=None, scale=1, seed=0, **options):
        batcher = batcher or self.batcher(**options)
        scale /= len(self.windows)
        losses = batcher.accumulate(engine, self.windows, scale, lambda _: seed)
        return sum(map(float, losses))

    def assert_logits(self, logits, tolerance=1e-4):
        for window, ours in zip(self.windows, logits, strict=True):
            expected = self.their_output(window)[0].detach()
            np.testing.assert_allclose(ours, expected, atol=tolerance, rtol=0)


def gradients_of(engine):
    if isinstance(engine, TensorFlowEngine):
        return {name: np.asarray(g, np.float32) for name, g in engine.gradients.items()}
    weights = engine.weights.items()
    return {name: (0 * w.data if w.grad is None else w.grad).numpy() for name, w in weights}


@ON_EACH_ENGINE
@pytest.mark.parametrize(("family", "head"), EVERY_MODEL)
def test_outputs_and_gradients_equal_transformers(small_model, engine, family, head):
    case = Case(small_model(family, head, **NO_DROPOUT), head)
    case.windows.pop()  # transformers gives a literal padding token no gradient
    engine, loss = case.engine(engine), case.their_loss()
    loss.backward()
    expected = dict(case.theirs.named_parameters())
    assert set(case.names.values()) == set(expected)
    # One big batch, the same rows in uneven micro-batches, and both again in fixed shapes.
    for batcher in [case.batcher(most, fixed) for most in (10_000, 60) for fixed in (False, True)]:
        case.assert_logits(batcher.infer(engine, case.windows))
        engine.zero_grad()
        assert case.accumulate(engine, batcher) == pytest.approx(loss.item(), abs=1e-4)
        for name, ours in gradients_of(engine).items():
            theirs = expected[case.names[name]].grad
            np.testing.assert_allclose(ours, theirs, atol=1e-4, rtol=0, err_msg=name)


@ON_EACH_ENGINE
def test_updates_equal_pytorchs_adamw_with_clipping(small_model, engine, monkeypatch):
    monkeypatch.setattr(optimizers, "_MIN_PARAMETERS_TO_COMPILE", 0)  # as for a model of real size
    case = Case(small_model("bert", "sequence", **NO_DROPOUT), "sequence")
    # Only the rows in use are trained here; transformers' whole table must still end the same.
    words = EmbeddingSubset(
        case.architecture.vocabulary, [window.tokens for window in case.windows]
    )
    optimizer = OptimizerConfig(weight_decay=0.5, max_gradient_norm=1, epsilon=1e-4)
    engine = case.engine(engine, optimizer=optimizer, weights=words.select(case.weights))
    parameters = dict(case.theirs.named_parameters())
    groups = [
        {"params": [parameters[theirs]], "weight_decay": 0.5 * is_matrix(name)}
        for name, theirs in case.names.items()
    ]
    adamw = torch.optim.AdamW(groups, lr=1e-2, eps=1e-4)
    for step in (1, 2, 3):
        case.accumulate(engine, embedding_rows=words.rows)
        adamw.zero_grad()
        case.their_loss().backward()
        norm = torch.nn.utils.clip_grad_norm_(parameters.values(), 1)
        adamw.step()
        assert norm > 1
        assert float(engine.update(step, 1e-2)) == pytest.approx(norm.item(), rel=1e-3)
    for name, ours in words.restore(
        engine.get_state("weights"), {"words.weight": case.weights["words.weight"].copy()}
    ).items():
        np.testing.assert_allclose(ours, parameters[case.names[name]].detach(), atol=1e-4)


@ON_EACH_ENGINE
def test_lamb_moves_each_matrix_by_the_rate_times_its_size(small_model, engine):
    case = Case(small_model("bert", "sequence", **NO_DROPOUT), "sequence")
    engine = case.engine(engine, optimizer=OptimizerConfig(0.5, 1e9, "lamb", epsilon=1e-3))
    case.accumulate(engine)
    gradients = gradients_of(engine)
    engine.update(1, 0.01)
    for name, after in engine.get_state("weights").items():
        before, gradient = case.weights[name], gradients[name]
        # At the first step, Adam's two corrected means are the gradient and its square.
        change = gradient / (abs(gradient) + 1e-3) + 0.5 * is_matrix(name) * before
        if before.ndim > 1:
            change *= np.linalg.norm(before) / np.linalg.norm(change)
        np.testing.assert_allclose(after, before - 0.01 * change, atol=1e-5, err_msg=name)


@ON_EACH_ENGINE
@pytest.mark.parametrize("precision", ["bfloat16", "float16"])
def test_half_precision_gradients_point_the_same_way(small_model, engine, precision):
    case = Case(small_model("distilbert", "span", **NO_DROPOUT), "span")
    vectors = []
    for each in (case.engine(engine), case.engine(engine, precision)):
        case.accumulate(each, scale=256)
        vectors.append(np.concatenate([g.ravel() for g in gradients_of(each).values()]))
    assert 1e-5 < np.linalg.norm(vectors[0] - vectors[1]) / np.linalg.norm(vectors[0]) < 0.15


@ON_EACH_ENGINE
def test_an_overflow_changes_nothing_and_a_loss_scale_is_taken_out_again(small_model, engine):
    case = Case(small_model("bert", "sequence", **NO_DROPOUT), "sequence")
    plain, half = (
        case.engine(engine, kind, OptimizerConfig(0.1, 1)) for kind in ("float32", "float16")
    )
    case.accumulate(half, scale=2**30)
    assert not np.isfinite(float(half.update(1, 0.01, 2**30)))
    assert all(
        (value == case.weights[name]).all() for name, value in half.get_state("weights").items()
    )
    assert not any(value.any() for value in half.get_state("first_moments").values())
    case.accumulate(half, scale=512)
    case.accumulate(plain)
    assert float(half.update(1, 0.01, 512)) == pytest.approx(float(plain.update(1, 0.01)), rel=0.02)
    ours, expected = (each.get_state("first_moments")["head.weight"] for each in (half, plain))
    np.testing.assert_allclose(ours, expected, atol=1e-4)


@ON_EACH_ENGINE
@pytest.mark.parametrize("fixed", [False, True])
def test_a_micro_batch_that_runs_out_of_memory_is_split(small_model, engine, fixed):
    import tensorflow as tf

    case = Case(small_model("bert", "sequence", **NO_DROPOUT), "sequence")
    error = tf.errors.ResourceExhaustedError(None, None, "OOM")
    error = error if engine == "tensorflow" else None
    engine, notes = case.engine(engine), []
    expected = case.accumulate(engine), gradients_of(engine)
    engine.zero_grad()
    owner, key = (engine._traced, "class") if error else (vars(engine), "_logits")
    real = owner[key] if error else engine._logits

    def on_a_small_device(batch, *rest):
        if len(batch.tokens) > room:
            raise error or torch.OutOfMemoryError("CUDA out of memory")
        return real(batch, *rest)

    owner[key] = on_a_small_device
    room = int(window_lengths(case.windows).max()) + 8
    batcher = case.batcher(fixed=fixed, notify=notes.append)
    assert case.accumulate(engine, batcher) == pytest.approx(expected[0], abs=1e-5)
    for name, ours in gradients_of(engine).items():
        np.testing.assert_allclose(ours, expected[1][name], atol=1e-5)
    assert "Out of device memory" in notes[0]
    room = 20
    with pytest.raises(OutOfMemoryError, match="even with one row"):
        case.accumulate(engine, batcher)


@pytest.mark.parametrize(("family", "head"), EVERY_MODEL)
def test_the_onnx_graph_equals_transformers(small_model, family, head, tmp_path):
    case = Case(small_model(family, head, **NO_DROPOUT), head)
    path = tmp_path / "model.onnx"
    graph.write_onnx(path, case.architecture, head, case.weights)
    onnx.checker.check_model(path, full_check=True)
    inputs = [entry.name for entry in onnx.load(path).graph.input]
    assert ("token_type_ids" in inputs) == (family == "bert")
    case.assert_logits(run_windows(OnnxRunner(path), case.windows, case.head))


@pytest.mark.parametrize(("family", "head"), EVERY_MODEL[1::3])
def test_the_other_formats_equal_transformers(small_model, family, head, tmp_path):
    case = Case(small_model(family, head, **NO_DROPOUT), head)
    model = case.architecture, head, case.weights
    write_saved_model(tmp_path, *model)
    case.assert_logits(run_windows(SavedModelRunner(tmp_path), case.windows, case.head))
    graph.write_onnx(tmp_path / "half", *model, half=True)
    case.assert_logits(run_windows(StrictRunner(tmp_path / "half"), case.windows, case.head), 0.05)
    graph.write_onnx(tmp_path / "full", *model)
    write_int8(tmp_path / "full", tmp_path / "int8")
    case.assert_logits(run_windows(OnnxRunner(tmp_path / "int8"), case.windows, case.head), 0.5)


def test_a_model_too_large_for_one_file_keeps_its_weights_beside_it(
    small_model, tmp_path, monkeypatch
):
    monkeypatch.setattr(graph, "LARGEST_SINGLE_FILE", 1000)
    case = Case(small_model("bert", "span", **NO_DROPOUT), "span")
    graph.write_onnx(tmp_path / "model.onnx", case.architecture, "span", case.weights)
    assert (tmp_path / "model.onnx.data").exists()
    case.assert_logits(run_windows(OnnxRunner(tmp_path / "model.onnx"), case.windows, case.head))


@pytest.mark.parametrize(("family", "head"), EVERY_MODEL)
def test_transformers_loads_our_checkpoint_whole(small_model, family, head, tmp_path):
    base, architecture = small_model(family), parse_architecture(read_config(small_model(family)))
    objective, labels = ("qa", ()) if head == "span" else ("classification", ("x", "y", "z", "w"))
    settings = InferenceConfig(objective=objective, max_length=99, labels=labels)
    weights, warnings = init_weights(base, settings, seed=0)
    write_weights(tmp_path, architecture, head, weights)
    write_checkpoint_configs(base, tmp_path, settings, HEADS[head].class_name(architecture))
    model, report = auto_class(head).from_pretrained(tmp_path, output_loading_info=True)
    assert not any(report.values())
    assert not warnings
    assert type(model).__name__ == read_config(tmp_path)["architectures"][0]
    assert head == "span" or model.config.id2label == dict(enumerate(labels))
    assert json.loads((tmp_path / "tokenizer_config.json").read_text())["model_max_length"] == 99


def test_a_head_is_kept_by_label_name_or_replaced_with_a_warning(small_model):
    base = small_model("bert", "sequence")
    old = read_weights(base, parse_architecture(read_config(base)), "sequence")["head.weight"]

    def start(labels):
        settings = InferenceConfig(objective="classification", max_length=99, labels=labels)
        weights, warnings = init_weights(base, settings, seed=0)
        return weights["head.weight"], warnings

    kept, warnings = start(LABELS[::-1])
    assert (kept == old[::-1]).all()
    assert not warnings
    for labels in (["a", "b"], ["a", "b", "c"]):
        new, warnings = start(labels)
        assert len(new) == len(labels)
        assert not np.isin(new, old).all()
        assert "new head" in warnings[0]


def test_old_names_shards_and_bfloat16_files_are_read(small_model, tmp_path):
    folder = shutil.copytree(small_model("bert", "span"), tmp_path / "old")
    architecture = parse_architecture(read_config(folder))
    expected = read_weights(folder, architecture, "span")
    tensors = [
        (key.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta"), t.bfloat16())
        for key, t in load_file(folder / "model.safetensors").items()
    ]
    (folder / "model.safetensors").unlink()
    for shard in (0, 1):
        save_file(dict(tensors[shard::2]), folder / f"model-{shard}-of-2.safetensors")
    for name, value in read_weights(folder, architecture, "span").items():
        np.testing.assert_allclose(value, expected[name], rtol=0.01)
