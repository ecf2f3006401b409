"""An export in memory: it checks inputs, tokenizes them, runs the model and decodes."""

import ctypes
import math
import os
import shlex
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from numbers import Real
from typing import Any

from bertsmith.components import FORMATS
from bertsmith.data.cells import replace_surrogates
from bertsmith.errors import InputError, format_list
from bertsmith.formats.base import Device
from bertsmith.formats.package import Export, open_export
from bertsmith.formats.runner import Runner, WindowOutput, infer_windows
from bertsmith.inference.held_out import HELD_OUT_FILE, HeldOut, Observation
from bertsmith.inference.selection import choose_export
from bertsmith.models.inference_config import read_inference_config
from bertsmith.models.tokenizer import load_tokenizer
from bertsmith.objectives import get_objective
from bertsmith.objectives.base import NO_OPTIONS, ModelOutput, PredictOptions
from bertsmith.objectives.decoding import decode_one, group_by_example
from bertsmith.objectives.examples import Example, Prediction
from bertsmith.objectives.windows import Window
from bertsmith.results import Answered, describe_format
from bertsmith.store import Store
from bertsmith.store.output import read_lock

_CHUNK_ROWS = 2000
_CHUNK_CHARACTERS = 1_000_000


class LoadedModel:
    def __init__(self, export: Export, with_runner: bool = True, name: str = "MODEL") -> None:
        """Without the runner, it can only check inputs and describe its predictions."""
        self.export, self.pid, self.runner = export, os.getpid(), Runner()
        self.name, self._with_runner = name, with_runner
        with open_export(export) as folder:
            config = read_inference_config(folder)
            assert config is not None
            self.tokenizer = load_tokenizer(folder)
            self.held_out = HeldOut.read(folder) if HELD_OUT_FILE in export.record.files else None
            if with_runner and export.checkpoint:
                from bertsmith.formats.checkpoint import CheckpointRunner

                weights = Store().local_path(export.checkpoint)
                self.runner = CheckpointRunner(weights, config, export.runtime)
            elif with_runner:
                format = FORMATS[export.format]
                self.runner = format.load(folder, export.record.files, export.device)
        self.config, self.objective = config, get_objective(config.objective)

    def __del__(self) -> None:
        if self.pid != os.getpid():  # a fork has none of its threads, and freeing it joins them
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(self.runner))

    def options(
        self,
        top_k: int | None = None,
        min_score: float | None = None,
        target_accuracy: float | None = None,
        reject_outliers: float | None = None,
    ) -> PredictOptions:
        if top_k is not None and not (isinstance(top_k, int) and top_k >= 1):
            raise InputError(f"top_k should be a whole number from 1, not {top_k!r}.")
        is_fraction = isinstance(min_score, Real) and 0 <= float(min_score) <= 1
        if min_score is not None and not is_fraction:
            raise InputError(f"min_score should be a fraction from 0 to 1, not {min_score!r}.")
        if target_accuracy is not None:
            min_score = max(min_score or 0, self.expected_answers(target_accuracy).min_score)
        limit = None if reject_outliers is None else self._outlier_threshold(reject_outliers)
        options = PredictOptions(top_k, min_score, self.tokenizer.decode, limit)
        self.prediction_fields(options)  # raises if one does not apply
        return options

    def prediction_fields(self, options: PredictOptions) -> dict[str, Any]:
        fields = self.objective.prediction_fields(self.config, options)
        rejects = options.max_outlier_score is not None
        return fields | {"abstained": bool, "outlier": bool} if rejects else fields

    def expected_answers(self, target: float) -> Answered:
        """What a target accuracy gives on the held-out rows."""
        if not (isinstance(target, Real) and 0 < target <= 1):
            raise InputError(f"target_accuracy should be a fraction such as 0.98, not {target!r}.")
        if "predict.min_score" not in self.objective.recipe_keys:
            name = self.config.objective
            raise InputError(f"target_accuracy has no meaning for {name}. Leave it out.")
        return self._require_held_out("target_accuracy").answers_for(float(target))

    def describe_target(self, target: float) -> str:
        expected = self.expected_answers(target)
        return (
            f"For an accuracy of {target:g}, the model abstains below a score of "
            f"{expected.min_score:.3f}. On held-out rows, {expected.coverage:.0%} of its "
            f"predictions remain, and {expected.metrics['accuracy']:.1%} of those are correct."
        )

    def why_no_held_out(self) -> str:
        if not self.objective.is_supervised:
            return f"A {self.config.objective} model has no held-out scores."
        model, is_folder = shlex.quote(self.name), os.path.isdir(f"{self.name}/exports")
        return (
            "This export has no held-out scores, since it is older or was made without labelled "
            f"rows. Add them with `bertsmith export {model} --data FILE --format "
            f"{self.export.record.format}{f' --output {model}' * is_folder}`, where FILE has "
            "labelled rows that the model was not trained on."
        )

    def _require_held_out(self, option: str) -> HeldOut:
        if not self.held_out:
            raise InputError(f"{option} cannot be used. {self.why_no_held_out()}")
        return self.held_out

    def _outlier_threshold(self, share: float) -> float:
        if not (isinstance(share, Real) and 0 < share < 1):
            raise InputError(
                "reject_outliers should be the share of ordinary rows that may be turned away, "
                f"such as 0.05, and not {share!r}."
            )
        held_out = self._require_held_out("reject_outliers")
        if not held_out.detector or (self._with_runner and not self.runner.has_hidden_states):
            raise InputError(
                f"reject_outliers needs embeddings, and {describe_format(self.export.format)} "
                "gives none. Use the onnx or onnx_int8 format of a BERT-like model, on the CPU."
            )
        if (threshold := held_out.outlier_threshold(float(share))) is None:
            raise InputError(
                f"A reject_outliers of {share:g} needs {math.ceil(1 / share) - 1:,} distinct "
                f"held-out rows, and the model has {len(held_out.outlier_scores):,}. Raise it, or "
                "train with more validation rows."
            )
        return threshold

    def predict(
        self, inputs: Iterable[object], question: str | None, options: PredictOptions
    ) -> list[Prediction]:
        predictions: list[Prediction] = []
        for result in self.predict_each(inputs, question, options):
            if isinstance(result, InputError):
                raise InputError(f"Input {len(predictions) + 1}: {result}")
            predictions.append(result)
        return predictions

    def predict_each(
        self,
        inputs: Iterable[object],
        question: str | None,
        options: PredictOptions,
        observe: Callable[[Observation], None] | None = None,
    ) -> Iterator[Prediction | InputError]:
        """A bad input gets an error in its place, and an input may be such an error already."""
        chunk: list[Example | InputError] = []
        size = 0
        for item in inputs:
            try:
                chunk.append(example := self.to_example(item, question))
                size += sum(len(text) for text in example.values() if isinstance(text, str))
            except InputError as error:
                chunk.append(error.with_traceback(None))
            if len(chunk) == _CHUNK_ROWS or size >= _CHUNK_CHARACTERS:
                yield from self._predict_chunk(chunk, options, observe)
                chunk, size = [], 0
        yield from self._predict_chunk(chunk, options, observe)

    def _predict_chunk(
        self,
        chunk: Sequence[Example | InputError],
        options: PredictOptions,
        observe: Callable[[Observation], None] | None,
    ) -> Iterator[Prediction | InputError]:
        windows = self.encode([each for each in chunk if not isinstance(each, InputError)])
        outputs = infer_windows(self.runner, windows, self.objective.head)
        groups = group_by_example(windows, outputs)
        for each in chunk:
            if isinstance(each, InputError):
                yield each
                continue
            _, own_windows, own_outputs = next(groups)
            yield self.decode(each, own_windows, own_outputs, options, observe)

    def encode(self, examples: Sequence[Example]) -> list[Window]:
        return self.objective.encode(examples, self.tokenizer, self.config)

    def decode(
        self,
        example: Example,
        windows: Sequence[Window],
        outputs: Sequence[WindowOutput],
        options: PredictOptions,
        observe: Callable[[Observation], None] | None = None,
    ) -> Prediction:
        """`observe` gets what drift detection needs of the row."""
        output = ModelOutput(example, windows, [each.logits for each in outputs], self.config)
        prediction, limit = decode_one(output, options), options.max_outlier_score
        if not self.held_out or not (observe or limit is not None):
            return prediction
        plain = decode_one(output, NO_OPTIONS) if options.min_score else prediction
        observation = self.held_out.observe(self.objective, plain, outputs)
        if observe:
            observe(observation)
        if limit is None:
            return prediction
        assert observation.outlier_score is not None
        if observation.outlier_score > limit:
            return self.objective.abstain(prediction) | {"outlier": True}
        return prediction | {"abstained": prediction.get("abstained", False), "outlier": False}

    def to_example(
        self, item: object, question: str | None, max_characters: float = math.inf
    ) -> Example:
        if isinstance(item, InputError):
            raise item
        is_qa = self.objective.takes_question
        keys = ("question", "context") if is_qa else ("text", "text_pair")
        if question is not None and not is_qa:
            raise InputError(f"this model is for {self.config.objective}, and takes no question.")
        values: Sequence[Any]
        if isinstance(item, Mapping) and is_qa:
            values = [question or item.get("question"), item.get("context", item.get("text"))]
        elif isinstance(item, Mapping):
            if "text" not in item:
                raise InputError(f"there is no `text`, only {format_list(item) or 'an empty row'}.")
            values = [item.get(key) for key in keys]
        elif isinstance(item, list | tuple) and len(item) == 2:
            values = item
        else:
            values = [question, item] if is_qa else [item, None]

        if is_qa and values[0] is None:
            raise InputError("there is no question. Give one with --question, or under `question`.")
        pairs = is_qa or self.config.pairs
        if pairs is False and values[1] is not None:
            raise InputError("this model was trained on single texts, and takes no `text_pair`.")
        example: Any = dict(zip(keys, values, strict=True))
        for key in keys if pairs or values[1] is not None else keys[:1]:
            if not isinstance(text := example[key], str) or not text.strip():
                raise InputError(f"`{key}` should be a text that is not empty, not {text!r:.60}.")
            if len(text) > max_characters:
                limit = f"the limit is {max_characters:,} (--max-characters)"
                raise InputError(f"`{key}` has {len(text):,} characters, and {limit}. Split it.")
            example[key] = replace_surrogates(text)
        return self.objective.check_input(example, self.tokenizer)


def load_model(model: str, format: str | None, device: Device) -> LoadedModel:
    with read_lock(model):
        return LoadedModel(choose_export(model, format, device), name=model)
