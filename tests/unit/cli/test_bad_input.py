import subprocess
import sys

import pytest

from runs import command, qa_rows, write_csv, write_json_lines
from servers import free_port
from small_models import tickets


@pytest.fixture
def run_failing(tmp_path, small_model, store):
    write_csv(tmp_path / "tickets.csv", tickets())
    write_csv(tmp_path / "one.csv", [(text, "same") for text, _ in tickets()])
    write_json_lines(tmp_path / "qa.jsonl", qa_rows(30))
    (tmp_path / "empty.csv").touch()
    (tmp_path / "typo.yaml").write_text("data: {train: tickets.csv}\ntrain: {epoch: 2}")
    (tmp_path / "gpt").mkdir()
    for name in ("model.safetensors", "tokenizer.json"):
        (tmp_path / "gpt" / name).touch()
    (tmp_path / "gpt/config.json").write_text('{"model_type": "gpt2"}')
    (tmp_path / "base").symlink_to(small_model())

    def run(line, status=2, **environment):
        # No server answers there, so exit status 2 shows that Prefect was never needed.
        dead_url = f"http://127.0.0.1:{free_port()}/api"
        environment |= {"PREFECT_API_URL": dead_url, "CUDA_VISIBLE_DEVICES": ""}
        done = command(*line.split(), status=status, cwd=tmp_path, **environment)
        assert done.stdout == ""
        return done.stderr

    return run


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("train ticket.csv", "Did you mean 'tickets.csv'"),
        ("train missing.yaml", "Cannot read the recipe"),
        ("train tickets.csv --test missing.csv", "no file at missing.csv"),
        ("train tickets.csv --label lable", "Did you mean 'label'"),
        ("train typo.yaml", "Did you mean 'epochs'"),
        ("train tickets.csv --set train.lr", "KEY=VALUE"),
        ("train tickets.csv --epoch 3", "--epoch"),
        ("train one.csv", "needs two classes"),
        ("train empty.csv", "is empty"),
        ("train tickets.csv --model ./missing", "no model folder"),
        ("train tickets.csv --model gpt", "its type is 'gpt2'"),
        ("train tickets.csv --model base --set tokenize.max_length=9999", "at most 512"),
        ("train qa.jsonl --model base --set tokenize.max_length=128", "tokenize.stride"),
        ("train tickets.csv --objective qa", "needs the columns"),
        ("train tickets.csv --set metric=f1", "Choose accuracy or macro_f1"),
        ("train tickets.csv --set export.formats=[tensorrt]", "no NVIDIA GPU"),
        ("train tickets.csv --set train.precision=float16", "has no float16"),
        ("train tickets.csv --set compute.devices=2", "it can use 0"),
        ("train tickets.csv --pool vertex", "cannot reach. Use a gs:// or s3:// address"),
        ("train tickets.csv --pool gaudi --set train.engine=tensorflow", "needs PyTorch"),
        ("train tickets.csv --pool sagemaker", "'kubernetes'"),
        ("deploy tickets.csv --cron 61_*_*_*_*", "not a cron line"),
        ("train tickets.csv --output gpt", "did not write"),
        ("train nfs://server/tickets.csv", "Use one of: a path"),
        ("evaluate base tickets.csv", "no head"),
        ("predict base hello", "no head"),
        ("predict base", "Give either"),
        ("export base", "no head"),
        ("export base --format onxx", "'onnx_int8'"),
    ],
)
def test_bad_input_is_refused_before_any_work(run_failing, line, message):
    assert message in run_failing(line)


def test_an_unknown_hub_model_is_refused(run_failing, web):
    assert "Check the name" in run_failing("train tickets.csv --model a/b", HF_ENDPOINT=web.url)


def test_an_unwritable_store_is_refused(run_failing):
    assert "BERTSMITH_STORE" in run_failing("train tickets.csv", BERTSMITH_STORE="empty.csv/store")


def test_a_server_that_is_down_is_named(run_failing):
    assert "Cannot reach the Prefect server" in run_failing(
        "train tickets.csv --model base", status=1
    )


def test_a_ctrl_c_that_lands_in_a_finalizer_still_stops_the_command():
    script = """
import signal, time
from bertsmith import cli
class InterruptsWhenCollected:
    def __del__(self):
        signal.raise_signal(signal.SIGINT)
def doctor():
    InterruptsWhenCollected()
    time.sleep(20)
signal.signal(signal.SIGINT, signal.default_int_handler)
cli.commands.doctor = doctor
cli.main()
"""
    done = subprocess.run([sys.executable, "-c", script, "doctor"], capture_output=True, text=True)
    assert (done.returncode, "Interrupted" in done.stderr) == (1, True), done.stderr
