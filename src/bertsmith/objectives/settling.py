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
from bertsmith.checkpoint.heads import head_of, labels_of, objective_of
from bertsmith.checkpoint.settings import Settings, read_settings
from bertsmith.checkpoint.weights import locate, stored_names
from bertsmith.data.splitting import Schema
from bertsmith.errors import InputError, did_you_mean, listed
from bertsmith.objectives import objective_named
from bertsmith.recipe import Recipe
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
    kind = objective_named(objective)
    if tokenize.keep and kind.head != "sequence" and tokenize.keep != "windows":
        raise InputError(f"tokenize.keep: {objective} always reads windows. Leave it out.")
    length, stride = kind.lengths(tokenize, limit)
    if tokenize.stride != DEFAULT_STRIDE and tokenize.stride >= length:
        raise InputError(
            f"tokenize.stride: windows of {length} tokens cannot overlap by {tokenize.stride}. "
            "Lower it, or leave it out."
        )
    if kind.head == "masked" and config.get("tie_word_embeddings") is False:
        raise InputError("masked_lm needs a model whose output shares its word embeddings.")
    return Settings(
        objective=objective,
        max_length=length,
        stride=stride,
        labels=tuple(labels),
        pairs=pairs,
        keep=tokenize.keep if tokenize.keep and kind.head == "sequence" else "head",
    )


def settings_for_training(recipe: Recipe, config: Config, schema: Schema) -> Settings:
    labels = objective_named(schema.objective).labels(schema.classes)
    settings = new_settings(config, schema.objective, recipe.tokenize, labels, schema.pairs)
    weights = recipe.train.class_weights
    if weights and schema.objective not in ("classification", "multi_label"):
        raise InputError(f"train.class_weights: {schema.objective} has none. Leave it out.")
    for name in weights if isinstance(weights, dict) and labels else ():
        if name not in labels:
            advice = did_you_mean(name, labels) or f" There are {listed(labels)}."
            raise InputError(f"train.class_weights: there is no class {name!r}.{advice}")
    untuned = 0.0 if schema.unanswerable else None
    return settings.model_copy(update={"null_threshold": untuned, "scale": schema.scale})


def checkpoint_settings(
    folder: Path, model: str, tokenize: Tokenize | None = None, objective: str | None = None
) -> Settings:
    """A fine-tuned checkpoint's own settings, but for the lengths that `tokenize` changes."""
    config, own, tokenize = read_config(folder), read_settings(folder), tokenize or Tokenize()
    if own:
        stride = own.stride if tokenize.stride == DEFAULT_STRIDE else None
        tokenize = Tokenize(
            max_length=tokenize.max_length or own.max_length,
            stride=tokenize.stride if stride is None else stride,
            keep=tokenize.keep or (None if own.keep == "head" else own.keep),
        )
        return new_settings(config, own.objective, tokenize, own.labels, own.pairs).tuned_as(own)

    settings = foreign_settings(config, model, tokenize, objective)
    if why_not_built_in(config):
        return settings  # its weights are checked when transformers loads them
    architecture, head = architecture_of(config), objective_named(settings.objective).head
    if locate(folder, architecture, head).keys() != stored_names(architecture, head).keys():
        raise InputError(
            f"{model} lacks the weights of its task head. Save it again from the fine-tuned model."
        )
    return settings


def foreign_settings(config: Config, model: str, tokenize: Tokenize, asked: str | None) -> Settings:
    # Every base model could fill in masks, but someone who names one has seldom meant that.
    masked = asked == "masked_lm" and head_of(config) in ("masked", None)
    objective = "masked_lm" if masked else objective_of(config, model)
    head = objective_named(objective).head
    labels = labels_of(config) if head in ("sequence", "token") else ()
    pairs = False if head in ("token", "masked") else None
    return new_settings(config, objective, tokenize, labels, pairs)
