"""The encoder as a SavedModel, with the inputs and outputs that the ONNX graph has."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import tensorflow as tf

from bertsmith.engines.packing import PackedBatch
from bertsmith.engines.tensorflow.encoder import Encoder
from bertsmith.models.config import Architecture
from bertsmith.models.heads import HEADS, HeadName, Weights
from bertsmith.models.losses import Floats

# The only name that Vertex AI's containers call.
SIGNATURE = "serving_default"


def write_saved_model(
    folder: Path, architecture: Architecture, head: HeadName, weights: Weights
) -> None:
    module = tf.Module()
    module.weights = {name: tf.Variable(value, trainable=False) for name, value in weights.items()}
    names = ["input_ids", "attention_mask", *["token_type_ids"] * (architecture.segments > 1)]

    def serve(*inputs: tf.Tensor) -> dict[str, tf.Tensor]:
        values = {name: variable.value() for name, variable in module.weights.items()}
        batch = _padded_batch(architecture, *inputs)
        logits = Encoder(architecture, values, tf.float32).logits(batch, head)
        if HEADS[head].level != "row":
            logits = tf.reshape(logits, [*tf.unstack(tf.shape(inputs[0])), -1])
        if len(outputs := HEADS[head].output_names) == 1:
            return {outputs[0]: logits}
        return {name: logits[:, :, column] for column, name in enumerate(outputs)}

    specs = [tf.TensorSpec([None, None], tf.int64, name) for name in names]
    signature = tf.function(serve, autograph=False).get_concrete_function(*specs)
    options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
    tf.saved_model.save(module, str(folder), {SIGNATURE: signature}, options)


class LoadedSavedModel:
    def __init__(self, folder: Path, device: str) -> None:
        self.device = device
        for gpu in tf.config.list_physical_devices("GPU"):
            with suppress(RuntimeError):  # the caller's own TensorFlow has started already
                tf.config.experimental.set_memory_growth(gpu, True)
        with tf.device(device):
            self._model = tf.saved_model.load(str(folder))  # its signature does not keep it alive
        self._signature = self._model.signatures[SIGNATURE]
        self.inputs = list(self._signature.structured_input_signature[1])

    def __call__(self, feed: Mapping[str, Any]) -> dict[str, Floats]:
        with tf.device(self.device):
            outputs = self._signature(**{name: tf.constant(feed[name]) for name in self.inputs})
        return {name: values.numpy() for name, values in outputs.items()}


def _padded_batch(architecture: Architecture, *inputs: tf.Tensor) -> PackedBatch:
    tokens, mask, *segments = (tf.cast(x, tf.int32) for x in inputs)
    rows, width = tf.unstack(tf.shape(tokens))
    if (pad_id := architecture.position_pad_id) is None:
        positions = tf.broadcast_to(tf.range(width), [rows, width])
    else:
        real = tf.cast(tf.not_equal(tokens, pad_id), tf.int32)
        positions = tf.cumsum(real, axis=1) * real + pad_id
    slots = tf.range(rows * width)
    return PackedBatch(
        tokens=tf.reshape(tokens, [-1]),
        positions=tf.reshape(positions, [-1]),
        segments=tf.reshape(segments[0], [-1]) if segments else tf.zeros_like(slots),
        starts=tf.range(rows) * width,
        lengths=tf.reduce_sum(mask, axis=1),
        slot_token=tf.reshape(slots, [rows, width]),
        slot_row=tf.where(mask > 0, tf.range(rows)[:, None], -1),
        token_slot=slots,
        masked_positions=slots,
    )
