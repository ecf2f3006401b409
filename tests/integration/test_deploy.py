"""`bertsmith deploy` and `prefect deploy --all`, against a real server."""

import os
import re
import subprocess
import sys
from functools import partialmethod
from pathlib import Path

import pytest
import yaml

from bertsmith import InputError, Recipe
from bertsmith.cli.deploy import DeployOptions
from bertsmith.cli.recipes import build_recipe
from bertsmith.components import POOLS
from bertsmith.examples import TICKETS
from bertsmith.pools.base import read_settings
from bertsmith.pools.image import replace_tag
from bertsmith.pools.placement import Placement, Server
from bertsmith.pools.ready import ready_recipe_files
from bertsmith.pools.validation import build_job_variables, check_remote_parent
from bertsmith.sources import source_for
from runs import command

ROOT = Path(__file__).parents[2]
REMOTE = Server("https://prefect.example/api")


def place(pool, settings=(), server=REMOTE, **recipe):
    template = POOLS[pool].build_template(None, dict(settings))
    recipe = Recipe(**{"data": {"train": "hf://datasets/a/b"}} | recipe)
    return Placement(POOLS[pool], read_settings(template), recipe, server)


def deployments(server):
    flows = {flow["id"]: flow["name"] for flow in server.find("flows")}
    return {f"{flows[x['flow_id']]}/{x['name']}": x for x in server.find("deployments")}


def comparable_fields(server):
    keys = ("work_pool_name", "parameters", "tags", "pull_steps")
    return {
        name: [each[key] for key in keys]
        # Their forms differ: only ours leaves validation to the flow.
        + list(each["parameter_openapi_schema"]["properties"])
        + [(s["schedule"], s["active"]) for s in each["schedules"]]
        + [(each["global_concurrency_limit"] or {}).get("limit")]
        for name, each in deployments(server).items()
    }


def test_a_servers_refusal_is_quoted(web, monkeypatch):
    """As Prefect Cloud answers on a plan without such pools."""

    def refuse(request):
        request.rfile.read(int(request.headers["Content-Length"]))
        request.send_response(403)
        request.end_headers()
        request.wfile.write(b'{"detail": "Not on this plan."}')

    monkeypatch.setattr(web.RequestHandlerClass, "do_POST", refuse, raising=False)
    web.files["/api/hello"] = b""
    environment = {"PREFECT_API_URL": f"{web.url}/api", "PREFECT_CLIENT_CSRF_SUPPORT_ENABLED": 0}
    stderr = command("deploy", status=1, **environment).stderr
    assert "The Prefect server refused a request (403): Not on this plan. Check" in stderr


def test_wrong_credentials_are_not_taken_for_a_server_that_is_down(web):
    web.faults = [401]
    stderr = command("deploy", status=1, PREFECT_API_URL=f"{web.url}/api").stderr
    assert "refused a request (401): Unauthorized. Check PREFECT_API_AUTH_STRING" in stderr


def test_a_dead_workers_runs_are_ended_past_the_servers_first_page(server, monkeypatch):
    from prefect.client.orchestration import SyncPrefectClient as Client
    from prefect.settings import PREFECT_API_URL, temporary_settings

    from bertsmith.orchestration.work_pools import crash_runs_of

    monkeypatch.setattr(Client, "read_flow_runs", partialmethod(Client.read_flow_runs, limit=2))
    flow = server.post("/flows/", json={"name": "busy"}).json()
    for worker in ["gone"] * 5 + ["alive"]:
        run = {"flow_id": flow["id"], "labels": {"prefect.worker.name": worker}}
        server.post("/flow_runs/", json=run).raise_for_status()
    with temporary_settings({PREFECT_API_URL: server.url}):
        crash_runs_of("gone", "It was stopped.")
    [left] = server.find("flow_runs", flow_runs={"state": {"type": {"any_": ["PENDING"]}}})
    assert left["labels"]["prefect.worker.name"] == "alive"


def test_a_pool_that_does_not_exist_is_refused(server, store):
    done = command(
        "train", TICKETS, "--small", "--pool", "gaudi", status=2, PREFECT_API_URL=server.url
    )
    assert "bertsmith deploy --pool gaudi" in done.stderr


