"""Prefect plumbing: dispatching and monitoring jobs, deployments, artifacts and events."""
