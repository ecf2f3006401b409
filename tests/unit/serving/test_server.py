"""The routes, the limits and the batcher, on a real server."""

import json
import logging
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
from huggingface_hub import InferenceClient
from huggingface_hub.errors import HfHubHTTPError

from bertsmith import Predictor, cli
from bertsmith.serving.batcher import choose_batch
from bertsmith.store import Store
from exporting import TEXTS, build_exporter, classifier
from learnable import quick_recipe, run_train, save
from servers import wait_for
from serving import approx, serving
from small_models import LABELS, TAGS


@pytest.fixture(scope="module")
def model(small_model, tmp_path_factory):
    stored = classifier(small_model("bert", "sequence"), folder := tmp_path_factory.mktemp("store"))
    return build_exporter(Store(str(folder)), stored).export("onnx").uri


@pytest.fixture(scope="module")
def client(model):
    with serving(model, max_rows=100, max_body_bytes=50_000, max_characters=2000) as client:
        yield client


@contextmanager
def held(client, monkeypatch):
    """The model runs nothing until this ends. Yields the batches that have reached it."""
    runner, batches, release = client.champion.current.model.runner, [], threading.Event()

    def run_all(given, *arguments, run=runner.run_all):
        batches.extend(given)
        assert release.wait(60)
        return run(given, *arguments)

    monkeypatch.setattr(runner, "run_all", run_all)
    try:
        yield batches
    finally:
        release.set()


@pytest.fixture
def one_core(monkeypatch):
    monkeypatch.setattr("bertsmith.runtime.hardware.cores", lambda: 1)


def wait_for_requests(client, count):
    wait_for(lambda: client.metric("bertsmith_requests_in_flight") == count, 30)


def test_it_answers_as_predictor_does(client, model):
    options = {"top_k": 2, "min_score": 0.34, "reject_outliers": 0.1}
    assert client.predict(*TEXTS, **options) == {
        "predictions": approx(Predictor(model).predict(TEXTS, **options)),
        "model": {"name": model, "version": None, "format": "onnx"},
    }
    assert client.predict()["predictions"] == []


def test_each_caller_gets_its_own_rows(client, model):
    requests = [TEXTS[start : start + 1 + start % 7] for start in range(64)]
    with ThreadPoolExecutor(32) as pool:
        answers = pool.map(lambda rows: client.predict(*rows, top_k=len(rows)), requests)
    predictor = Predictor(model)
    for rows, answer in zip(requests, answers, strict=True):
        assert answer["predictions"] == approx(predictor.predict(rows, top_k=len(rows)))


def test_a_bad_row_fails_only_itself(client):
    rows = ["", None, 7, {"body": "hi"}, "x" * 2001, ["a", "b", "c"], "half \ud83d", TEXTS[0]]
    answer = client.post("/predict", content=json.dumps({"instances": rows})).json()["predictions"]
    assert [list(each) for each in answer] == [["error"]] * 6 + [["label", "score"]] * 2
    assert "no `text`, only 'body'" in answer[3]["error"]
    assert "2,001 characters, and the limit is 2,000" in answer[4]["error"]


@pytest.mark.parametrize(
    ("body", "status", "message"),
    [
        (b"", 400, "not JSON"),
        (b'{"instances": ["\xff"]}', 400, "not JSON"),
        (b"[" * 40_000, 400, "not JSON"),
        (b'["a"]', 422, "with `instances`"),
        (b'{"inputs": "a"}', 422, "with `instances`"),
        (b'{"instances": "a"}', 422, "instances: Input should be a valid list"),
        (b'{"instances": ["a"], "parameters": {"topk": 1}}', 422, "Did you mean 'top_k'"),
        (b'{"instances": ["a"], "parameters": {"\\ud83d": 1}}', 422, "parameters"),
        (b'{"instances": ["a"], "parameters": {"top_k": true}}', 422, "parameters.top_k"),
        (b'{"instances": ["a"], "parameters": {"min_score": NaN}}', 422, "from 0 to 1"),
        (b'{"instances": ["a"], "parameters": {"target_accuracy": 1}}', 422, "support is 0.987"),
        (b'{"instances": ["a"], "parameters": {"question": "Who?"}}', 422, "question has no mean"),
        (json.dumps({"instances": ["a"] * 101}).encode(), 413, "--max-rows"),
        (b" " * 50_001, 413, "--max-body-bytes"),
    ],
)
def test_a_bad_request_is_refused(client, body, status, message):
    for content in (body, iter([body])):  # the second has no Content-Length
        response = client.post("/predict", content=content)
        assert response.status_code == status
        assert message in response.json()["error"]


def test_an_oversized_body_is_refused_before_it_is_sent(client):
    with socket.create_connection(("127.0.0.1", client.base_url.port), 30) as connection:
        connection.sendall(b"POST /predict HTTP/1.1\r\nHost: x\r\nContent-Length: 9999999\r\n\r\n")
        assert connection.recv(12) == b"HTTP/1.1 413"


