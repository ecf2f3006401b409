"""What programs and stores rely on, described so that a release's can be kept in fixtures/.

Run at a release, this file prints the pins for test_release_pins.py. None is ever rewritten.
"""

import contextlib
import io
import json
import os
import re
import sys
import tarfile
import tempfile
from pathlib import Path

import yaml

from bertsmith import Recipe, cli, flows, results
from bertsmith.pools.base import SCAFFOLD
from bertsmith.steps.publish import publish
from bertsmith.store import Store
from fine_tuning import recipe, run_all_steps
from runs import qa_rows, write_csv, write_json_lines
from small_models import tickets

FIXTURES = Path(__file__).parent / "fixtures"
OBJECTIVES = ["classification", "multi_label", "regression", "ner", "qa", "masked_lm"]
COMMANDS = ["train", "retrain", "sweep", "inspect", "evaluate", "export", "predict", "up", "deploy"]
COMMANDS += [f"models {name}" for name in ("list", "show", "promote", "rollback")]
COMMANDS += [f"store {name}" for name in ("list", "verify", "clean")]
# What comes out of training differs in its last digits from one CPU to the next.
TRAINING_DEPENDENT_INPUTS = [
    "the checkpoint",
    "the checkpoint's outputs",
    "the predictions",
    "thresholds",
]


def flags():
    found = {}
    for command in COMMANDS:
        with contextlib.redirect_stdout(io.StringIO()) as text:
            cli.run([*command.split(), "--help"])
        named = re.findall(r"^│ [ *]{0,3}(--[\w-]+|[A-Z]{2,})\b", text.getvalue(), re.MULTILINE)
        found[command] = dict.fromkeys(named, True)
    return found


def recipe_defaults():
    return Recipe(data={"train": "a.csv"}).model_dump(mode="json")


def result_keys():
    def keys(schema, known):
        if "$ref" in schema:
            return keys(known[schema["$ref"].rpartition("/")[2]], known)
        inner = [*schema.get("anyOf", ()), schema.get("items"), schema.get("additionalProperties")]
        found = {name: keys(each, known) for name, each in schema.get("properties", {}).items()}
        for each in inner:
            found |= keys(each, known) if isinstance(each, dict) else {}
        return found

    kinds = results.Result, results.SweepResult, results.PredictResult, results.Inspection
    schemas = {kind.__name__: kind.model_json_schema() for kind in kinds}
    return {name: keys(schema, schema["$defs"]) for name, schema in schemas.items()}


def deployments():
    from prefect.flows import load_flow_from_entrypoint

    found = {}
    os.environ["PREFECT__WORKER_NAME"] = "pins"  # so that loading a flow creates no pools
    try:
        for entry in yaml.safe_load((SCAFFOLD / "prefect.yaml").read_text())["deployments"]:
            flow = load_flow_from_entrypoint(entry["entrypoint"])
            found[f"{flow.name}/{entry['name']}"] = {
                "entrypoint": entry["entrypoint"],
                "work_pool": entry["work_pool"]["name"],
                "parameters": list(flow.parameters.properties),
                "build": entry.get("build"),
            }
    finally:
        del os.environ["PREFECT__WORKER_NAME"]
    return found | {"flows": dict.fromkeys(flows.__all__, True)}


def write_data(objective, folder):
    rows = tickets()
    if objective == "qa":
        return write_json_lines(folder / "rows.jsonl", qa_rows(60))
    if objective == "ner":
        spans = ([[*x.span(), "thing"] for x in re.finditer(r"\bmy \w+", t)] for t, _ in rows)
        rows = [{"text": text, "label": own} for (text, _), own in zip(rows, spans, strict=True)]
        return write_json_lines(folder / "rows.jsonl", rows)
    label = {
        "multi_label": lambda text, name: name + "|long" * (len(text) > 60),
        "regression": lambda text, name: len(text) / 7,
    }.get(objective, lambda text, name: name)
    return write_csv(folder / "rows.csv", [(text, label(text, name)) for text, name in rows])


def cache_keys(objective, folder):
    """Each step's key. For a step that reads a trained model, all else that its key is made of."""
    with tarfile.open(FIXTURES / "formats-1.tar.xz") as archive:
        base = [member for member in archive if member.name.startswith("base")]
        archive.extractall(folder, base, filter="data")
    settings = {"objective": objective, "data.train": str(write_data(objective, folder))}
    settings |= {"tokenize.stride": 16} if objective == "qa" else {}
    values = recipe(folder / "base", settings, engine="torch")
    publish(store := Store(), Recipe(**values), run_all_steps(values))

    def untrained(inputs):
        if not isinstance(inputs, dict):
            return inputs
        return {
            name: "..." if name in TRAINING_DEPENDENT_INPUTS else untrained(x)
            for name, x in inputs.items()
        }

    found = {}
    for path in sorted(Path(store.root.uri).glob("steps/*/*.json")):
        manifest = json.loads(path.read_text())
        inputs, key = untrained(manifest["inputs"]), manifest["key"]
        if inputs != manifest["inputs"]:
            key = {"version": manifest["version"], "inputs": inputs}
        found.setdefault(manifest["step"], []).append(key)
    del found["report"]  # its key holds its templates, and timings
    return found


SURFACES = [flags, recipe_defaults, result_keys, deployments]

if __name__ == "__main__":
    pins = {surface.__name__: surface() for surface in SURFACES} | {"cache_keys": {}}
    for name in OBJECTIVES:
        with tempfile.TemporaryDirectory() as scratch:
            os.environ["BERTSMITH_STORE"] = f"{scratch}/store"
            pins["cache_keys"][name] = cache_keys(name, Path(scratch))
    json.dump(pins, sys.stdout, indent=1)
    print()
