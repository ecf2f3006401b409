"""The chart's Prefect server, with the chart's command and environment, on a real PostgreSQL."""

import json
import re
import socket
import socketserver
import threading
from collections import Counter
from contextlib import ExitStack, suppress
from pathlib import Path
from types import SimpleNamespace

import httpx
import pytest

import servers
from cluster import NAMESPACE, ROOT, control_plane
from pooling import write_recipe
from postgres import postgres
from runs import COMMAND, command
from standins.kubelet import resolve_env


class CountingProxy(socketserver.ThreadingTCPServer):
    """Passes connections on, and counts the statuses of all responses, retried ones too."""

    daemon_threads, request_queue_size = True, 128

    def __init__(self, port):
        super().__init__(("127.0.0.1", 0), None)
        self.port, self.statuses = port, []

    def finish_request(self, client, _):
        def pump(source, target):
            with suppress(OSError):
                while data := source.recv(65536):
                    self.statuses += map(int, re.findall(rb"^HTTP/1\.1 (\d{3})", data))
                    target.sendall(data)
                target.shutdown(socket.SHUT_WR)

        with socket.create_connection(("127.0.0.1", self.port)) as server:
            threading.Thread(target=pump, args=(client, server), daemon=True).start()
            pump(server, client)


@pytest.fixture(scope="module")
def chart(tmp_path_factory):
    folder, meta = tmp_path_factory.mktemp("chart"), {"namespace": NAMESPACE}
    flags = ["bertsmith", ROOT / "infra/chart", f"--namespace={NAMESPACE}", "--no-hooks"]
    flags.append("--set=image=cpu,server.enabled=true,store.bucket=models")

    def container(api, kind, name):
        [found] = api.pod_spec(kind, f"bertsmith-{name}")["containers"]
        return found.get("args"), resolve_env(api, meta, found)

    with control_plane(folder) as api:
        api.helm("install", "--create-namespace", *flags)
        _, database = container(api, "statefulsets", "postgres")
        _, worker = container(api, "deployments", "cpu")
        pages = container(api, "deployments", "pages")
        api.helm("upgrade", *flags)  # which must keep both passwords
        (program, *arguments), env = container(api, "deployments", "server")

    # Only the addresses are this machine's.
    port, database_port = servers.free_port(), servers.free_port()
    own = {"bertsmith-postgres:5432": f"127.0.0.1:{database_port}", "0.0.0.0": "127.0.0.1"}
    own |= {"4200": str(port), "/tmp/ui": str(folder / "ui")}
    for name in env:
        if not name.endswith(("AUTH_STRING", "PASSWORD")):
            head, at, tail = env[name].rpartition("@")
            env[name] = head + at + re.sub("|".join(own), lambda found: own[found[0]], tail)
    with ExitStack() as stack:
        query = stack.enter_context(postgres(database, "127.0.0.1", database_port))
        line, url = [Path(COMMAND).with_name(program), *arguments], f"http://127.0.0.1:{port}/api"
        env["PREFECT_HOME"] = str(folder / "prefect")
        stack.enter_context(servers.run_server(line, f"{url}/health", folder, **env))
        proxy = stack.enter_context(CountingProxy(port))
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        stack.callback(proxy.shutdown)
        client = {"PREFECT_API_URL": f"http://127.0.0.1:{proxy.server_address[1]}/api"}
        client["PREFECT_API_AUTH_STRING"] = worker["PREFECT_API_AUTH_STRING"]
        # Or each client asks whether the server wants a CSRF token, and 422 is the answer no.
        client["PREFECT_CLIENT_CSRF_SUPPORT_ENABLED"] = "false"
        yield SimpleNamespace(
            url=url,
            client=client,
            proxy=proxy,
            query=query,
            folder=folder,
            pages=pages,
            worker=worker,
        )


def test_it_needs_its_password_except_for_the_readiness_probe(chart):
    assert httpx.post(f"{chart.url}/flows/filter").status_code == 401
    assert httpx.get(f"{chart.url}/health").status_code == 200


@pytest.mark.parametrize("count", [3, pytest.param(8, marks=pytest.mark.stress)])
def test_it_takes_parallel_trials_with_no_failed_request(
    chart, store, small_model, tmp_path, count
):
    source = write_recipe(tmp_path / "r.yaml", small_model(), {"train.engine": "torch"})
    seeds = ",".join(map(str, range(count)))
    flags = [f"--vary=train.seed={seeds}", f"--parallel={count}", "--json"]
    finished = "select count(*) from task_run where name like 'fine_tune %, trial _'"
    finished += " and state_type = 'COMPLETED'"
    before = int(chart.query(finished))
    result = json.loads(command("sweep", source, *flags, **chart.client).stdout)
    assert [trial["status"] for trial in result["trials"]] == ["completed"] * count
    statuses = Counter(chart.proxy.statuses)
    assert statuses.total() > 6 + 3 * count
    assert max(statuses) < 400, statuses
    assert int(chart.query(finished)) == before + count
    assert "Traceback" not in (chart.folder / "server.log").read_text()


def test_its_pages_server_opens_a_runs_links_from_a_bucket(chart, s3_bucket, small_model, tmp_path):
    (_, *arguments), env = chart.pages
    port, login = servers.free_port(), tuple(env["PREFECT_API_AUTH_STRING"].split(":", 1))
    assert env["BERTSMITH_STORE"] == chart.worker["BERTSMITH_STORE"]
    line = [x.replace("0.0.0.0", "127.0.0.1").replace("4201", str(port)) for x in arguments]
    url = chart.worker["BERTSMITH_PAGES_URL"].replace("4201", str(port))
    env |= {"BERTSMITH_STORE": f"{s3_bucket}/store", "BERTSMITH_PAGES_URL": url}

    source = write_recipe(tmp_path / "r.yaml", small_model(), {"train.engine": "torch"})
    links = json.loads(command("retrain", source, "--json", **env | chart.client).stdout)["links"]
    with servers.run_server([COMMAND, *line], url, tmp_path, **env):
        assert {httpx.get(link).status_code for link in links.values()} == {401}
        assert "Worst mistakes" in httpx.get(links["report"], auth=login).text
        assert "Decisions" in httpx.get(links["model_page"], auth=login).text
        tags = f"{url}/tensorboard/data/plugin/timeseries/tags"
        servers.wait_for(lambda: "train/loss" in httpx.get(tags, auth=login, timeout=60).text)
