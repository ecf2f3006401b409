"""The ONNX graph of an encoder outside the four families, from PyTorch's exporter."""

import torch
from torch import Tensor, nn

from bertsmith.engines.torch.transformers_model import Foreign, load_finished
from bertsmith.errors import BertsmithError
from bertsmith.training.jobs import OnnxJob

_OPSET = 20


class _Padded(nn.Module):
    def __init__(self, foreign: Foreign) -> None:
        super().__init__()
        self.model, self.logits = foreign.model, foreign.padded_logits

    def forward(self, tokens: Tensor, mask: Tensor, segments: Tensor | None = None) -> list[Tensor]:
        return self.logits(tokens, mask, segments)


def write_onnx(job: OnnxJob) -> None:
    """Always on the processor: the exporter does not work on a Gaudi card."""
    foreign = load_finished(job.checkpoint, job.head, attn_implementation="eager")
    # Distinct sizes and some padding, so that no shortcut for a special case is traced.
    mask = (torch.arange(7) < torch.tensor([[7], [5], [3]])).long()
    inputs = {"input_ids": 5 * mask, "attention_mask": mask}
    if foreign.has_segments:
        inputs["token_type_ids"] = torch.zeros_like(mask)
    try:
        torch.onnx.export(
            _Padded(foreign).eval(),
            tuple(inputs.values()),
            job.target,
            input_names=list(inputs),
            output_names=["start_logits", "end_logits"] if job.head == "span" else ["logits"],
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
