"""Any other encoder, as transformers builds it. Its rows are padded, one to a lane."""

import inspect
import tempfile
from pathlib import Path
from typing import Any

import torch
import transformers
from torch import Tensor, nn

from bertsmith.engines.torch.dropout import Masks
from bertsmith.engines.torch.network import Tensors
from bertsmith.errors import InputError, listed
from bertsmith.metrics.calibration import Units
from bertsmith.models.config import read_config, sizes_of
from bertsmith.models.families import TASKS, Head
from bertsmith.models.inference_config import Settings
from bertsmith.models.weights import open_to_readers
from bertsmith.objectives import objective_named
from bertsmith.objectives.checkpoint_head import write_description
from bertsmith.training.initialization import (
    NEW_MASKED_HEAD,
    from_one_logit,
    had_a_head,
    in_units,
    keeps_one_logit,
    kept_outputs,
    replaced_head,
)


class Foreign:
    def __init__(self, model: Any, head: Head) -> None:
        self.model = model
        self.head = head
        takes = inspect.signature(model.forward).parameters
        self.has_segments = "token_type_ids" in takes and sizes_of(vars(model.config)).segments > 1
        self._pad_id = getattr(model.config, "pad_token_id", None) or 0
        dense = (name for name, part in model.named_modules() if isinstance(part, nn.Linear))
        self._matrices = {f"{name}.weight" for name in dense}

    def move_to(self, place: torch.device) -> dict[str, nn.Parameter]:
        weights = self.model.to(place).named_parameters()
        return {name: weight for name, weight in weights if weight.requires_grad}

    def decays(self, name: str) -> bool:
        return name in self._matrices

    def logits(self, batch: Tensors, masks: Masks) -> Tensor:
        self.model.train(masks.training)
        mask = batch.slot_row >= 0
        # A lane that only fills out a fixed shape needs one token, or its softmax is 0 / 0.
        mask = torch.cat([torch.ones_like(mask[:, :1]), mask[:, 1:]], dim=1)
        outputs = self.padded_logits(
            batch.tokens[batch.slot_token], mask.long(), batch.segments[batch.slot_token]
        )
        if self.head == "sequence":
            lanes = batch.token_slot[batch.starts] // batch.slot_row.shape[1]
            return outputs[0].index_select(0, lanes)
        by_slot = torch.stack(outputs, dim=-1) if self.head == "span" else outputs[0]
        slots = batch.token_slot[batch.picks] if self.head == "masked" else batch.token_slot
        return by_slot.flatten(0, 1).index_select(0, slots)

    def padded_logits(self, tokens: Tensor, mask: Tensor, segments: Tensor | None) -> list[Tensor]:
        inputs = {"input_ids": tokens.masked_fill(mask == 0, self._pad_id), "attention_mask": mask}
        if self.has_segments and segments is not None:
            inputs["token_type_ids"] = segments
        outputs = self.model(**inputs, return_dict=True)
        names = ["start_logits", "end_logits"] if self.head == "span" else ["logits"]
        return [outputs[name].float() for name in names]

    def head_names(self, settings: Settings) -> tuple[str, str]:
        last = _last_dense(self.model, objective_named(settings.objective).outputs(settings))
        return f"{last}.weight", f"{last}.bias"

    def save(self, base: Path, settings: Settings, folder: Path, units: Units | None) -> None:
        weights = {name: value.cpu() for name, value in self.model.state_dict().items()}
        if units:
            names = self.head_names(settings)
            head = in_units(weights[names[0]], weights[names[1]], units)
            weights |= dict(zip(names, head, strict=True))
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            self.model.save_pretrained(scratch, state_dict=weights, max_shard_size="1000GB")
            open_to_readers(
                Path(scratch, "model.safetensors").replace(folder / "model.safetensors")
            )
        write_description(base, folder, settings, type(self.model).__name__)


def start_from(
    base: Path, settings: Settings, seed: int, dropout: float | None, bias: Any = 0.0
) -> tuple[Foreign, list[str]]:
    """The base model with a head for this task, and a warning if that replaces one it had."""
    objective, stored = objective_named(settings.objective), read_config(base)
    config, outputs = _config(base), objective.outputs(settings)
    config.problem_type = None
    config.id2label, config.label2id = {n: f"LABEL_{n}" for n in range(outputs)}, None
    for key, value in config.to_dict().items():
        if dropout is not None and "dropout" in key and type(value) in (int, float):
            setattr(config, key, dropout)
    torch.manual_seed(seed)
    model, missing = _load(base, objective.head, config)
    if objective.head == "masked":
        return Foreign(model, "masked"), [NEW_MASKED_HEAD] if missing else []

    last = model.get_submodule(_last_dense(model, outputs))
    if keeps_one_logit(stored, settings):
        own = last if outputs == 1 else _one_logit_head(base)
        spread = from_one_logit(own.weight.detach().numpy(), own.bias.detach().numpy(), outputs)
        last.weight.data, last.bias.data = map(torch.tensor, spread)
        return Foreign(model, objective.head), []
    order = kept_outputs(stored, settings)
    with torch.no_grad():
        for weight in last.parameters():
            if order:
                weight.copy_(weight[order])
            elif weight.ndim == 1:
                weight.copy_(torch.as_tensor(bias))
            else:
                weight.normal_(0, getattr(config, "initializer_range", 0.02))
    replaced = had_a_head(stored) and not order
    return Foreign(model, objective.head), [replaced_head(outputs)] if replaced else []


def _one_logit_head(base: Path) -> Any:
    model = load_finished(base, "sequence").model
    return model.get_submodule(_last_dense(model, 1))


def _last_dense(model: Any, outputs: int) -> str:
    sizes = {name: getattr(part, "out_features", 0) for name, part in model.named_modules()}
    return str([name for name, size in sizes.items() if size == outputs][-1])


def load_finished(checkpoint: Path, head: Head, **options: Any) -> Foreign:
    model, missing = _load(checkpoint, head, _config(checkpoint), **options)
    if missing:
        raise InputError(
            "The model lacks the weights of its task head, or has them in another size than "
            "id2label in its config.json calls for. Save it again from the fine-tuned model."
        )
    return Foreign(model.eval(), head)


def _config(folder: Path) -> Any:
    try:
        return transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
    except Exception as error:  # the library raises nothing narrower
        raise InputError(f"transformers cannot read the model's config.json: {error}") from error


def _load(folder: Path, head: Head, config: Any, **options: Any) -> tuple[Any, list[str]]:
    """The model, and the weights of its head that the files lack."""
    task = TASKS[head]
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
    inner = f"{model.base_model_prefix}."
    if needed := [key for key in missing if key.startswith(inner) and "pooler" not in key]:
        raise InputError(
            f"The model's files lack weights that its config needs: {listed(needed, 2)}. "
            "Check that config.json and the weights come from the same model."
        )
    return model, missing
