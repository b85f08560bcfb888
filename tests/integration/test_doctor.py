import json
import os
import sys
import threading
import venv
from pathlib import Path

import pytest
from command_line import call
from gpu_stand_ins import install_nvml
from jobs import ROOT, script

from leakrepro.doctor import gpu, host
from leakrepro.doctor.frameworks import check_framework
from leakrepro.doctor.planted_runs import PlantedLeak, PlantedRuns
from leakrepro.launch.frameworks import FRAMEWORKS


def bench(python=None):
    return PlantedRuns(python, Path.cwd(), threading.Event())


def statuses(checks):
    return {check.name: check.status for check in checks}


def start_every_process_with(monkeypatch, source):
    script(source, "site/sitecustomize.py")
    folders = os.pathsep.join([os.path.abspath("site"), str(ROOT / "tests")])
    monkeypatch.setenv("PYTHONPATH", folders, prepend=os.pathsep)


def test_a_bare_interpreter_proves_the_hosts_signals_and_names_its_gaps(monkeypatch):
    venv.create("bare", symlinks=True)
    install_nvml(monkeypatch, lambda index: [], devices=0)
    done = call("doctor", "--python", "bare", "--json")
    checks = {check["name"]: check for check in json.loads(done.stdout)["checks"]}
    assert checks.pop("cgroup limit")["status"] in ("ok", "gap")
    lacking = {name: check["status"] for name, check in checks.items() if check["status"] != "ok"}
    absent = dict.fromkeys(["torch", "oneflow", "NVML"], "not measured")
    assert (done.code, lacking) == (0, {"memray": "gap", **absent}), done.stdout
    assert "bare/bin/python -m pip install 'memray>=" in checks["memray"]["mend"]
    assert [checks[name]["read"] for name in absent] == [None] * 3
    for name in ("heap counters", "Python objects", "resident memory", "smaps", "threads"):
        assert checks[name]["read"] == pytest.approx(checks[name]["planted"], rel=0.1)
    assert os.listdir() == ["bare"]


@pytest.mark.parametrize("python", ["3.9", "3.13"], indirect=True)
def test_the_plants_run_on_old_and_new_pythons(python):
    plant = PlantedLeak("host.py", "held", host.LARGE, inspect=True)
    (check,) = bench(python).prove(plant, host.judge_snapshots)
    assert check.status == "ok", check


def test_memray_gives_the_line_of_a_native_leak():
    plant = PlantedLeak("host.py", "native", host.LARGE, inspect=True)
    (check,) = bench().prove(plant, host.judge_memray)
    assert (check.status, check.detail.endswith("with its line")) == ("ok", True), check


def test_an_interpreter_that_shuts_the_probe_out_fails_at_once():
    Path(script(f'#!/bin/sh\nexec {sys.executable} -E "$@"\n', "wrapper")).chmod(0o755)
    done = call("doctor", "--python", "./wrapper", "--out", "kept")
    assert (done.code, done.stdout.count("FAILED")) == (1, 1), done.stdout
    assert "the probe did not load" in " ".join(done.stdout.split())
    assert f"leakrepro report {Path('kept/nothing-again').absolute()}" in " ".join(
        done.stdout.split()
    )


def test_torch_is_proved_on_the_host_and_on_each_gpu(monkeypatch):
    source = """
        import os
        if "LEAKREPRO_PROBE_KEEPER" in os.environ:
            import torch
            from gpu_stand_ins import Cuda
            torch.optim.SGD([torch.zeros(1)], lr=0.1)  # its lazy imports ask about real devices
            cuda = Cuda(devices=3)
            cuda.install(torch)
            cuda.install_allocation(torch, full=[1])
    """
    start_every_process_with(monkeypatch, source)
    checks = check_framework(bench(), FRAMEWORKS["torch"], is_installed=True)
    on_gpus = {"torch cuda:0": "ok", "torch cuda:1": "not measured", "torch cuda:2": "ok"}
    assert statuses(checks) == {"torch": "ok", **on_gpus}, checks
    assert (checks[2].detail, checks[2].read) == ("CUDA error: out of memory", None)


def test_the_driver_is_proved_on_each_gpu_whose_process_ids_match(monkeypatch):
    ledger = Path("ledger").absolute()

    def users(index):
        pid, used = json.loads(ledger.read_text()) if ledger.exists() else (0, [])
        return [(pid + 5_000_000 * (index == 1), size) for size in used[index : index + 1]]

    install_nvml(monkeypatch, users, devices=4)
    source = f"import gpu_stand_ins; gpu_stand_ins.Driver({str(ledger)!r}, 3, full=[2]).install()"
    start_every_process_with(monkeypatch, source)
    matched, in_container, full, hidden = checks = gpu.check_driver(bench())
    assert list(statuses(checks).values()) == ["ok", "gap", "not measured", "not measured"], checks
    assert matched.read == pytest.approx(gpu.DRIVER_BYTES, rel=0.1)
    assert "--pid=host" in in_container.mend
    assert "CUDA_ERROR_OUT_OF_MEMORY" in full.detail
    assert "CUDA_VISIBLE_DEVICES" in hidden.mend
    assert [check.read for check in checks[1:]] == [None] * 3


@pytest.mark.oneflow
def test_oneflow_is_proved_in_its_own_interpreter():
    checks = check_framework(bench(), FRAMEWORKS["oneflow"], is_installed=True)
    assert statuses(checks) == {"oneflow": "ok"}, checks


@pytest.mark.gpu
def test_on_real_cuda_each_gpu_is_proved(cuda):
    done = call("doctor", "--json")
    found = {check["name"]: check["status"] for check in json.loads(done.stdout)["checks"]}
    assert (done.code, found["torch cuda:0"]) == (0, "ok"), done.stdout
    assert {found[name] for name in found if name.startswith("NVML GPU")} & {"ok", "gap"}
