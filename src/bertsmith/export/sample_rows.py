"""Rows to compare an export on, when the user gives none."""

import csv

from bertsmith.data.examples import Example
from bertsmith.examples import TICKETS
from bertsmith.models.inference_config import Settings
from bertsmith.objectives import objective_named


def probe_examples(settings: Settings) -> list[Example]:
    with TICKETS.open(encoding="utf-8", newline="") as file:
        tickets = [row["text"] for row in csv.DictReader(file)]
    texts = [*tickets[::7], " ".join(tickets[:10]), " ".join(tickets[:60])]
    return objective_named(settings.objective).sample_inputs(texts, tickets, settings)
