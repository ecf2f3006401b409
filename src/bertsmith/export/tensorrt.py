"""Build and run a TensorRT engine. Nothing else imports TensorRT.

Written for versions 10 and 11, where precision comes from the types in the ONNX graph. Most of
the library's calls report failure by returning False or None, so every result is checked.
"""

from collections.abc import Mapping
from contextlib import ExitStack
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from bertsmith import machine
from bertsmith.errors import BertsmithError
from bertsmith.export.running import MOST_ROWS, Feed
from bertsmith.objectives.interface import Logits

OLDEST_GPU = 7.5  # Turing


def why_unavailable() -> str | None:
    gpus = machine.gpus()
    if not gpus:
        return "this machine has no NVIDIA GPU"
    if gpus[0].capability < OLDEST_GPU:
        return f"TensorRT needs a Turing GPU or later, and this machine has a {gpus[0].name}"
    if not (machine.installed("tensorrt") and machine.installed("cuda.bindings")):
        return "TensorRT is not installed (it comes with bertsmith's `cuda` extra)"
    return None


def platform() -> dict[str, str]:
    """What an engine is tied to."""
    return {"gpu": machine.gpus()[0].name, "tensorrt": import_module("tensorrt").__version__}


def build_engine(onnx: Path, target: Path, usual_length: int, max_length: int) -> None:
    trt = import_module("tensorrt")
    log = _Log(trt)
    try:
        builder = trt.Builder(log.logger)
    except TypeError as error:  # how the bindings report a missing driver
        raise log.failure("start") from error
    # Version 11 types every network strongly; 10 has to be asked.
    strongly = getattr(trt.NetworkDefinitionCreationFlag, "STRONGLY_TYPED", None)
    flags = 0 if strongly is None else 1 << int(strongly)
    network = log.need(builder.create_network(flags), "create a network")
    parser = trt.OnnxParser(network, log.logger)
    if not parser.parse_from_file(str(onnx)):
        log.lines += [str(parser.get_error(number)) for number in range(parser.num_errors)]
        raise log.failure("parse the ONNX file")

    profile = builder.create_optimization_profile()
    for number in range(network.num_inputs):
        shapes = (1, 1), (8, usual_length), (MOST_ROWS, max_length)
        profile.set_shape(network.get_input(number).name, *shapes)
    config = builder.create_builder_config()
    log.need(config.add_optimization_profile(profile) >= 0, "take the shapes")
    plan = log.need(builder.build_serialized_network(network, config), "build the engine")
    target.write_bytes(bytes(plan))


class TensorRtRunner:
    def __init__(self, path: Path) -> None:
        self._trt = trt = import_module("tensorrt")
        self._cuda = import_module("cuda.bindings.runtime")
        self._log = log = _Log(trt)
        self._runtime = trt.Runtime(log.logger)  # must outlive the engine
        engine = self._runtime.deserialize_cuda_engine(path.read_bytes())
        self._engine = log.need(engine, "load the engine")
        self._context = log.need(engine.create_execution_context(), "create a context")
        names = [engine.get_tensor_name(number) for number in range(engine.num_io_tensors)]
        self._inputs = [n for n in names if engine.get_tensor_mode(n) == trt.TensorIOMode.INPUT]
        self._outputs = [name for name in names if name not in self._inputs]

    def run(self, feed: Feed) -> Mapping[str, Logits]:
        context, need, kinds = self._context, self._log.need, self._cuda.cudaMemcpyKind
        arrays = {name: np.ascontiguousarray(feed[name], self._type(name)) for name in self._inputs}
        for name, array in arrays.items():
            need(context.set_input_shape(name, array.shape), f"take {array.shape} for {name}")
        for name in self._outputs:
            arrays[name] = np.empty(tuple(context.get_tensor_shape(name)), self._type(name))

        with ExitStack() as cleanup:
            stream = self._call("cudaStreamCreate")
            cleanup.callback(self._cuda.cudaStreamDestroy, stream)
            addresses = {}
            for name, array in arrays.items():
                addresses[name] = self._call("cudaMalloc", array.nbytes)
                cleanup.callback(self._cuda.cudaFree, addresses[name])
                need(context.set_tensor_address(name, int(addresses[name])), f"bind {name}")
            for name in self._inputs:
                copy = addresses[name], arrays[name].ctypes.data, arrays[name].nbytes
                self._call("cudaMemcpyAsync", *copy, kinds.cudaMemcpyHostToDevice, stream)
            need(context.execute_async_v3(int(stream)), "run the engine")
            for name in self._outputs:
                copy = arrays[name].ctypes.data, addresses[name], arrays[name].nbytes
                self._call("cudaMemcpyAsync", *copy, kinds.cudaMemcpyDeviceToHost, stream)
            self._call("cudaStreamSynchronize", stream)
        return {name: arrays[name].astype(np.float32, copy=False) for name in self._outputs}

    def _type(self, name: str) -> Any:
        return self._trt.nptype(self._engine.get_tensor_dtype(name))

    def _call(self, function: str, *arguments: Any) -> Any:
        status, *results = getattr(self._cuda, function)(*arguments)
        if status != self._cuda.cudaError_t.cudaSuccess:
            raise BertsmithError(f"CUDA's {function} failed with {status.name}.")
        return results[0] if results else None


class _Log:
    """Keeps TensorRT's own words for the error that follows them."""

    def __init__(self, trt: Any) -> None:
        self.lines: list[str] = []

        def log(_: Any, severity: Any, message: str) -> None:
            if int(severity) <= int(trt.ILogger.Severity.ERROR):
                self.lines.append(message)

        self.logger = type("Logger", (trt.ILogger,), {"log": log})()

    def need(self, result: Any, action: str) -> Any:
        if result is None or result is False:
            raise self.failure(action)
        return result

    def failure(self, action: str) -> BertsmithError:
        words = " ".join(self.lines[-5:]) or "it gave no reason"
        return BertsmithError(f"TensorRT could not {action}: {words}")
