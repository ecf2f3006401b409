"""Read questions from a flat table, where SQuAD's nested layout also ends up."""

import re
from typing import Any

from bertsmith.data import column_names
from bertsmith.data.cells import parse_bool, parse_literal, parse_number
from bertsmith.data.columns import Columns
from bertsmith.data.questions import find_question_columns, first_named, named_column
from bertsmith.data.table import Table, UnusableRowError, cell_text
from bertsmith.errors import InputError, format_list
from bertsmith.objectives.dataset import Parsed
from bertsmith.objectives.examples import Example
from bertsmith.objectives.ner.reading import parse_spans
from bertsmith.recipe import Data

# Each answer's text, and where it is said to start.
Answers = list[tuple[str, int | None]]

_SQUAD = {"question", "context", "answers"}
_QUESTION_MARKS = ("?", "\uff1f", "؟")
_IMPOSSIBLE_NAMES = ("is_impossible", "impossible", "unanswerable")
_SAMPLE_ROWS = 200


def annotation_columns(table: Table) -> list[str]:
    """The other columns that `parse_questions` reads."""
    groups = ("id",), _IMPOSSIBLE_NAMES, column_names.START_NAMES
    return [name for names in groups if (name := first_named(table, names))]


def find_qa_columns(table: Table, data: Data, stated: bool) -> Columns | None:
    """The passage as `text`, the question as `text_pair`, the answer as `label`."""
    if table.is_token_tagged or (not stated and data.label is not None):
        return None
    passage, question = find_question_columns(table, data)
    answer = named_column(table, data, "label", column_names.ANSWER_NAMES)
    by_name = passage, question, answer
    if not (passage and question and answer):
        passage, question, answer = _columns_by_content(table)
    if passage and question and answer:
        columns = Columns(text=[passage], text_pair=question, label=answer)
        if stated or set(by_name) == _SQUAD or _is_extractive(table, passage, answer):
            return columns
    if stated:
        raise InputError(
            f"Question answering needs the columns 'context', 'question' and 'answer', but "
            f"{table.title} has {format_list(table.columns)}. Name them with --text, "
            "--text-pair and --label."
        )
    return None


def parse_questions(table: Table, columns: Columns, data: Data, for_training: bool) -> list[Parsed]:
    def column(name: str | None) -> list[Any]:
        return table.columns[name] if name else [None] * len(table.row_numbers)

    contexts = list(map(cell_text, column(columns.text[0])))
    impossible = column(first_named(table, _IMPOSSIBLE_NAMES))
    starts = column(first_named(table, column_names.START_NAMES))
    cells = zip(table.row_numbers, contexts, column(str(columns.label)), starts, strict=True)
    answers = [
        [] if parse_bool(flag) else _parse_answers(cell, start, text, f"{table.title}, row {row}")
        for flag, (row, text, cell, start) in zip(impossible, cells, strict=True)
    ]
    blank = answers.count(None)
    if data.unanswerable is None and blank > max(5, len(answers) / 20):
        raise InputError(
            f"{blank:,} questions in {table.title} have an empty answer, so they could be "
            "unanswerable or not yet labelled. Say which with "
            "--set data.unanswerable=true or false."
        )
    rows: list[Parsed] = []
    questions = zip(column(first_named(table, ("id",))), column(columns.text_pair), strict=True)
    for (name, question), context, accepted in zip(questions, contexts, answers, strict=True):
        try:
            accepted = [] if accepted is None and data.unanswerable else accepted
            example = _build_example(cell_text(question), context, accepted, for_training)
            rows.append({"id": cell_text(name), **example})
        except UnusableRowError as reason:
            rows.append(reason.with_traceback(None))
    return rows


