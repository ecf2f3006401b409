"""A real server on loopback, in a thread of this process."""

import threading
from contextlib import contextmanager

import httpx
import pytest

from bertsmith.cli.serve import ServeFlags, settings_from_flags
from bertsmith.serving.champion import Champion
from bertsmith.serving.server import create_server
from servers import free_port, wait_for


class Client(httpx.Client):
    def predict(self, *instances, status=200, **parameters):
        response = self.post("/predict", json={"instances": instances, "parameters": parameters})
        assert response.status_code == status, response.text
        return response.json()

    def metric(self, name):
        lines = (line.rpartition(" ") for line in self.get("/metrics").text.splitlines())
        return next((float(value) for key, _, value in lines if key == name), None)


@contextmanager
def serving(model, **flags):
    """The client also has the server's `champion`."""
    champion, port = Champion(settings_from_flags(str(model), ServeFlags(**flags))), free_port()
    server = create_server(champion, port=port, log_config=None)
    thread = threading.Thread(target=server.run, daemon=True)
    thread.start()
    try:
        wait_for(lambda: server.started, 30)
        with Client(base_url=f"http://127.0.0.1:{port}", timeout=60) as client:
            client.champion = champion
            yield client
    finally:
        server.should_exit = True
        thread.join()


def approx(value):
    """Scores differ in their last digits between batches."""
    if isinstance(value, dict):
        return {key: approx(each) for key, each in value.items()}
    if isinstance(value, list):
        return list(map(approx, value))
    return pytest.approx(value, abs=1e-4) if isinstance(value, float) else value
