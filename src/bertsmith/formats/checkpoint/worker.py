"""CheckpointRunner's child process: it writes the logits for each folder of windows it is sent."""

from pathlib import Path
from typing import Any

import numpy as np

from bertsmith.objectives.windows import StoredWindows
from bertsmith.runtime.child_process import Send, further_requests, serve
from bertsmith.training.jobs import Runtime, ScoreJob, Seat
from bertsmith.training.learner import scorer_for
from bertsmith.training.worker import framework_class


def _work(request: Any, send: Send) -> None:
    checkpoint, settings, runtime = request[0], request[1], Runtime.model_validate_json(request[2])
    job = ScoreJob(
        runtime=runtime, settings=settings, checkpoint=checkpoint, windows=Path(), target=Path()
    )
    framework, scorer = framework_class(job.runtime.engine)(job.runtime, Seat()), None
    while True:
        folder = further_requests.get()
        try:
            windows = StoredWindows(Path(folder, "windows.arrow"))
            engine, batcher = scorer = scorer or scorer_for(job, framework, windows)
            logits = np.vstack(batcher.infer(engine, windows))
            np.save(Path(folder, "logits.npy"), logits, allow_pickle=False)
        except FileNotFoundError:
            if Path(folder).exists():  # or else the caller was interrupted
                raise
        send({"kind": "scored", "folder": folder})


if __name__ == "__main__":
    serve(_work)
