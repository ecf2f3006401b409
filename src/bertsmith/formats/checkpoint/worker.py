"""CheckpointRunner's child process: it writes the logits for each folder of windows it is sent."""

from pathlib import Path
from typing import Any

import numpy as np

from bertsmith.engines.config import Rank
from bertsmith.objectives.windows import StoredWindows
from bertsmith.runtime.child_process import SendEvent, child_main, request_queue
from bertsmith.training.jobs import ScoreJob
from bertsmith.training.model import load_for_scoring
from bertsmith.training.worker import framework_class


def _work(request: Any, send: SendEvent) -> None:
    checkpoint, config, runtime = request
    job = ScoreJob(
        runtime=runtime, config=config, checkpoint=checkpoint, windows=Path(), target=Path()
    )
    framework, scorer = framework_class(job.runtime.engine)(job.runtime, Rank()), None
    while True:
        folder = request_queue.get()
        try:
            windows = StoredWindows(Path(folder, "windows.arrow"))
            engine, batcher = scorer = scorer or load_for_scoring(job, framework, windows)
            logits = np.vstack(batcher.infer(engine, windows))
            np.save(Path(folder, "logits.npy"), logits, allow_pickle=False)
        except FileNotFoundError:
            if Path(folder).exists():  # or else the caller was interrupted
                raise
        send({"kind": "scored", "folder": folder})


if __name__ == "__main__":
    child_main(_work)
