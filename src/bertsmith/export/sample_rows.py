"""Rows to compare an export on, when the user gives none."""

import csv

from bertsmith.examples import TICKETS
from bertsmith.models.inference_config import InferenceConfig
from bertsmith.objectives import get_objective
from bertsmith.objectives.examples import Example


def sample_examples(settings: InferenceConfig) -> list[Example]:
    with TICKETS.open(encoding="utf-8", newline="") as file:
        tickets = [row["text"] for row in csv.DictReader(file)]
    texts = [*tickets[::7], " ".join(tickets[:10]), " ".join(tickets[:60])]
    return get_objective(settings.objective).sample_inputs(texts, tickets, settings)
