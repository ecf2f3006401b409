"""Training and scoring: one loop above a narrow engine interface, run in child processes."""
