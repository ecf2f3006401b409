"""A stand-in for TensorRT that computes with ONNX Runtime.

It holds callers to the documented order of calls and to each profile's shapes, and fails as the
library does: False or None, with the reason in the log. It has no name that the real one lacks,
and it notes each call, so that a test can hold both against NVIDIA's bindings.
"""

import json
import os
import weakref
from enum import IntEnum
from functools import wraps

import numpy as np
import onnx
import onnxruntime
from cuda.bindings import runtime

__version__ = os.environ.get("STANDIN_VERSION", "11.0.0")
NetworkDefinitionCreationFlag = IntEnum(
    "NetworkDefinitionCreationFlag", {"STRONGLY_TYPED": int(__version__ < "11")}
)
TensorIOMode = IntEnum("TensorIOMode", "INPUT OUTPUT")

# (class, method, the arguments' types), and what the builder and the contexts were given.
_calls, _builds, _runs = set(), [], []


def _noted(kind):
    def note(name, method):
        @wraps(method)
        def call(self, *arguments):
            types = ("ILogger" if isinstance(x, ILogger) else type(x).__name__ for x in arguments)
            _calls.add((kind.__name__, name, tuple(types)))
            if os.environ.get("STANDIN_FAIL") == name:
                if name == "__init__":
                    raise TypeError("pybind11::init(): factory function returned nullptr")
                result = self._refuse(f"{name} went wrong", _FAILURES.get(name))
                if name == "set_optimization_profile_async":  # its binding raises instead
                    raise RuntimeError("Error in set optimization profile async.")
                return result
            return method(self, *arguments)

        return call

    for name, method in list(vars(kind).items()):
        if callable(method) and (name == "__init__" or not name.startswith("_")):
            setattr(kind, name, note(name, method))
    return kind


_FAILURES = {"add_optimization_profile": -1, "get_tensor_shape": ()}


def nptype(kind):
    return {"tensor(int64)": np.int64, "tensor(float)": np.float32}[kind]


class ILogger:
    Severity = IntEnum("Severity", "INTERNAL_ERROR ERROR WARNING INFO", start=0)


class _Part:
    @classmethod
    def _of(cls, parent, **state):
        part = cls.__new__(cls)
        vars(part).update(_logger=parent._logger, **{f"_{k}": v for k, v in state.items()})
        return part

    def _refuse(self, why, result=False):
        self._logger.log(ILogger.Severity.ERROR, why)
        return result


class ITensor(_Part):
    name = property(lambda self: self._name)


@_noted
class INetworkDefinition(_Part):
    num_inputs = property(lambda self: len(self._model.graph.input))

    def get_input(self, index):
        return ITensor._of(self, name=self._model.graph.input[index].name)


@_noted
class OnnxParser(_Part):
    num_errors = property(lambda self: len(self._errors))

    def __init__(self, network, logger):
        self._network, self._logger, self._errors = network, logger, []

    def parse_from_file(self, model):
        graph = self._network._model = onnx.load(model)
        self._network._parser = weakref.ref(self)
        self._errors = [f"No importer for {n.op_type}" for n in graph.graph.node if n.domain]
        typed = onnx.shape_inference.infer_shapes(graph).graph
        wide = {
            x.name
            for x in typed.value_info
            if x.type.tensor_type.elem_type == onnx.TensorProto.INT64
        }
        if any(n.op_type == "CumSum" and n.input[0] in wide for n in typed.node):
            self._errors.append("CumSum takes no int64")  # as in 10.1
        if not self._errors:
            onnx.checker.check_model(graph, full_check=True)  # strong types must all match
        return not self._errors

    def get_error(self, index):
        return self._errors[index]


@_noted
class IOptimizationProfile(_Part):
    def set_shape(self, input, min, opt, max):
        if not all(0 <= a <= b <= c for a, b, c in zip(min, opt, max, strict=True)):
            raise RuntimeError("Shape provided for max is inconsistent with other shapes.")
        self._shapes[input] = [min, opt, max]


@_noted
class ITimingCache(_Part):
    def serialize(self):
        return memoryview(self._content)


@_noted
class IBuilderConfig(_Part):
    def add_optimization_profile(self, profile):
        self._profiles.append(dict(profile._shapes))
        return len(self._profiles) - 1

    def create_timing_cache(self, serialized_timing_cache):
        if serialized_timing_cache.strip(b"t"):
            return self._refuse("the timing cache is corrupt", None)
        return ITimingCache._of(self, content=serialized_timing_cache)

    def set_timing_cache(self, cache, ignore_mismatch):
        self._cache = weakref.ref(cache)
        return True


