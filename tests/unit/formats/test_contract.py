"""What every registered export format must do."""

import subprocess
import sys
from contextlib import nullcontext
from pathlib import Path

import pytest

from bertsmith import InputError, Predictor, Recipe
from bertsmith.components import FORMATS
from bertsmith.export.build import export_result
from bertsmith.formats.base import BASE_FORMAT, Format
from bertsmith.models.config import read_config
from bertsmith.steps.export import requested_formats
from bertsmith.tasks.export import FORMAT_TASKS
from exporting import TEXTS, build_exporter, classifier, tensorrt_standin

each_format = pytest.mark.parametrize("name", FORMATS)


@pytest.fixture(scope="module")
def stored_model(small_model, tmp_path_factory):
    return classifier(small_model("bert", "sequence"), tmp_path_factory.mktemp("store"))


@each_format
def test_its_declarations_are_consistent(name):
    format = FORMATS[name]
    assert isinstance(format, Format)
    assert format.title
    assert Path(format.file_name).name == format.file_name
    assert format.built_from in {None, BASE_FORMAT} - {name}
    assert set() < set(format.devices) <= {"cpu", "cuda"}
    assert format.tolerance.limit > 0
    assert format.engine in (None, "tensorflow", "torch")
    assert format.triton_platform or not format.triton_instance_kind
    assert format.why_unavailable() != ""


@each_format
def test_a_recipe_can_name_it_and_it_has_a_task(name):
    recipe = Recipe(data={"train": "a.csv"}, export={"formats": [name]}, predict={"format": name})
    assert requested_formats(recipe) == [name]
    assert (name in FORMAT_TASKS) == (name != BASE_FORMAT)


@each_format
def test_its_module_imports_no_runtime_and_no_training_code(name):
    script = f"""
import sys
from bertsmith.components import FORMATS
FORMATS[{name!r}]
heavy = "onnx", "onnxruntime", "tensorflow", "torch", "bertsmith.training", "bertsmith.engines"
sys.exit(" ".join(sys.modules.keys() & heavy) or None)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@each_format
def test_it_is_built_verified_cached_and_loaded(name, stored_model, store):
    format, exporter = FORMATS[name], build_exporter(store, stored_model)
    config = read_config(Path(exporter.checkpoint.uri))
    assert format.precisions(config)
    with tensorrt_standin() if format.needs_gpu else nullcontext():
        if reason := format.why_unavailable(config):
            assert isinstance(reason, str)
            return
        source = exporter.export(format.built_from) if format.built_from else None
        export = exporter.export(name, source)
        result = export_result(export)
        assert result.status == "verified", result.reason
        assert result.precision in format.precisions(config)
        assert bool(result.triton) == bool(format.triton_platform)
        assert exporter.export(name, source).cached
        assert format.why_incompatible(format.platform()) is None

        path = Path(export.uri, format.file_name)
        predictor = Predictor(path)
        assert predictor.format == name
        assert len(predictor.predict(TEXTS)) == len(TEXTS)
        content = path.read_bytes()
        path.write_bytes(content[:-1] + bytes([content[-1] ^ 1]))
        with pytest.raises(InputError, match="checksum"):
            Predictor(path)
