"""The fields of examples and predictions, and what any code may ask of an example."""

import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, TypedDict

from bertsmith.data.splits import split_by_hash, split_by_time, stratified_sample

_FEW_ROWS, _FEW_ROWS_A_CLASS = 200, 20


class Span(TypedDict, total=False):
    """An entity, an answer or one of the top k. `start` and `end` count characters."""

    text: str
    label: str
    answer: str
    score: float
    start: int
    end: int


class Example(TypedDict, total=False):
    """One row of data, with the fields of its objective. An input to predict on has no target."""

    file: int
    row: int
    group: str
    time: float
    text: str
    text_pair: str | None
    label: str
    labels: list[str]
    value: float
    entities: list[Span]
    # The characters of each token, if the file had tokens.
    words: list[list[int]]
    id: str
    question: str
    context: str
    answers: list[str]
    answer_start: int
    # While reading: the answer was not at its `answer_start`.
    moved: bool
    # The mask token to fill in.
    mask: str


class Prediction(Span, total=False):
    """What `Predictor` returns for one input, with the fields of its objective."""

    labels: list[str]
    scores: list[float]
    value: float
    entities: list[Span]
    null_margin: float
    top: list[Span]
    abstained: bool
    outlier: bool
    # The mean loss over the masked tokens, their number, and how many were predicted correctly.
    loss: float
    hidden: int
    right: int
    # Why an input has no prediction. In a scored row, a regression's residual.
    error: str | float


class ScoredRow(Prediction, total=False):
    """A line of predictions.jsonl: an example's input and target, and the prediction for it."""

    file: int
    row: int
    id: str
    question: str
    text_pair: str
    expected: Any
    correct: bool
    f1: float


Examples = Sequence[Example]
ScoredRows = Sequence[ScoredRow]


def row_name(example: Example, titles: Sequence[str]) -> str:
    """Its number, and its source if the split has several."""
    return f"{example['row']}" + (f" of {titles[example['file'] - 1]}" if len(titles) > 1 else "")


def duplicate_key(example: Example) -> str:
    """What makes two rows duplicates: their texts, or passage, ignoring case and whitespace."""
    parts = [example.get("context") or example["text"], example.get("text_pair") or ""]
    return "\0".join(" ".join(unicodedata.normalize("NFC", p).casefold().split()) for p in parts)


def input_key(example: Example) -> str:
    """The same, but two questions about one passage differ."""
    return duplicate_key(example) + example.get("question", "")


def group_keys(examples: Examples) -> list[str]:
    """For each row, a name shared by all rows that must stay with it: duplicates, and its group."""
    contents = [duplicate_key(example) for example in examples]
    if not any(example.get("group") for example in examples):
        return contents
    parent: dict[str, str] = {}  # union-find

    def root(name: str) -> str:
        while parent.setdefault(name, name) != name:
            parent[name] = name = parent[parent[name]]
        return name

    for example, content in zip(examples, contents, strict=True):
        if example["group"]:
            # The NUL sorts first, so a unit is named after a group and keeps that as it grows.
            first, second = sorted([root(f"\0{example['group']}"), root(content)])
            parent[second] = first
    return [root(content) for content in contents]


def example_classes(example: Example | Prediction) -> list[str]:
    """Its class, its labels, or the types of its entities."""
    if "label" in example:
        return [example["label"]]
    return example.get("labels") or [entity["label"] for entity in example.get("entities", ())]


def prediction_scores(prediction: Prediction) -> list[float]:
    """Its score, or that of each of its labels or entities."""
    if "score" in prediction:
        return [prediction["score"]]
    return prediction.get("scores") or [x["score"] for x in prediction.get("entities", ())]


def count_classes(examples: Iterable[Example]) -> Counter[str]:
    return Counter(name for example in examples for name in example_classes(example))


def strata(examples: Examples) -> Iterator[str]:
    """Each row's class. Of several, the rarest."""
    counts = count_classes(examples)
    return (min(sorted(example_classes(x)), key=counts.__getitem__, default="") for x in examples)


def rename_classes(row: Example | Prediction, names: Mapping[str, str]) -> None:
    if "labels" in row:
        row["labels"] = list(dict.fromkeys(names[name] for name in row["labels"]))
    if "label" in row:
        row["label"] = names[row["label"]]
    for entity in row.get("entities", ()):
        entity["label"] = names[entity["label"]]


def hold_out_validation(examples: Examples) -> tuple[list[Example], list[Example]]:
    """(train, validation): by date if the examples have one, else stratified by class."""
    if "time" in examples[0]:
        return split_by_time(examples, group_keys(examples), (x["time"] for x in examples))
    return split_by_hash(examples, group_keys(examples), strata(examples))


def has_few_labels(examples: Examples) -> bool:
    """Whether a validation split would be too small to tell much, and missed in training."""
    return len(examples) <= max(_FEW_ROWS, _FEW_ROWS_A_CLASS * len(count_classes(examples)))


def sample_examples(examples: list[Example], max_rows: int | None) -> list[Example]:
    if max_rows is None or len(examples) <= max_rows:
        return examples
    return stratified_sample(examples, map(input_key, examples), strata(examples), max_rows)
