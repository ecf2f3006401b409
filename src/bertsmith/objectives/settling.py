"""Settle a model's prediction settings: for one to be trained, or for a finished checkpoint."""

from collections.abc import Sequence
from pathlib import Path

from bertsmith.checkpoint.architecture import (
    Config,
    architecture_of,
    read_config,
    sizes_of,
    why_not_built_in,
)
from bertsmith.checkpoint.heads import labels_of, objective_of
from bertsmith.checkpoint.settings import Settings, read_settings
from bertsmith.checkpoint.weights import locate, stored_names
from bertsmith.errors import InputError
from bertsmith.objectives import objective_named
from bertsmith.recipe.schema import DEFAULT_STRIDE, Tokenize


def new_settings(
    config: Config,
    objective: str,
    tokenize: Tokenize,
    labels: Sequence[str] = (),
    pairs: bool | None = None,
) -> Settings:
    limit = sizes_of(config).length_limit
    if tokenize.max_length and tokenize.max_length > limit:
        raise InputError(
            f"tokenize.max_length: the model reads at most {limit} tokens, not "
            f"{tokenize.max_length}. Lower it, or leave it out."
        )
    length, stride = objective_named(objective).lengths(tokenize.max_length, tokenize.stride, limit)
    if tokenize.stride != DEFAULT_STRIDE and tokenize.stride >= length:
        raise InputError(
            f"tokenize.stride: windows of {length} tokens cannot overlap by {tokenize.stride}. "
            "Lower it, or leave it out."
        )
    return Settings(
        objective=objective, max_length=length, stride=stride, labels=tuple(labels), pairs=pairs
    )


def checkpoint_settings(folder: Path, model: str, tokenize: Tokenize | None = None) -> Settings:
    """A fine-tuned checkpoint's own settings, but for the lengths that `tokenize` changes."""
    config, own, tokenize = read_config(folder), read_settings(folder), tokenize or Tokenize()
    if own:
        stride = own.stride if tokenize.stride == DEFAULT_STRIDE else None
        tokenize = Tokenize(
            max_length=tokenize.max_length or own.max_length,
            stride=tokenize.stride if stride is None else stride,
        )
        settings = new_settings(config, own.objective, tokenize, own.labels, own.pairs)
        return settings.model_copy(update={"null_threshold": own.null_threshold})

    settings = foreign_settings(config, model, tokenize)
    if why_not_built_in(config):
        return settings  # its weights are checked when transformers loads them
    architecture, head = architecture_of(config), objective_named(settings.objective).head
    if locate(folder, architecture, head).keys() != stored_names(architecture, head).keys():
        raise InputError(
            f"{model} lacks the weights of its task head. Save it again from the fine-tuned model."
        )
    return settings


def foreign_settings(config: Config, model: str, tokenize: Tokenize) -> Settings:
    objective = objective_of(config, model)
    return new_settings(config, objective, tokenize, () if objective == "qa" else labels_of(config))
