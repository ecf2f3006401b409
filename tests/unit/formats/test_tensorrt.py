import gc
import inspect
import json
import operator
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import pytest

from bertsmith import BertsmithError, InputError, Predictor, Recipe
from bertsmith.examples import TICKETS
from bertsmith.export.build import export_result
from bertsmith.formats import tensorrt
from bertsmith.formats.onnx import graph as onnx_graph
from bertsmith.formats.tensorrt.engine import build_engine, choose_profiles
from bertsmith.steps import predict, sharding
from exporting import TEXTS, build_exporter, classifier, tensorrt_standin


@pytest.fixture(scope="module")
def stored_model(small_model, tmp_path_factory):
    return classifier(small_model("bert", "sequence"), tmp_path_factory.mktemp("store"))


@pytest.fixture
def exporter(store, stored_model):
    return build_exporter(store, stored_model)


@pytest.fixture
def standin():
    with tensorrt_standin() as library:
        yield library


def engine_of(exporter):
    return exporter.export("tensorrt", exporter.export("onnx"))


def test_an_engine_is_float16_and_tied_to_its_gpu_and_version(exporter, standin, monkeypatch):
    result = export_result(engine_of(exporter))
    assert (result.status, result.precision) == ("verified", "float16")
    types = {
        tensor.name: tensor.data_type for tensor in standin._builds[0]["model"].graph.initializer
    }
    assert types["0.up.weight"] == onnx.TensorProto.FLOAT16
    assert engine_of(exporter).cached
    model = exporter.checkpoint.uri
    assert (Predictor(model).format, Predictor(model, device="cpu").format) == ("tensorrt", "onnx")

    monkeypatch.setenv("STANDIN_GPU", "NVIDIA T4")
    with pytest.raises(InputError, match=r"built for the NVIDIA L4 .* has the NVIDIA T4"):
        Predictor(result.uri)
    assert Predictor(model).format == "onnx"
    assert not engine_of(exporter).cached

    monkeypatch.delenv("STANDIN_GPU")
    assert Predictor(model, device="cuda").format == "tensorrt"
    monkeypatch.setattr(standin, "__version__", "11.1.0")
    with pytest.raises(InputError, match=r"TensorRT 11\.0\.0, .* TensorRT 11\.1\.0"):
        Predictor(result.uri)
    assert not engine_of(exporter).cached


def test_robertas_positions_need_no_int64_cumsum(small_model, standin, store, tmp_path):
    roberta = classifier(small_model("roberta", "sequence"), tmp_path / "models")
    assert export_result(engine_of(build_exporter(store, roberta))).status == "verified"


def test_a_gpu_job_predicts_with_the_engine_that_fits_it(exporter, standin, store):
    engine_of(exporter)
    recipe = Recipe(model=exporter.checkpoint.uri, data={"train": str(TICKETS)})

    def run_jobs(store, recipe, jobs):
        sharding.score(store, recipe, *jobs)

    inputs = predict.download_inputs(store, recipe)
    metadata = predict.predict_on_pool(store, recipe, inputs, True, run_jobs).artifact.metadata
    assert (metadata["format"], metadata["rows"]) == ("tensorrt", 300)


def test_the_runner_picks_profiles_reuses_buffers_and_serves_threads(exporter, standin):
    predictor, cuda = Predictor(engine_of(exporter).uri), standin.runtime
    long = " ".join(TEXTS)
    requests = [[TEXTS[0]], TEXTS[:1] * 9, [long, long], TEXTS]
    expected = []
    for texts, profile in zip(requests, [1, 2, 0, None], strict=True):
        expected.append(predictor.predict(texts))
        assert profile in (standin._runs[-1][0], None)
    allocations = len(cuda._allocations)
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(predictor.predict, requests * 3)) == expected * 3
    assert len(cuda._allocations) == allocations
    del predictor
    gc.collect()
    assert not cuda._memory


def test_profiles_follow_the_datas_lengths():
    short = choose_profiles(np.arange(1, 102), 512)
    assert short == [((32, 192), (32, 512)), ((1, 51), (1, 512)), ((32, 51), (32, 96))]
    assert choose_profiles(np.full(9, 384), 384) == [((32, 384), (32, 384)), ((1, 384), (1, 384))]


def test_timings_are_kept_for_the_next_build_unless_damaged(exporter, standin, store):
    for exporter.max_drop in (0.1, 0.2):
        engine_of(exporter)
    [cache] = Path(store.root.uri, "timings").iterdir()
    cache.write_bytes(b"damaged")
    exporter.max_drop = 0.3
    engine_of(exporter)
    assert [build["timings"] for build in standin._builds] == [b"", b"t", b""]


def test_a_model_that_float16_cannot_hold_gets_a_float32_engine(exporter, standin, monkeypatch):
    def overflowing(path, architecture, head, weights, half, write=onnx_graph.write_onnx):
        bias = weights["0.up.bias"] + (np.inf if half else 0)
        write(path, architecture, head, weights | {"0.up.bias": bias}, half)

    monkeypatch.setattr(onnx_graph, "write_onnx", overflowing)
    engine = engine_of(exporter)
    assert (export_result(engine).status, export_result(engine).precision) == (
        "verified",
        "float32",
    )
    assert "float16 TensorRT engine failed" in engine.warnings[0]


