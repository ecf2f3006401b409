"""Metrics, their confidence intervals, and calibration."""
