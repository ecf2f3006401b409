"""Build exports from a checkpoint, and publish only those that predict as it does."""
