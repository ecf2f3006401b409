"""Turn off what our libraries would report to their makers."""

import os

# Each is read once, when its library loads. Child processes inherit them.
QUIET = {
    "DO_NOT_TRACK": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "ORT_DISABLE_TELEMETRY": "1",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
}


def report_nothing() -> None:
    """A value that is already set wins."""
    for name, value in QUIET.items():
        os.environ.setdefault(name, value)
