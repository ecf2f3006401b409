"""One thin Prefect task a step. The work itself is in bertsmith.steps."""

from bertsmith.orchestration import placing
from bertsmith.orchestration.caching import cached_task
from bertsmith.steps import download as downloading
from bertsmith.steps import export as exporting
from bertsmith.steps import predict as predicting
from bertsmith.steps import tokenize as tokenizing

download = cached_task("download", downloading.download)
tokenize = cached_task("tokenize", tokenizing.tokenize_for_training)
tokenize_for_scoring = cached_task("tokenize", tokenizing.tokenize_for_scoring)
tokenize_for_gate = cached_task("tokenize", tokenizing.tokenize_for_retraining)
fine_tune = cached_task("fine_tune", placing.fine_tune)
evaluate = cached_task("evaluate", placing.evaluate)
export_onnx = cached_task("export", placing.export_onnx)
export_onnx_int8 = cached_task("export_onnx_int8", exporting.export_onnx_int8)
export_saved_model = cached_task("export_saved_model", exporting.export_saved_model)
export_tensorrt = cached_task("export_tensorrt", placing.export_tensorrt)
gate = cached_task("gate", placing.gate)
download_inputs = cached_task("download", predicting.download_inputs)
predict = cached_task("predict", placing.predict)
