"""What the pools' tests share: a server's runs, workers, and parents started by the command."""

import json
import sys
import time
from contextlib import ExitStack, contextmanager
from itertools import count
from pathlib import Path

import httpx

from bertsmith.examples import TICKETS
from bertsmith.recipe.parsing import set_dotted_key
from fine_tuning import start_process
from runs import COMMAND, command

STANDINS = Path(__file__).parent / "standins"
# One GPU by nvidia-smi, and TensorRT's stand-in.
GPU_IMAGE = dict.fromkeys(["PATH", "PYTHONPATH"], str(STANDINS / "tensorrt_standin"))
# Long enough to be interrupted.
LONG_RUN_OVERRIDES = {"train.epochs": 1e4, "train.engine": "torch"}


class Server(httpx.Client):
    def __init__(self, url):
        super().__init__(base_url=url, timeout=60)
        self.url = url

    def request(self, *arguments, **options):
        # Prefect's own client does the same when SQLite is busy.
        while (response := super().request(*arguments, **options)).status_code == 503:
            time.sleep(0.2)
        return response

    def start(self, name, **parameters):
        path = f"/deployments/{self.get(f'/deployments/name/{name}').json()['id']}/create_flow_run"
        response = self.post(path, json={"parameters": parameters})
        assert response.is_success, response.text
        return response.json()

    def find(self, kind, **filters):
        return self.post(f"/{kind}/filter", json=filters).raise_for_status().json()

    def runs(self, flow):
        return self.find(
            "flow_runs", flows={"name": {"any_": [flow]}}, sort="EXPECTED_START_TIME_ASC"
        )

    def find_for_run(self, kind, run):
        if kind == "logs":
            return self.find(kind, logs={"flow_run_id": {"any_": [run["id"]]}})
        return self.find(kind, flow_runs={"id": {"any_": [run["id"]]}})

    def state(self, run):
        return self.get(f"/flow_runs/{run['id']}").json()["state_type"]

    def cancel(self, run):
        state = {"state": {"type": "CANCELLING", "name": "Cancelling"}}
        self.post(f"/flow_runs/{run['id']}/set_state", json=state).raise_for_status()

    def deploy(self, *arguments, status=0, **settings):
        flags = [f"--var={name}={json.dumps(value)}" for name, value in settings.items()]
        return command("deploy", *arguments, *flags, status=status, PREFECT_API_URL=self.url)

    def worker(self, pool, log, **environment):
        start = [sys.executable, "-m", "prefect", "worker", "start", "--pool", pool]
        return start_process(start, log, PREFECT_API_URL=self.url, **FAST_POLLING | environment)


FAST_POLLING = {"PREFECT_WORKER_QUERY_SECONDS": 1}


def write_recipe(path, model, settings):
    values = {"model": str(model), "data": {"train": str(TICKETS)}, "train": {"epochs": 1}}
    for key, value in settings.items():
        set_dotted_key(values, key, value)
    path.write_text(json.dumps(values))
    return path


@contextmanager
def parent_run_launcher(server, folder, model, common):
    """Gives a function that starts `bertsmith train` on a recipe with these settings."""
    numbers = count()

    def start(settings=(), **environment):
        name = f"parent-{next(numbers)}"
        values = {"name": "tickets"} | common | dict(settings)
        recipe = write_recipe(folder / f"{name}.yaml", model, values)
        line, log = [COMMAND, "train", recipe, "--json"], folder / f"{name}.log"
        return stack.enter_context(
            start_process(line, log, PREFECT_API_URL=server.url, **environment)
        )

    with ExitStack() as stack:
        yield start


def parse_result(parent):
    text = parent.wait_for_status(0)
    assert "Traceback" not in text, text
    return json.loads(text[text.index('{\n  "steps"') :])
