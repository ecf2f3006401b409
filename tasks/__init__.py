"""One thin Prefect task a step. The work itself is in bertsmith.steps."""

from bertsmith.orchestration import pool_steps
from bertsmith.orchestration.decorators import cached_task
from bertsmith.steps import download as download_step
from bertsmith.steps import predict as predict_step
from bertsmith.steps import tokenize as tokenize_step

download = cached_task("download", download_step.download)
tokenize = cached_task("tokenize", tokenize_step.tokenize_for_training)
tokenize_for_scoring = cached_task("tokenize", tokenize_step.tokenize_for_scoring)
tokenize_for_gate = cached_task("tokenize", tokenize_step.tokenize_for_retraining)
fine_tune = cached_task("fine_tune", pool_steps.fine_tune)
evaluate = cached_task("evaluate", pool_steps.evaluate)
gate = cached_task("gate", pool_steps.gate)
download_inputs = cached_task("download", predict_step.download_inputs)
predict = cached_task("predict", pool_steps.predict)
