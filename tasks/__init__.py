"""One thin Prefect task a step. The work itself is in bertsmith.steps."""

from bertsmith.orchestration import naming, pool_steps
from bertsmith.orchestration.decorators import cached_task
from bertsmith.steps import choose_model as choose_step
from bertsmith.steps import download as download_step
from bertsmith.steps import fit_head as fit_step
from bertsmith.steps import predict as predict_step
from bertsmith.steps import tokenize as tokenize_step

download = cached_task("download", download_step.download, naming.data_and_model)
download_data = cached_task("download", download_step.download_data_only, naming.data)
choose_model = cached_task("choose_model", choose_step.choose_model, naming.data)
tokenize = cached_task("tokenize", tokenize_step.tokenize_for_training, naming.data)
tokenize_for_scoring = cached_task("tokenize", tokenize_step.tokenize_for_scoring, naming.inputs)
tokenize_for_gate = cached_task("tokenize", tokenize_step.tokenize_for_retraining, naming.data)
fine_tune = cached_task("fine_tune", pool_steps.fine_tune, naming.model)
evaluate = cached_task("evaluate", pool_steps.evaluate, naming.scored_rows)
cross_validate = cached_task("cross_validate", fit_step.cross_validate, naming.data)
gate = cached_task("gate", pool_steps.gate, lambda recipe, _: recipe.name)
download_inputs = cached_task("download", predict_step.download_inputs, naming.inputs)
predict = cached_task("predict", pool_steps.predict, naming.inputs)
