"""Settle a model's prediction settings: for one to be trained, or for a finished checkpoint."""

from collections.abc import Sequence
from pathlib import Path

from bertsmith.data.splitting import Schema
from bertsmith.errors import InputError, did_you_mean, listed
from bertsmith.models.config import Config, architecture_of, read_config, sizes_of, why_not_built_in
from bertsmith.models.conventions import Conventions, read_conventions
from bertsmith.models.inference_config import SETTINGS_FILE, Settings, read_settings
from bertsmith.models.weights import locate, stored_names, stored_shapes
from bertsmith.objectives import objective_named
from bertsmith.objectives.checkpoint_head import head_of, labels_of, objective_of
from bertsmith.objectives.qa import USUAL_LENGTH
from bertsmith.recipe import Recipe
from bertsmith.recipe.schema import DEFAULT_STRIDE, Keep, Tokenize

_USUAL = Conventions()


def new_settings(
    config: Config,
    objective: str,
    tokenize: Tokenize,
    labels: Sequence[str] = (),
    pairs: bool | None = None,
    conventions: Conventions = _USUAL,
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
    usual: Keep = "tail" if conventions.truncates_left else "head"
    two_texts = kind.head == "span" or (kind.head == "sequence" and pairs is not False)
    return Settings(
        objective=objective,
        max_length=length,
        stride=stride,
        labels=tuple(labels),
        pairs=pairs,
        keep=(tokenize.keep or usual) if kind.head == "sequence" else "head",
        token_type_ids=conventions.token_type_ids or not two_texts,
    )


def settings_for_training(
    recipe: Recipe, config: Config, schema: Schema, conventions: Conventions = _USUAL
) -> Settings:
    labels = objective_named(schema.objective).labels(schema.classes)
    settings = new_settings(
        config, schema.objective, recipe.tokenize, labels, schema.pairs, conventions
    )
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
        settings = _with_lengths(own, config, tokenize)
        _check_labels(own, config, model)
    else:
        settings = foreign_settings(config, model, tokenize, objective, read_conventions(folder))
    if not why_not_built_in(config):  # transformers checks the others' weights as it loads them
        _check_head(folder, config, settings, model)
    return settings


def foreign_settings(
    config: Config,
    model: str,
    tokenize: Tokenize,
    asked: str | None,
    conventions: Conventions = _USUAL,
) -> Settings:
    """For a model from another tool, which must answer as it does in transformers."""
    # Every base model could fill in masks, but someone who names one has seldom meant that.
    masked = asked == "masked_lm" and head_of(config) in ("masked", None)
    objective = "masked_lm" if masked else objective_of(config, model)
    head = objective_named(objective).head
    labels = labels_of(config) if head in ("sequence", "token") else ()
    pairs = False if head in ("token", "masked") else None
    if conventions.max_length and not tokenize.max_length and not masked:
        length = min(conventions.max_length, sizes_of(config).length_limit)
        changes = {"max_length": min(length, USUAL_LENGTH) if head == "span" else length}
        if head == "span" and tokenize._chosen_stride is None:  # as in its pipeline for questions
            changes["stride"] = min(DEFAULT_STRIDE, changes["max_length"] // 2)
        tokenize = tokenize.model_copy(update=changes)
    settings = new_settings(config, objective, tokenize, labels, pairs, conventions)
    squashed = objective == "regression" and config.get("problem_type") != "regression"
    return settings.model_copy(update={"sigmoid": squashed})


def _with_lengths(own: Settings, config: Config, tokenize: Tokenize) -> Settings:
    length = tokenize.max_length or own.max_length
    asked = Tokenize(max_length=length, keep=tokenize.keep)
    if not tokenize.keep and own.keep != "head":
        asked.keep = own.keep
    if tokenize._chosen_stride is not None:
        asked.stride = tokenize.stride
    elif own.stride is not None and (length == own.max_length or own.stride != DEFAULT_STRIDE):
        asked.stride = own.stride
    conventions = Conventions(token_type_ids=own.token_type_ids)
    settings = new_settings(config, own.objective, asked, own.labels, own.pairs, conventions)
    return settings.tuned_as(own).model_copy(update={"sigmoid": own.sigmoid})


def _check_labels(own: Settings, config: Config, model: str) -> None:
    head = objective_named(own.objective).head
    named = head in ("sequence", "token")
    if head_of(config) != head or (named and labels_of(config) != own.labels):
        raise InputError(
            f"config.json and {SETTINGS_FILE} in {model} name different tasks or labels. If the "
            f"model there has been replaced, delete {SETTINGS_FILE}. Otherwise make them agree."
        )


def _check_head(folder: Path, config: Config, settings: Settings, model: str) -> None:
    objective, architecture = objective_named(settings.objective), architecture_of(config)
    names = locate(folder, architecture, objective.head)
    if names.keys() != stored_names(architecture, objective.head).keys():
        raise InputError(
            f"{model} lacks the weights of its task head. Save it again from the fine-tuned model."
        )
    if "head.weight" in names:
        outputs, needed = (
            stored_shapes(folder)[names["head.weight"]][0],
            objective.outputs(settings),
        )
        if outputs != needed:
            raise InputError(
                f"The head of {model} has {outputs} outputs, but its config.json calls for "
                f"{needed}. Correct id2label there, or save the model again."
            )
