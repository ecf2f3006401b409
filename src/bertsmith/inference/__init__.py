"""Predictor and batch scoring. Nothing here loads a reader, training code or Prefect."""
