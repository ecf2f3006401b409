"""The calls to TensorRT's and CUDA's bindings, which build an engine and run it."""

import threading
import weakref
from collections.abc import Callable, Sequence
from importlib import import_module
from math import prod
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from bertsmith.errors import BertsmithError
from bertsmith.formats.runner import MAX_BATCH_SIZE, Feed, Outputs, Runner


class _ErrorLog:
    """TensorRT reports failure by returning False or None, and gives the reason to its logger."""

    def __init__(self, trt: Any) -> None:
        self.lines: list[str] = []

        def log(_: Any, severity: Any, message: str) -> None:
            if int(severity) <= int(trt.ILogger.Severity.ERROR):
                self.lines.append(message)

        self.logger = type("Logger", (trt.ILogger,), {"log": log})()

    def create(self, factory: Callable[..., Any], *arguments: Any) -> Any:
        try:
            return factory(*arguments, self.logger)
        except TypeError as error:  # how the bindings report a null object, as with no driver
            raise self.failure("start") from error

    def check(self, result: Any, action: str) -> Any:
        if result is None or result is False:
            raise self.failure(action)
        return result

    def failure(self, action: str, *details: object) -> BertsmithError:
        reason = " ".join([*self.lines, *map(str, details)][-5:]) or "it gave no reason"
        self.lines.clear()
        return BertsmithError(f"TensorRT could not {action}: {reason}")


class Profile(NamedTuple):
    """Two (rows, tokens) shapes: kernels are timed at the first, and valid up to the second."""

    opt: tuple[int, int]
    max: tuple[int, int]


def choose_profiles(lengths: Sequence[int], max_length: int) -> list[Profile]:
    """Tuned for these lengths. The first takes any batch, since servers default to it."""
    median, p95 = (min(int(x), max_length) for x in np.percentile(lengths, [50, 95]))
    single = Profile((1, median), (1, max_length))
    if 2 * p95 > max_length:
        return [Profile((MAX_BATCH_SIZE, median), (MAX_BATCH_SIZE, max_length)), single]
    # Kernels that must also take the longest text are slower on the usual short ones.
    short = Profile((MAX_BATCH_SIZE, median), (MAX_BATCH_SIZE, p95))
    return [Profile((MAX_BATCH_SIZE, 2 * p95), (MAX_BATCH_SIZE, max_length)), single, short]


def build_engine(onnx: Path, target: Path, profiles: list[Profile], timings: bytes) -> bytes:
    """`timings` is the timing cache of earlier builds on this GPU. Returns it, with this one's."""
    trt = import_module("tensorrt")
    log = _ErrorLog(trt)
    builder = log.create(trt.Builder)
    # Version 10 has to be asked for strong types, and 11 knows no others.
    flags = 1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED)
    network = log.check(builder.create_network(flags), "create a network")
    parser = log.create(trt.OnnxParser, network)
    if not parser.parse_from_file(str(onnx)):
        raise log.failure("parse the ONNX file", *map(parser.get_error, range(parser.num_errors)))

    config = log.check(builder.create_builder_config(), "create its settings")
    inputs = [log.check(network.get_input(n), "list the inputs") for n in range(network.num_inputs)]
    for shapes in profiles:
        profile = log.check(builder.create_optimization_profile(), "create a profile")
        for tensor in inputs:
            try:
                profile.set_shape(tensor.name, (1, 1), *shapes)
            except (RuntimeError, ValueError) as error:
                raise log.failure("take the shapes", error) from error
        log.check(config.add_optimization_profile(profile) >= 0, "take the shapes")

    cache = config.create_timing_cache(timings)
    if cache is None or not config.set_timing_cache(cache, False):
        # Damaged, or from another driver: that costs only time.
        log.lines.clear()
        cache = log.check(config.create_timing_cache(b""), "create a timing cache")
        log.check(config.set_timing_cache(cache, False), "take a timing cache")
    plan = log.check(builder.build_serialized_network(network, config), "build the engine")
    target.write_bytes(memoryview(plan))
    return bytes(memoryview(log.check(cache.serialize(), "save its timings")))


