"""Each format as a cached step: build it, verify it, and package it only if it passes."""

import shutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from bertsmith.components import FORMATS
from bertsmith.export.verify import Measurement, Reference, build_and_measure, verify
from bertsmith.formats.base import BuildRequest
from bertsmith.formats.package import RECORD_FILE, TRITON_FOLDER, ExportRecord
from bertsmith.formats.runner import MAX_BATCH_SIZE
from bertsmith.inference import lookup
from bertsmith.models.config import parse_sizes, read_config
from bertsmith.models.heads import HEADS
from bertsmith.objectives import get_objective
from bertsmith.objectives.resolve_config import config_for_checkpoint
from bertsmith.objectives.windows import window_lengths
from bertsmith.results import ExportResult
from bertsmith.store import Artifact, Step, StepOutput, Store
from bertsmith.store.artifact import FileRef
from bertsmith.store.digests import hash_folder
from bertsmith.store.folder import Folder


@dataclass
class Exporter:
    store: Store
    checkpoint: Artifact
    model_name: str
    max_drop: float
    # What the reference is made of, for the cache key, and how to load it on a miss.
    reference_inputs: Mapping[str, object]
    load_reference: Callable[[], Reference]

    def export(self, name: str, source: Artifact | None = None) -> Artifact:
        """`source` is the export that this format is built from. A rejected one has no files."""
        platform, file = FORMATS[name].platform(), None
        inputs = {"the checkpoint": self.checkpoint.digest, "export.max_drop": self.max_drop}
        inputs |= self.reference_inputs
        if source:
            file = source.file_ref(FORMATS[source.step].file_name)
            inputs["the ONNX file"] = source.digest_of(file.name)
        step = Step(name, 2, inputs | platform, f"{self.model_name}: export {name}")
        artifact = self.store.get_or_build(step, lambda folder: self._build(name, file, folder))
        lookup.index_export(self.store, self.checkpoint, artifact, platform)
        return artifact

    def _build(self, name: str, source: FileRef | None, folder: Path) -> StepOutput:
        format, checkpoint = FORMATS[name], self.store.local_path(self.checkpoint)
        reference = self.load_reference().sample()
        config, warnings = reference.config, []
        precisions = format.precisions(read_config(checkpoint))
        for precision, fallback in zip(precisions, [*precisions[1:], None], strict=True):
            request = BuildRequest(
                target=folder / format.file_name,
                precision=precision,
                checkpoint=checkpoint,
                source=source,
                config=config,
                head=get_objective(config.objective).head,
                lengths=window_lengths(reference.windows).tolist(),
                store_uri=self.store.root.uri,
            )
            measurement = build_and_measure(name, request, reference.windows)
            result = verify(measurement, reference, self.max_drop, format.tolerance)
            if result.status != "rejected" or not fallback:
                break
            warnings.append(
                f"The {precision} {format.title} failed, so {fallback} was tried: {result.reason}."
            )
        result.precision = precision
        result.size_bytes = sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())
        trained_with = config_for_checkpoint(checkpoint, self.model_name, None, config.objective)
        metadata = result.model_dump() | {lookup.AS_TRAINED: config == trained_with}
        if result.status == "rejected":
            shutil.rmtree(folder)
            folder.mkdir()
            warning = f"The {name} export was REJECTED and is not published: {result.reason}."
            return StepOutput(metadata, [*warnings, warning])

        for file in ("tokenizer.json", "tokenizer_config.json"):
            shutil.copyfile(checkpoint / file, folder / file)
        config.write(folder)
        if format.triton_platform:
            _write_triton_repository(name, request, measurement)
        format.finalize(folder)
        record = ExportRecord(
            format=name,
            checkpoint=self.checkpoint.digest,
            platform=format.platform(),
            check=result,
            files=hash_folder(folder),
        )
        (folder / RECORD_FILE).write_text(record.model_dump_json(indent=1) + "\n", encoding="utf-8")
        return StepOutput(metadata, warnings)


def export_result(export: Artifact) -> ExportResult:
    result = ExportResult(**export.metadata, uri=export.uri if export.files else None)
    if any(name.startswith(f"{TRITON_FOLDER}/") for name in export.files):
        result.triton = f"{export.uri}/{TRITON_FOLDER}"
    return result


def _write_triton_repository(name: str, request: BuildRequest, measurement: Measurement) -> None:
    format, export = FORMATS[name], request.target.parent
    model = Folder(str(export / TRITON_FOLDER / name))
    for path in list(export.iterdir()):
        versioned = path.name.startswith(f"{request.target.stem}.")
        model.put(path, f"1/{path.name}" if versioned else path.name, path)  # as a hard link
    width = get_objective(request.config.objective).num_outputs(request.config)
    vocabulary = parse_sizes(read_config(request.checkpoint)).vocabulary
    inputs, outputs = measurement.inputs, HEADS[request.head].output_shapes(width, vocabulary)
    lines = [
        f'name: "{name}"',
        f'platform: "{format.triton_platform}"',
        f"max_batch_size: {MAX_BATCH_SIZE}",
        *(f'input {{ name: "{n}" data_type: TYPE_INT64 dims: [-1] }}' for n in inputs),
        *(f'output {{ name: "{n}" data_type: TYPE_FP32 dims: {x} }}' for n, x in outputs.items()),
        "# Only requests of one length are merged, so pad to a few lengths.",
        "dynamic_batching {}",
    ]
    if format.triton_instance_kind:
        numbers = ", ".join(f'"{number}"' for number in range(measurement.profiles))
        profiles = numbers and f" profile: [{numbers}]"
        lines.append(f"instance_group {{ kind: {format.triton_instance_kind}{profiles} }}")
    Path(model.uri, "config.pbtxt").write_text("\n".join(lines) + "\n")
