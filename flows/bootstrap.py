"""The first entrypoint in prefect.yaml. Loading it to deploy it creates the work pools.

`prefect deploy` refuses a missing pool before it runs any step, so no step could do this.
"""

import os

from bertsmith.flows.training import train
from bertsmith.orchestration.work_pools import build_templates, save_templates

__all__ = ["train"]

if "PREFECT__FLOW_RUN_ID" not in os.environ and "PREFECT__WORKER_NAME" not in os.environ:
    save_templates(build_templates({}, online=True))