def test_deploying_one_pool_creates_only_what_it_needs(server):
    assert (
        "A run would be refused: The vertex pool has no" in server.deploy("--pool", "vertex").stdout
    )
    done = command("doctor", "--pool=vertex", status=1, PREFECT_API_URL=server.url)
    assert re.search("failed +settings .* cannot reach.* has no region", done.stdout)
    assert re.search("failed +workers of vertex .*prefect worker start", done.stdout)
    assert set(deployments(server)) == {"job/vertex", "train/imdb-vertex"}
    assert {x["name"] for x in server.find("work_pools")} == {"bertsmith-vertex", "bertsmith-cpu"}


def test_prefect_deploy_all_and_bertsmith_deploy_give_the_same(server):
    done = subprocess.run(
        [sys.executable, "-m", "prefect", "--no-prompt", "deploy", "--all"],
        cwd=ROOT,
        env=os.environ | {"PREFECT_API_URL": server.url},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    first = comparable_fields(server)
    assert set(first) == {
        *(f"train/{name}" for name in ["default", *ready_recipe_files()]),
        *(f"job/{pool}" for pool in POOLS if not POOLS[pool].is_local),
        *(f"{flow}/default" for flow in ("retrain", "sweep", "evaluate", "export", "predict")),
    }
    weekly = deployments(server)["train/squad-kubernetes"]
    assert [schedule["active"] for schedule in weekly["schedules"]] == [False]
    assert weekly["parameters"]["recipe"]["train"]["learning_rate"] == 3e-5
    assert "PAUSED, because its runs cost money" in server.deploy().stdout
    assert comparable_fields(server) == first


def test_a_schedule_that_costs_money_runs_only_once_it_is_started(
    server, store, small_model, tmp_path
):
    def schedules(*flags, **settings):
        server.deploy(TICKETS, f"--set=model={small_model()}", *flags, **settings)
        found = deployments(server)["retrain/tickets"]["schedules"]
        return [(each["schedule"]["timezone"], each["active"]) for each in found]

    nightly = ["--cron", "0 3 * * *", "--timezone", "Europe/Paris"]
    server.deploy(TICKETS, f"--set=model={small_model()}", "--flow=train", *nightly)
    assert schedules("--cron", "0 2 * * *") == [("Europe/Paris", True)]
    assert deployments(server)["train/tickets"]["schedules"] == []  # it would undo the gate's work
    pool = {"shared_folder": str(tmp_path), "api_url": REMOTE.url}
    assert schedules("--pool", "gaudi", **pool) == [("Europe/Paris", False)]
    assert schedules("--pool", "gaudi", "--activate") == [("Europe/Paris", True)]
    assert schedules("--pool", "gaudi", *nightly) == [("Europe/Paris", True)]
    assert schedules("--pool", "gaudi", "--cron", "0 4 * * *") == [("Europe/Paris", True)]
    assert schedules("--cron", "none") == []


def test_deploying_says_what_changed_and_refuses_what_cannot_run(server, store, small_model):
    flags = [TICKETS, "--set=name=again", f"--set=model={small_model()}"]
    assert "created" in server.deploy(*flags).stdout
    assert "updated: train.epochs" in server.deploy(*flags, "--set=train.epochs=2").stdout
    assert (
        "Did you mean 'label'" in server.deploy(*flags, "--set=data.label=lable", status=2).stderr
    )


def test_build_packages_this_installation_and_a_failed_one_changes_nothing(server, tmp_path):
    docker = tmp_path / "docker"
    docker.write_text(
        f'#!/bin/sh\necho "$@" >> {tmp_path}/calls\n'
        f'[ "$1" = push ] || cp -r "$6" {tmp_path}/context\nexit $STATUS\n'
    )
    docker.chmod(0o755)
    environment = {"PATH": f"{tmp_path}:{os.environ['PATH']}", "PREFECT_API_URL": server.url}
    flags = ["--pool=gaudi", "--build", "--var=image=host:5000/ml", "--requirement=jieba>=0.42"]

    def pools_image():
        return read_settings(
            server.get("/work_pools/bertsmith-gaudi").json()["base_job_template"]
        ).get("image")

    assert "failed" in command("deploy", *flags, status=1, STATUS=1, **environment).stderr
    assert pools_image() is None
    command("deploy", *flags, STATUS=0, **environment)
    assert (tmp_path / "calls").read_text().splitlines()[-1] == f"push {pools_image()}"
    assert pools_image().startswith("host:5000/ml:0.1.0-gaudi-")

    assert (tmp_path / "context/added.txt").read_text() == "jieba>=0.42\n"
    pins = (tmp_path / "context/requirements.txt").read_text().split()
    assert any(line.startswith("anyio==") for line in pins)  # a dependency's dependency
    assert not [line for line in pins if line.startswith(("torch", "tensorflow", "pytest"))]
    [wheel], site = (tmp_path / "context").glob("*.whl"), tmp_path / "site"
    install = [sys.executable, "-m", "pip", "install", "-q", "--no-index", "--no-deps", "--target"]
    subprocess.run([*install, site, wheel], check=True)
    assert (site / "bin/bertsmith").exists()
    check = "import bertsmith.pools.base as k; print(k.SCAFFOLD)"
    where = subprocess.check_output([sys.executable, "-c", check], env={"PYTHONPATH": str(site)})
    assert where.decode().startswith(str(site))
    command("deploy", PYTHONPATH=site, PREFECT_API_URL=server.url, cwd=tmp_path)


def test_a_dry_run_needs_no_server_prints_the_job_and_lists_what_would_be_refused(store):
    flags = ["imdb-vertex", "--dry-run", "--set=compute.workers=3", "--var=region=us-east1"]
    printed = command("deploy", *flags).stdout
    spec = yaml.safe_load(printed)["job_spec"]
    assert [each["replica_count"] for each in spec["worker_pool_specs"]] == [1, 2]
    assert spec["worker_pool_specs"][1]["machine_spec"]["accelerator_type"] == "NVIDIA_TESLA_T4"
    location, image, account = re.findall("would be refused: (.*)", printed)
    assert f"is {store.root.uri}, on this machine" in location
    assert "has no image" in image
    assert "has no service_account" in account


@pytest.mark.parametrize("name", ready_recipe_files())
def test_each_ready_recipe_fits_its_pool_and_shrinks_to_a_local_trial(name):
    recipe = build_recipe(name, {}, [])
    pool = recipe.compute.pool
    needs = {"region": "us-east1", "service_account": "a@b"} if pool == "vertex" else {}
    placement = place(pool, {"image": "x", **needs}, **recipe.model_dump())
    assert placement.resolve().recipe.train.precision == (
        "bfloat16" if pool == "gaudi" else "float16"
    )
    assert build_job_variables(placement, "gs://store")["env"]["BERTSMITH_STORE"] == "gs://store"
    small = build_recipe(name, {}, [], small=True)
    assert (small.compute.pool, small.compute.export_pool, small.output) == ("local", None, None)


@pytest.mark.parametrize("name", ready_recipe_files())
def test_each_ready_recipe_finds_its_files_as_the_hub_lays_them_out(name, hub):
    for repository, folder, splits in [
        ("stanfordnlp/imdb", "plain_text", ["train", "test", "unsupervised"]),
        ("stanfordnlp/sst2", "data", ["train", "validation", "test"]),
        ("rajpurkar/squad", "plain_text", ["train", "validation"]),
        ("rajpurkar/squad_v2", "squad_v2", ["train", "validation"]),
    ]:
        files = {f"{folder}/{split}-00000-of-00001.parquet": b"" for split in splits}
        hub.publish("dataset", repository, files)
    data = build_recipe(name, {}, []).data
    [train] = source_for(data.train).list_files("train")
    [test] = source_for(data.test).list_files("test")
    assert "/train-" in train.name
    assert ("/test-" if "imdb" in name else "/validation-") in test.name


@pytest.mark.parametrize(
    ("store", "server", "settings", "message"),
    [
        ("/home/me/store", REMOTE, {"image": "x"}, "shared_folder=PATH"),
        ("/shared-2/store", REMOTE, {"image": "x", "shared_folder": "/shared"}, "under /shared"),
        ("/shared/store", REMOTE, {"shared_folder": "/shared"}, "has no image"),
        ("/s", Server("http://localhost:4200/api"), {"shared_folder": "/s"}, "api_url=URL"),
        ("/s", Server("http://[::1]:4200/api"), {"shared_folder": "/s"}, "api_url=URL"),
    ],
)
def test_what_a_pool_cannot_reach_is_refused(store, server, settings, message):
    with pytest.raises(InputError, match=message):
        build_job_variables(place("kubernetes", settings, server), store)


@pytest.mark.parametrize("data", ["/home/me/tickets.csv", "http://127.0.0.1:8000/tickets.csv"])
def test_data_that_a_remote_worker_cannot_reach_is_refused(data):
    with pytest.raises(InputError, match=r"data\.train is"):
        check_remote_parent(place("local", data={"train": data}), None)


def test_vertex_gets_the_servers_key_by_reference_only():
    settings = {"image": "x", "region": "us-east1", "service_account": "a@b"}
    locked = Server(REMOTE.url, "PREFECT_API_KEY")
    with pytest.raises(InputError, match="api_secret"):
        build_job_variables(place("vertex", settings, locked), "gs://store")
    settings["api_secret"] = secret = "projects/p/secrets/s/versions/1"
    env = build_job_variables(place("vertex", settings, locked), "gs://store")["env"]
    assert env["BERTSMITH_API_SECRET"] == f"PREFECT_API_KEY={secret}"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cron": "0 25 * * *"}, "bad hour"),
        ({"cron": "* * * * * *"}, "five fields"),
        ({"cron": "0 0 30 2 *"}, "not a cron line"),
        ({"cron": "0 3 * * *", "timezone": "Europe/Pariss"}, "Europe/Paris'"),
        ({"cron": "0 3 * * *", "source": None}, "needs a recipe"),
        ({"pool": "kubernets"}, "Did you mean 'kubernetes'"),
        ({"pool": "vertex", "variables": ["regoin=x"]}, "Did you mean 'region'"),
        ({"pool": "vertex", "variables": ["devices=two"]}, "integer"),
        ({"pool": "vertex", "variables": ["api_url=localhost:4200"]}, "wrong form"),
        ({"source": "squad-kubernets"}, "Did you mean 'squad-kubernetes'"),
        ({"pool": "vertex", "variables": ["env={HF_TOKEN: hf_x}"]}, "no secret"),
        ({"source": "https://me:hunter2@host/a.csv"}, "stored as plain text"),
        ({"settings": ["secrets.HF_TOKEN=hf_hunter2"]}, "never the secret"),
        ({"build": True, "build_args": ["TENSORRT=false"]}, "TENSORRT=0"),
        ({"settings": ["name=default"]}, "cannot be called"),
    ],
)
def test_bad_flags_are_refused(options, message):
    with pytest.raises(InputError, match=message) as refusal:
        DeployOptions(**{"source": str(TICKETS)} | options).check()
    assert "hunter2" not in str(refusal.value)


