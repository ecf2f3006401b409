"""The registry: numbered versions of each model, its champion, and how that came to be."""

from bertsmith.registry.entries import Entry, State, Version
from bertsmith.registry.ledger import Ledger, located, model_names

__all__ = ["Entry", "Ledger", "State", "Version", "located", "model_names"]
