"""Resolve the inference config of a model that is to be trained, or of a finished checkpoint."""

from collections.abc import Sequence
from pathlib import Path

from bertsmith.components import OBJECTIVES
from bertsmith.errors import InputError, did_you_mean, format_list
from bertsmith.models.config import (
    ModelConfig,
    parse_architecture,
    parse_sizes,
    read_config,
    why_unsupported_architecture,
)
from bertsmith.models.inference_config import (
    INFERENCE_CONFIG_FILE,
    InferenceConfig,
    read_inference_config,
)
from bertsmith.models.pooling import read_sentence_encoder
from bertsmith.models.tokenizer import TokenizerDefaults, read_tokenizer_defaults
from bertsmith.models.weights import find_stored_names, stored_names, stored_shapes
from bertsmith.objectives import get_objective
from bertsmith.objectives.base import DEFAULT_MAX_LENGTH
from bertsmith.objectives.checkpoint_head import checkpoint_head_name, checkpoint_labels
from bertsmith.objectives.dataset import Schema
from bertsmith.objectives.fitted_head import check_head_can_be_fitted
from bertsmith.objectives.qa import DEFAULT_QA_LENGTH
from bertsmith.recipe import Recipe
from bertsmith.recipe.schema import DEFAULT_STRIDE, KeepStrategy, Tokenize

_BERT_DEFAULTS = TokenizerDefaults()


def build_inference_config(
    config: ModelConfig,
    name: str,
    tokenize: Tokenize,
    labels: Sequence[str] = (),
    pairs: bool | None = None,
    defaults: TokenizerDefaults = _BERT_DEFAULTS,
) -> InferenceConfig:
    limit = parse_sizes(config).length_limit
    if tokenize.max_length and tokenize.max_length > limit:
        raise InputError(
            f"tokenize.max_length: the model reads at most {limit} tokens, not "
            f"{tokenize.max_length}. Lower it, or leave it out."
        )
    objective = get_objective(name)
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
    default_keep: KeepStrategy = "tail" if defaults.truncates_left else "head"
    two_texts = objective.head == "span" or (objective.head == "sequence" and pairs is not False)
    return InferenceConfig(
        objective=name,
        max_length=length,
        stride=stride,
        labels=tuple(labels),
        pairs=pairs,
        keep=(tokenize.keep or default_keep) if objective.head == "sequence" else "head",
        token_type_ids=defaults.token_type_ids or not two_texts,
    )


def config_for_training(
    recipe: Recipe,
    config: ModelConfig,
    schema: Schema,
    defaults: TokenizerDefaults = _BERT_DEFAULTS,
) -> InferenceConfig:
    objective = get_objective(schema.objective)
    labels = objective.output_labels(schema.classes)
    inference = build_inference_config(
        config, schema.objective, recipe.tokenize, labels, schema.pairs, defaults
    )
    if recipe.train.epochs == 0:
        check_head_can_be_fitted(config, schema.objective)
    weights = recipe.train.class_weights
    if weights and not objective.classifies_texts:
        raise InputError(f"train.class_weights: {schema.objective} has none. Leave it out.")
    for name in weights if isinstance(weights, dict) and labels else ():
        if name not in labels:
            advice = did_you_mean(name, labels) or f" There are {format_list(labels)}."
            raise InputError(f"train.class_weights: there is no class {name!r}.{advice}")
    untuned = 0.0 if schema.unanswerable else None
    return inference.model_copy(update={"null_threshold": untuned, "scale": schema.scale})


def config_for_base(recipe: Recipe, base: Path, schema: Schema) -> InferenceConfig:
    """For training the model in this folder."""
    recipe = with_declared_length(recipe, base, schema)
    return config_for_training(recipe, read_config(base), schema, read_tokenizer_defaults(base))


def with_declared_length(recipe: Recipe, base: Path, schema: Schema) -> Recipe:
    """A sentence encoder has a limit of its own, beyond which it was not trained."""
    declared = read_sentence_encoder(base)
    is_sequence = get_objective(schema.objective).head == "sequence"
    if not (declared and declared.max_length and is_sequence) or recipe.tokenize.max_length:
        return recipe
    limit = min(parse_sizes(read_config(base)).length_limit, DEFAULT_MAX_LENGTH)
    return recipe._with_overrides({"tokenize.max_length": min(declared.max_length, limit)})


