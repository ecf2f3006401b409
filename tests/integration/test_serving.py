"""The server as a command and in a browser, Triton's text model, and drift in the predict flow."""

import json
import re
import signal
import socket
from pathlib import Path

import pytest

from bertsmith import Predictor
from bertsmith.export.build import export_result
from bertsmith.store import Store
from browser import open_page
from exporting import TEXTS, build_exporter, classifier
from fine_tuning import start_process
from learnable import TOPICS, keyword_rows, quick_recipe, run_retrain, save
from runs import COMMAND, command
from servers import free_port, wait_for
from serving import Client, approx, serving
from triton_server import triton

DOCS = Path(__file__).parents[2] / "docs"


@pytest.fixture(scope="module")
def export(small_model, tmp_path_factory):
    stored = classifier(small_model("bert", "sequence"), folder := tmp_path_factory.mktemp("store"))
    return export_result(build_exporter(Store(str(folder)), stored).export("onnx"))


def test_on_vertex_it_finishes_its_requests_and_imports_no_framework(export, tmp_path):
    port, route = free_port(), "/v1/endpoints/1/deployedModels/2"
    vertex = {"AIP_HTTP_PORT": port, "AIP_STORAGE_URI": export.uri}
    vertex |= {"AIP_HEALTH_ROUTE": route, "AIP_PREDICT_ROUTE": f"{route}:predict"}
    line, body = [COMMAND, "serve", "--host=127.0.0.1"], json.dumps({"instances": TEXTS}).encode()
    with (
        start_process(line, tmp_path / "log", PYTHONPROFILEIMPORTTIME=1, **vertex) as server,
        Client(base_url=f"http://127.0.0.1:{port}") as client,
        socket.socket() as slow,
    ):
        server.wait_until(lambda: server.net_connections())
        wait_for(lambda: slow.connect_ex(("127.0.0.1", port)) == 0)
        assert client.get(route).is_success
        slow.sendall(f"POST {route}:predict HTTP/1.1\r\nHost: x\r\n".encode())
        slow.sendall(b"Content-Length: %d\r\n\r\n" % len(body))
        wait_for(lambda: client.metric("bertsmith_requests_in_flight"))
        server.send_signal(signal.SIGTERM)
        wait_for(lambda: "LISTEN" not in [each.status for each in server.net_connections()])
        slow.sendall(body)
        answer = json.loads(slow.makefile("rb").read().partition(b"\r\n\r\n")[2])
        log = server.wait_for_status(0)
    assert answer["predictions"] == approx(Predictor(export.uri).predict(TEXTS))
    imported = set(re.findall(r"\| +(\w+)$", log, re.MULTILINE))
    assert {"onnxruntime"} == imported & {"onnxruntime", "tensorflow", "torch", "prefect"}


def test_the_page_predicts_and_shows_text_as_text(export, monkeypatch):
    monkeypatch.setenv("BERTSMITH_API_KEY", "sesame")
    text = "<img src=x onerror=alert(1)>"
    with serving(export.uri, max_characters=40) as client, open_page() as page:
        page.goto(str(client.base_url))
        page.get_by_label("API key").fill("sesame")
        page.get_by_role("button").click()
        page.get_by_label("Text").fill(text)
        page.get_by_role("button").click()
        shown = json.loads(page.locator("pre", has_text="score").inner_text())
        assert [shown] == approx(Predictor(export.uri).predict(text, top_k=3))
        assert not page.dialogs


def test_a_real_triton_answers_text(export, vendors, tmp_path):
    with triton(vendors, export.triton, tmp_path) as infer:
        answers = infer({"top_k": 2}, text=[*TEXTS[:5], " "])["outputs"][0]["data"]
        *good, bad = map(json.loads, answers)
        assert good == approx(Predictor(export.uri).predict(TEXTS[:5], top_k=2))
        assert "not empty" in bad["error"]
        assert "top_k should be" in infer({"top_k": 0}, text=["a"])["error"]


def test_drift_in_the_predict_flow_starts_retraining(flows, server, small_model, tmp_path):
    source = save(tmp_path / "tickets.csv", keyword_rows(TOPICS, 600))
    run_retrain(values := quick_recipe(small_model, source, {"name": "tickets"}, epochs=2))
    (tmp_path / "tickets.yaml").write_text(json.dumps(values))
    command("deploy", tmp_path / "tickets.yaml", "--flow=retrain", PREFECT_API_URL=server.url)
    [automation] = re.findall(r"```python\n(.*?)```", (DOCS / "trust.md").read_text(), re.DOTALL)[
        -1:
    ]
    exec(automation, {})

    def predict(texts, **settings):
        data = {"train": save(tmp_path / "new.csv", [[text] for text in texts], ["text"])}
        options = {"target_accuracy": 0.3, "reject_outliers": 0.05}
        return flows.predict(
            {"model": "models:/tickets", "data": data, "predict": options} | settings
        )

    usual = [text for text, _ in keyword_rows(TOPICS, 200, seed=1)]
    calm = predict(usual)
    assert (calm.drift.detected, calm.warnings, calm.expected.coverage) == (False, [], 1)
    assert not server.runs("retrain")
    drifted = predict(usual[:120] + TEXTS, compute={"workers": 2})
    assert (drifted.drift.detected, drifted.drift.rows) == (True, 200)
    assert drifted.abstained >= round(200 * drifted.drift.outlier_share) > 60
    assert "are outliers" in drifted.warnings[0]
    assert len(wait_for(lambda: server.runs("retrain"), 60)) == 1
    for each in server.find("automations"):
        server.delete(f"/automations/{each['id']}")
