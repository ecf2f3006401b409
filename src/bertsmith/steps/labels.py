"""Review labels with a head on frozen features: which are wrong, and which rows to label next."""

import logging
from dataclasses import dataclass
from typing import Any

import numpy as np

from bertsmith.data.readers.unlabelled import open_inputs, read_parts
from bertsmith.data.splits import stratified_sample
from bertsmith.errors import InputError, format_count, format_list
from bertsmith.fitting.active_learning import pick_diverse, uncertainty
from bertsmith.fitting.label_errors import MIN_CLASS_ROWS, find_label_errors
from bertsmith.inference.lookup import resolve_checkpoint
from bertsmith.models.config import read_config, why_unsupported_architecture
from bertsmith.models.download import download_model
from bertsmith.models.tokenizer import load_tokenizer
from bertsmith.objectives import get_objective
from bertsmith.objectives.base import softmax
from bertsmith.objectives.coverage import SAMPLE_ROWS, measure_tokens
from bertsmith.objectives.dataset import Schema, Split
from bertsmith.objectives.examples import Example, duplicate_key, group_keys, sample_examples
from bertsmith.objectives.fitted_head import frozen_pooling
from bertsmith.objectives.resolve_config import config_for_base
from bertsmith.recipe import Recipe
from bertsmith.recipe.schema import AUTO_MODEL, Sources
from bertsmith.results import ConfusedPair, LabelCheck, NextLabels, NextRow, SuspectRow
from bertsmith.sources.download import resolve_data_files
from bertsmith.steps.choose_model import Chooser
from bertsmith.steps.dataset import read_training_file, single_row_warnings
from bertsmith.steps.embed import embed
from bertsmith.steps.frozen import FrozenRows, freeze
from bertsmith.steps.label_sheets import Sheet
from bertsmith.store import Artifact, Store
from bertsmith.store.artifact import fetch_json_files

# Of more unlabelled texts, a sample of this many is ranked.
MAX_POOL_ROWS = 100_000
_MAX_PAIRS = 10
_ROWS_TO_CALIBRATE = 1500

log = logging.getLogger(__name__)


@dataclass
class LabelledRows:
    store: Store
    recipe: Recipe
    schema: Schema
    split: Split

    @classmethod
    def read(cls, store: Store, recipe: Recipe, command: str) -> "LabelledRows":
        files = resolve_data_files(store, recipe.data.train, "train", recipe.data, ordered=True)
        schema, split = read_training_file(files, recipe.data, recipe.objective)
        objective = get_objective(schema.objective)
        if not (objective.classifies_texts and objective.loss == "class") or schema.pairs:
            found = "pairs of texts" if schema.pairs else schema.objective
            raise InputError(
                f"`labels {command}` is for one class a text, and this data is {found}. The report "
                "of `bertsmith train` lists the worst mistakes for every objective."
            )
        if len(set(group_keys(split.examples))) < 2:
            raise InputError("All rows have one text, or one group. Add rows with other texts.")
        assert split.findings
        log.info("Read as %s.", split.findings.read_as)
        return cls(store, recipe, schema, split)

    def freeze(self) -> tuple[str, Artifact, FrozenRows]:
        name, model = self._encoder()
        folder, examples = fetch_json_files(model), self.split.examples
        if reason := why_unsupported_architecture(read_config(folder)):
            raise InputError(f"{name} cannot be used here, because {reason}. Use --model auto.")
        config = config_for_base(self.recipe, folder, self.schema)
        if config.keep == "windows":  # a row has one vector
            config = config.model_copy(update={"keep": "head_tail", "stride": None})
        pooling, warnings = frozen_pooling(folder)
        sample = sample_examples(examples, SAMPLE_ROWS)
        self.split.warnings += warnings + measure_tokens(sample, load_tokenizer(folder), config)[1]
        return name, model, freeze(self.store, self.recipe, model, pooling, config, examples)

    def _encoder(self) -> tuple[str, Artifact]:
        store, recipe = self.store, self.recipe
        if recipe._chooses_model:
            choice = Chooser(store, recipe, self.schema).choose(self.split.examples, frozen=True)
            self.split.warnings += choice.warnings
            return choice.result.id, choice.model
        location = resolve_checkpoint(store, recipe.model)
        model = download_model(store, location, pickled=recipe.allow_pickled_weights)
        self.split.warnings += model.warnings
        return recipe.model, model


def with_auto_model(recipe: Recipe) -> Recipe:
    """No program depends on the encoder that reviews labels, so none named means `auto`."""
    named = "model" in recipe.model_fields_set
    return recipe if named else recipe._with_overrides({"model": AUTO_MODEL})


