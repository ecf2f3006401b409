"""A stand-in for TensorRT. It enforces the profile's shapes and computes with ONNX Runtime."""

import json
import os
from enum import IntEnum
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnxruntime
from cuda.bindings import runtime

__version__ = "11.0.0"

NetworkDefinitionCreationFlag = IntEnum("NetworkDefinitionCreationFlag", {"STRONGLY_TYPED": 1})
TensorIOMode = IntEnum("TensorIOMode", "INPUT OUTPUT")


def nptype(kind):
    return {"tensor(int64)": np.int64, "tensor(float)": np.float32}[kind]


class ILogger:
    Severity = IntEnum("Severity", "INTERNAL_ERROR ERROR WARNING INFO", start=0)


class OnnxParser:
    def __init__(self, network, logger):
        self.network = network

    def parse_from_file(self, path):
        assert isinstance(path, str)
        self.network.onnx = Path(path).read_bytes()
        inputs = onnxruntime.InferenceSession(self.network.onnx).get_inputs()
        self.network.num_inputs, self.network.get_input = len(inputs), inputs.__getitem__
        return True


class _Profile(dict):
    def set_shape(self, name, least, usual, most):
        assert all(a <= b <= c for a, b, c in zip(least, usual, most, strict=True))
        self[name] = [least, most]


class _Config(list):
    def add_optimization_profile(self, profile):
        self.append(dict(profile))
        return len(self) - 1


class Builder:
    create_optimization_profile = _Profile
    create_builder_config = _Config

    def __init__(self, logger):
        self.logger = logger

    def create_network(self, flags):
        return SimpleNamespace()

    def build_serialized_network(self, network, config):
        if message := os.environ.get("STANDIN_BUILD_ERROR"):
            self.logger.log(ILogger.Severity.ERROR, message)
            return None
        assert len(config[0]) == network.num_inputs
        return memoryview(json.dumps(config[0]).encode() + b"\n" + network.onnx)


class Runtime:
    def __init__(self, logger):
        pass

    def deserialize_cuda_engine(self, plan):
        return _Engine(*plan.split(b"\n", 1))


class _Engine:
    def __init__(self, profile, onnx):
        self.profile, self.session = json.loads(profile), onnxruntime.InferenceSession(onnx)
        # Not in the graph's order: callers must bind by name.
        entries = self.session.get_outputs() + self.session.get_inputs()[::-1]
        self.tensors = {entry.name: entry for entry in entries}
        self.num_io_tensors = len(entries)

    def get_tensor_name(self, number):
        return list(self.tensors)[number]

    def get_tensor_mode(self, name):
        return TensorIOMode.INPUT if name in self.profile else TensorIOMode.OUTPUT

    def get_tensor_dtype(self, name):
        return self.tensors[name].type

    def create_execution_context(self):
        return _Context(self)


class _Context:
    def __init__(self, engine):
        self.engine, self.shapes, self.addresses = engine, {}, {}

    def set_input_shape(self, name, shape):
        self.shapes[name] = shape
        least, most = self.engine.profile[name]
        return all(a <= b <= c for a, b, c in zip(least, shape, most, strict=True))

    def get_tensor_shape(self, name):
        sizes = dict(zip(("batch", "length"), self.shapes["input_ids"], strict=True))
        return [sizes.get(axis, axis) for axis in self.engine.tensors[name].shape]

    def set_tensor_address(self, name, address):
        self.addresses[name] = address
        return address in runtime.memory

    def execute_async_v3(self, stream):
        runtime.queued.append(self._execute)
        return self.addresses.keys() == self.engine.tensors.keys()

    def _view(self, name):
        block, kind = runtime.memory[self.addresses[name]], self.engine.get_tensor_dtype(name)
        return np.frombuffer(block, nptype(kind)).reshape(self.get_tensor_shape(name))

    def _execute(self):
        feed = {name: self._view(name) for name in self.engine.profile}
        names = [name for name in self.engine.tensors if name not in feed]
        for name, values in zip(names, self.engine.session.run(names, feed), strict=True):
            self._view(name)[:] = values
