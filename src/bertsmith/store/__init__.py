"""The store: the only cache, on a folder or a bucket."""

from bertsmith.store.artifact import Artifact, Step, StepOutput
from bertsmith.store.cache import Store

__all__ = ["Artifact", "Step", "StepOutput", "Store"]
