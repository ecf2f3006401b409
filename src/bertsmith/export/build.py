"""Each format as a cached step: build it, check it, and keep it only if it passes."""

import shutil
import tempfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from bertsmith.export import lookup, triton
from bertsmith.export.package import MODEL_FILES, Record, add_companions, seal
from bertsmith.export.trial_run import try_out
from bertsmith.export.verify import Reference, judge
from bertsmith.formats import saved_model, tensorrt
from bertsmith.formats.onnx.mapping import write_mapped
from bertsmith.formats.runner import OnnxRunner, Runner
from bertsmith.formats.tensorrt.engine import build_engine, profiles_for
from bertsmith.formats.tensorrt.runner import TensorRtRunner
from bertsmith.models.config import architecture_of, read_config, sizes_of, why_not_built_in
from bertsmith.models.inference_config import Settings
from bertsmith.models.weights import read_weights
from bertsmith.objectives import objective_named
from bertsmith.objectives.resolve_config import checkpoint_settings
from bertsmith.objectives.windows import lengths_of
from bertsmith.results import ExportResult
from bertsmith.store import Artifact, Built, Step, Store
from bertsmith.store.digests import digest_of_values
from bertsmith.training.distributed.launch import run_job
from bertsmith.training.jobs import OnnxJob


@dataclass
class _Written:
    check: ExportResult
    # For Triton: the model's inputs, and an engine's number of profiles.
    inputs: list[str] = field(default_factory=list)
    profiles: int = 0
    warnings: list[str] = field(default_factory=list)


