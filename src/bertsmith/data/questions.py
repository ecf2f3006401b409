"""Read questions in SQuAD's flat layout, where the nested one also ends up."""

import re
from typing import Any

from bertsmith.data.table import Table, cell_text
from bertsmith.errors import InputError, listed

_COLUMNS = ("question", "context", "answers")


class UnusableError(Exception):
    """Why a row is dropped."""


def has_questions(table: Table) -> bool:
    return all(name in table.columns for name in _COLUMNS)


def question_examples(table: Table, for_training: bool) -> list[dict[str, Any] | UnusableError]:
    if not has_questions(table):
        raise InputError(
            f"Question answering needs the columns {listed(_COLUMNS)}, as in SQuAD, but "
            f"{table.title} has {listed(table.columns)}."
        )
    ids = table.columns.get("id", [None] * len(table.numbers))
    rows: list[dict[str, Any] | UnusableError] = []
    cells = zip(table.numbers, ids, *(table.columns[name] for name in _COLUMNS), strict=True)
    for number, name, question, context, answers in cells:
        place = f"{table.title}, row {number}"
        try:
            example = _example(
                cell_text(question), cell_text(context), answers, place, for_training
            )
            rows.append({"id": cell_text(name), **example})
        except UnusableError as reason:
            rows.append(reason)
    return rows


def _example(
    question: str, context: str, cell: Any, place: str, for_training: bool
) -> dict[str, Any]:
    if not question.strip() or not context.strip():
        raise UnusableError("an empty question or passage")
    if cell is None:
        raise UnusableError("no answers field")
    answers = _answers(cell, place)
    if not answers:
        asked = {"question": question, "context": context}
        return {**asked, "answers": [], "answer_start": -1, "moved": False}
    answers = [(text, start) for text, start in answers if text.strip()]
    if not answers:
        raise UnusableError("an empty answer")

    # Training learns from the first answer's place. Scoring needs only the texts.
    text, claimed = answers[0]
    start = claimed
    if claimed < 0 or not context.startswith(text, claimed):
        found = [match.start() for match in re.finditer(re.escape(text), context)]
        start = min(found, key=lambda at: abs(at - claimed), default=-1)
    if start < 0 and for_training:
        raise UnusableError("an answer that is not in its passage")
    return {
        "question": question,
        "context": context,
        "answers": [text for text, _ in answers],
        "answer_start": start,
        "moved": for_training and start != claimed,
    }


def _answers(cell: Any, place: str) -> list[tuple[str, int]]:
    try:
        if isinstance(cell, dict):
            pairs = list(zip(cell["text"], cell["answer_start"], strict=True))
        else:
            pairs = [(answer["text"], answer["answer_start"]) for answer in cell]
        return [(cell_text(text), int(start)) for text, start in pairs]
    except (KeyError, TypeError, ValueError):
        raise InputError(
            f'{place}: `answers` should be {{"text": [...], "answer_start": [...]}}. '
            "Save the questions as JSON Lines or Parquet in that layout."
        ) from None
