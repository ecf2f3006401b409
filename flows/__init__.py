"""The flows. They run in a script, in a notebook, as subflows, and with or without a server."""

import os

from bertsmith.runtime.startup import apply_cpu_limit, refuse_windows

refuse_windows()
apply_cpu_limit()
# Before Prefect is imported, which reads it once.
# A temporary server takes longer than Prefect's 20 s to start on a busy machine.
os.environ.setdefault("PREFECT_SERVER_EPHEMERAL_STARTUP_TIMEOUT_SECONDS", "180")

from bertsmith.flows.evaluation import evaluate
from bertsmith.flows.exporting import export
from bertsmith.flows.prediction import predict
from bertsmith.flows.sweeping import sweep
from bertsmith.flows.training import retrain, train

__all__ = ["evaluate", "export", "predict", "retrain", "sweep", "train"]
