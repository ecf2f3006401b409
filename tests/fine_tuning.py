"""The steps up to fine-tune, without Prefect: in this process, or in one that can be killed."""

import json
import logging
import os
import signal
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from bertsmith import BertsmithError, Recipe
from bertsmith.examples import TICKETS
from bertsmith.recipe.parsing import set_dotted_key
from bertsmith.steps.choose_model import choose_model
from bertsmith.steps.download import Downloads, download, download_data_only, training_sources
from bertsmith.steps.evaluate import evaluate
from bertsmith.steps.export import export_onnx
from bertsmith.steps.fine_tune import fine_tune
from bertsmith.steps.fit_head import cross_validate
from bertsmith.steps.publish import Run
from bertsmith.steps.tokenize import tokenize_for_retraining, tokenize_for_training
from bertsmith.store import Store
from bertsmith.training.distributed.processes import warm_workers
from servers import wait_for


def recipe(model, settings=(), **train):
    values = {
        "model": str(model),
        "data": {"train": str(TICKETS)},
        "train": {"epochs": 1, "learning_rate": 2e-3, "precision": "float32", **train},
        "compute": {"devices": 0},
    }
    for key, value in dict(settings).items():
        set_dotted_key(values, key, value)
    return values


def train_model(values):
    store, parsed = Store(), Recipe(**values)
    downloads = download(store, parsed, training_sources(parsed))
    splits = tokenize_for_training(store, parsed, downloads)
    return fine_tune(store, parsed, downloads.model, splits).artifact


def run_all_steps(values, gated=False):
    """Every step of `train`, or of `retrain` up to its gate."""
    store, parsed = Store(), Recipe(**values)
    if parsed._chooses_model:
        data = download_data_only(store, parsed, training_sources(parsed))
        downloads = Downloads.of_choice(data, choose_model(store, parsed, data))
    else:
        downloads = download(store, parsed, training_sources(parsed))
    splits = (tokenize_for_retraining if gated else tokenize_for_training)(store, parsed, downloads)
    with warm_workers():
        model = fine_tune(store, parsed, downloads.model, splits)
        scores = evaluate(store, parsed, model.artifact, splits)
    exports = [export_onnx(store, parsed, model.artifact, splits, scores.artifact)]
    run = Run(downloads=downloads, splits=splits, trained=model, scores=scores, exports=exports)
    if splits.scored_out_of_fold:
        run.cross_validation = cross_validate(store, parsed, downloads.model, splits)
    return run


def delete_fine_tune_cache(store):
    (store.root / "steps/fine_tune").remove_all()


def losses(artifact):
    return [loss for _, loss in artifact.metadata["losses"]]


def checkpoint_steps(store):
    paths = Path(store.root.uri).glob("checkpoints/*/*.json")
    return sorted(int(path.name.partition("-")[0]) for path in paths)


def runs_module(process, module):
    with suppress(psutil.NoSuchProcess):  # it has just ended
        return module in process.cmdline()
    return False


class BackgroundProcess(psutil.Popen):
    def __init__(self, command, log, cwd, environment):
        with log.open("w") as output:
            super().__init__(
                list(map(str, command)),
                env=os.environ | {name: str(value) for name, value in environment.items()},
                cwd=cwd,
                # A shell's background jobs, CI's among them, ignore Ctrl-C and pass that on.
                preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
                stdout=output,
                stderr=output,
            )
        self.log = log

    def wait_until(self, condition):
        wait_for(lambda: condition() or self.poll() is not None, 300)
        assert condition(), self.log.read_text()

    def wait_for_log(self, text):
        self.wait_until(lambda: text in self.log.read_text())

    def workers(self):
        found = [
            child for child in self.children() if runs_module(child, "bertsmith.training.worker")
        ]
        return sorted(found, key=lambda worker: worker.pid)

    def wait_for_status(self, status):
        assert self.wait(300) == status, self.log.read_text()
        return self.log.read_text()


@contextmanager
def start_process(command, log, cwd=None, **environment):
    """`command` is a list, or a recipe's values."""
    if isinstance(command, dict):
        command = [sys.executable, __file__, json.dumps(command)]
    process = BackgroundProcess(command, log, cwd, environment)
    try:
        yield process
    finally:
        with suppress(psutil.NoSuchProcess):
            for member in [*process.children(recursive=True), process]:
                member.kill()
        process.wait()


def prepend_pythonpath(folder):
    return os.pathsep.join(filter(None, [str(folder), os.environ.get("PYTHONPATH")]))


def wait_for_exit(processes):
    def gone(process):
        with suppress(psutil.NoSuchProcess):
            return process.status() == psutil.STATUS_ZOMBIE
        return True

    return wait_for(lambda: all(map(gone, processes)), 30)


if __name__ == "__main__":
    logging.basicConfig(format="%(message)s")
    logging.getLogger("bertsmith").setLevel(logging.INFO)
    try:
        train_model(json.loads(sys.argv[1]))
    except BertsmithError as error:
        sys.exit(str(error))