class TensorRtRunner(Runner):
    """Runs on one stream, in device buffers that are kept from call to call."""

    max_batch_tokens = MAX_BATCH_SIZE * 512

    def __init__(self, path: Path) -> None:
        trt = import_module("tensorrt")
        self._log = log = _ErrorLog(trt)
        self._runtime = log.create(trt.Runtime)  # must outlive the engine
        engine = self._runtime.deserialize_cuda_engine(path.read_bytes())
        self._engine = log.check(engine, "load the engine")
        self._context = log.check(engine.create_execution_context(), "create a context")
        tensors = map(engine.get_tensor_name, range(engine.num_io_tensors))
        names = [log.check(name, "list the tensors") for name in tensors]
        self.inputs = [n for n in names if engine.get_tensor_mode(n) == trt.TensorIOMode.INPUT]
        self._outputs = [name for name in names if name not in self.inputs]
        self._types = {name: trt.nptype(engine.get_tensor_dtype(name)) for name in names}
        self._limits = [
            tuple(engine.get_tensor_profile_shape(self.inputs[0], number)[2])
            for number in range(engine.num_optimization_profiles)
        ]
        self.profiles, self._profile = len(self._limits), 0
        self._device = _DeviceBuffers()
        weakref.finalize(self, self._device.release)
        self._lock = threading.Lock()  # a context runs one batch at a time

    def run(self, feed: Feed) -> Outputs:
        context, check, device = self._context, self._log.check, self._device
        arrays = {name: np.ascontiguousarray(feed[name], self._types[name]) for name in self.inputs}
        with self._lock:
            self._choose_profile(arrays[self.inputs[0]].shape)
            for name, array in arrays.items():
                check(context.set_input_shape(name, array.shape), f"take {array.shape} for {name}")
            for name in self._outputs:
                shape = tuple(context.get_tensor_shape(name))
                check(min(shape, default=-1) >= 0, f"work out the shape of {name}")
                arrays[name] = np.empty(shape, self._types[name])
            for name, array in arrays.items():
                check(context.set_tensor_address(name, device.buffer(name, array)), f"bind {name}")
            try:
                for name in self.inputs:
                    device.copy(name, arrays[name], to_device=True)
                check(context.execute_async_v3(int(device.stream)), "run the engine")
                for name in self._outputs:
                    device.copy(name, arrays[name], to_device=False)
            finally:  # the arrays must outlive the copies, even after an error
                device.call("cudaStreamSynchronize", device.stream)
        return {name: arrays[name].astype(np.float32, copy=False) for name in self._outputs}

    def _choose_profile(self, shape: tuple[int, ...]) -> None:
        """One row goes to the profile for one row; a batch to the narrowest that takes it."""
        candidates = [
            (max_shape[0], prod(max_shape), number)
            for number, max_shape in enumerate(self._limits)
            if all(size <= limit for size, limit in zip(shape, max_shape, strict=True))
        ]
        if not candidates:
            raise BertsmithError(f"The engine takes shapes up to {self._limits[0]}, not {shape}.")
        if (number := min(candidates)[2]) != self._profile:
            try:
                self._context.set_optimization_profile_async(number, int(self._device.stream))
            except RuntimeError as error:  # this binding raises where the others return False
                raise self._log.failure(f"switch to profile {number}") from error
            self._profile = number


class _DeviceBuffers:
    def __init__(self) -> None:
        self._cuda = import_module("cuda.bindings.runtime")
        self._buffers: dict[str, tuple[int, int]] = {}
        self.stream = self.call("cudaStreamCreate")

    def buffer(self, name: str, array: Any) -> int:
        """Its address. It grows to the next power of two, so growing soon stops."""
        address, size = self._buffers.get(name, (0, 0))
        if size < array.nbytes:
            if self._buffers.pop(name, None):
                self.call("cudaFree", address)
            size = 1 << (array.nbytes - 1).bit_length()
            address = int(self.call("cudaMalloc", size))
            self._buffers[name] = address, size
        return address

    def copy(self, name: str, array: Any, to_device: bool) -> None:
        host, device, kinds = array.ctypes.data, self._buffers[name][0], self._cuda.cudaMemcpyKind
        target, source = (device, host) if to_device else (host, device)
        kind = kinds.cudaMemcpyHostToDevice if to_device else kinds.cudaMemcpyDeviceToHost
        self.call("cudaMemcpyAsync", target, source, array.nbytes, kind, self.stream)

    def release(self) -> None:
        for address, _ in self._buffers.values():
            self._cuda.cudaFree(address)
        self._cuda.cudaStreamDestroy(self.stream)

    def call(self, function: str, *arguments: Any) -> Any:
        status, *results = getattr(self._cuda, function)(*arguments)
        if status != self._cuda.cudaError_t.cudaSuccess:
            raise BertsmithError(f"CUDA's {function} failed with {status.name}.")
        return results[0] if results else None