@pytest.mark.parametrize(
    "call",
    """create_network parse_from_file create_builder_config get_input create_optimization_profile
    add_optimization_profile create_timing_cache set_timing_cache build_serialized_network serialize
    deserialize_cuda_engine create_execution_context get_tensor_name set_optimization_profile_async
    set_input_shape get_tensor_shape set_tensor_address execute_async_v3""".split(),  # noqa: SIM905
)
def test_each_failing_call_is_an_error_in_the_librarys_words(exporter, standin, monkeypatch, call):
    monkeypatch.setenv("STANDIN_FAIL", call)
    with pytest.raises(BertsmithError, match=f"TensorRT could not .*{call} went wrong"):
        engine_of(exporter)


def test_the_parsers_words_and_a_missing_driver(exporter, standin, monkeypatch, tmp_path):
    graph = Path(exporter.export("onnx_int8", exporter.export("onnx")).uri, "model.onnx")
    with pytest.raises(BertsmithError, match="No importer for MatMulIntegerToFloat"):
        build_engine(graph, tmp_path / "plan", [], b"")
    monkeypatch.setenv("STANDIN_FAIL", "__init__")
    with pytest.raises(BertsmithError, match="could not start"):
        engine_of(exporter)


def test_an_old_or_hidden_gpu_is_a_reason_to_skip(standin, monkeypatch):
    monkeypatch.setenv("STANDIN_CAPABILITY", "7.0")
    assert "Turing" in tensorrt.why_unavailable()
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert "no NVIDIA GPU" in tensorrt.why_unavailable()


# Prints the documentation of each dotted name, which for a method begins with its signatures.
LOOK_UP = """
import functools, importlib, json, sys
module = importlib.import_module(sys.argv[1])
found = {name: functools.reduce(getattr, name.split("."), module) for name in sys.argv[2:]}
print(json.dumps({name: value.__doc__ or "" for name, value in found.items()}))
"""
ACCEPTS = {
    "bytes": {"Buffer", "buffer"},
    "int": {"SupportsInt", "SupportsIndex"},
    "tuple": {"Dims"},
}


def public_names(module):
    def own(value):
        return getattr(value, "__module__", None) == module.__name__

    for name, value in vars(module).items():
        if not name.startswith("_") and own(value):
            yield name
            inner = {**vars(value), **getattr(value, "__members__", {})}
            yield from (f"{name}.{member}" for member in inner if not member.startswith("_"))


def is_function(module, name):
    return inspect.isfunction(operator.attrgetter(name)(module))


def documentation(module, names, folder, libraries=""):
    done = subprocess.run(
        [sys.executable, "-c", LOOK_UP, module, *names],
        env=os.environ | {"PYTHONPATH": str(folder), "LD_LIBRARY_PATH": str(libraries)},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def takes(signature, types):
    parameters = re.split(r", (?=\w+: )", signature)[1:]
    kinds = [set(re.findall(r"\w+", each.partition(":")[2])) for each in parameters]
    return (
        len(types) <= len(parameters)
        and all(" = " in each for each in parameters[len(types) :])
        and all(kind & {x, *ACCEPTS.get(x, ())} for x, kind in zip(types, kinds, strict=False))
    )


@pytest.mark.parametrize("version", ["10", "11"])
def test_every_name_and_call_is_in_nvidias_bindings(
    exporter, vendors, version, tmp_path, monkeypatch
):
    monkeypatch.setenv("STANDIN_VERSION", f"{version}.0.0")
    with tensorrt_standin() as standin:
        graph = Path(exporter.export("onnx_int8", exporter.export("onnx")).uri, "model.onnx")
        with pytest.raises(BertsmithError):
            build_engine(graph, tmp_path / "plan", [], b"")
        assert export_result(engine_of(exporter)).status == "verified"
    names = {*public_names(standin), "ILogger.log", "ILogger.Severity.ERROR"}
    called = {f"{kind}.{method}" for kind, method, _ in standin._calls}
    methods = {name for name in public_names(standin) if "." in name and is_function(standin, name)}
    assert methods <= called

    folders = vendors / f"tensorrt{version}", vendors / "empty"
    real = documentation("tensorrt_bindings", names | called, *folders)
    for kind, method, types in standin._calls:
        signatures = re.findall(rf"{method}\((self: .*)\) ->", real[f"{kind}.{method}"])
        assert any(takes(each, types) for each in signatures), (method, types, signatures)


def test_every_cuda_name_and_call_is_in_nvidias_bindings(standin, vendors):
    names = list(public_names(standin.runtime))
    real = documentation("cuda.bindings.runtime", names, vendors / "cuda")
    functions = [name for name in names if is_function(standin.runtime, name)]
    assert len(functions) == 6
    for name in functions:
        declared = re.search(rf"{name}\((.*)\)", real[name])[1]
        theirs = [part.split(":")[0].split()[-1] for part in declared.split(", ") if part]
        assert theirs == list(inspect.signature(getattr(standin.runtime, name)).parameters)


@pytest.mark.skipif(tensorrt.why_unavailable() is not None, reason="needs a GPU and TensorRT")
def test_tensorrt_on_a_real_gpu(exporter):
    result = export_result(engine_of(exporter))
    assert (result.status, result.precision) == ("verified", "float16")
    texts = [*TEXTS, " ".join(TEXTS)]
    ours, theirs = (
        Predictor(uri).predict(texts) for uri in (result.uri, exporter.export("onnx").uri)
    )
    assert [x["score"] for x in ours] == pytest.approx([x["score"] for x in theirs], abs=0.02)
