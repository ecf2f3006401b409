"""Inspect: how the recipe's data is read, and what is wrong with it. Nothing is trained."""

from pathlib import Path

from bertsmith.errors import InputError
from bertsmith.models.config import read_config
from bertsmith.models.download import download_tokenizer
from bertsmith.models.tokenizer import load_tokenizer
from bertsmith.objectives.coverage import measure_tokens, sample_indices
from bertsmith.objectives.dataset import Schema, Split
from bertsmith.objectives.resolve_config import config_for_training, with_declared_length
from bertsmith.recipe import Recipe
from bertsmith.registry import resolve_model
from bertsmith.results import Inspection, TokenLengths
from bertsmith.sources.download import resolve_data_files
from bertsmith.sources.retry import UnreachableError
from bertsmith.steps.choose_model import Chooser
from bertsmith.steps.dataset import read_training_file, scoring_split
from bertsmith.store import Store


def inspect(store: Store, recipe: Recipe) -> Inspection:
    data = recipe.data

    def files(split: str) -> dict[str, Path]:
        return resolve_data_files(store, getattr(data, split), split, data)

    schema, train = read_training_file(files("train"), data, recipe.objective)
    tokens = _token_lengths(store, recipe, schema, train)
    assert schema.columns
    assert train.findings
    columns, others, warnings = schema.columns, {}, list(train.warnings)
    split = train
    for name in (name for name in ("validation", "test") if getattr(data, name)):
        split = scoring_split(files(name), data, schema)
        split.check_leakage(train.examples)
        others[name] = split.counts
        warnings += [f"{name}: {warning}" for warning in split.warnings]
    if split.slice_error:  # the last one is scored
        raise InputError(split.slice_error)
    text = columns.text[0] if len(columns.text) == 1 else columns.text
    return Inspection(
        objective=schema.objective,
        columns={"text": text, "text_pair": columns.text_pair, "label": columns.label},
        rows=len(train.examples),
        dropped=train.dropped,
        data=others,
        warnings=warnings,
        **train.findings.model_dump() | {"tokens": tokens},
    )


def _token_lengths(
    store: Store, recipe: Recipe, schema: Schema, train: Split
) -> TokenLengths | None:
    try:
        model = resolve_model(recipe.model, store).location
        if recipe._chooses_model:
            model = Chooser(store, recipe, schema).shortlist(train.examples).candidates[0].id
        folder = download_tokenizer(store, model, recipe.allow_pickled_weights)
    except UnreachableError as error:
        train.warnings.append(f"token lengths were not measured. {error}")
        return None
    config = config_for_training(
        with_declared_length(recipe, folder, schema), read_config(folder), schema
    )
    sample = [train.examples[index] for index in sample_indices(len(train.examples))]
    tokens, warnings = measure_tokens(sample, load_tokenizer(folder), config)
    if tokens.tokens_cut and tokens.rows_over >= 0.01:
        warnings.append(
            f"about {tokens.rows_over:.0%} of the rows are truncated at a tokenize.max_length of "
            f"{tokens.max_length}, which loses {tokens.tokens_cut:.0%} of the text. "
            "See tokenize.keep."
        )
    train.warnings += warnings
    return tokens
