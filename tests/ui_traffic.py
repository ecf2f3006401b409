"""The requests that Prefect's UIs make while someone watches runs, starts them and cancels them."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import httpx

# As many as a browser opens to one host.
CONNECTIONS = 6


def visit(send, deployment, run):
    """20 requests, of which 5 write."""
    now, ids = datetime.now(UTC), {"any_": [run]}
    span = {"history_start": now - timedelta(days=1), "history_end": now}
    history = {key: time.isoformat() for key, time in span.items()}
    send("POST", "/flow_runs/history", history | {"history_interval_seconds": 3600})
    for kind in ("flow_runs", "deployments"):
        for action in ("count", "paginate"):
            send("POST", f"/{kind}/{action}", {})
    send("POST", "/work_pools/filter", {})
    send("GET", f"/deployments/{deployment}")
    send("GET", f"/flow_runs/{run}")
    send("GET", f"/flow_runs/{run}/graph-v2")
    send("POST", "/logs/filter", {"logs": {"flow_run_id": ids}})
    for path in ("task_runs/filter", "task_runs/count", "artifacts/filter"):
        send("POST", f"/{path}", {"flow_runs": {"id": ids}})
    send(
        "POST", "/events/filter", {"filter": {"any_resource": {"id": [f"prefect.flow-run.{run}"]}}}
    )
    send("POST", "/ui/schemas/validate", {"schema": {"type": "object"}, "values": {}})

    later = {"scheduled_time": (now + timedelta(days=1)).isoformat()}
    state = {"state": {"type": "SCHEDULED", "state_details": later}}
    form = {"parameters": {"recipe": {"data": {"train": "tickets.csv"}}}}
    new = send("POST", f"/deployments/{deployment}/create_flow_run", state | form).get("id")
    send("PATCH", f"/deployments/{deployment}", {"paused": False})
    if new:
        send("PATCH", f"/flow_runs/{new}", {"name": "renamed"})
        send("POST", f"/flow_runs/{new}/set_state", {"state": {"type": "CANCELLING"}})
        send("DELETE", f"/flow_runs/{new}")


def send_traffic(url, deployment, runs, visits):
    """Each request's path and status. Unlike Prefect's client, the UI never retries."""
    outcomes = []

    def send(method, path, body=None):
        try:
            response = client.request(method, path, json=body)
        except httpx.TransportError:  # the server closes a connection after an error
            response = httpx.Response(599)
        outcomes.append((f"{method} {path}", response.status_code))
        return response.json() if response.is_success and response.content else {}

    with httpx.Client(base_url=url, timeout=120) as client, ThreadPoolExecutor(CONNECTIONS) as pool:
        list(pool.map(lambda n: visit(send, deployment, runs[n % len(runs)]), range(visits)))
    return Counter(outcomes)
