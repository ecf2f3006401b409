"""Several machines, played by processes on loopback that get their platform's variables."""

import json
import socket
from contextlib import ExitStack

import pytest

from bertsmith import BertsmithError, InputError
from bertsmith.runtime.threads import run_parallel
from bertsmith.training.distributed.cluster import DEFAULT_PORT, Cluster, find_cluster
from bertsmith.training.distributed.launch import join_training
from bertsmith.training.distributed.rendezvous import accept, connect
from fine_tuning import (
    delete_fine_tune_cache,
    losses,
    recipe,
    start_process,
    train_model,
    wait_for_exit,
)
from runs import COMMAND
from servers import free_port


def vertex(index, port, variable="CLUSTER_SPEC", roles=("workerpool0", "workerpool1")):
    cluster = {roles[0]: [f"127.0.0.1:{port}"], roles[1]: ["127.0.0.1:1"]}
    return {variable: json.dumps({"cluster": cluster, "task": {"type": roles[index], "index": 0}})}


def indexed_job(index, port):
    return {"JOB_COMPLETION_INDEX": str(index), "BERTSMITH_FIRST_WORKER": f"127.0.0.1:{port}"}


def vertex_tf_config(index, port):
    return vertex(index, port, "TF_CONFIG", ("master", "worker"))


@pytest.fixture
def machines(tmp_path):
    """Machine 0 runs the steps, and machine 1 the command."""

    def start(values, platform):
        (tmp_path / "recipe.yaml").write_text(json.dumps(values))
        commands, port = [values, [COMMAND, "train", tmp_path / "recipe.yaml"]], free_port()
        return [
            stack.enter_context(start_process(command, tmp_path / f"{n}.log", **platform(n, port)))
            for n, command in enumerate(commands)
        ]

    with ExitStack() as stack:
        yield start


@pytest.mark.parametrize(
    ("engine", "platform"), [("tensorflow", vertex_tf_config), ("torch", indexed_job)]
)
def test_two_machines_train_as_one_would(small_model, store, machines, engine, platform):
    values = recipe(small_model(), {"compute.workers": 2}, engine=engine, dropout=0)
    first, second = machines(values, platform)
    assert "2 workers" in first.wait_for_status(0)
    assert "Validation" not in second.wait_for_status(0)
    first, second = machines(values, platform)
    first.wait_for_status(0)
    assert "in the store already" in second.wait_for_status(0)

    values["compute"]["workers"] = 1
    together = train_model(values)
    assert (together.cached, together.metadata["workers"]) == (True, 2)
    delete_fine_tune_cache(store)
    assert losses(together) == pytest.approx(losses(train_model(values)), abs=1e-4)


@pytest.mark.stress
def test_a_lost_machine_is_named_with_its_last_output(small_model, store, machines):
    values = recipe(small_model(), {"compute.workers": 2}, engine="torch", epochs=1e4)
    first, second = machines(values, vertex)
    first.wait_for_log("Validation after step 270")
    workers = first.workers() + second.workers()
    second.kill()
    error = first.wait_for_status(1).partition("Machine 1 (127.0.0.1) was lost. Its last output:")[
        2
    ]
    assert "loading torch" in error or ": loss " in error
    assert wait_for_exit(workers)


def test_a_machine_that_never_joins_is_named_to_all():
    port = free_port()

    def first():
        with pytest.raises(BertsmithError, match=r"Machine 2 .* within 3 s"), ExitStack() as stack:
            accept(Cluster(0, 3, "127.0.0.1", port), 3, stack)

    def second():
        with connect(Cluster(1, 3, "127.0.0.1", port), [1], 30) as chief:
            socket.create_connection(("127.0.0.1", port)).close()  # a probe is no machine
            with pytest.raises(BertsmithError, match="Machine 2"):
                next(chief.events())

    run_parallel({"first": first, "second": second})
    with pytest.raises(BertsmithError, match=r"Machine 0 .* did not answer within 1 s"):
        join_training(Cluster(1, 3, "127.0.0.1", port), 1, 1)


@pytest.mark.parametrize("platform", [vertex, vertex_tf_config, indexed_job])
def test_the_index_comes_from_the_platform(monkeypatch, platform):
    assert find_cluster(2) is None
    for index in (0, 1):
        for name, value in platform(index, 2222).items():
            monkeypatch.setenv(name, value)
        assert find_cluster(2) == Cluster(index, 2, "127.0.0.1", 2222)


def test_a_pod_finds_the_first_by_its_own_name(monkeypatch):
    monkeypatch.setenv("JOB_COMPLETION_INDEX", "11")
    monkeypatch.setattr(socket, "getfqdn", lambda: "job-11-11.peers.ml.svc.cluster.local")
    assert find_cluster(12) == Cluster(11, 12, "job-11-0.peers.ml.svc.cluster.local", DEFAULT_PORT)
    assert find_cluster(1) is None
    with pytest.raises(InputError, match="Make the two agree"):
        find_cluster(3)
    monkeypatch.setattr(socket, "getfqdn", lambda: "job-11-11")
    with pytest.raises(InputError, match="headless Service"):
        find_cluster(12)


def test_a_spec_that_is_broken_or_of_another_size_is_refused(monkeypatch):
    monkeypatch.setenv("CLUSTER_SPEC", vertex(0, 1)["CLUSTER_SPEC"])
    with pytest.raises(InputError, match="is 1, but this job has 2"):
        find_cluster(1)
    monkeypatch.setenv("CLUSTER_SPEC", "{oops")
    with pytest.raises(InputError, match="CLUSTER_SPEC"):
        find_cluster(2)
