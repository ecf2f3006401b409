"""`bertsmith up`: both UIs in a real browser, load, a cron schedule, and a restart."""

import hashlib
import json
import re
import shlex
import shutil
import signal
from contextlib import contextmanager

import httpx
import pytest

from bertsmith.cli.recipes import TINY_BERT
from bertsmith.examples import TICKETS
from browser import UIS, field, follow, open_form, open_page, submit
from fine_tuning import start_process, wait_for_exit
from pooling import LONG_RUN_OVERRIDES, Server, write_recipe
from runs import COMMAND, command, write_csv
from servers import free_port, wait_for
from small_models import tickets
from ui_traffic import send_traffic

STEPS = ["download", "tokenize", "fine_tune", "evaluate", "export"]
HOSTILE = "<img src=x onerror=alert(1)> [a](javascript:alert(1))"


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    folder = tmp_path_factory.mktemp("up")
    shutil.copy(TICKETS, folder)
    # A class of one row, which a warning names.
    write_csv(folder / "hostile.csv", [*tickets(), (HOSTILE, HOSTILE)])
    (folder / "tokenize.py").write_text("raise SystemExit('a script of the user shadows Python')")
    return folder


def environment_of(home):
    return {"PREFECT_HOME": home / "prefect", "BERTSMITH_STORE": home / "store"}


@contextmanager
def up(home):
    port = free_port()
    line = [COMMAND, "up", "--port", port, "--set", f"model={TINY_BERT}"]
    line += ["--set=train.engine=torch", "--set=train.epochs=8"]
    environment = environment_of(home)
    environment["PREFECT_SERVER_SERVICES_SCHEDULER_RECENT_DEPLOYMENTS_LOOP_SECONDS"] = 1
    with start_process(line, home / "up.log", cwd=home, **environment) as process:
        process.wait_for_log("Ready at")
        with Server(f"http://127.0.0.1:{port}/api") as server:
            server.process = process
            yield server


@pytest.fixture(scope="module")
def server(home):
    with up(home) as started:
        yield started


def steps_of(server, run):
    def all_final():
        tasks = server.find_for_run("task_runs", run)
        states = {task["name"].split()[0]: task["state_name"] for task in tasks}
        return len(tasks) >= 5 and all(x["state_type"] == "COMPLETED" for x in tasks) and states

    return wait_for(all_final, 30)


def finished(server, run, state="COMPLETED"):
    wait_for(lambda: server.state(run) in ("COMPLETED", "FAILED", "CRASHED"), 400)
    run = server.get(f"/flow_runs/{run['id']}").json()
    assert run["state_type"] == state, run["state"]["message"]
    return run


def summary_of(server, run):
    [found] = (x for x in server.find_for_run("artifacts", run) if "-summary" in str(x["key"]))
    return found


def log_of(server, run, last):
    def complete():
        lines = [line["message"] for line in server.find_for_run("logs", run)]
        return any(last in line for line in lines[-2:]) and lines

    return wait_for(complete, 30)


@pytest.fixture(scope="module")
def page():
    with open_page() as opened:
        yield opened
        assert not opened.dialogs


@pytest.mark.parametrize(
    "ui", [UIS["first"], pytest.param(UIS["second"], marks=pytest.mark.stress)], ids=UIS
)
def test_each_flow_starts_from_its_needed_fields_and_links_open(server, home, page, ui):
    from playwright.sync_api import expect

    def start(flow, values):
        open_form(page, server, ui, f"{flow}/default")
        if (notice := page.get_by_role("button", name="Dismiss")).count():
            notice.click()
        return submit(page, values)

    data, model = {"Labelled text": "hostile.csv"}, {"models:/NAME": "models:/hostile"}
    retrain = finished(server, start("retrain", data))
    runs = [
        start("train", data),
        start("sweep", data | {"What to try": '{"train.seed": [42]}'}),
        start("evaluate", model | data),
        start("export", model),
        start("predict", model | {"Texts to predict": "tickets.csv"}),
    ]
    for run in runs:
        assert summary_of(server, finished(server, run))
    assert steps_of(server, retrain).keys() == {*STEPS, "gate"}
    assert (retrain["name"].split()[0], retrain["tags"]) == ("hostile", ["hostile"])

    def open_summary():
        page.goto(f"{server.url[:-4]}{ui}/runs/flow-run/{retrain['id']}")
        page.get_by_role("tablist").get_by_text("Artifacts").first.click()
        page.get_by_text("hostile-summary").first.click()
        expect(page.get_by_text("SHA-256 of the data").first).to_be_visible(timeout=30_000)

    open_summary()
    expect(page.get_by_text(HOSTILE[:30]).first).to_be_visible()
    assert not page.locator("img[src=x], a[href^=javascript]").count()
    expect(follow(page, "Report").get_by_role("heading", name="Worst mistakes")).to_be_visible()
    open_summary()
    curves = follow(page, "TensorBoard").get_by_text("train/loss")
    expect(curves.first).to_be_visible(timeout=60_000)
    open_summary()
    model_page = follow(page, "Model page")
    expect(model_page.get_by_text("Version 1 is the champion")).to_be_visible()
    report = follow(model_page, "Report of version 1")
    expect(report.get_by_text("Promoted: version 1 is the champion")).to_be_visible()
    for opened in page.context.pages[1:]:
        opened.close()