def _columns_by_content(table: Table) -> tuple[str | None, str | None, str | None]:
    """In any language: the longest texts, those that end in "?", and excerpts of the first."""
    cells = {name: list(map(cell_text, x[:_SAMPLE_ROWS])) for name, x in table.columns.items()}
    asking = {name: sum(x.strip().endswith(_QUESTION_MARKS) for x in cells[name]) for name in cells}
    questions = [name for name in cells if 2 * asking[name] > len(cells[name])]
    # The `top` of a predictions file has the label in it, but is no passage.
    plain = [name for name, x in cells.items() if not any(y.startswith(("[{", "{")) for y in x)]
    passage = max(plain, key=lambda name: sum(map(len, cells[name])), default="")
    others = (name for name in cells if name not in (passage, *questions))
    if len(questions) != 1 or passage in questions:
        return None, None, None
    answer = next((name for name in others if _is_extractive(table, passage, name)), None)
    return passage, questions[0], answer


def _is_extractive(table: Table, passage: str, answer: str) -> bool:
    """Whether the answers are mostly excerpts of their passages, and not classes such as `yes`."""
    step = max(1, len(table.row_numbers) // _SAMPLE_ROWS)
    rows = zip(table.columns[passage][::step], table.columns[answer][::step], strict=True)
    try:
        parsed = [(cell_text(x), _parse_answers(cell, None, cell_text(x), "")) for x, cell in rows]
    except InputError:
        return False
    pairs = [(context, accepted[0][0]) for context, accepted in parsed if accepted]
    inside = sum(text.strip().casefold() in context.casefold() for context, text in pairs)
    return inside > 0.7 * len(pairs) and len({text for _, text in pairs}) > min(3, len(pairs) - 1)


def _build_example(
    question: str, context: str, answers: Answers | None, for_training: bool
) -> Example:
    if not question.strip() or not context.strip():
        raise UnusableRowError("an empty question or passage")
    inputs: Example = {"question": question, "context": context}
    if answers == []:
        return {**inputs, "answers": [], "answer_start": -1, "moved": False}
    answers = [(text, start) for text, start in answers or () if text.strip()]
    if not answers:
        raise UnusableRowError("an empty answer")

    # Training learns from the first answer's position. Scoring needs only the texts.
    text, stated_start = answers[0]
    start = -1 if stated_start is None else stated_start
    if start < 0 or not context.startswith(text, start):
        text = text.strip()
        start = _find_answer(text, context, stated_start)
    if start < 0 and for_training:
        raise UnusableRowError("an answer that is not in its passage")
    texts = [text, *(other for other, _ in answers[1:])]
    moved = for_training and stated_start not in (None, start)
    return {**inputs, "answers": texts, "answer_start": start, "moved": moved}


def _find_answer(text: str, context: str, near: int | None) -> int:
    exact = re.escape(text)
    # With no offset to go by, `art` should not be found in `party`.
    for pattern in [rf"(?<!\w){exact}(?!\w)"] * (near is None) + [exact, f"(?i){exact}"]:
        if found := [match.start() for match in re.finditer(pattern, context)]:
            return min(found, key=lambda at: abs(at - (near or 0)))
    return -1


def _parse_answers(cell: Any, start: Any, context: str, where: str) -> Answers | None:
    """None for an empty cell, and an empty list for a question that has no answer."""
    value = cell if isinstance(cell, str) and cell.strip() in context else parse_literal(cell)
    value = [] if cell == "[]" else value
    if spans := parse_spans(context, value):  # from an annotation tool
        return [(context[x["start"] : x["end"]], x["start"]) for x in spans]
    try:
        if isinstance(value, dict):
            value, start = value["text"], value.get("answer_start")
        if not isinstance(value, list):
            if not cell_text(value).strip():
                return [] if parse_number(start) == -1 else None
            value = [value]
        starts = parse_literal(start) if isinstance(parse_literal(start), list) else [start]
        pairs = [
            (x["text"], x.get("answer_start")) if isinstance(x, dict) else (x, at)
            for x, at in zip(value, starts + [None] * len(value), strict=False)
        ]
    except KeyError:
        raise InputError(
            f'{where}: an answer should be a text, or {{"text": [...], "answer_start": [...]}}.'
        ) from None
    return [(cell_text(x), None if (n := parse_number(at)) is None else int(n)) for x, at in pairs]
