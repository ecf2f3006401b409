"""One training loop above the engines, run in worker processes."""
