"""Any other encoder, as transformers builds it. Its rows are padded, one to a bin."""

import inspect
import tempfile
from pathlib import Path
from typing import Any

import torch
import transformers
from torch import Tensor, nn

from bertsmith.engines.torch.encoder import DeviceBatch, Dropout
from bertsmith.errors import BertsmithError, InputError
from bertsmith.models.config import parse_sizes
from bertsmith.models.heads import HEADS, HeadName, Weights
from bertsmith.models.losses import Floats
from bertsmith.models.weights import check_none_missing, make_readable

_ONNX_OPSET = 20


class TransformersModel(nn.Module):
    def __init__(self, model: Any, head: HeadName) -> None:
        super().__init__()
        self.model, self.head = model, HEADS[head]
        takes_segments = "token_type_ids" in inspect.signature(model.forward).parameters
        self.has_segments = takes_segments and parse_sizes(vars(model.config)).segments > 1
        self._pad_id = getattr(model.config, "pad_token_id", None) or 0
        dense = (name for name, module in model.named_modules() if isinstance(module, nn.Linear))
        self.matrices = {f"{name}.weight" for name in dense}

    def move_to(self, target: torch.device) -> dict[str, nn.Parameter]:
        weights = self.model.to(target).named_parameters()
        return {name: weight for name, weight in weights if weight.requires_grad}

    def logits(self, batch: DeviceBatch, dropout: Dropout) -> Tensor:
        self.model.train(dropout.training)
        mask = batch.slot_row >= 0
        # A bin that only fills out a fixed shape needs one token, or its softmax is 0 / 0.
        mask = torch.cat([torch.ones_like(mask[:, :1]), mask[:, 1:]], dim=1)
        tokens, segments = batch.tokens[batch.slot_token], batch.segments[batch.slot_token]
        outputs = self.forward(tokens, mask.long(), segments)
        if self.head.level == "row":
            bins = batch.token_slot[batch.starts] // batch.slot_row.shape[1]
            return outputs[0].index_select(0, bins)
        by_slot = torch.stack(outputs, dim=-1) if len(outputs) > 1 else outputs[0]
        slots = batch.token_slot
        slots = slots[batch.masked_positions] if self.head.level == "masked_token" else slots
        return by_slot.flatten(0, 1).index_select(0, slots)

    def forward(self, tokens: Tensor, mask: Tensor, segments: Tensor | None = None) -> list[Tensor]:
        inputs = {"input_ids": tokens.masked_fill(mask == 0, self._pad_id), "attention_mask": mask}
        if self.has_segments and segments is not None:
            inputs["token_type_ids"] = segments
        outputs = self.model(**inputs, return_dict=True)
        return [outputs[name].float() for name in self.head.output_names]

    def output_layer_names(self, outputs: int) -> tuple[str, str]:
        """Of the kernel and the bias of the last dense layer that has this many outputs."""
        layers = self.model.named_modules()
        *_, name = (name for name, layer in layers if getattr(layer, "out_features", 0) == outputs)
        return f"{name}.weight", f"{name}.bias"

    def output_layer(self, outputs: int) -> tuple[Floats, Floats]:
        kernel, bias = map(self.model.get_parameter, self.output_layer_names(outputs))
        return kernel.detach().numpy(), bias.detach().numpy()

    @torch.no_grad()
    def set_output_layer(self, outputs: int, kernel: Floats | None, bias: Floats | float) -> None:
        """Without a `kernel`, a random one is drawn."""
        old_kernel, old_bias = map(self.model.get_parameter, self.output_layer_names(outputs))
        old_bias.copy_(torch.as_tensor(bias))
        if kernel is None:
            old_kernel.normal_(0, getattr(self.model.config, "initializer_range", 0.02))
        else:
            old_kernel.copy_(torch.as_tensor(kernel))

    def save_weights(self, folder: Path, overrides: Weights) -> None:
        weights = {name: value.cpu() for name, value in self.model.state_dict().items()}
        weights |= {name: torch.from_numpy(value) for name, value in overrides.items()}
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            self.model.save_pretrained(scratch, state_dict=weights, max_shard_size="1000GB")
            make_readable(Path(scratch, "model.safetensors").replace(folder / "model.safetensors"))


def load_base(
    base: Path, head: HeadName, outputs: int, seed: int, dropout: float | None
) -> tuple[TransformersModel, list[str]]:
    """The base model under a head of this size, and the head's weights that its files lack."""
    config = _load_config(base)
    config.problem_type = None
    config.id2label, config.label2id = {n: f"LABEL_{n}" for n in range(outputs)}, None
    for key, value in config.to_dict().items():
        if dropout is not None and "dropout" in key and type(value) in (int, float):
            setattr(config, key, dropout)
    torch.manual_seed(seed)
    model, missing = _load(base, head, config)
    return TransformersModel(model, head), missing


def load_fine_tuned(checkpoint: Path, head: HeadName, **options: Any) -> TransformersModel:
    model, missing = _load(checkpoint, head, _load_config(checkpoint), **options)
    if missing:
        raise InputError(
            "The model lacks the weights of its task head, or has them in another size than "
            "id2label in its config.json calls for. Save it again from the fine-tuned model."
        )
    return TransformersModel(model.eval(), head)


def _load_config(folder: Path) -> Any:
    try:
        return transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
    except Exception as error:  # the library raises nothing narrower
        raise InputError(f"transformers cannot read the model's config.json: {error}") from error


def _load(folder: Path, head: HeadName, config: Any, **options: Any) -> tuple[Any, list[str]]:
    """The model, and the weights of its head that the files lack."""
    task = HEADS[head].task
    try:
        model, report = getattr(transformers, f"AutoModelFor{task}").from_pretrained(
            folder,
            config=config,
            dtype=torch.float32,
            ignore_mismatched_sizes=True,
            output_loading_info=True,
            trust_remote_code=False,
            use_safetensors=True,
            **options,
        )
    except Exception as error:
        cause = str(error).strip().partition("\n")[0]
        raise InputError(f"transformers cannot load the model for {task}: {cause}") from error
    missing = sorted([*report["missing_keys"], *(key for key, *_ in report["mismatched_keys"])])
    encoder = f"{model.base_model_prefix}."
    check_none_missing([key for key in missing if key.startswith(encoder) and "pooler" not in key])
    return model, missing


def write_onnx(checkpoint: Path, head: HeadName, target: Path) -> None:
    """With PyTorch's exporter. Always on the CPU: it does not work on a Gaudi card."""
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
            opset_version=_ONNX_OPSET,
            external_data=False,  # it still is, when one file cannot hold the weights
        )
    except (torch.onnx.OnnxExporterError, ImportError) as error:
        cause = str(error.__cause__ or error).strip().partition("\n")[0]
        raise BertsmithError(
            f"PyTorch cannot export this model to ONNX: {cause}. The trained model is kept: set "
            "export.formats to [] to get it without an export."
        ) from error
