"""Resolve the inference config of a model that is to be trained, or of a finished checkpoint."""

from collections.abc import Sequence
from pathlib import Path

from bertsmith.errors import InputError, did_you_mean, listed
from bertsmith.models.config import Config, architecture_of, read_config, sizes_of, why_not_built_in
from bertsmith.models.conventions import Conventions, read_conventions
from bertsmith.models.inference_config import SETTINGS_FILE, Settings, read_settings
from bertsmith.models.weights import locate, stored_names, stored_shapes
from bertsmith.objectives import objective_named
from bertsmith.objectives.checkpoint_head import checkpoint_objective, head_of, labels_of
from bertsmith.objectives.dataset import Schema
from bertsmith.objectives.qa import DEFAULT_QA_LENGTH
from bertsmith.recipe import Recipe
from bertsmith.recipe.schema import DEFAULT_STRIDE, Keep, Tokenize

_DEFAULT_CONVENTIONS = Conventions()


def build_inference_config(
    config: Config,
    name: str,
    tokenize: Tokenize,
    labels: Sequence[str] = (),
    pairs: bool | None = None,
    conventions: Conventions = _DEFAULT_CONVENTIONS,
) -> Settings:
    limit = sizes_of(config).length_limit
    if tokenize.max_length and tokenize.max_length > limit:
        raise InputError(
            f"tokenize.max_length: the model reads at most {limit} tokens, not "
            f"{tokenize.max_length}. Lower it, or leave it out."
        )
    objective = objective_named(name)
    if tokenize.keep and objective.head != "sequence" and tokenize.keep != "windows":
        raise InputError(f"tokenize.keep: {name} always reads windows. Leave it out.")
    length, stride = objective.resolve_lengths(tokenize, limit)
    if tokenize.stride != DEFAULT_STRIDE and tokenize.stride >= length:
        raise InputError(
            f"tokenize.stride: windows of {length} tokens cannot overlap by {tokenize.stride}. "
            "Lower it, or leave it out."
        )
    if objective.head == "masked" and config.get("tie_word_embeddings") is False:
        raise InputError(f"{name} needs a model whose output shares its word embeddings.")
    default_keep: Keep = "tail" if conventions.truncates_left else "head"
    two_texts = objective.head == "span" or (objective.head == "sequence" and pairs is not False)
    return Settings(
        objective=name,
        max_length=length,
        stride=stride,
        labels=tuple(labels),
        pairs=pairs,
        keep=(tokenize.keep or default_keep) if objective.head == "sequence" else "head",
        token_type_ids=conventions.token_type_ids or not two_texts,
    )


def settings_for_training(
    recipe: Recipe, config: Config, schema: Schema, conventions: Conventions = _DEFAULT_CONVENTIONS
) -> Settings:
    objective = objective_named(schema.objective)
    labels = objective.output_labels(schema.classes)
    inference = build_inference_config(
        config, schema.objective, recipe.tokenize, labels, schema.pairs, conventions
    )
    weights = recipe.train.class_weights
    if weights and not objective.classifies_texts:
        raise InputError(f"train.class_weights: {schema.objective} has none. Leave it out.")
    for name in weights if isinstance(weights, dict) and labels else ():
        if name not in labels:
            advice = did_you_mean(name, labels) or f" There are {listed(labels)}."
            raise InputError(f"train.class_weights: there is no class {name!r}.{advice}")
    untuned = 0.0 if schema.unanswerable else None
    return inference.model_copy(update={"null_threshold": untuned, "scale": schema.scale})


def checkpoint_settings(
    folder: Path, model: str, tokenize: Tokenize | None = None, objective: str | None = None
) -> Settings:
    """A fine-tuned checkpoint's stored config, with the lengths that `tokenize` overrides."""
    config, stored, tokenize = read_config(folder), read_settings(folder), tokenize or Tokenize()
    if stored:
        inference = _with_lengths(stored, config, tokenize)
        _check_labels(stored, config, model)
    else:
        inference = foreign_settings(config, model, tokenize, objective, read_conventions(folder))
    if not why_not_built_in(config):  # transformers checks the others' weights as it loads them
        _check_head(folder, config, inference, model)
    return inference


def foreign_settings(
    config: Config,
    model: str,
    tokenize: Tokenize,
    requested: str | None,
    conventions: Conventions = _DEFAULT_CONVENTIONS,
) -> Settings:
    """For a model from another tool, which must predict as it does in transformers."""
    # Every base model could fill in masks, but someone who names one has seldom meant that.
    masked = requested and objective_named(requested).head == "masked"
    masked = masked and head_of(config) in ("masked", None)
    objective = objective_named(str(requested) if masked else checkpoint_objective(config, model))
    head = objective.head
    labels = labels_of(config) if head in ("sequence", "token") else ()
    pairs = False if head in ("token", "masked") else None
    if conventions.max_length and not tokenize.max_length and not masked:
        length = min(conventions.max_length, sizes_of(config).length_limit)
        changes = {"max_length": min(length, DEFAULT_QA_LENGTH) if head == "span" else length}
        if head == "span" and tokenize._chosen_stride is None:  # as in its pipeline for questions
            changes["stride"] = min(DEFAULT_STRIDE, changes["max_length"] // 2)
        tokenize = tokenize.model_copy(update=changes)
    inference = build_inference_config(config, objective.name, tokenize, labels, pairs, conventions)
    return objective.adapt_to_checkpoint(inference, config)


def _with_lengths(stored: Settings, config: Config, tokenize: Tokenize) -> Settings:
    length = tokenize.max_length or stored.max_length
    requested = Tokenize(max_length=length, keep=tokenize.keep)
    if not tokenize.keep and stored.keep != "head":
        requested.keep = stored.keep
    if tokenize._chosen_stride is not None:
        requested.stride = tokenize.stride
    elif stored.stride is not None and (
        length == stored.max_length or stored.stride != DEFAULT_STRIDE
    ):
        requested.stride = stored.stride
    conventions = Conventions(token_type_ids=stored.token_type_ids)
    inference = build_inference_config(
        config, stored.objective, requested, stored.labels, stored.pairs, conventions
    )
    return inference.with_tuned_fields(stored).model_copy(update={"sigmoid": stored.sigmoid})


def _check_labels(stored: Settings, config: Config, model: str) -> None:
    head = objective_named(stored.objective).head
    has_labels = head in ("sequence", "token")
    if head_of(config) != head or (has_labels and labels_of(config) != stored.labels):
        raise InputError(
            f"config.json and {SETTINGS_FILE} in {model} name different tasks or labels. If the "
            f"model there has been replaced, delete {SETTINGS_FILE}. Otherwise make them agree."
        )


def _check_head(folder: Path, config: Config, inference: Settings, model: str) -> None:
    objective, architecture = objective_named(inference.objective), architecture_of(config)
    names = locate(folder, architecture, objective.head)
    if names.keys() != stored_names(architecture, objective.head).keys():
        raise InputError(
            f"{model} lacks the weights of its task head. Save it again from the fine-tuned model."
        )
    if "head.weight" in names:
        outputs = stored_shapes(folder)[names["head.weight"]][0]
        if outputs != (needed := objective.outputs(inference)):
            raise InputError(
                f"The head of {model} has {outputs} outputs, but its config.json calls for "
                f"{needed}. Correct id2label there, or save the model again."
            )
