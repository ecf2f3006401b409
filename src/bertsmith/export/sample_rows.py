"""Rows to compare an export on, when the user gives none."""

import csv

from bertsmith.data.examples import Example
from bertsmith.examples import TICKETS
from bertsmith.inference.model import takes_questions
from bertsmith.models.inference_config import Settings


def probe_examples(settings: Settings) -> list[Example]:
    with TICKETS.open(encoding="utf-8", newline="") as file:
        tickets = [row["text"] for row in csv.DictReader(file)]
    texts = [*tickets[::7], " ".join(tickets[:10]), " ".join(tickets[:60])]
    if takes_questions(settings):
        return [{"context": text, "question": "What went wrong?"} for text in texts]
    # A model from elsewhere may or may not read pairs, so it gets both.
    every = {True: 1, None: 2, False: 0}[settings.pairs]
    return [
        {"text": text, "text_pair": tickets[index] if every and index % every == 0 else None}
        for index, text in enumerate(texts)
    ]
