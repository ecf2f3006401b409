"""What a machine can compute on: the GPU probe, the driver, a container's CPU limit, Windows."""

import subprocess
import sys

import pytest

from bertsmith.engines import probe
from bertsmith.engines.probe import ProbeResult, diagnose, why_no_gpu
from bertsmith.formats import tensorrt
from bertsmith.runtime import hardware
from cluster import ROOT
from exporting import tensorrt_standin

TORCH = {"cuda": "13.0", "capabilities": [7.5, 8.0, 8.6, 9.0, 10.0, 12.0], "has_driver": True}
TENSORFLOW = {"cuda": "12.5.1", "capabilities": [6.0, 7.0, 8.0, 8.9, 9.0], "has_driver": True}


@pytest.fixture
def card(monkeypatch, tmp_path):
    """Gives a function that changes what nvidia-smi says."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(probe, "_reasons", {})

    def change(**values):
        for name, value in values.items():
            monkeypatch.setenv(f"STANDIN_{name.upper()}", value)

    with tensorrt_standin():
        yield change


@pytest.mark.parametrize(
    ("engine", "found", "smi", "message"),
    [
        ("torch", TORCH, {"driver": "550.54.15"}, "580 or later, and this machine has 550.54.15"),
        ("tensorflow", TENSORFLOW, {"driver": "470.82"}, "driver 525 or later"),
        ("torch", TORCH, {"capability": "7.0", "gpu": "V100"}, "no code for the V100"),
        ("tensorflow", TENSORFLOW, {"capability": "10.0", "gpu": "B200"}, "`torch` extra"),
        ("tensorflow", TENSORFLOW, {"capability": "7.5"}, "`tensorflow-cuda` extra"),
        ("torch", TORCH | {"cuda": None}, {}, "is a CPU build"),
        ("torch", TORCH | {"has_driver": False}, {}, "libcuda.so.1"),
    ],
)
def test_each_cause_is_named_with_its_fix(card, engine, found, smi, message):
    card(**smi)
    assert message in diagnose(engine, ProbeResult(**found, error="failed"))


def test_tensorflows_build_is_read_from_its_wheel():
    from bertsmith.engines.tensorflow.gpu import build_info

    assert build_info() == (TENSORFLOW["cuda"], TENSORFLOW["capabilities"])


def test_a_card_that_is_only_busy_has_no_permanent_cause(card):
    assert diagnose("torch", ProbeResult(**TORCH, error="out of memory")) is None


@pytest.mark.parametrize("cacheable", [True, False])
def test_a_result_is_cached_until_the_driver_changes(card, monkeypatch, cacheable):
    probes = []
    monkeypatch.setattr(
        probe, "_run_probe", lambda engine: (probes.append(engine) or "No.", cacheable)
    )
    assert why_no_gpu("torch") == why_no_gpu("torch") == "No."
    assert len(probes) == 1
    probe._reasons.clear()  # as in the next run
    assert why_no_gpu("torch") == "No."
    assert len(probes) == 2 - cacheable
    card(driver="590.1")
    why_no_gpu("torch")
    why_no_gpu("torch", refresh=True)
    assert len(probes) == 4 - cacheable


def test_a_result_in_memory_costs_one_query_of_the_driver(card, monkeypatch):
    monkeypatch.setattr(probe, "_run_probe", lambda _: ("No.", True))
    why_no_gpu("torch")
    monkeypatch.setattr(hardware, "gpus", lambda: pytest.fail("the cards were listed again"))
    assert why_no_gpu("torch") == "No."


def test_a_framework_that_cannot_load_gives_its_reason(card, monkeypatch, tmp_path):
    (tmp_path / "torch.py").write_text("raise ImportError('libcudart.so.13: no such file')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    reason = why_no_gpu("torch")
    assert "libcudart.so.13: no such file" in reason
    assert "Traceback" not in reason


def test_tensorrt_names_a_driver_that_is_too_old_for_its_bindings(card, monkeypatch):
    monkeypatch.setattr(hardware, "package_versions", lambda *_: {"cuda-bindings": "13.5.1"})
    assert tensorrt.why_unavailable() is None
    card(driver="550.54.15")
    assert "driver 580 or later" in tensorrt.why_unavailable()


@pytest.mark.parametrize(
    ("smi", "needed"), [({}, False), ({"driver": "550.54"}, True), ({"capability": "7.0"}, True)]
)
def test_make_install_adds_cuda_12_where_pytorch_cannot_run(card, smi, needed):
    card(**smi)
    planned = subprocess.check_output(["make", "--dry-run", "--always-make", "install"], cwd=ROOT)
    assert (b"--extra tensorflow-cuda" in planned) == needed


@pytest.mark.parametrize(
    ("files", "cores"),
    [
        ({"cpu.max": "150000 100000\n"}, 2),
        ({"cpu.max": "max 100000\n"}, 64),
        ({"cpu.max": "9000000 100000\n"}, 64),
        ({"cpu/cpu.cfs_quota_us": "50000\n", "cpu/cpu.cfs_period_us": "100000\n"}, 1),
        ({"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, 64),
        ({}, 64),
    ],
)
def test_threads_follow_a_containers_cpu_limit(files, cores, monkeypatch, tmp_path):
    from bertsmith.training.distributed.processes import _environment

    (tmp_path / "cpu").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(hardware, "_CGROUP", tmp_path)
    monkeypatch.setattr(hardware, "visible_cores", lambda: 64)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    assert hardware.cores() == cores
    assert _environment(None).get("TF_NUM_INTRAOP_THREADS", "64") == str(cores)


def test_windows_gets_one_line():
    script = (
        "import os, signal, sys, bertsmith;"
        "sys.modules['fcntl'] = None; del os.register_at_fork, signal.SIGKILL;"
        "from bertsmith.cli import run; sys.platform = 'win32'; sys.exit(run(['train', 'a.csv']))"
    )
    script = "import logging, random, threading, subprocess, concurrent.futures.thread;" + script
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 2, done.stderr
    [line] = done.stderr.splitlines()
    assert "WSL" in line