@dataclass
class Exporter:
    store: Store
    checkpoint: Artifact
    name: str
    max_drop: float
    # What the reference is made of, for the key, and how to load it on a miss.
    reference_inputs: Mapping[str, Any]
    load_reference: Callable[[], Reference]

    def onnx(self) -> Artifact:
        def write(path: Path, reference: Reference) -> _Written:
            self._write_graph(path, reference.settings)
            return self._checked(OnnxRunner(path), reference, "float32")

        return self._export("onnx", {}, write)

    def onnx_int8(self, onnx: Artifact) -> Artifact:
        def write(path: Path, reference: Reference) -> _Written:
            from bertsmith.formats.onnx_int8 import write_int8

            write_int8(self.store.local(onnx) / MODEL_FILES["onnx"], path)
            return self._checked(OnnxRunner(path), reference, "int8")

        return self._export("onnx_int8", _made_from(onnx), write)

    def saved_model(self) -> Artifact:
        def write(path: Path, reference: Reference) -> _Written:
            folder = self.store.local(self.checkpoint)
            head = objective_named(reference.settings.objective).head
            trial = saved_model.write_and_try(folder, head, path.parent, reference.windows)
            check = judge(trial, reference, self.max_drop, rounded=False)
            return _Written(check.model_copy(update={"precision": "float32"}))

        return self._export("saved_model", {}, write)

    def tensorrt(self, onnx: Artifact) -> Artifact:
        platform = tensorrt.platform()
        timings = f"timings/{digest_of_values(platform)}.cache"

        def build(graph: Path, path: Path, reference: Reference, precision: str) -> _Written:
            profiles = profiles_for(lengths_of(reference.windows), reference.settings.max_length)
            root = self.store.root
            root.write(timings, build_engine(graph, path, profiles, root.read(timings) or b""))
            written = self._checked(TensorRtRunner(path), reference, precision)
            written.profiles = len(profiles)
            return written

        def from_weights(path: Path, reference: Reference, precision: str) -> _Written:
            """A stored ONNX file may be older, with an operator that TensorRT lacks."""
            with tempfile.TemporaryDirectory() as scratch:
                graph = Path(scratch, "model.onnx")
                self._write_graph(graph, reference.settings, half=precision == "float16")
                return build(graph, path, reference, precision)

        def write(path: Path, reference: Reference) -> _Written:
            if why_not_built_in(read_config(self.store.local(self.checkpoint))):
                graph = self.store.local(onnx) / MODEL_FILES["onnx"]
                return build(graph, path, reference, "float32")
            half = from_weights(path, reference, "float16")
            if half.check.status != "rejected":
                return half
            full = from_weights(path, reference, "float32")
            full.warnings = [
                f"The float16 engine failed, so float32 was tried: {half.check.reason}."
            ]
            return full

        return self._export("tensorrt", _made_from(onnx), write, platform)

    def _write_graph(self, path: Path, settings: Settings, half: bool = False) -> None:
        from bertsmith.formats.onnx.graph import write_onnx

        folder = self.store.local(self.checkpoint)
        config, head = read_config(folder), objective_named(settings.objective).head
        if why_not_built_in(config):
            run_job(OnnxJob(checkpoint=folder, head=head, target=path))
        else:
            architecture = architecture_of(config)
            write_onnx(path, architecture, head, read_weights(folder, architecture, head), half)

    def _checked(self, runner: Runner, reference: Reference, precision: str) -> _Written:
        # A float32 engine may multiply in TF32.
        rounded = precision != "float32" or isinstance(runner, TensorRtRunner)
        head = objective_named(reference.settings.objective).head
        check = judge(try_out(runner, reference.windows, head), reference, self.max_drop, rounded)
        return _Written(check.model_copy(update={"precision": precision}), runner.inputs)

    def _export(
        self,
        kind: str,
        inputs: Mapping[str, Any],
        write: Callable[[Path, Reference], _Written],
        platform: dict[str, str] | None = None,
    ) -> Artifact:
        digest, platform = self.checkpoint.digest, platform or {}

        def build(folder: Path) -> Built:
            reference, source = self.load_reference().sampled(), self.store.local(self.checkpoint)
            written, settings = write(folder / MODEL_FILES[kind], reference), reference.settings
            check = written.check
            check.size_bytes = sum(p.stat().st_size for p in folder.rglob("*") if p.is_file())
            own = settings == checkpoint_settings(source, self.name, None, settings.objective)
            facts = check.model_dump() | {lookup.AS_TRAINED: own}
            if check.status == "rejected":
                shutil.rmtree(folder)
                folder.mkdir()
                warning = f"The {kind} export was REJECTED and is not published: {check.reason}."
                return Built(facts, [*written.warnings, warning])
            add_companions(folder, source, settings)
            if written.inputs:
                outputs = _output_shapes(settings, source)
                triton.write_repository(folder, kind, written.inputs, outputs, written.profiles)
            if MODEL_FILES[kind] == "model.onnx":
                write_mapped(folder / "model.onnx")
            seal(
                folder,
                Record(format=kind, checkpoint=digest, platform=platform, check=check, files={}),
            )
            return Built(facts, written.warnings)

        common = {"the checkpoint": digest, "export.max_drop": self.max_drop}
        inputs = {**common, **self.reference_inputs, **inputs, **platform}
        artifact = self.store.cached(Step(kind, 2, inputs, f"{self.name}: export {kind}"), build)
        lookup.remember(self.store, self.checkpoint, artifact, platform)
        return artifact


def result_of(export: Artifact) -> ExportResult:
    result = ExportResult(**export.facts, uri=export.uri if export.files else None)
    if any(name.startswith(f"{triton.FOLDER}/") for name in export.files):
        result.triton = f"{export.uri}/{triton.FOLDER}"
    return result


def _made_from(onnx: Artifact) -> dict[str, str]:
    return {"the ONNX file": onnx.digest_of(MODEL_FILES["onnx"])}


def _output_shapes(settings: Settings, checkpoint: Path) -> dict[str, list[int]]:
    objective = objective_named(settings.objective)
    if objective.head == "span":
        return {"start_logits": [-1], "end_logits": [-1]}
    if objective.head == "masked":
        return {"logits": [-1, sizes_of(read_config(checkpoint)).vocabulary]}
    return {"logits": [*[-1] * (objective.head == "token"), objective.outputs(settings)]}