@pytest.mark.parametrize("image", ["host:5000/ml", "host:5000/ml:old", "host:5000/ml:a@sha256:0"])
def test_a_build_replaces_the_tag_and_nothing_else(image):
    assert replace_tag(image, "new") == "host:5000/ml:new"


def test_every_field_of_the_form_has_a_description():
    schema = Recipe.model_json_schema()
    fields = [x for part in [schema, *schema["$defs"].values()] for x in part["properties"].items()]
    assert not [name for name, field in fields if not field.keys() & {"description", "$ref"}]


def test_what_was_set_in_the_ui_outlasts_a_deploy(server, store, small_model):
    flags = [TICKETS, "--set=name=edited", f"--set=model={small_model()}"]
    server.deploy(*flags)
    edits = {"job_variables": {"env": {"A": "1", "BERTSMITH_STORE": "x"}}}
    edits |= {"work_pool_name": "bertsmith-cpu", "work_queue_name": "urgent"}
    address = "/deployments/name/train/edited"
    server.patch(f"/deployments/{server.get(address).json()['id']}", json=edits).raise_for_status()
    server.deploy(*flags)
    found = server.get(address).json()
    assert found["job_variables"] == {"env": {"A": "1", "BERTSMITH_STORE": store.root.uri}}
    assert found["work_queue_name"] == "urgent"


def test_pytorch_is_not_sent_to_a_v100():
    with pytest.raises(InputError, match="CUDA 13"):
        place("kubernetes", {"accelerator": "V100"}, train={"engine": "torch"}).resolve()
