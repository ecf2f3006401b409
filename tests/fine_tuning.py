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
from bertsmith.recipe.text import assign
from bertsmith.steps.download import download, training_sources
from bertsmith.steps.evaluate import evaluate
from bertsmith.steps.export import export_onnx
from bertsmith.steps.fine_tune import fine_tune
from bertsmith.steps.publish import Run
from bertsmith.steps.tokenize import tokenize_for_retraining, tokenize_for_training
from bertsmith.store import Store
from bertsmith.training.distributed.processes import spare_workers
from servers import wait_for


def recipe(model, settings=(), **train):
    values = {
        "model": str(model),
        "data": {"train": str(TICKETS)},
        "train": {"epochs": 1, "learning_rate": 2e-3, "precision": "float32", **train},
        "compute": {"devices": 0},
    }
    for key, value in dict(settings).items():
        assign(values, key, value)
    return values


def trained(values):
    store, parsed = Store(), Recipe(**values)
    downloads = download(store, parsed, training_sources(parsed))
    splits = tokenize_for_training(store, parsed, downloads)
    return fine_tune(store, parsed, downloads.model, splits).artifact


def whole_run(values, gated=False):
    """Every step of `train`, or of `retrain` up to its gate."""
    store, parsed = Store(), Recipe(**values)
    downloads = download(store, parsed, training_sources(parsed))
    splits = (tokenize_for_retraining if gated else tokenize_for_training)(store, parsed, downloads)
    with spare_workers():
        model = fine_tune(store, parsed, downloads.model, splits)
        scores = evaluate(store, parsed, model.artifact, splits)
    exports = [export_onnx(store, parsed, model.artifact, splits, scores.artifact)]
    return Run(downloads=downloads, splits=splits, trained=model, scores=scores, exports=exports)


def forget_training(store):
    (store.root / "steps/fine_tune").remove_all()


def losses(artifact):
    return [loss for _, loss in artifact.facts["losses"]]


def saved_steps(store):
    paths = Path(store.root.uri).glob("checkpoints/*/*.json")
    return sorted(int(path.name.partition("-")[0]) for path in paths)


def runs_module(process, module):
    with suppress(psutil.NoSuchProcess):  # it has just ended
        return module in process.cmdline()
    return False


class Running(psutil.Popen):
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

    def until(self, condition):
        wait_for(lambda: condition() or self.poll() is not None, 300)
        assert condition(), self.log.read_text()

    def until_it_says(self, text):
        self.until(lambda: text in self.log.read_text())

    def workers(self):
        found = [
            child for child in self.children() if runs_module(child, "bertsmith.training.worker")
        ]
        return sorted(found, key=lambda worker: worker.pid)

    def ending(self, status):
        assert self.wait(300) == status, self.log.read_text()
        return self.log.read_text()


@contextmanager
def running(command, log, cwd=None, **environment):
    """`command` is a list, or a recipe's values."""
    if isinstance(command, dict):
        command = [sys.executable, __file__, json.dumps(command)]
    process = Running(command, log, cwd, environment)
    try:
        yield process
    finally:
        with suppress(psutil.NoSuchProcess):
            for member in [*process.children(recursive=True), process]:
                member.kill()
        process.wait()


def with_path(folder):
    return os.pathsep.join(filter(None, [str(folder), os.environ.get("PYTHONPATH")]))


def all_gone(processes):
    def gone(process):
        with suppress(psutil.NoSuchProcess):
            return process.status() == psutil.STATUS_ZOMBIE
        return True

    return wait_for(lambda: all(map(gone, processes)), 30)


if __name__ == "__main__":
    logging.basicConfig(format="%(message)s")
    logging.getLogger("bertsmith").setLevel(logging.INFO)
    try:
        trained(json.loads(sys.argv[1]))
    except BertsmithError as error:
        sys.exit(str(error))