def test_endless_headers_are_refused(client):
    with socket.create_connection(("127.0.0.1", client.base_url.port), 30) as connection:
        connection.sendall(b"POST /predict HTTP/1.1\r\nHost: x\r\nCookie: " + b"a" * 70_000)
        assert connection.recv(12) == b"HTTP/1.1 400"


def test_a_client_that_offers_http_2_is_answered(client):
    headers = {"Connection": "Upgrade, HTTP2-Settings", "Upgrade": "h2c", "HTTP2-Settings": ""}
    response = client.post("/predict", json={"instances": ["a"]}, headers=headers)
    assert response.json() == approx(client.predict("a"))


def test_a_stalled_body_gives_up_its_place(client, monkeypatch):
    monkeypatch.setattr("bertsmith.serving.requests.BODY_SECONDS", 0.01)
    with socket.create_connection(("127.0.0.1", client.base_url.port), 30) as connection:
        connection.sendall(b"POST /predict HTTP/1.1\r\nHost: x\r\nContent-Length: 9\r\n\r\n{")
        assert connection.recv(12) == b"HTTP/1.1 408"


def test_a_token_guards_all_but_the_probes(model, monkeypatch):
    monkeypatch.setenv("BERTSMITH_API_KEY", "sesame\n")
    with serving(model) as client:
        for header in (b"", b"Bearer", b"Bearer wrong", b"Basic sesame", b"Bearer \xe9"):
            client.headers = {"Authorization": header}
            assert "BERTSMITH_API_KEY" in client.predict("a", status=401)["error"]
            assert client.post("/").status_code == client.get("/info").status_code == 401
        assert all(client.get(x).is_success for x in ("/health", "/metrics", "/docs", "/"))
        assert InferenceClient(str(client.base_url), token="sesame").text_classification("a")


def test_waiting_rows_share_a_batch_and_a_full_queue_refuses(model, one_core, monkeypatch):
    with serving(model, max_requests=6) as client, ThreadPoolExecutor(6) as pool:
        with held(client, monkeypatch) as batches:
            answers = [pool.submit(client.predict, "first")]
            wait_for(lambda: batches)
            answers += [pool.submit(client.predict, TEXTS[0]) for _ in range(5)]
            wait_for_requests(client, 6)
            assert "--max-requests" in client.predict("a", status=429)["error"]
        assert all("label" in each.result()["predictions"][0] for each in answers)
        assert list(map(len, batches)) == [1, 5]
        assert client.metric('bertsmith_requests_total{status="429"}') == 1


@pytest.mark.parametrize(
    ("lengths", "max_tokens", "chosen"),
    [
        ([12, 30, 10, 12, 9, 11], 384, [0, 3, 5, 2]),
        # One more token would pad each of the four rows that are there.
        ([12, 13, 12, 12, 12], 384, [0, 2, 3, 4]),
        ([500, 500, 8], 384, [0]),
        ([100] * 5, 384, [0, 1, 2]),
        ([3] * 50, 384, list(range(32))),
        # An accelerator's batch costs more than its padding.
        ([12, 30, 10, 500], 16_384, [0, 2, 1]),
    ],
)
def test_a_batch_has_the_first_window_and_little_padding(lengths, max_tokens, chosen):
    assert choose_batch(lengths, max_tokens) == chosen


def test_a_short_request_does_not_wait_for_a_long_one(model, one_core, monkeypatch):
    with serving(model) as client, ThreadPoolExecutor(2) as pool:
        with held(client, monkeypatch) as batches:
            long = pool.submit(client.predict, *[TEXTS[0]] * 500)
            wait_for(lambda: batches)
            short = pool.submit(client.predict, "a")
            wait_for_requests(client, 2)
        assert (len(long.result()["predictions"]), len(short.result()["predictions"])) == (500, 1)
        assert [len(batch[0].tokens) for batch in batches].index(3) <= 2 < len(batches) - 5


def test_the_rows_of_a_client_that_has_gone_are_dropped(model, one_core, monkeypatch):
    body = json.dumps({"instances": [TEXTS[0]] * 500}).encode()
    request = b"POST /predict HTTP/1.1\r\nHost: x\r\nContent-Length: %d\r\n\r\n" % len(body) + body
    with serving(model) as client:
        with held(client, monkeypatch) as batches:
            for _ in range(2):  # one is running, and the other has not been tokenized
                with socket.create_connection(("127.0.0.1", client.base_url.port)) as connection:
                    connection.sendall(request)
                    wait_for(lambda: batches)
                    wait_for_requests(client, 1)
                wait_for_requests(client, 0)
        assert "label" in client.predict("a")["predictions"][0]
        assert len(batches) == 2
        assert client.metric("bertsmith_dropped_requests_total") == 2


def test_a_row_that_breaks_the_model_spares_its_batch(client, monkeypatch):
    served = client.champion.current.model
    poison, run = served.tokenizer.token_to_id("z"), served.runner.run

    def fail(feed, session=None):
        if poison in feed["input_ids"]:
            raise RuntimeError("no")
        return run(feed, session)

    monkeypatch.setattr(served.runner, "run", fail)
    assert ["error" in x for x in client.predict(*"azb")["predictions"]] == [False, True, False]
    assert client.get("/health").is_success


