"""Build exports from a checkpoint, and publish only those that answer as it does."""
