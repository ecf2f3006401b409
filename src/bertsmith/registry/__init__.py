"""The model registry and promotion. Inference loads this, so it exports only the light ledger."""

from bertsmith.registry.ledger import Entry, Ledger, Version, model_names, resolve_model

__all__ = ["Entry", "Ledger", "Version", "model_names", "resolve_model"]