@pytest.mark.filterwarnings("ignore::pytest.PytestUnhandledThreadExceptionWarning")
def test_health_fails_when_the_model_or_its_thread_dies(model, monkeypatch):
    with serving(model) as client:
        with monkeypatch.context() as patch:
            patch.setattr(client.champion.current.model.runner, "run", lambda *_, **__: 1 / 0)
            client.predict("a", status=503)
            assert client.get("/health").status_code == 503
        client.predict("a")
        assert client.get("/health").is_success
        monkeypatch.setattr("bertsmith.serving.batcher.Batcher._step", lambda _: 1 / 0)
        client.predict("a")
        wait_for(lambda: client.get("/health").status_code == 503, 30)


@pytest.mark.parametrize("logged", [False, True])
def test_texts_are_logged_only_on_request(model, caplog, monkeypatch, logged):
    monkeypatch.setattr(logging.getLogger("bertsmith"), "propagate", True)
    caplog.set_level(logging.INFO, "bertsmith")
    with serving(model, log_requests=logged) as client:
        client.predict("my private words", {"text": ["private"]})
        assert "private" not in client.get("/metrics").text + client.get("/info").text
    assert ("private" in caplog.text) == logged


def test_a_request_overrides_the_servers_parameters(model):
    with serving(model, top_k=2, target_accuracy=0.9) as client:
        assert list(client.predict("a")["predictions"][0]) == ["label", "score", "top", "abstained"]
        assert len(client.predict("a", top_k=None, target_accuracy=None)["predictions"][0]) == 2
        info = client.get("/info").json()
        assert (info["labels"], info["expected"]["coverage"]) == (LABELS, 1)


def test_the_gauges_follow_the_latest_rows(model):
    with serving(model, drift_window=80) as client:
        assert client.get("/info").json()["drift"]["detected"] is None
        for texts, detected in [(TEXTS, 0), (["北京是首都 " * 9] * 80, 1), (TEXTS, 0)]:
            client.predict(*texts)
            assert client.metric("bertsmith_drift_detected") == detected
            assert round(client.metric("bertsmith_drift_outlier_share")) == detected


def test_the_openapi_document_is_whole(client):
    document = client.get("/openapi.json").json()
    assert set(document["paths"]) == {"/", "/predict", "/health", "/info", "/metrics"}
    named = {part.partition('"')[0] for part in json.dumps(document).split("/schemas/")[1:]}
    assert {"PredictRequest", "Parameters"} <= named <= document["components"]["schemas"].keys()


def test_settings_that_cannot_work_are_refused(client, model, capsys, monkeypatch):
    def refusal(*flags):
        assert cli.run(["serve", model, "--port", str(client.base_url.port), *flags]) == 2
        return capsys.readouterr().err

    assert "Choose another --port" in refusal()
    assert "at least 50" in refusal("--drift-window=49")
    monkeypatch.setenv("BERTSMITH_API_KEY", "")
    assert "set, but empty" in refusal()


def test_inference_client_classifies(client, model):
    hub, [expected] = InferenceClient(str(client.base_url)), Predictor(model).predict("a", top_k=3)
    assert [dict(each) for each in hub.text_classification("a")] == approx(expected["top"])
    assert len(hub.text_classification("a", top_k=1)) == 1
    for arguments, message in [(("",), "not empty"), (("a",), "function_to_apply")]:
        with pytest.raises(HfHubHTTPError, match=message):
            hub.text_classification(*arguments, function_to_apply="none" if arguments[0] else None)


def test_inference_client_gets_entities_answers_and_fills(small_model, store, in_process, tmp_path):
    text, question = " ".join(TEXTS[:40]), "What went wrong?"  # several windows
    with serving(model := small_model("bert", "token")) as client:
        found = InferenceClient(str(client.base_url)).token_classification(text)
    expected = Predictor(model).predict(text)[0]["entities"]
    assert {f"B-{each['label']}" for each in expected} & set(TAGS)
    fields = [[x.word, x.entity_group, x.score, x.start, x.end] for x in found]
    assert fields == approx([list(each.values()) for each in expected])

    with serving(model := small_model("bert", "span")) as client:
        hub = InferenceClient(str(client.base_url))
        assert [dict(hub.question_answering(question, text))] == approx(
            Predictor(model).predict(text, question)
        )
        assert len(hub.question_answering(question, text, top_k=3)) == 3

    source = save(tmp_path / "texts.csv", [[text] for text in TEXTS], ["text"])
    masked = run_train(quick_recipe(small_model, source, {"objective": "masked_lm"}, epochs=1))
    with serving(model := masked.model) as client:
        best, *others = InferenceClient(str(client.base_url)).fill_mask("my [MASK] broke")
    word = Predictor(model).predict("my [MASK] broke")[0]["answer"]
    assert (best.sequence, best.token_str, len(others)) == (f"my {word} broke", word, 4)
