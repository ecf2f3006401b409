"""The ONNX graph of an encoder outside the four families, from PyTorch's exporter."""

from pathlib import Path

import torch

from bertsmith.engines.torch.transformers_model import load_fine_tuned
from bertsmith.errors import BertsmithError
from bertsmith.models.heads import HeadName

_OPSET = 20


def write_onnx(checkpoint: Path, head: HeadName, target: Path) -> None:
    """Always on the CPU: the exporter does not work on a Gaudi card."""
    network = load_fine_tuned(checkpoint, head, attn_implementation="eager")
    # Distinct sizes and some padding, so that no shortcut for a special case is traced.
    mask = (torch.arange(7) < torch.tensor([[7], [5], [3]])).long()
    inputs = {"input_ids": 5 * mask, "attention_mask": mask}
    if network.has_segments:
        inputs["token_type_ids"] = torch.zeros_like(mask)
    try:
        torch.onnx.export(
            network.eval(),
            tuple(inputs.values()),
            target,
            input_names=list(inputs),
            output_names=list(network.head.output_names),
            dynamic_shapes=[{0: "batch", 1: "length"}] * len(inputs),
            opset_version=_OPSET,
            external_data=False,  # it still is, when one file cannot hold the weights
        )
    except (torch.onnx.OnnxExporterError, ImportError) as error:
        cause = str(error.__cause__ or error).strip().partition("\n")[0]
        raise BertsmithError(
            f"PyTorch cannot export this model to ONNX: {cause}. The trained model is kept: set "
            "export.formats to [] to get it without an export."
        ) from error
