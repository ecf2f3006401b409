"""Predictor's child process, which exports a checkpoint that has no export and no labelled rows."""

import logging
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from bertsmith.errors import BertsmithError
from bertsmith.examples import TICKETS
from bertsmith.export.build import Exporter, export_result
from bertsmith.export.verify import Reference, bundled_examples
from bertsmith.formats.base import BASE_FORMAT
from bertsmith.models.config import read_config
from bertsmith.models.inference_config import INFERENCE_CONFIG_FILE, InferenceConfig
from bertsmith.models.tokenizer import load_tokenizer
from bertsmith.objectives import get_objective
from bertsmith.objectives.decoding import split_logits
from bertsmith.objectives.resolve_config import config_for_checkpoint, config_for_external_model
from bertsmith.objectives.windows import write_windows
from bertsmith.recipe import Data, Recipe
from bertsmith.recipe.schema import Tokenize
from bertsmith.store import Artifact, Store
from bertsmith.training.distributed.launch import run_in_worker
from bertsmith.training.jobs import ScoreJob
from bertsmith.training.resolve import scoring_runtime

log = logging.getLogger(__name__)


def run(request: Any) -> str:
    """Returns the export's address."""
    store, checkpoint, model = Store(request[0]), Artifact(**request[1]), request[2]
    folder = store.local_path(checkpoint)
    config = config_for_checkpoint(folder, model)
    inputs: dict[str, object] = {"the rows": "bundled tickets"}
    if INFERENCE_CONFIG_FILE not in checkpoint.files:
        plain = config_for_external_model(read_config(folder), model, Tokenize(), None)
        if config.sigmoid or config != plain:  # only then, so that other models keep their keys
            inputs["the settings"] = config.model_dump()
    exporter = Exporter(store, checkpoint, model, 0, inputs, lambda: _reference(folder, config))
    export = exporter.export(BASE_FORMAT)
    if not export.files:
        raise BertsmithError(export.warnings[0])
    log.info("Its outputs match the checkpoint's on %d bundled texts.", export_result(export).rows)
    return export.uri


def _reference(folder: Path, config: InferenceConfig) -> Reference:
    examples = bundled_examples(config)
    objective = get_objective(config.objective)
    windows = objective.encode(examples, load_tokenizer(folder), config)
    with tempfile.TemporaryDirectory() as scratch:
        job = ScoreJob(
            runtime=scoring_runtime(Recipe(data=Data(train=str(TICKETS))), read_config(folder)),
            config=config,
            checkpoint=folder,
            windows=Path(scratch, "windows.arrow"),
            target=Path(scratch, "logits.npy"),
        )
        write_windows(job.windows, [windows])
        run_in_worker(job)
        logits = split_logits(np.load(job.target), windows, objective.head)
    return Reference(examples, windows, logits, config, metric=None)