@pytest.mark.parametrize("ui", UIS.values(), ids=UIS)
def test_a_form_fits_a_screen_and_sends_only_what_was_changed(server, page, ui):
    open_form(page, server, ui, "train/default")
    box, top = field(page, "Output folder").bounding_box(), page.get_by_text("Parameters").first
    assert box["y"] + box["height"] - top.bounding_box()["y"] < 768
    assert not page.get_by_text("Learning Rate").count()
    page.get_by_text("Change", exact=True).click()
    run = submit(
        page,
        {"Labelled text": "tickets.csv", "Label column": "lable", "The seed for the head": "7"},
    )
    more = run["parameters"]["recipe"]["more"]
    assert {section: keys for section, keys in more.items() if keys} == {"train": {"seed": 7}}

    message = finished(server, run, "FAILED")["state"]["message"]
    assert message.startswith("data.label: tickets.csv has no column 'lable'. Did you mean")
    lines = log_of(server, run, message)
    assert lines[-1] == message
    assert not re.search("Traceback|InputError", str(lines))


def test_a_command_finds_it_and_the_run_answers_the_question(server, home):
    flags = ["--model", TINY_BERT, "--set=train.engine=torch", "--set=name=found", "--json"]
    for epochs in (1, 2):
        done = command("train", TICKETS, *flags, "--epochs", epochs, **environment_of(home))
    result, run = json.loads(done.stdout), server.runs("train")[-1]
    assert run["tags"] == ["found"]
    assert httpx.get(result["links"]["report"]).text.count("<h1>found</h1>") == 1

    log = log_of(server, run, "Finished in state Completed")[-2]
    digest = hashlib.sha256(TICKETS.read_bytes()).hexdigest()
    figures = [result["metrics"]["accuracy"], *result["interval"]]
    figures.append(result["baselines"]["tfidf"]["accuracy"])
    for text in (log, summary_of(server, run)["data"]):
        assert all(x in text for x in (digest, "verified", *(f"{x:.4f}" for x in figures)))
    [line] = re.findall(r"^Use it: BERTSMITH_STORE=\S+ bertsmith (.+)", log, re.MULTILINE)
    assert command(*shlex.split(line), **environment_of(home)).stdout.strip()

    steps_of(server, run)
    states = {x["name"]: x["state"]["message"] for x in server.find_for_run("task_runs", run)}
    reason = "Ran again, because train.epochs changed from 1.0 to 2.0."
    assert states["fine_tune bert_uncased_L-2_H-128_A-2"] == reason


@pytest.mark.parametrize(
    ("count", "requests"), [(1, 200), pytest.param(4, 500, marks=pytest.mark.stress)]
)
def test_every_request_succeeds_while_runs_go_on(server, small_model, count, requests):
    recipe = {"model": str(small_model()), "data": {"train": str(TICKETS)}}
    runs = [
        server.start(
            "train/default", recipe=recipe | {"more": LONG_RUN_OVERRIDES | {"train.seed": n}}
        )
        for n in range(count)
    ]
    wait_for(lambda: all(server.find_for_run("artifacts", run) for run in runs), 300)  # progress
    ids = [run["id"] for run in runs]
    outcomes = send_traffic(server.url, runs[0]["deployment_id"], ids, visits=requests // 20)
    assert [server.state(run) for run in runs] == ["RUNNING"] * count
    for run in runs:
        server.cancel(run)
    assert not {request: n for request, n in outcomes.items() if request[1] >= 400}
    assert outcomes.total() == requests
    wait_for(lambda: all(server.state(run) == "CANCELLED" for run in runs), 120)


def test_a_cron_schedule_fires_twice_and_the_second_run_is_cached(server, home, small_model):
    recipe = write_recipe(home / "nightly.yaml", small_model(), {"train.engine": "torch"})
    environment = environment_of(home) | {"BERTSMITH_STORE": home / "nightly-store"}
    command("deploy", recipe, "--cron", "* * * * *", "--timezone", "Asia/Tokyo", **environment)

    def ended():
        runs = [run for run in server.runs("retrain") if run["auto_scheduled"] and run["end_time"]]
        return len(runs) >= 2 and runs[:2]

    first, second = wait_for(ended, 400)
    command("deploy", recipe, "--cron", "none", **environment)
    assert steps_of(server, first) == dict.fromkeys([*STEPS, "gate"], "Completed")
    assert steps_of(server, second) == dict.fromkeys([*STEPS, "gate"], "Cached")
    assert second["start_time"] > first["end_time"]
    assert (
        server.get(f"/deployments/{first['deployment_id']}").json()["global_concurrency_limit"][
            "limit"
        ]
        == 1
    )


@pytest.mark.stress
def test_ctrl_c_leaves_no_process_and_the_runs_are_there_next_time(server, home, small_model):
    assert "--port" in command("up", "--port", server.base_url.port, status=2).stderr
    recipe = {"model": str(small_model()), "data": {"train": str(TICKETS)}}
    recipe["train"] = {"epochs": 1e4, "engine": "torch"}
    run = server.start("train/default", recipe=recipe)
    wait_for(lambda: "Validation after" in str(server.find_for_run("logs", run)))

    before = {each["id"] for each in server.runs("train") if each["start_time"]}
    descendants = server.process.children(recursive=True)
    server.process.send_signal(signal.SIGINT)
    assert "Traceback" not in server.process.wait_for_status(0)
    assert wait_for_exit(descendants)
    assert list(home.glob("store/checkpoints/*/*.json"))
    with up(home) as again:
        assert {each["id"] for each in again.runs("train")} >= before
        assert again.state(run) in ("CRASHED", "FAILED")
        descendants = again.process.children(recursive=True)
        again.process.kill()
        assert wait_for_exit(descendants)