def config_for_checkpoint(
    folder: Path, model: str, tokenize: Tokenize | None = None, objective: str | None = None
) -> InferenceConfig:
    """A fine-tuned checkpoint's stored config, with the lengths that `tokenize` overrides."""
    config, tokenize = read_config(folder), tokenize or Tokenize()
    if stored := read_inference_config(folder):
        inference = _with_lengths(stored, config, tokenize)
        _check_labels(stored, config, model)
    else:
        defaults = read_tokenizer_defaults(folder)
        inference = config_for_external_model(config, model, tokenize, objective, defaults)
    if not why_unsupported_architecture(
        config
    ):  # transformers checks the others' weights as it loads them
        _check_head(folder, config, inference, model)
    return inference


def config_for_external_model(
    config: ModelConfig,
    model: str,
    tokenize: Tokenize,
    requested: str | None,
    defaults: TokenizerDefaults = _BERT_DEFAULTS,
) -> InferenceConfig:
    """For a model from another tool, which must predict as it does in transformers."""
    # Every base model could fill in masks, but someone who names one has seldom meant that.
    masked = requested and get_objective(requested).head == "masked"
    masked = masked and checkpoint_head_name(config) in ("masked", None)
    objective = get_objective(str(requested) if masked else _checkpoint_objective(config, model))
    head = objective.head
    labels = checkpoint_labels(config) if head in ("sequence", "token") else ()
    pairs = False if head in ("token", "masked") else None
    if defaults.max_length and not tokenize.max_length and not masked:
        length = min(defaults.max_length, parse_sizes(config).length_limit)
        changes = {"max_length": min(length, DEFAULT_QA_LENGTH) if head == "span" else length}
        if head == "span" and tokenize._explicit_stride is None:  # as in its pipeline for questions
            changes["stride"] = min(DEFAULT_STRIDE, changes["max_length"] // 2)
        tokenize = tokenize.model_copy(update=changes)
    inference = build_inference_config(config, objective.name, tokenize, labels, pairs, defaults)
    return objective.adapt_to_checkpoint(inference, config)


def _checkpoint_objective(config: ModelConfig, model: str) -> str:
    """For a checkpoint that was fine-tuned elsewhere."""
    head = checkpoint_head_name(config)
    for name, objective in OBJECTIVES.items():
        if objective.head == head and objective.matches_checkpoint(config, model):
            return name
    architecture = (config.get("architectures") or ["bare encoder"])[0]
    raise InputError(
        f"{model} is a {architecture}, with no head for a task. "
        "Name a fine-tuned model, or fine-tune this one with `bertsmith train DATA --model`."
    )


def _with_lengths(
    stored: InferenceConfig, config: ModelConfig, tokenize: Tokenize
) -> InferenceConfig:
    length = tokenize.max_length or stored.max_length
    requested = Tokenize(max_length=length, keep=tokenize.keep)
    if not tokenize.keep and stored.keep != "head":
        requested.keep = stored.keep
    # The default stride follows the length. One that was chosen stays.
    stride_holds = length == stored.max_length or stored.stride != DEFAULT_STRIDE
    if tokenize._explicit_stride is not None:
        requested.stride = tokenize.stride
    elif stored.stride is not None and stride_holds:
        requested.stride = stored.stride
    defaults = TokenizerDefaults(token_type_ids=stored.token_type_ids)
    inference = build_inference_config(
        config, stored.objective, requested, stored.labels, stored.pairs, defaults
    )
    return inference.with_tuned_fields(stored).model_copy(update={"sigmoid": stored.sigmoid})


def _check_labels(stored: InferenceConfig, config: ModelConfig, model: str) -> None:
    head = get_objective(stored.objective).head
    other_head, has_labels = checkpoint_head_name(config) != head, head in ("sequence", "token")
    if other_head or (has_labels and checkpoint_labels(config) != stored.labels):
        raise InputError(
            f"config.json and {INFERENCE_CONFIG_FILE} in {model} name different tasks or labels. "
            f"If the model there has been replaced, delete {INFERENCE_CONFIG_FILE}. Otherwise make "
            "them agree."
        )


def _check_head(folder: Path, config: ModelConfig, inference: InferenceConfig, model: str) -> None:
    objective, architecture = get_objective(inference.objective), parse_architecture(config)
    names = find_stored_names(folder, architecture, objective.head)
    if names.keys() != stored_names(architecture, objective.head).keys():
        raise InputError(
            f"{model} lacks the weights of its task head. Save it again from the fine-tuned model."
        )
    if "head.weight" in names:
        outputs = stored_shapes(folder)[names["head.weight"]][0]
        if outputs != (needed := objective.num_outputs(inference)):
            raise InputError(
                f"The head of {model} has {outputs} outputs, but its config.json calls for "
                f"{needed}. Correct id2label there, or save the model again."
            )
