"""Turn a float32 ONNX graph's dense layers and word embeddings into 8-bit integers.

Each token is scaled by its own range, as it is computed. ONNX Runtime's own quantizer has one
scale for a whole batch, which is about 10% faster, but there a row's prediction depends on its
neighbours, and the errors are twice as large.
"""

from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from bertsmith.formats.onnx.graph import GraphWriter

_DOMAIN = "com.microsoft"
# AVX2 adds two products in 16 bits, which weights beyond 64 overflow: an export that was verified
# on a newer CPU would then predict wrongly there.
_MAX_WEIGHT = 64
# GELU is never below -0.17, so nearly all of its 255 steps can go to positive values.
_GELU_ZERO_POINT, _GELU_MIN_RANGE = 20, 2.0
_MIN_EMBEDDING_ROWS = 1000


def write_int8(source: Path, target: Path) -> None:
    model = onnx.load(source)
    _Quantizer(model.graph).rewrite()
    model.opset_import.append(helper.make_opsetid(_DOMAIN, 1))
    onnx.save_model(model, target)


class _Quantizer(GraphWriter):
    def __init__(self, graph: Any) -> None:
        super().__init__(graph, "int8_")
        self.weights = {
            tensor.name: tensor
            for tensor in graph.initializer
            if tensor.data_type == TensorProto.FLOAT and len(tensor.dims) == 2
        }
        self.after_gelu = {node.output[0] for node in graph.node if node.op_type == "Gelu"}
        self.quantized: dict[str, tuple[str, str, str]] = {}

    def rewrite(self) -> None:
        nodes = list(self.graph.node)
        del self.graph.node[:]
        dense = [n for n in nodes if n.op_type == "MatMul" and n.input[1] in self.weights]
        # The head is small, and nothing after it evens out its errors.
        chosen = {node.output[0] for node in dense[:-1] if node.input[1] != "pooler.weight"}
        for node in nodes:
            if node.output[0] in chosen:
                self._dense(node.input[0], node.input[1], node.output[0])
            elif self._is_large_embedding(node):
                self._embedding(node.input[0], node.input[1], node.output[0])
            else:
                self.graph.node.append(node)
        unused = self.weights.keys() - {name for node in self.graph.node for name in node.input}
        for entries in (self.graph.initializer, self.graph.value_info):
            for index in reversed(range(len(entries))):
                if entries[index].name in unused:
                    del entries[index]

    def _is_large_embedding(self, node: Any) -> bool:
        if node.op_type != "Gather" or node.input[0] not in self.weights:
            return False
        by_row = not any(attribute.i for attribute in node.attribute)
        return by_row and bool(self.weights[node.input[0]].dims[0] >= _MIN_EMBEDDING_ROWS)

    def _dense(self, states: str, kernel: str, output: str) -> None:
        values, scale, zero = self.quantized.get(states) or self._quantize_activations(states)
        weights, scales = self._quantize_weight(kernel, 0, _MAX_WEIGHT)
        operands = values, self._constant(weights), self._float(1), self._constant(scales[0]), zero
        product = self._node("MatMulIntegerToFloat", *operands, domain=_DOMAIN)
        self._node("Mul", product, scale, output=output)

    def _quantize_activations(self, states: str) -> tuple[str, str, str]:
        last_axis = self._ints([-1])
        high = self._node("ReduceMax", states, last_axis)
        if states in self.after_gelu:
            zero, extent = _GELU_ZERO_POINT, self._node("Max", high, self._float(_GELU_MIN_RANGE))
        else:
            low = self._node("Neg", self._node("ReduceMin", states, last_axis))
            zero, extent = 128, self._node("Max", high, low, self._float(1e-6))
        scale = self._node("Mul", extent, self._float(1 / (255 - zero)))
        scaled = self._node("Mul", states, self._node("Reciprocal", scale))
        zero_point = self._constant(np.array(zero, np.uint8))
        values = self._node("QuantizeLinear", scaled, self._float(1), zero_point)
        self.quantized[states] = values, scale, zero_point
        return self.quantized[states]

    def _embedding(self, table: str, indices: str, output: str) -> None:
        parts = self._quantize_weight(table, 1, 127)
        values, scales = (self._node("Gather", self._constant(part), indices) for part in parts)
        self._node("Mul", self._node("Cast", values, to=TensorProto.FLOAT), scales, output=output)

    def _quantize_weight(self, name: str, axis: int, limit: int) -> tuple[Any, Any]:
        values = numpy_helper.to_array(self.weights[name])
        scales = np.maximum(np.abs(values).max(axis, keepdims=True), 1e-12) / np.float32(limit)
        return np.rint(values / scales).astype(np.int8), scales
