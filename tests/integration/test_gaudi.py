"""The Gaudi path, against a stand-in for its libraries on a machine with no TensorFlow."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from fine_tuning import (
    delete_fine_tune_cache,
    losses,
    prepend_pythonpath,
    recipe,
    start_process,
    train_model,
)
from runs import command, qa_rows, write_json_lines

STANDIN = Path(__file__).parents[1] / "standins/gaudi_standin"


@pytest.fixture
def host(tmp_path):
    return {
        "PATH": f"{STANDIN}:{os.environ['PATH']}",
        "PYTHONPATH": prepend_pythonpath(STANDIN),
        "STANDIN_LOG": str(tmp_path / "card.log"),
    }


def seen(host):
    return set(Path(host["STANDIN_LOG"]).read_text().splitlines())


def test_the_command_uses_every_card_compiled_in_bfloat16(
    small_model, store, host, tmp_path, prefect_server
):
    data = write_json_lines(tmp_path / "questions.jsonl", qa_rows(90))
    arguments = ["train", data, "--model", small_model(), "--epochs", 2, "--json"]
    done = command(*arguments, PREFECT_API_URL=prefect_server, **host)
    result = json.loads(done.stdout)
    assert "torch on Gaudi in bfloat16, with torch.compile, 2 workers" in done.stderr
    assert result["exports"]["onnx"]["status"] == "verified"
    cards = {"hccl on card 0", "hccl on card 1"}
    assert seen(host) == {"moved", "bfloat16", "compiled", "FusedAdamW", *cards}


@pytest.mark.parametrize("family", ["bert", "modernbert"])
def test_lazy_mode_gives_the_cpus_curve(small_model, store, host, tmp_path, family):
    values = recipe(small_model(family), engine="torch", dropout=0, epochs=2)
    on_card = values | {"compute": {"devices": 1, "gaudi_mode": "lazy", "pass_tokens": 400}}
    with start_process(on_card, tmp_path / "log", **host) as run:
        assert "on Gaudi in float32, in lazy mode, 1 worker" in run.wait_for_status(0)
    assert seen(host) == {"moved", "mark_step", "FusedAdamW"}
    card = train_model(values)
    assert card.cached
    delete_fine_tune_cache(store)
    assert losses(card) == pytest.approx(losses(train_model(values)), abs=1e-3)


MISTAKES = """
import os, pytest, torch
def step(size=1):
    (weight * torch.ones(size).to("hpu")).sum().backward()
weight = torch.ones(1, requires_grad=True)

with pytest.raises(Exception, match="hpu"):
    step()
with pytest.raises(RuntimeError, match="PT_HPU_LAZY_MODE"):
    import habana_frameworks.torch.core
os.environ["PT_HPU_LAZY_MODE"] = "1"
with pytest.raises(RuntimeError, match="core first"):
    import habana_frameworks.torch.distributed.hccl
from habana_frameworks.torch.core import mark_step
import habana_frameworks.torch.distributed.hccl
with pytest.raises(RuntimeError, match="card first"):
    torch.distributed.init_process_group("hccl", rank=0, world_size=1)
with pytest.raises(RuntimeError, match="eager mode only"):
    torch.compile(step, backend="hpu_backend", dynamic=False)

step()
with pytest.raises(RuntimeError, match="between the backward pass and the update"):
    torch.optim.SGD([weight]).step()
mark_step()
torch.optim.SGD([weight]).step()
with pytest.raises(RuntimeError, match="between the update and the next input"):
    step()
for size in (1, 2, 3, 4):
    mark_step()
    step(size)
mark_step()
with pytest.raises(RuntimeError, match="more shapes than promised"):
    step(5)
"""


def test_the_stand_in_catches_each_mistake(host):
    done = subprocess.run(
        [sys.executable, "-c", MISTAKES], env=os.environ | host, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
