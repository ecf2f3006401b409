"""Each objective's loss and gradients on both engines, and its exports, against transformers."""

import numpy as np
import pytest
import torch

from bertsmith.components import OBJECTIVES
from bertsmith.engines.base import ModelSpec
from bertsmith.engines.config import Rank, Runtime
from bertsmith.engines.packing import FixedShapes
from bertsmith.engines.tensorflow.engine import TensorFlowEngine
from bertsmith.engines.tensorflow.saved_model import write_saved_model
from bertsmith.engines.torch.device import Device
from bertsmith.engines.torch.encoder import Encoder
from bertsmith.engines.torch.engine import TorchEngine
from bertsmith.engines.torch.transformers_model import load_fine_tuned
from bertsmith.formats.onnx.graph import write_onnx
from bertsmith.formats.onnx.quantize import write_int8
from bertsmith.formats.onnx.runner import OnnxRunner
from bertsmith.formats.runner import run_windows
from bertsmith.formats.saved_model import SavedModelRunner
from bertsmith.models.config import parse_architecture, read_config
from bertsmith.models.heads import HEADS
from bertsmith.models.inference_config import InferenceConfig
from bertsmith.models.losses import LOSSES
from bertsmith.models.tokenizer import load_tokenizer
from bertsmith.models.weights import read_weights, stored_names
from bertsmith.objectives.masked_lm import condense_logits, masked_positions
from bertsmith.objectives.windows import window_lengths
from bertsmith.training.batching import MicroBatcher
from exporting import StrictRunner
from small_models import LABELS, TAGS, auto_class, tickets
from unit.engines.test_parity import NO_DROPOUT, gradients_of

CASES = [
    ("classification", "bert"),
    ("multi_label", "distilbert"),
    ("regression", "roberta"),
    ("ner", "distilbert"),
    ("masked_lm", "bert"),
    ("masked_lm", "distilbert"),
    ("masked_lm", "xlm-roberta"),
]
CLASS_WEIGHTS = np.float32([3, 1, 0.5])


class Case:
    def __init__(self, small_model, name, family):
        self.name, self.objective = name, OBJECTIVES[name]
        self.head = head = self.objective.head
        one = {"id2label": {0: "value"}} if name == "regression" else {}
        self.folder = small_model(family, head, **NO_DROPOUT, **one)
        self.architecture = parse_architecture(read_config(self.folder))
        self.weights = read_weights(self.folder, self.architecture, head)
        self.theirs = auto_class(head).from_pretrained(self.folder).eval()
        labels = {"ner": TAGS, "regression": ["value"], "masked_lm": []}.get(name, LABELS)
        settings = InferenceConfig(objective=name, max_length=99, labels=labels, stride=0)
        examples = [
            {"text": text, "label": LABELS[n % 3], "labels": LABELS[: n % 4], "value": n / 2}
            | {"entities": [{"start": 0, "end": 9, "label": "thing"}]}
            for n, (text, _) in enumerate(tickets()[:7])
        ]
        self.windows = self.objective.encode(examples, load_tokenizer(self.folder), settings)
        self.loss = LOSSES[self.objective.loss](len(labels))
        if name in ("classification", "multi_label"):
            self.loss.class_weights = CLASS_WEIGHTS

    def their_logits(self):
        rows = (torch.tensor(window.tokens)[None].long() for window in self.windows)
        return [self.theirs(row).logits[0] for row in rows]

    def their_loss(self):
        functional, logits = torch.nn.functional, torch.vstack(self.their_logits())
        targets, weights = [w.targets for w in self.windows], torch.tensor(CLASS_WEIGHTS)
        if self.name == "regression":
            return functional.mse_loss(logits[:, 0], torch.arange(7) / 2)
        if self.name == "multi_label":
            present = torch.tensor([[float(n in row) for n in range(3)] for row in targets])
            return 3 * functional.binary_cross_entropy_with_logits(
                logits, present, pos_weight=weights
            )
        classes = torch.tensor(np.concatenate(targets)).long()
        weights = weights if self.name == "classification" else None
        return functional.cross_entropy(logits, classes, weights, ignore_index=-1)

    def assert_logits(self, logits, tolerance):
        for window, ours, theirs in zip(self.windows, logits, self.their_logits(), strict=True):
            theirs = theirs.detach().numpy()
            if self.head == "masked":
                theirs = condense_logits(window, theirs[masked_positions(window)])
            np.testing.assert_allclose(ours, theirs, atol=tolerance, rtol=0)


