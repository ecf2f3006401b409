"""Write the four families' ONNX graph straight from the weights.

It takes seconds, needs no framework, and uses only standard operators with explicit types, which
TensorRT's parser requires.
"""

from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from bertsmith.models.config import Architecture
from bertsmith.models.heads import HEADS, Head, HeadName, Weights

OPSET = 20  # the first with Gelu
IR_VERSION = 9
# Protobuf cannot hold 2 GiB. Larger models keep their weights in a file beside the graph.
LARGEST_SINGLE_FILE = 1_900_000_000


def write_onnx(
    path: Path, architecture: Architecture, head: HeadName, weights: Weights, half: bool = False
) -> None:
    """With `half`, the layers compute in float16. Sums, LayerNorm and the head stay in float32."""
    graph = helper.make_graph([], "encoder", [], [])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", OPSET)])
    model.ir_version, model.producer_name = IR_VERSION, "bertsmith"
    _EncoderWriter(model.graph, architecture, weights, half).write(HEADS[head])
    tied_bytes = weights["words.weight"].nbytes if HEADS[head].tied else 0
    external = sum(value.nbytes for value in weights.values()) + tied_bytes > LARGEST_SINGLE_FILE
    onnx.save_model(model, path, save_as_external_data=external, location=f"{path.name}.data")


class GraphWriter:
    """Appends nodes and constants to a graph. Each method returns the new value's name."""

    def __init__(self, graph: Any, prefix: str, half: bool = False) -> None:
        self.graph, self.half = graph, half
        self.names = (f"{prefix}{number}" for number in count())

    def _node(self, operator: str, *inputs: str, output: str = "", **attributes: Any) -> str:
        name = next(self.names)
        output = output or name
        self.graph.node.append(helper.make_node(operator, inputs, [output], name, **attributes))
        return output

    def _constant(self, value: Any, name: str | None = None) -> str:
        name = name or next(self.names)
        self.graph.initializer.append(numpy_helper.from_array(value, name))
        return name

    def _ints(self, value: int | list[int]) -> str:
        return self._constant(np.array(value, np.int64))

    def _float(self, value: float) -> str:
        return self._constant(np.array(value, np.float16 if self.half else np.float32))


