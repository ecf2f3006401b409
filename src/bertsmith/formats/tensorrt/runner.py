"""Run an engine on one stream, in device buffers that are kept from call to call."""

import threading
import weakref
from importlib import import_module
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from bertsmith.errors import BertsmithError
from bertsmith.formats.runner import MAX_BATCH_SIZE, Feed, Outputs, Runner
from bertsmith.formats.tensorrt.log import ErrorLog


class TensorRtRunner(Runner):
    max_batch_tokens = MAX_BATCH_SIZE * 512

    def __init__(self, path: Path) -> None:
        self._trt = trt = import_module("tensorrt")
        self._log = log = ErrorLog(trt)
        self._runtime = log.create(trt.Runtime)  # must outlive the engine
        engine = self._runtime.deserialize_cuda_engine(path.read_bytes())
        self._engine = log.check(engine, "load the engine")
        self._context = log.check(engine.create_execution_context(), "create a context")
        names = [
            log.check(engine.get_tensor_name(number), "list the tensors")
            for number in range(engine.num_io_tensors)
        ]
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
                    device.copy_in(name, arrays[name])
                check(context.execute_async_v3(int(device.stream)), "run the engine")
                for name in self._outputs:
                    device.copy_out(name, arrays[name])
            finally:
                device.synchronize()  # the arrays must outlive the copies, even after an error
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
        self.stream = self._call("cudaStreamCreate")

    def buffer(self, name: str, array: Any) -> int:
        """Its address. It grows to the next power of two, so growing soon stops."""
        address, size = self._buffers.get(name, (0, 0))
        if size < array.nbytes:
            if self._buffers.pop(name, None):
                self._call("cudaFree", address)
            size = 1 << (array.nbytes - 1).bit_length()
            address = int(self._call("cudaMalloc", size))
            self._buffers[name] = address, size
        return address

    def copy_in(self, name: str, array: Any) -> None:
        kind = self._cuda.cudaMemcpyKind.cudaMemcpyHostToDevice
        pointers = self._buffers[name][0], array.ctypes.data
        self._call("cudaMemcpyAsync", *pointers, array.nbytes, kind, self.stream)

    def copy_out(self, name: str, array: Any) -> None:
        kind = self._cuda.cudaMemcpyKind.cudaMemcpyDeviceToHost
        pointers = array.ctypes.data, self._buffers[name][0]
        self._call("cudaMemcpyAsync", *pointers, array.nbytes, kind, self.stream)

    def synchronize(self) -> None:
        self._call("cudaStreamSynchronize", self.stream)

    def release(self) -> None:
        for address, _ in self._buffers.values():
            self._cuda.cudaFree(address)
        self._cuda.cudaStreamDestroy(self.stream)

    def _call(self, function: str, *arguments: Any) -> Any:
        status, *results = getattr(self._cuda, function)(*arguments)
        if status != self._cuda.cudaError_t.cudaSuccess:
            raise BertsmithError(f"CUDA's {function} failed with {status.name}.")
        return results[0] if results else None
