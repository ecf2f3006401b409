"""Read questions from a flat table, where SQuAD's nested layout also ends up."""

import re
from collections.abc import Sequence
from typing import Any

from bertsmith.data import column_names
from bertsmith.data.cells import nested, number, truth
from bertsmith.data.columns import Columns, named_columns
from bertsmith.data.entities import spans_of
from bertsmith.data.table import Table, UnusableError, cell_text
from bertsmith.errors import InputError, listed
from bertsmith.recipe import Data

# Each answer's text, and where it is said to start.
Answers = list[tuple[str, int | None]]

_SQUAD = {"question", "context", "answers"}
_SAMPLE_ROWS = 200


def question_columns(table: Table, data: Data, stated: bool) -> Columns | None:
    """The passage as `text`, the question as `text_pair`, the answer as `label`."""
    if not stated and data.label is not None:
        return None
    passage, question = asking_columns(table, data)
    answer = next(iter(named_columns(table, data, "label")), None) or _named(
        table, column_names.ANSWER_NAMES
    )
    found = passage, question, answer
    if not (passage and question and answer):
        passage, question, answer = _by_content(table)
    if passage and question and answer:
        columns = Columns(text=[passage], text_pair=question, label=answer)
        if stated or set(found) == _SQUAD or _extracted(table, passage, answer):
            return columns
    if stated:
        raise InputError(
            f"Question answering needs the columns 'context', 'question' and 'answer', but "
            f"{table.title} has {listed(table.columns)}. Name them with --text, "
            "--set data.text_pair=NAME and --label."
        )
    return None


def asking_columns(table: Table, data: Data) -> tuple[str | None, str | None]:
    """Those of the passage and the question, by their names."""
    passage, question = (named_columns(table, data, key)[:1] for key in ("text", "text_pair"))
    return (
        next(iter(passage), None) or _named(table, column_names.PASSAGE_NAMES),
        next(iter(question), None) or _named(table, column_names.QUESTION_NAMES),
    )


def question_examples(table: Table, columns: Columns, data: Data, for_training: bool) -> list[Any]:
    """For each row an example, or an UnusableError."""

    def column(name: str | None) -> list[Any]:
        return table.columns[name] if name else [None] * len(table.numbers)

    contexts = list(map(cell_text, column(columns.text[0])))
    impossible = column(_named(table, ("is_impossible", "impossible", "unanswerable")))
    starts = column(_named(table, column_names.START_NAMES))
    answers = [
        [] if truth(none) else _answers(cell, start, context, f"{table.title}, row {row}")
        for row, context, cell, start, none in zip(
            table.numbers, contexts, column(str(columns.label)), starts, impossible, strict=True
        )
    ]
    blank = answers.count(None)
    if data.unanswerable is None and blank > max(5, len(answers) / 20):
        raise InputError(
            f"{blank:,} questions in {table.title} have an empty answer, so they could be "
            "unanswerable or not yet labelled. Say which with "
            "--set data.unanswerable=true or false."
        )
    rows: list[Any] = []
    asked = zip(column(_named(table, ("id",))), column(columns.text_pair), strict=True)
    for (name, question), context, own in zip(asked, contexts, answers, strict=True):
        try:
            own = [] if own is None and data.unanswerable else own
            example = _example(cell_text(question), context, own, for_training)
            rows.append({"id": cell_text(name), **example})
        except UnusableError as reason:
            rows.append(reason.with_traceback(None))
    return rows


def _named(table: Table, usual: Sequence[str]) -> str | None:
    present = {column_names.plain(name).replace(" ", "_"): name for name in table.columns}
    return next((present[name] for name in usual if name in present), None)


def _by_content(table: Table) -> tuple[str | None, str | None, str | None]:
    """In any language: the longest texts, those that ask, and those that are cut from the first."""
    cells = {name: list(map(cell_text, x[:_SAMPLE_ROWS])) for name, x in table.columns.items()}
    asking = [
        n
        for n, x in cells.items()
        if 2 * sum(c.strip().endswith(("?", "\uff1f", "؟")) for c in x) > len(x)
    ]
    passage = max(cells, key=lambda name: sum(map(len, cells[name])), default="")
    others = (name for name in cells if name not in (passage, *asking))
    if len(asking) != 1 or passage in asking:
        return None, None, None
    return passage, asking[0], next((x for x in others if _extracted(table, passage, x)), None)


def _extracted(table: Table, passage: str, answer: str) -> bool:
    """Whether the answers are mostly pieces of their passages, and not classes such as `yes`."""
    step = max(1, len(table.numbers) // _SAMPLE_ROWS)
    rows = zip(table.columns[passage][::step], table.columns[answer][::step], strict=True)
    try:
        read = [(cell_text(x), _answers(cell, None, cell_text(x), "")) for x, cell in rows]
    except InputError:
        return False
    pairs = [(context, own[0][0]) for context, own in read if own]
    inside = sum(text.strip().casefold() in context.casefold() for context, text in pairs)
    return inside > 0.7 * len(pairs) and len({text for _, text in pairs}) > min(3, len(pairs) - 1)


def _example(
    question: str, context: str, answers: Answers | None, for_training: bool
) -> dict[str, Any]:
    if not question.strip() or not context.strip():
        raise UnusableError("an empty question or passage")
    asked = {"question": question, "context": context}
    if answers == []:
        return {**asked, "answers": [], "answer_start": -1, "moved": False}
    answers = [(text, start) for text, start in answers or () if text.strip()]
    if not answers:
        raise UnusableError("an empty answer")

    # Training learns from the first answer's place. Scoring needs only the texts.
    text, claimed = answers[0]
    start = -1 if claimed is None else claimed
    if start < 0 or not context.startswith(text, start):
        text = text.strip()
        start = _find(text, context, claimed)
    if start < 0 and for_training:
        raise UnusableError("an answer that is not in its passage")
    return {
        **asked,
        "answers": [text, *(text for text, _ in answers[1:])],
        "answer_start": start,
        "moved": for_training and claimed not in (None, start),
    }


def _find(text: str, context: str, near: int | None) -> int:
    exact = re.escape(text)
    # With no offset to go by, `art` should not be found in `party`.
    for pattern in [rf"(?<!\w){exact}(?!\w)"] * (near is None) + [exact, f"(?i){exact}"]:
        if found := [match.start() for match in re.finditer(pattern, context)]:
            return min(found, key=lambda at: abs(at - (near or 0)))
    return -1


def _answers(cell: Any, start: Any, context: str, place: str) -> Answers | None:
    """None for an empty cell, and an empty list for a question that has no answer."""
    value = cell if isinstance(cell, str) and cell.strip() in context else nested(cell)
    value = [] if cell == "[]" else value
    if spans := spans_of(context, value):  # from an annotation tool
        return [(context[x["start"] : x["end"]], x["start"]) for x in spans]
    try:
        if isinstance(value, dict):
            value, start = value["text"], value.get("answer_start")
        if not isinstance(value, list):
            if not cell_text(value).strip():
                return [] if number(start) == -1 else None
            value = [value]
        starts = nested(start) if isinstance(nested(start), list) else [start]
        pairs = [
            (x["text"], x.get("answer_start")) if isinstance(x, dict) else (x, at)
            for x, at in zip(value, starts + [None] * len(value), strict=False)
        ]
    except KeyError:
        raise InputError(
            f'{place}: an answer should be a text, or {{"text": [...], "answer_start": [...]}}.'
        ) from None
    return [(cell_text(x), None if (n := number(at)) is None else int(n)) for x, at in pairs]