class _EncoderWriter(GraphWriter):
    def __init__(self, graph: Any, architecture: Architecture, weights: Weights, half: bool):
        super().__init__(graph, "v", half)
        self.architecture, self.weights = architecture, weights

    def write(self, head: Head) -> None:
        states = self._embed()
        padding = self._node("Equal", self._input("attention_mask"), self._ints(0))
        # Far enough down for any softmax, and far enough from float16's end to add a score to.
        mask = self._node("Where", padding, self._float(-3e4), self._float(0))
        mask = self._node("Unsqueeze", mask, self._ints([1, 2]))
        for layer in range(self.architecture.layers):
            first_only = head.level == "row" and layer == self.architecture.layers - 1
            states = self._layer(states, mask, layer, first_only)
        logits = self._head(states, head)
        outputs = 0 if head.tied else len(self.weights["head.bias"])
        shapes = head.output_shapes(outputs, len(self.weights["words.weight"]))
        for column, (name, shape) in enumerate(shapes.items()):
            values = logits
            if len(shapes) > 1:
                values = self._node("Gather", logits, self._ints(column), axis=2)
            axes = ["batch", *("length" if size < 0 else size for size in shape)]
            self.graph.node.append(helper.make_node("Identity", [values], [name]))
            self.graph.output.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, axes))

    def _embed(self) -> str:
        tokens, pad_id = self._input("input_ids"), self.architecture.position_pad_id
        if pad_id is None:
            length = self._node("Gather", self._node("Shape", tokens), self._ints(1))
            positions = self._node("Range", self._ints(0), length, self._ints(1))
        else:
            real = self._node("Not", self._node("Equal", tokens, self._ints(pad_id)))
            real = self._node("Cast", real, to=TensorProto.INT32)  # TensorRT 10.1 sums no int64
            cumulative = self._node("Mul", self._node("CumSum", real, self._ints(1)), real)
            cumulative = self._node("Cast", cumulative, to=TensorProto.INT64)
            positions = self._node("Add", cumulative, self._ints(pad_id))
        states = self._sum(self._gather("words", tokens), self._gather("positions", positions))
        if self.architecture.segments:
            has_segments = self.architecture.segments > 1
            segments = self._input("token_type_ids") if has_segments else self._ints(0)
            states = self._node("Add", states, self._to_float32(self._gather("segments", segments)))
        return self._norm(states, "embedding_norm")

    def _layer(self, states: str, mask: str, layer: int, first_only: bool) -> str:
        heads, hidden = self.architecture.heads, self.architecture.hidden

        def split_heads(source: str, part: str, order: list[int]) -> str:
            shape = self._ints([0, 0, heads, hidden // heads])
            split = self._node("Reshape", self._dense(source, f"{layer}.{part}"), shape)
            return self._node("Transpose", split, perm=order)

        key = split_heads(states, "key", [0, 2, 3, 1])
        value = split_heads(states, "value", [0, 2, 1, 3])
        if first_only:  # only the first token reaches a sequence head
            states = self._node("Slice", states, self._ints([0]), self._ints([1]), self._ints([1]))
        # Scaled before the product, which could otherwise leave float16's range.
        query = split_heads(states, "query", [0, 2, 1, 3])
        query = self._node("Mul", query, self._float((hidden // heads) ** -0.5))
        scores = self._node("MatMul", query, key)
        probs = self._node("Softmax", self._node("Add", scores, mask), axis=-1)
        context = self._node("Transpose", self._node("MatMul", probs, value), perm=[0, 2, 1, 3])
        context = self._node("Reshape", context, self._ints([0, 0, hidden]))
        states = self._sum(self._dense(context, f"{layer}.attention_out"), states)
        states = self._norm(states, f"{layer}.attention_norm")
        inner = self._node("Gelu", self._dense(states, f"{layer}.up"))
        states = self._sum(self._dense(inner, f"{layer}.down"), states)
        return self._norm(states, f"{layer}.output_norm")

    def _dense(self, states: str, name: str) -> str:
        product = self._node("MatMul", states, self._layer_weight(f"{name}.weight", transpose=True))
        return self._node("Add", product, self._layer_weight(f"{name}.bias"))

    def _head(self, states: str, head: Head) -> str:
        if head.tied:
            states = self._node("Gelu", self._dense(states, "transform"))
            states = self._to_float32(self._norm(self._to_float32(states), "transform_norm"))
            product = self._node("MatMul", states, self._constant(self.weights["words.weight"].T))
            return self._node("Add", product, self._weight("vocabulary.bias"))
        if head.level == "row":
            pooled = self._dense(self._node("Squeeze", states, self._ints([1])), "pooler")
            states = self._node(self.architecture.family.pooler_activation.title(), pooled)
        kernel = self._constant(self.weights["head.weight"].T, "head.weight")
        product = self._node("MatMul", self._to_float32(states), kernel)
        return self._node("Add", product, self._weight("head.bias"))

    def _sum(self, first: str, second: str) -> str:
        """In float32, for LayerNorm: the square of anything above 256 overflows float16."""
        return self._node("Add", self._to_float32(first), self._to_float32(second))

    def _norm(self, states: str, name: str) -> str:
        scale, shift = self._weight(f"{name}.weight"), self._weight(f"{name}.bias")
        epsilon = self.architecture.norm_epsilon
        states = self._node("LayerNormalization", states, scale, shift, axis=-1, epsilon=epsilon)
        return self._node("Cast", states, to=TensorProto.FLOAT16) if self.half else states

    def _to_float32(self, states: str) -> str:
        return self._node("Cast", states, to=TensorProto.FLOAT) if self.half else states

    def _layer_weight(self, name: str, transpose: bool = False) -> str:
        values = self.weights[name].astype(np.float16) if self.half else self.weights[name]
        return self._constant(values.T if transpose else values, name)

    def _gather(self, table: str, indices: str) -> str:
        return self._node("Gather", self._layer_weight(f"{table}.weight"), indices)

    def _weight(self, name: str) -> str:
        return self._constant(self.weights[name], name)

    def _input(self, name: str) -> str:
        info = helper.make_tensor_value_info(name, TensorProto.INT64, ["batch", "length"])
        self.graph.input.append(info)
        return name
