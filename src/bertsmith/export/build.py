"""Each format as a cached step: build it, verify it, and package it only if it passes."""

import shutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from bertsmith.components import FORMATS
from bertsmith.export import triton
from bertsmith.export.verify import Reference, build_and_measure, verify
from bertsmith.formats.base import BuildRequest
from bertsmith.formats.package import RECORD_FILE, TRITON_FOLDER, ExportRecord
from bertsmith.formats.runner import WindowOutput
from bertsmith.inference import lookup
from bertsmith.inference.held_out import HELD_OUT_FILE, HeldOut
from bertsmith.models.config import read_config
from bertsmith.objectives import get_objective
from bertsmith.objectives.resolve_config import config_for_checkpoint
from bertsmith.objectives.windows import window_lengths
from bertsmith.results import ExportResult
from bertsmith.store import Artifact, Step, StepOutput, Store
from bertsmith.store.artifact import FileRef
from bertsmith.store.digests import hash_folder


@dataclass
class Exporter:
    store: Store
    checkpoint: Artifact
    model_name: str
    max_drop: float
    # What the reference is made of, for the cache key, and how to load it on a miss.
    reference_inputs: Mapping[str, object]
    load_reference: Callable[[], Reference]
    # The rows whose scores ship with the model, unless those are the reference's. They have
    # `logits` only if they are training rows, which were predicted out of fold.
    load_held_out: Callable[[], Reference | None] | None = None
    # Build an export again if an earlier release stored it without them.
    needs_held_out: bool = False

    def export(self, name: str, source: Artifact | None = None) -> Artifact:
        """`source` is the export that this format is built from. A rejected one has no files."""
        platform, file = FORMATS[name].platform(), None
        inputs = {"the checkpoint": self.checkpoint.digest, "export.max_drop": self.max_drop}
        inputs |= self.reference_inputs
        if source:
            file = source.file_ref(FORMATS[source.step].file_name)
            inputs["the ONNX file"] = source.digest_of(file.name)
        title, build = f"{self.model_name}: export {name}", partial(self._build, name, file)
        artifact = self.store.get_or_build(Step(name, 2, inputs | platform, title), build)
        if self.needs_held_out and artifact.files and HELD_OUT_FILE not in artifact.files:
            inputs["the held-out scores"] = "included"
            artifact = self.store.get_or_build(Step(name, 2, inputs | platform, title), build)
        lookup.index_export(self.store, self.checkpoint, artifact, platform)
        return artifact

    def _build(self, name: str, source: FileRef | None, folder: Path) -> StepOutput:
        format, checkpoint = FORMATS[name], self.store.local_path(self.checkpoint)
        reference = self.load_reference().sample()
        held_out = self.load_held_out() if self.load_held_out else None
        held_out = held_out and held_out.sample()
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
            measurement = build_and_measure(
                name, request, reference.windows, held_out.windows if held_out else ()
            )
            result = verify(measurement, reference, self.max_drop, format.tolerance)
            if result.status != "rejected" or not fallback:
                break
            warnings.append(
                f"The {precision} {format.title} failed, so {fallback} was tried: {result.reason}."
            )
        result.precision, result.size_bytes = precision, measurement.size_bytes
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
        rows, outputs = held_out if self.load_held_out else reference, measurement.held_out
        if rows and rows.metric and get_objective(config.objective).is_supervised:
            if held_out and held_out.logits:
                outputs = list(map(WindowOutput, held_out.logits, (x.embedding for x in outputs)))
            HeldOut.fit(rows.examples, rows.windows, outputs, config).write(folder)
        self._write_record(name, result, folder)
        if format.triton_platform:
            triton.write_repository(name, request, measurement)
            (folder / RECORD_FILE).unlink()  # the repository has a hard link to it
            self._write_record(name, result, folder)
        return StepOutput(metadata, warnings)

    def _write_record(self, name: str, result: ExportResult, folder: Path) -> None:
        record = ExportRecord(
            format=name,
            checkpoint=self.checkpoint.digest,
            platform=FORMATS[name].platform(),
            check=result,
            files=hash_folder(folder),
        )
        (folder / RECORD_FILE).write_text(record.model_dump_json(indent=1) + "\n", encoding="utf-8")


def export_result(export: Artifact) -> ExportResult:
    result = ExportResult(**export.metadata, uri=export.uri if export.files else None)
    if any(name.startswith(f"{TRITON_FOLDER}/") for name in export.files):
        result.triton = f"{export.uri}/{TRITON_FOLDER}"
    return result
