"""`bertsmith up`: its run form in a real browser, a cron schedule, and a restart."""

import json
import os
import shutil
import signal
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from bertsmith.cli.recipes import TINY_BERT
from bertsmith.examples import TICKETS
from conftest import require
from fine_tuning import start_process, wait_for_exit
from pooling import Server, write_recipe
from runs import COMMAND, command
from servers import free_port, wait_for

STEPS = ["download", "tokenize", "fine_tune", "evaluate", "export"]


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    folder = tmp_path_factory.mktemp("up")
    shutil.copy(TICKETS, folder)
    (folder / "tokenize.py").write_text("raise SystemExit('a script of the user shadows Python')")
    return folder


@contextmanager
def up(home):
    port = free_port()
    line = [COMMAND, "up", "--port", port, "--set", f"model={TINY_BERT}"]
    environment = {"PREFECT_HOME": home / "prefect", "BERTSMITH_STORE": home / "store"}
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
        states = {task["name"]: task["state_name"] for task in tasks}
        return len(tasks) >= 5 and all(x["state_type"] == "COMPLETED" for x in tasks) and states

    return wait_for(all_final, 30)


def test_the_form_needs_only_the_training_file(server, tmp_path):
    from playwright.sync_api import TimeoutError as PlaywrightTimeout
    from playwright.sync_api import expect, sync_playwright

    chromium = shutil.which("chromium") or shutil.which("google-chrome")
    require(chromium, "Chromium is not installed")
    shots, ui = Path(os.environ.get("BERTSMITH_SCREENSHOTS", tmp_path)), server.url[:-4]
    deployment = server.get("/deployments/name/train/default").json()
    with sync_playwright() as playwright:
        only_loopback = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        browser = playwright.chromium.launch(executable_path=chromium, args=[only_loopback])
        page = browser.new_page(viewport={"width": 1280, "height": 1100})
        page.set_default_timeout(60_000)
        page.goto(f"{ui}/deployments/deployment/{deployment['id']}/run")
        described = page.get_by_text("A path, glob,")
        described.wait_for()
        page.screenshot(path=shots / "form.png")
        field = described.locator("xpath=ancestor::*[.//textarea or .//input][1]")
        field.locator("textarea, input").first.fill("tickets.csv")

        def submitted():
            # On a busy machine, a click right after typing can start no run.
            page.wait_for_timeout(3000)
            if not (runs := server.runs("train")):
                with suppress(PlaywrightTimeout):
                    page.get_by_role("button", name="Submit").click(timeout=2000)
                page.wait_for_timeout(7000)
            return runs

        [run] = wait_for(submitted, 120)
        wait_for(lambda: server.state(run) in ("COMPLETED", "FAILED", "CRASHED"), 400)
        assert steps_of(server, run) == dict.fromkeys(STEPS, "Completed")
        page.goto(f"{ui}/runs/flow-run/{run['id']}")
        page.get_by_role("button", name="Dismiss").click()  # the notice about Prefect's next UI
        tabs = page.get_by_role("tablist").get_by_role("listitem")
        tabs.filter(has_text="Task Runs").click()
        for step in STEPS:
            expect(page.get_by_role("link", name=step, exact=True)).to_be_visible(timeout=30_000)
        page.screenshot(path=shots / "steps.png")
        tabs.filter(has_text="Artifacts").click()
        [scores] = [
            x for x in server.find_for_run("artifacts", run) if x["key"] == "tickets-scores"
        ]
        accuracy = json.loads(scores["data"])[0]["score"]
        assert accuracy > 2 / 6  # twice what chance gives
        expect(page.get_by_text(f"accuracy {accuracy:.4f}")).to_be_visible(timeout=30_000)
        page.screenshot(
            path=shots / "scores.png", clip={"x": 0, "y": 0, "width": 1280, "height": 850}
        )
        browser.close()


def test_a_cron_schedule_fires_twice_and_the_second_run_is_cached(server, home, small_model):
    recipe = write_recipe(home / "nightly.yaml", small_model(), {"train.engine": "torch"})
    environment = {"PREFECT_API_URL": server.url, "BERTSMITH_STORE": home / "nightly-store"}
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
