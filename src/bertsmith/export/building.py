"""Each format as a cached step: build it, check it, and keep it only if it passes."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from bertsmith.checkpoint.architecture import architecture_of, read_config, why_not_built_in
from bertsmith.checkpoint.weights import read_weights
from bertsmith.engines.crew.launch import run_job
from bertsmith.engines.jobs import OnnxJob
from bertsmith.errors import InputError
from bertsmith.export import tensorrt
from bertsmith.export.gate import Reference, judge
from bertsmith.export.package import MODEL_FILES, Record, folder_named, read_export_record, seal
from bertsmith.export.running import OnnxRunner, Runner
from bertsmith.objectives import objective_named
from bertsmith.objectives.windows import lengths_of
from bertsmith.results import ExportResult
from bertsmith.store import Artifact, Built, Step, Store
from bertsmith.store.folder import Folder

# Float32 graphs differ from the checkpoint by about 1e-5. TensorRT may multiply in TF32.
_TOLERANCE = {"onnx": 0.01, "tensorrt": 0.25}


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
        def write(path: Path, reference: Reference) -> Runner:
            from bertsmith.export.onnx_graph import write_onnx

            folder = self.store.local(self.checkpoint)
            config, head = read_config(folder), objective_named(reference.settings.objective).head
            if why_not_built_in(config):
                run_job(OnnxJob(checkpoint=folder, head=head, target=path))
            else:
                architecture = architecture_of(config)
                write_onnx(path, architecture, head, read_weights(folder, architecture, head))
            return OnnxRunner(path)

        return self._export("onnx", {}, {}, write)

    def tensorrt(self, onnx: Artifact) -> Artifact:
        def write(path: Path, reference: Reference) -> Runner:
            usual = int(np.median(lengths_of(reference.windows)))
            source = self.store.local(onnx) / MODEL_FILES["onnx"]
            tensorrt.build_engine(source, path, usual, reference.settings.max_length)
            return tensorrt.TensorRtRunner(path)

        inputs = {"the ONNX file": onnx.digest_of(MODEL_FILES["onnx"])}
        return self._export("tensorrt", inputs, tensorrt.platform(), write)

    def _export(
        self,
        kind: str,
        inputs: Mapping[str, Any],
        platform: dict[str, str],
        write: Callable[[Path, Reference], Runner],
    ) -> Artifact:
        def build(folder: Path) -> Built:
            reference = self.load_reference()
            runner = write(folder / MODEL_FILES[kind], reference)
            check = judge(runner, reference, self.max_drop, _TOLERANCE[kind])
            if check.status == "rejected":
                for path in folder.iterdir():
                    path.unlink()
                warning = f"The {kind} export was REJECTED and is not published: {check.reason}."
                return Built(check.model_dump(), [warning])
            record = Record(
                format=kind, checkpoint=digest, platform=platform, check=check, files={}
            )
            seal(folder, self.store.local(self.checkpoint), reference.settings, record)
            return Built(check.model_dump())

        digest = self.checkpoint.digest
        common = {"the checkpoint": digest, "export.max_drop": self.max_drop}
        inputs = {**common, **self.reference_inputs, **inputs, **platform}
        artifact = self.store.cached(Step(kind, 1, inputs, f"{self.name}: export {kind}"), build)
        if artifact.files:
            self.store.write_note("exports", [digest, kind], {"key": artifact.key})
            source = {"step": self.checkpoint.step, "key": self.checkpoint.key}
            self.store.write_note("checkpoints", digest, source)
        return artifact


def find_export(store: Store, checkpoint: Artifact, kind: str) -> Artifact | None:
    key = store.read_note("exports", [checkpoint.digest, kind]).get("key")
    return store.find(kind, key) if key else None


def checkpoint_behind(store: Store, model: str) -> str:
    """Where the checkpoint is, if `model` names an export. Otherwise `model` itself."""
    folder = folder_named(model)
    record = folder and read_export_record(folder)
    if not folder or not record:
        return model
    beside = Folder(folder.uri.removesuffix(f"/exports/{record.format}"))
    if beside.size("config.json") is not None:  # an `output` folder
        return beside.uri
    note = store.read_note("checkpoints", record.checkpoint)
    checkpoint = store.find(note["step"], note["key"]) if note else None
    if not checkpoint or checkpoint.digest != record.checkpoint:
        raise InputError(
            f"{model} is an export whose checkpoint is not in this store. Name the checkpoint or "
            "its `output` folder."
        )
    return checkpoint.uri


def result_of(export: Artifact) -> ExportResult:
    return ExportResult(**export.facts, uri=export.uri if export.files else None)
