"""Linear heads on frozen features, and what their cross-validation tells, in NumPy."""
