"""The flows. They run in a script, in a notebook, as subflows, and with or without a server."""

from bertsmith.flows.evaluation import evaluate
from bertsmith.flows.training import train

__all__ = ["evaluate", "train"]
