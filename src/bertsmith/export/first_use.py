"""ONNX for a checkpoint that has no export yet, and no labelled rows to score one on."""

import logging
import tempfile
from pathlib import Path

import numpy as np

from bertsmith.errors import BertsmithError
from bertsmith.examples import TICKETS
from bertsmith.export.build import Exporter
from bertsmith.export.sample_rows import probe_examples
from bertsmith.export.verify import Reference
from bertsmith.models.config import read_config
from bertsmith.models.inference_config import SETTINGS_FILE, Settings
from bertsmith.models.tokenizer import load_tokenizer
from bertsmith.objectives import objective_named
from bertsmith.objectives.decoding import by_window
from bertsmith.objectives.resolve_config import checkpoint_settings, foreign_settings
from bertsmith.objectives.windows import write_windows
from bertsmith.recipe import Data, Recipe
from bertsmith.recipe.schema import Tokenize
from bertsmith.store import Artifact, Store
from bertsmith.training.distributed.launch import run_job
from bertsmith.training.jobs import ScoreJob
from bertsmith.training.resolve import scoring_runtime

log = logging.getLogger(__name__)


def export_on_first_use(store: Store, checkpoint: Artifact, model: str) -> Artifact:
    folder = store.local(checkpoint)
    settings = checkpoint_settings(folder, model)
    inputs: dict[str, object] = {"the rows": "bundled tickets"}
    if SETTINGS_FILE not in checkpoint.files:
        plain = foreign_settings(read_config(folder), model, Tokenize(), None)
        if settings.sigmoid or settings != plain:  # only then, so that other models keep their keys
            inputs["the settings"] = settings.model_dump()
    export = Exporter(store, checkpoint, model, 0, inputs, lambda: _probe(folder, settings)).onnx()
    if not export.files:
        raise BertsmithError(export.warnings[0])
    log.info("Its outputs match the checkpoint's on %d bundled texts.", export.facts["rows"])
    return export


def _probe(folder: Path, settings: Settings) -> Reference:
    examples = probe_examples(settings)
    objective = objective_named(settings.objective)
    windows = objective.encode(examples, load_tokenizer(folder), settings)
    with tempfile.TemporaryDirectory() as scratch:
        job = ScoreJob(
            runtime=scoring_runtime(Recipe(data=Data(train=str(TICKETS))), read_config(folder)),
            settings=settings,
            checkpoint=folder,
            windows=Path(scratch, "windows.arrow"),
            target=Path(scratch, "logits.npy"),
        )
        write_windows(job.windows, [windows])
        run_job(job)
        logits = by_window(np.load(job.target), windows, objective.head)
    return Reference(examples, windows, logits, settings, metric=None)
