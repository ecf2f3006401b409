"""The pages' server, the links to it, and the model's page."""

import asyncio
import os
import tarfile
import threading

import httpx
import pytest

from bertsmith.registry import Ledger, model_names
from bertsmith.report.links import page_link, pages_url
from bertsmith.report.model_page import model_page_uri, write_model_page
from bertsmith.report.server import create_app
from bertsmith.runtime.running_up import RunningUp, announce, attached, find_up
from bertsmith.store import Store
from release_surface import FIXTURES
from servers import wait_for

HOSTILE = "<script>alert(1)</script>"


@pytest.fixture
def ledger(tmp_path, monkeypatch):
    """Of a released store, which has no pages."""
    with tarfile.open(FIXTURES / "formats-1.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.setenv("BERTSMITH_STORE", str(tmp_path / "store"))
    return Ledger(Store(), model_names(Store())[0])


def get(path, login="", **headers):
    """With the path exactly as given, which no client would send."""
    sent = []

    async def send(message):
        sent.append(message)

    async def receive():
        return {"type": "http.request"}

    scope = {"type": "http", "method": "GET", "path": path, "query_string": b"", "root_path": ""}
    scope["http_version"] = "1.1"
    scope["headers"] = [
        (k.encode(), x.encode()) for k, x in ({"host": "127.0.0.1"} | headers).items()
    ]
    asyncio.run(create_app(Store(), "127.0.0.1", login)(scope, receive, send))
    body = b"".join(message.get("body", b"") for message in sent)
    return httpx.Response(sent[0]["status"], headers=sent[0]["headers"], content=body)


def test_only_reports_and_model_pages_are_served(ledger, tmp_path):
    files = ledger.store.root.sizes()
    served = {name for name in files if get(f"/{name}").is_success}
    assert served == {name for name in files if name.endswith("/report.html")}
    assert served

    (tmp_path / "report.html").write_text("outside the store")
    folder = ledger.champion().folder
    outside = [f"/{folder}/../../../../../report.html", "/steps/report/../../../report.html"]
    outside += ["/../report.html", f"/{tmp_path}/report.html", f"/{folder}/report.html\0"]
    outside += ["/registry/pages/../../../report.html", "/registry/pages/absent.html"]
    outside += ["/tensorboard/../../report.html", "/tensorboard/data/plugin/projector/runs"]
    assert {path: get(path).status_code for path in outside} == dict.fromkeys(outside, 404)


def test_a_login_and_a_loopback_name_are_required(ledger):
    path = f"/registry/pages/{ledger.slug}.html"
    assert path[1:] in get("/").text
    assert get(path, host="evil.example").status_code == 400
    assert [get(x, "a:b").status_code for x in (path, "/tensorboard/")] == [401, 401]
    assert get(path, "a:b", authorization="Basic YTpj").status_code == 401
    assert "is the champion" in get(path, "a:b", authorization="Basic YTpi").text


def test_the_models_page_follows_its_history_and_keeps_text_as_text(ledger):
    store, entry = ledger.store, ledger.next_entry("rolled_back", 1, HOSTILE, ledger.state)
    assert ledger.append(entry)
    write_model_page(store, ledger.name)
    with open(model_page_uri(ledger)) as file:
        page = file.read()
    assert page == get(f"/registry/pages/{ledger.slug}.html").text
    assert "Restored" in page
    assert "&lt;script&gt;" in page
    assert HOSTILE not in page
    report = page.partition('href="')[2].partition('"')[0]
    assert os.path.isfile(f"{os.path.dirname(model_page_uri(ledger))}/{report}")


@pytest.mark.parametrize(
    ("root", "variables", "link"),
    [
        ("/data/my store", {}, "file:///data/my%20store/a.html"),
        (
            "/data",
            {"BERTSMITH_PAGES_URL": "https://pages.example/"},
            "https://pages.example/a.html",
        ),
        ("gs://b/s #1", {}, "https://storage.cloud.google.com/b/s%20%231/a.html"),
        ("s3://b/s", {}, "https://s3.console.aws.amazon.com/s3/object/b?prefix=s/a.html"),
        ("s3://b/s", {"AWS_ENDPOINT_URL": "http://minio:9000"}, "http://minio:9000/b/s/a.html"),
    ],
)
def test_a_page_has_a_browsers_address(root, variables, link, monkeypatch, store):
    store.root.uri = root  # so that no bucket's client is made
    monkeypatch.delenv("AWS_ENDPOINT_URL")
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert page_link(store, f"{root}/a.html") == link


def test_up_is_found_only_while_it_lives_and_links_only_its_own_store(store, tmp_path, monkeypatch):
    monkeypatch.setenv("PREFECT_HOME", str(tmp_path))
    with announce("http://127.0.0.1:1", "/another"):
        assert find_up(store.root.uri).url == "http://127.0.0.1:1"
        assert pages_url(store) is None
        with announce("http://127.0.0.1:2", store.root.uri):
            assert pages_url(store) == "http://127.0.0.1:2/bertsmith"
    killed = RunningUp(url="http://127.0.0.1:3", store=store.root.uri, process=(os.getpid(), 0))
    (tmp_path / "bertsmith-up-3.json").write_text(killed.model_dump_json())
    assert find_up(store.root.uri) is None


def test_up_stops_only_after_the_commands_that_use_it(tmp_path, monkeypatch):
    monkeypatch.setenv("PREFECT_HOME", str(tmp_path))
    (announced := announce("http://127.0.0.1:1", "")).__enter__()
    up, stopping = find_up(""), threading.Thread(target=announced.__exit__, args=[None] * 3)
    with attached(up) as first:
        stopping.start()
        wait_for(lambda: not find_up(""))
        with attached(up) as second:
            stopping.join(0.2)
            assert (first, second, stopping.is_alive()) == (True, False, True)
    stopping.join()