@pytest.mark.parametrize("kind", ["tensorflow", "torch", "transformers"])
@pytest.mark.parametrize(("name", "family"), CASES)
def test_losses_and_gradients_equal_transformers(small_model, name, family, kind):
    case = Case(small_model, name, family)
    model, names = ModelSpec(case.architecture, case.head, case.weights), {}
    device = Device(Runtime(engine="torch", device="cpu", precision="float32"), Rank())
    if kind == "transformers":
        engine = TorchEngine(load_fine_tuned(case.folder, case.head), device)
    else:
        names = stored_names(case.architecture, case.head)
        tensorflow = kind == "tensorflow"
        engine = (
            TensorFlowEngine(model, device.runtime)
            if tensorflow
            else TorchEngine(Encoder(model, True), device)
        )
    (loss := case.their_loss()).backward()
    expected = dict(case.theirs.named_parameters(remove_duplicate=False))
    packed = kind != "transformers"
    for shapes in (
        None,
        lambda most: FixedShapes(window_lengths(case.windows), 99, 8, most, packed),
    ):
        batcher = MicroBatcher(
            case.architecture, HEADS[case.head], case.loss, 70, None, packed, shapes
        )
        case.assert_logits(batcher.infer(engine, case.windows), 1e-4)
        engine.zero_grad()
        scale = 1 / case.loss.normalizer([window.targets for window in case.windows])
        losses = batcher.accumulate(engine, case.windows, scale, lambda _: 0)
        assert sum(map(float, losses)) == pytest.approx(loss.item(), abs=1e-4)
        for weight, gradient in gradients_of(engine).items():
            theirs = expected[names.get(weight, weight)].grad
            np.testing.assert_allclose(gradient, theirs, atol=2e-4, rtol=0, err_msg=weight)


@pytest.mark.parametrize(("name", "family"), CASES[2:5])
def test_every_format_equals_transformers(small_model, name, family, tmp_path):
    case = Case(small_model, name, family)
    model = case.architecture, case.head, case.weights
    write_saved_model(tmp_path, *model)
    write_onnx(tmp_path / "full", *model)
    write_onnx(tmp_path / "half", *model, half=True)
    write_int8(tmp_path / "full", tmp_path / "int8")
    for runner, tolerance in [
        (SavedModelRunner(tmp_path), 1e-4),
        (OnnxRunner(tmp_path / "full"), 1e-4),
        (StrictRunner(tmp_path / "half"), 0.05),
        (OnnxRunner(tmp_path / "int8"), 0.5),
    ]:
        case.assert_logits(run_windows(runner, case.windows, case.head), tolerance)


def test_balanced_weights_even_out_the_classes():
    counts = np.array([90, 9, 1])

    def weigh(name, weights):
        loss = LOSSES[name]()
        loss.weigh_classes(weights, LABELS, counts, 100)
        return loss.class_weights

    assert np.ptp(counts * weigh("class", "balanced")) < 1e-4
    assert list(weigh("binary", "balanced")[2:]) == [99]
    assert list(weigh("class", {"high": 5})) == [1, 1, 5]


@pytest.mark.parametrize("head", HEADS)
def test_a_heads_output_shapes_are_those_of_transformers(small_model, head):
    model = auto_class(head).from_pretrained(small_model("bert", head, **NO_DROPOUT))
    outputs = model(torch.ones(1, 7).long())
    shapes = HEADS[head].output_shapes(model.config.num_labels, model.config.vocab_size)
    assert {
        name: [7 if size < 0 else size for size in shape] for name, shape in shapes.items()
    } == {name: list(values.shape[1:]) for name, values in outputs.items()}
