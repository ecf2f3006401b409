"""Nothing of the user's is lost, and nothing leaks: into a log, a proxy or the host process."""

import json
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context

import pytest

from bertsmith import BertsmithError, InputError, Predictor, cli
from bertsmith.recipe.secrets import mask_secrets
from bertsmith.store.folder import Folder
from learnable import TOPICS, keyword_rows, quick_recipe, run_train, save
from runs import command
from servers import FakeWebServer

PASSWORD = "hun/ter@2#x"


@pytest.fixture
def model(small_model, store, in_process, tmp_path):
    def train(labels=TOPICS):
        return run_train(
            quick_recipe(small_model, save(tmp_path / "a.csv", keyword_rows(labels, 200)))
        ).model

    return train


@pytest.mark.parametrize(
    ("pattern", "outputs"),
    [
        ("*.csv", ["answers.csv", "answers.csv", "tuesday.csv"]),
        ("**/*.csv", ["out", "out", "tuesday"]),
        ("*", ["", ""]),
    ],
)
@pytest.mark.parametrize("remote", [False, True])
def test_a_glob_never_reads_earlier_predictions(
    flows, model, tmp_path, request, pattern, outputs, remote
):
    folder = Folder(f"{request.getfixturevalue('bucket') if remote else tmp_path}/in")
    folder.write("new.csv", b"text\nmy refund\nmy parcel\n")
    values = {"model": model(), "data": {"train": f"{folder.uri}/{pattern}"}}
    values["predict"] = {"file_type": "csv"}
    for output in outputs:
        assert flows.predict(values | {"output": f"{folder.uri}/{output}"}).rows == 2
    if pattern == "*.csv":
        with pytest.raises(InputError, match="also the input"):
            flows.predict(values | {"output": f"{folder.uri}/new.csv"})
    assert folder.read("new.csv") == b"text\nmy refund\nmy parcel\n"


def test_training_neither_reads_its_output_nor_loses_edits_to_it(
    small_model, store, in_process, tmp_path
):
    rows = [json.dumps({"text": x, "label": y}) for x, y in keyword_rows(TOPICS, 200)]
    (tmp_path / "data").mkdir()
    (tmp_path / "data/a.jsonl").write_text("\n".join(rows))
    values = quick_recipe(
        small_model, tmp_path / "data/*.jsonl", {"output": str(tmp_path / "data")}
    )
    first = run_train(values)
    (tmp_path / "data/predictions.jsonl").write_text(edited := '{"expected": "corrected"}')
    assert run_train(values).data == first.data
    assert [path.read_text() for path in tmp_path.glob("data/*.edited-*")] == [edited]


@pytest.mark.parametrize("name", ["week #2", "why?"])
def test_a_second_deploy_keeps_the_schedule_whatever_the_name(
    flows, server, small_model, tmp_path, name
):
    line = ["deploy", save(tmp_path / "a.csv", keyword_rows(TOPICS, 60)), "--set", f"name={name}"]
    line += ["--set", f"model={small_model()}"]
    assert cli.run([*line, "--cron", "0 3 1 1 *"]) == cli.run([*line, "--flow", "retrain"]) == 0
    [deployed] = server.find("deployments", deployments={"name": {"any_": [name]}})
    assert [each["schedule"]["cron"] for each in deployed["schedules"]] == ["0 3 1 1 *"]


@pytest.mark.integration
@pytest.mark.parametrize("configured", [False, True])
def test_our_own_server_is_not_called_through_a_proxy(model, tmp_path, request, configured):
    script = "import sys; from bertsmith.flows import predict; "
    script += "print(predict({'model': sys.argv[1], 'data': {'train': sys.argv[2]}}).rows)"
    environment = {k: x for k, x in os.environ.items() if not k.lower().endswith("_proxy")}
    if configured:
        environment["PREFECT_API_URL"] = request.getfixturevalue("prefect_server")
    with FakeWebServer() as proxy:
        line = [sys.executable, "-c", script, model(), tmp_path / "a.csv"]
        environment["HTTP_PROXY"] = proxy.url
        done = subprocess.run(line, env=environment, capture_output=True, text=True, timeout=120)
        assert (done.stdout, proxy.queries) == ("200\n", []), done.stderr


