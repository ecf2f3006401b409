"""The README's commands and the ready recipes run, and the docs agree with the code."""

import json
import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pyarrow
import pyarrow.parquet
import pytest

import recipe_reference
from bertsmith import Recipe
from bertsmith.cli.recipes import TINY_BERT
from bertsmith.examples import TICKETS
from bertsmith.objectives.shortlist import MINILM_L12
from fine_tuning import start_process
from runs import COMMAND, command, qa_rows, write_csv
from servers import free_port
from small_models import as_sentence_encoder, files_of, tickets

ROOT = Path(__file__).parents[2]
README = (ROOT / "README.md").read_text()
SERVE = "bertsmith serve models:/tickets"


@pytest.fixture
def hub(hub, store, small_model, tmp_path):
    """A small random model answers to the default's name, the tiny BERT's and MiniLM's."""
    for name in (Recipe.model_fields["model"].default, TINY_BERT):
        hub.publish("model", name, files_of(small_model()))
    encoder = as_sentence_encoder(small_model(), tmp_path / "encoder")
    hub.publish("model", MINILM_L12.id, files_of(encoder))
    return hub


def test_every_command_in_the_readme(hub, tmp_path, monkeypatch):
    shutil.copy(TICKETS, tmp_path / "tickets.csv")
    write_csv(tmp_path / "new-tickets.csv", [(f"Hello. {x}", y) for x, y in tickets()[::3]])
    port, programs = str(free_port()), Path(COMMAND).parent
    blocks = re.findall(r"```sh\n(.*?)```", README.replace("4200", port), re.DOTALL)
    lines = [shlex.split(line, comments=True) for line in "".join(blocks).splitlines()]
    # This test is a part of the first, and runs in what the second activates.
    for line in ("make test", "source .venv/bin/activate", "bertsmith up", SERVE):
        lines.remove(line.split())
    lines[lines.index(["make", "demo"])] += ["-f", ROOT / "Makefile", "--assume-old=install"]
    lines[0] += [f"BIN={programs}", f"TICKETS={TICKETS}"]
    lines += [["python", "-c", x] for x in re.findall(r"```python\n(.*?)```", README, re.DOTALL)]
    monkeypatch.setenv("PATH", f"{programs}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("PREFECT_HOME", str(tmp_path / "prefect"))
    with start_process([COMMAND, "up", "--port", port], tmp_path / "log", tmp_path) as up:
        up.wait_for_log("Ready at")
        for line in lines:
            done = subprocess.run(["env", *line], cwd=tmp_path, capture_output=True, text=True)
            assert (done.returncode, bool(done.stdout)) == (0, True), (line, done.stderr)
            assert "Traceback" not in done.stderr
        command("models", "promote", "tickets", "1")  # the gate turns a random model down
    with start_process([COMMAND, *SERVE.split()[1:], "--port=0"], tmp_path / "log") as server:
        server.wait_for_log("Serving models:/tickets/1 (onnx) on http://127.0.0.1:")
    assert (tmp_path / "model/report.html").exists()
    assert json.loads(command("store", "verify", "--json").stdout)["files"] > 50


def as_the_hub_has(name):
    """A data set's folder, its splits, and invented rows with its columns."""
    if "squad" not in name:
        column, folder = ("text", "plain_text") if "imdb" in name else ("sentence", "data")
        rows = [{column: text, "label": n % 2} for n, (text, _) in enumerate(tickets()[:60])]
        return folder, ["train", "test", "validation"], rows
    rows = [row | {"title": "Tickets"} for row in qa_rows(60)]
    if name.endswith("v2"):
        for row in rows[::3]:
            row["answers"] = {"text": [], "answer_start": []}
    return "squad_v2" if name.endswith("v2") else "plain_text", ["train", "validation"], rows


@pytest.mark.parametrize("path", sorted(ROOT.glob("deployments/*")), ids=lambda path: path.stem)
def test_each_ready_recipe_runs_with_small(path, hub, prefect_server):
    name = Recipe.load(path).data.train.removeprefix("hf://datasets/")
    folder, splits, rows = as_the_hub_has(name)
    files = {}
    for split, part in zip(splits, (rows[:40], rows[40:], rows[40:]), strict=False):
        sink = pyarrow.BufferOutputStream()
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist(part), sink)
        files[f"{folder}/{split}-00000-of-00001.parquet"] = sink.getvalue().to_pybytes()
    hub.publish("dataset", name, files)
    done = command("train", path, "--small", "--json", PREFECT_API_URL=prefect_server)
    result = json.loads(done.stdout)
    assert result["objective"] == ("qa" if "squad" in name else "classification")
    assert (result["data"]["test"]["rows"], result["exports"]["onnx"]["status"]) == (20, "verified")


def test_the_recipe_reference_is_the_models():
    page = recipe_reference.PAGE.read_text()
    assert page == recipe_reference.regenerate_page(page), "run `make docs`"


def test_every_link_leads_to_a_page_and_a_heading():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / file if file else page
            assert target.exists(), (page.name, file)
            titles = re.findall(r"^#+ (.+)", target.read_text(), re.MULTILINE) if anchor else []
            slugs = [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles]
            assert not anchor or anchor in slugs, (page.name, file, anchor)
