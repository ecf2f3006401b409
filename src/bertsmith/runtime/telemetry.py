"""Turn off our dependencies' telemetry."""

import os

# Each is read once, when its library loads. Child processes inherit them.
OPT_OUT_VARIABLES = {
    "DO_NOT_TRACK": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "ORT_DISABLE_TELEMETRY": "1",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
}


def disable_telemetry() -> None:
    """A value that is already set wins."""
    for name, value in OPT_OUT_VARIABLES.items():
        os.environ.setdefault(name, value)