@pytest.mark.parametrize(
    "address",
    [
        f"postgresql://me:{PASSWORD}@127.0.0.1:1",
        f"s3://me:{PASSWORD}@bucket/a.csv",
        f"sftp://me:{PASSWORD}@127.0.0.1:1/a",
        "mssql://127.0.0.1:1/a;user=me;pwd=hunter@2",
        "az://container/a.csv?sig=hunter@2",
    ],
)
def test_a_password_in_any_address_is_neither_printed_nor_stored(
    address, store, tmp_path, capsys, monkeypatch
):
    source = save(tmp_path / "a.csv", keyword_rows(TOPICS, 20))
    lines = [["inspect", address], ["train", address], ["deploy", address, "--dry-run"]]
    lines += [["train", source, flag, address, "--small"] for flag in ("--model", "--output")]
    lines += [["train", source, "--set", f"train.epochs={address}"], ["predict", address, "a"]]
    assert [cli.run(line) for line in lines] == [2] * len(lines)
    with pytest.raises(BertsmithError) as refusal:
        Predictor(address)
    monkeypatch.setenv("BERTSMITH_STORE", address)
    assert cli.run(["store", "list"]) == 2
    seen = [
        *capsys.readouterr(),
        str(refusal.value),
        str(mask_secrets({"data": {"train": address}})),
    ]
    assert not [text for text in seen if "hun" in text or "ter@2" in text]


def test_flows_in_two_threads_keep_their_secrets_apart(flows):
    from prefect.blocks.system import Secret

    from bertsmith import Recipe
    from bertsmith.orchestration.decorators import with_secrets
    from bertsmith.recipe.secrets import expand_variables

    both = threading.Barrier(2, timeout=60)

    def run(word):
        recipe = Recipe(data={"train": "https://127.0.0.1:1/${TOKEN}"}, secrets={"TOKEN": word})
        with with_secrets(recipe):
            both.wait()
            seen = expand_variables(recipe).data.train[-3:], os.getenv("TOKEN")
            both.wait()
        return seen

    for word in ("one", "two"):
        Secret(value=word).save(word, overwrite=True)
    with ThreadPoolExecutor(2) as pool:
        runs = [pool.submit(copy_context().run, run, word) for word in ("one", "two")]
    assert [each.result() for each in runs] == [("one", None), ("two", None)]


def test_long_fields_are_read_without_raising_the_hosts_csv_limit(tmp_path):
    source = save(tmp_path / "a.csv", [("a, " * 100_000, "x"), *keyword_rows(TOPICS, 20)])
    script = f"""
import csv, pathlib
before = csv.field_size_limit()
from bertsmith.data.readers import read_table
from bertsmith.recipe import Data
table = read_table(pathlib.Path({source!r}), "a.csv", Data(train="a.csv"))
print(len(table.columns["text"][0]), csv.field_size_limit() == before)
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "300000 True\n"


def test_labels_neither_crash_an_ascii_terminal_nor_steer_one(model, tmp_path):
    labels = {"refund": "Rückgabe 退款", "parcel": "\x1b]0;owned\x07\x9b2J"}
    folder, ascii = model(labels), {"LC_ALL": "C", "PYTHONUTF8": 0, "PYTHONCOERCECLOCALE": 0}
    done = command("predict", folder, "the refund is my", "the parcel is my", **ascii)
    assert [line.split("\t")[0] for line in done.stdout.splitlines()] == [
        r"R\xfcckgabe \u9000\u6b3e",
        r"\x1b]0;owned\x07\x9b2J",
    ]
    done = command("inspect", tmp_path / "a.csv", "--model", folder, "--json", **ascii)
    assert json.loads(done.stdout)["labels"].keys() == set(labels.values())
