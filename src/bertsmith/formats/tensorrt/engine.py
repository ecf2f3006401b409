"""From an ONNX file to an engine, tuned for the lengths that the data really has."""

from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from bertsmith.formats.runner import MAX_BATCH_SIZE
from bertsmith.formats.tensorrt.log import ErrorLog


class Profile(NamedTuple):
    """Two (rows, tokens) shapes: kernels are timed at the first, and valid up to the second."""

    opt: tuple[int, int]
    max: tuple[int, int]


def choose_profiles(lengths: Sequence[int], max_length: int) -> list[Profile]:
    """The first takes any batch, since a server that names no profile uses it for all."""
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
    log = ErrorLog(trt)
    builder = log.create(trt.Builder)
    # Version 10 has to be asked for strong types, and 11 knows no others.
    flags = 1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED)
    network = log.check(builder.create_network(flags), "create a network")
    parser = log.create(trt.OnnxParser, network)
    if not parser.parse_from_file(str(onnx)):
        log.lines += [str(parser.get_error(number)) for number in range(parser.num_errors)]
        raise log.failure("parse the ONNX file")

    config = log.check(builder.create_builder_config(), "create its settings")
    inputs = [log.check(network.get_input(n), "list the inputs") for n in range(network.num_inputs)]
    for shapes in profiles:
        profile = log.check(builder.create_optimization_profile(), "create a profile")
        for tensor in inputs:
            try:
                profile.set_shape(tensor.name, (1, 1), *shapes)
            except (RuntimeError, ValueError) as error:
                log.lines.append(str(error))
                raise log.failure("take the shapes") from error
        log.check(config.add_optimization_profile(profile) >= 0, "take the shapes")

    cache = _attach_timings(config, timings, log)
    plan = log.check(builder.build_serialized_network(network, config), "build the engine")
    target.write_bytes(memoryview(plan))
    return bytes(memoryview(log.check(cache.serialize(), "save its timings")))


def _attach_timings(config: Any, timings: bytes, log: ErrorLog) -> Any:
    cache = config.create_timing_cache(timings)
    if cache is None or not config.set_timing_cache(cache, False):
        # Damaged, or from another driver: that costs only time.
        log.lines.clear()
        cache = log.check(config.create_timing_cache(b""), "create a timing cache")
        log.check(config.set_timing_cache(cache, False), "take a timing cache")
    return cache
