"""Example data: support tickets for an imaginary web shop, model-written and model-labelled."""

from pathlib import Path

TICKETS = Path(__file__).with_name("tickets.csv")
