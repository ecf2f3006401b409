"""Run a job in a worker process, so that its memory is returned and the caller stays light."""

from typing import Any

from bertsmith.children import Child
from bertsmith.engines.jobs import ScoreJob, TrainJob
from bertsmith.engines.progress import Progress

_ENVIRONMENT = {
    "TF_CPP_MIN_LOG_LEVEL": "2",
    # Workers read and write local files only, so nothing need look for cloud credentials.
    "NO_GCE_CHECK": "true",
}


def run_job(job: TrainJob | ScoreJob) -> dict[str, Any]:
    """Returns a training job's history."""
    history: dict[str, Any] = {}
    request = job.model_dump(mode="json")
    with (
        Child("The worker", "bertsmith.engines.worker", request, _ENVIRONMENT) as child,
        Progress() as progress,
    ):
        for event in child.events():
            if event["kind"] == "done":
                history = event["history"]
            else:
                progress.show(event)
    return history