@_noted
class Builder(_Part):
    def __init__(self, logger):
        self._logger = logger

    def create_network(self, flags):
        typed = __version__ > "11" or flags & 1 << NetworkDefinitionCreationFlag.STRONGLY_TYPED
        assert typed, "version 10 would choose precisions by itself"
        return INetworkDefinition._of(self)

    def create_optimization_profile(self):
        return IOptimizationProfile._of(self, shapes={})

    def create_builder_config(self):
        return IBuilderConfig._of(self, profiles=[])

    def build_serialized_network(self, network, config):
        if message := os.environ.get("STANDIN_BUILD_ERROR"):
            return self._refuse(message, None)
        assert network._parser(), "the parser owns the weights until the engine is built"
        cache = config._cache()
        assert cache, "the timing cache must outlive the build"
        names = {entry.name for entry in network._model.graph.input}
        if not config._profiles or any(each.keys() != names for each in config._profiles):
            return self._refuse("a dynamic input is missing from a profile", None)
        _builds.append({"timings": cache._content, "model": network._model})
        cache._content += b"t"
        head = json.dumps([__version__, config._profiles]).encode()
        return memoryview(head + b"\n" + network._model.SerializeToString())


@_noted
class Runtime(_Part):
    def __init__(self, logger):
        self._logger = logger

    def deserialize_cuda_engine(self, serialized_engine):
        head, graph = serialized_engine.split(b"\n", 1)
        version, profiles = json.loads(head)
        if version != __version__:
            return self._refuse("Serialized Engine Version differs", None)
        session = onnxruntime.InferenceSession(graph)
        # Not in the graph's order: callers must bind by name.
        tensors = {x.name: x for x in session.get_outputs() + session.get_inputs()[::-1]}
        state = {"profiles": profiles, "session": session, "tensors": tensors}
        return ICudaEngine._of(self, runtime=weakref.ref(self), **state)


@_noted
class ICudaEngine(_Part):
    num_io_tensors = property(lambda self: len(self._tensors))
    num_optimization_profiles = property(lambda self: len(self._profiles))

    def get_tensor_name(self, index):
        return list(self._tensors)[index]

    def get_tensor_mode(self, name):
        return TensorIOMode.INPUT if name in self._profiles[0] else TensorIOMode.OUTPUT

    def get_tensor_dtype(self, name):
        return self._tensors[name].type

    def get_tensor_profile_shape(self, name, profile_index):
        return self._profiles[profile_index][name]

    def create_execution_context(self):
        return IExecutionContext._of(self, engine=self, profile=0, shapes={}, addresses={})


@_noted
class IExecutionContext(_Part):
    def set_optimization_profile_async(self, profile_index, stream_handle):
        assert not runtime._queued, "the profile changed under a running batch"
        self._profile, self._shapes, self._addresses = profile_index, {}, {}
        return True

    def set_input_shape(self, name, shape):
        assert not runtime._queued, "a shape changed under a running batch"
        least, _, most = self._engine._profiles[self._profile][name]
        if not all(a <= b <= c for a, b, c in zip(least, shape, most, strict=True)):
            return self._refuse(f"{shape} is outside profile {self._profile}")
        self._shapes[name] = shape
        return True

    def get_tensor_shape(self, name):
        return self._shape(name)

    def set_tensor_address(self, name, memory):
        self._addresses[name] = memory
        return memory in runtime._memory or self._refuse("not a device address")

    def execute_async_v3(self, stream_handle):
        assert self._engine._runtime(), "the runtime must outlive its engine"
        if len(set(self._shapes.values())) != 1 or not self._shaped():
            return self._refuse("not all input shapes are set, or they differ")
        if self._addresses.keys() != self._engine._tensors.keys():
            return self._refuse("a tensor has no address")
        _runs.append((self._profile, self._shapes["input_ids"]))
        runtime._queued.append(self._execute)
        return True

    def _shaped(self):
        return self._shapes.keys() == self._engine._profiles[0].keys()

    def _shape(self, name):
        known = self._shapes["input_ids"] if self._shaped() else (-1, -1)
        sizes = dict(zip(("batch", "length"), known, strict=True))
        return [sizes.get(axis, axis) for axis in self._engine._tensors[name].shape]

    def _view(self, name):
        block, kind = runtime._memory[self._addresses[name]], self._engine._tensors[name].type
        return np.ndarray(self._shape(name), nptype(kind), block)  # raises if it is too small

    def _execute(self):
        feed = {name: self._view(name) for name in self._shapes}
        names = [name for name in self._engine._tensors if name not in feed]
        for name, values in zip(names, self._engine._session.run(names, feed), strict=True):
            self._view(name)[:] = values