def check_labels(store: Store, recipe: Recipe, count: int | None, output: str | None) -> LabelCheck:
    _check_count(count)
    sheet = Sheet(store, output) if output else None
    labelled = LabelledRows.read(store, recipe, "check")
    split, (name, _, frozen) = labelled.split, labelled.freeze()
    errors, classes = find_label_errors(frozen.validation), frozen.config.labels
    if errors.unjudged:
        split.warnings.append(
            f"the rows of {format_list([classes[n] for n in errors.unjudged], 20)} are not judged: "
            f"a class needs {MIN_CLASS_ROWS} rows, and to be predicted for some. Add rows, or "
            "merge it with another."
        )
    titles, ranked = [source.title for source in split.sources], list[SuspectRow]()
    order = np.argsort(-errors.scores, kind="stable").tolist()
    for index in order:
        example, score = split.examples[index], float(errors.scores[index])
        ranked.append(
            SuspectRow(
                **_locate(example, titles),
                label=example["label"],
                suggested=classes[errors.suggested[index]] if score > 0.5 else example["label"],
                score=score,
            )
        )
    if sheet:
        examples = (split.examples[index] for index in order)
        others = (split.sources[x["file"] - 1].other_cells(x["row"]) for x in examples)
        sheet.write(ranked, others, labelled.schema)
    return LabelCheck(
        rows=ranked[:count] if count else [row for row in ranked if row.suggested != row.label],
        estimated_errors=errors.estimate,
        checked=len(ranked),
        confused=[
            ConfusedPair(classes=(classes[first], classes[second]), rows=rows, share=share)
            for first, second, rows, share in errors.confused[:_MAX_PAIRS]
        ],
        model=name,
        output=output,
        warnings=split.warnings,
    )


def next_labels(
    store: Store, recipe: Recipe, unlabelled: Sources, count: int, output: str | None
) -> NextLabels:
    _check_count(count)
    sheet = Sheet(store, output) if output else None
    labelled = LabelledRows.read(store, recipe, "next")
    split = labelled.split
    split.warnings += single_row_warnings(split.examples, "the head hardly knows")
    pool, others, titles = _read_pool(labelled, unlabelled)
    name, model, frozen = labelled.freeze()
    config, validation, folder = frozen.config, frozen.validation, fetch_json_files(model)
    windows = get_objective(config.objective).encode(pool, load_tokenizer(folder), config)
    features = frozen.pooler.features(embed(store, recipe, model, frozen.pooler.pooling, windows))
    logits = validation.fit(np.ones(len(validation.folds), bool)).logits(features)
    folds = validation.first_folds(_ROWS_TO_CALIBRATE)
    probs = softmax(logits / validation.temperature(folds, validation.out_of_fold(folds)))
    scores = uncertainty(probs)
    picked = pick_diverse(scores, features, validation.features[: len(frozen.windows)], count)
    if len(picked) < min(count, len(pool)):
        split.warnings.append(
            f"only {len(picked):,} rows are picked: the others are nearly the same as one of "
            "those, or as a labelled row."
        )
    rows = [
        NextRow(
            **_locate(pool[n], titles), suggested=config.labels[probs[n].argmax()], score=scores[n]
        )
        for n in picked
    ]
    if sheet:
        sheet.write(
            rows, (others[pool[n]["file"], pool[n]["row"]] for n in picked), labelled.schema
        )
    return NextLabels(
        rows=rows, candidates=len(pool), model=name, output=output, warnings=split.warnings
    )


def _read_pool(
    labelled: LabelledRows, sources: Sources
) -> tuple[list[Example], dict[tuple[int, int], dict[str, Any]], list[str]]:
    """The distinct texts that have no label yet, their other cells, and the files' titles."""
    data, warnings, columns = labelled.recipe.data, labelled.split.warnings, labelled.schema.columns
    assert columns
    files = resolve_data_files(labelled.store, sources, "test", data, ordered=True)
    known = set(map(duplicate_key, labelled.split.examples))
    pool: dict[str, Example] = {}
    others, repeats, unreadable = {}, 0, []
    for file, (title, path) in enumerate(files.items(), start=1):
        # The labelled file's column names need not hold for a plain list of texts.
        own = data.model_copy(update={"text": None}) if title.lower().endswith(".txt") else data
        with open_inputs({title: path}, own) as readers:
            for table, inputs in read_parts(readers, own, {"questions": False, "pairs": False}):
                for index, (row, texts) in enumerate(zip(table.row_numbers, inputs, strict=True)):
                    if isinstance(texts, InputError) or not texts["text"].strip():
                        unreadable.append(row)
                        continue
                    example: Example = {"file": file, "row": row, "text": texts["text"]}
                    if (key := duplicate_key(example)) in known:
                        repeats += 1
                    elif pool.setdefault(key, example) is example:
                        cells = ((name, x[index]) for name, x in table.columns.items())
                        others[file, row] = {
                            name: cell
                            for name, cell in cells
                            if name not in columns.names and cell != example["text"]
                        }
    title = ", ".join(list(files)[:3]) + ", …" * (len(files) > 3)
    if not pool:
        problem = "has only texts that are labelled already" if repeats else "has no texts"
        raise InputError(f"--unlabelled: {title} {problem}. Name a file of new texts.")
    if repeats:
        warnings.append(f"{title}: left out {format_count(repeats, 'row')} with a labelled text.")
    if unreadable:
        warnings.append(
            f"{title}: left out {format_count(len(unreadable), 'row')} with no readable text "
            f"(row {format_list(unreadable, 5)})."
        )
    examples = list(pool.values())
    if len(pool) > MAX_POOL_ROWS:
        warnings.append(f"a sample of {MAX_POOL_ROWS:,} of the {len(pool):,} texts is ranked.")
        examples = stratified_sample(examples, pool, [""] * len(pool), MAX_POOL_ROWS)
    return examples, others, list(files)


def _locate(example: Example, titles: list[str]) -> dict[str, Any]:
    source = titles[example["file"] - 1] if len(titles) > 1 else None
    return {"row": example["row"], "source": source, "text": example["text"]}


def _check_count(count: int | None) -> None:
    if count is not None and count < 1:
        raise InputError(f"The count should be at least 1, not {count}.")
