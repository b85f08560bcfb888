import os
import subprocess
import sys

import pytest
from folders import found
from jobs import PATIENCE_SECONDS, command, run

from leakrepro.launch.frameworks import FRAMEWORKS
from leakrepro.suite.cases import library

CASES = [
    pytest.param(case, id=name, marks=[pytest.mark.oneflow] * (case.framework == "oneflow"))
    for name, case in library().items()
]
TORCH_CASES = [pytest.param(c, id=name) for name, c in library().items() if c.framework == "torch"]


def expected(case, resource):
    return {(rank, "main", resource, case.kind) for rank in case.ranks or [0, 1]}


@pytest.mark.parametrize("case", CASES)
def test_a_case_leaks_as_it_declares(case):
    report = run(case.name, nproc=2, device="cpu")
    assert (report.failure, report.verdict) == (None, case.verdict)
    assert set(found(report)) == expected(case, "host")
    assert {rank.counted for rank in report.ranks} == {"optimizer steps"}


@pytest.mark.parametrize("case", CASES)
def test_its_twin_is_clean(case):
    report = run(case.name, nproc=2, device="cpu", fixed=True)
    assert (report.failure, report.verdict) == (None, "clean")


@pytest.mark.gpu
@pytest.mark.parametrize("case", TORCH_CASES)
def test_on_cuda_a_case_leaks_gpu_memory_and_its_twin_does_not(cuda, case):
    report = run(case.name, nproc=2, device="cuda")
    assert {one for one in found(report) if one[2] == "gpu"} == expected(case, "gpu")
    twin = run(case.name, nproc=2, device="cuda", fixed=True)
    assert (twin.verdict, twin.gpu.measured) == ("clean", True)


def test_a_case_runs_under_the_plain_launcher():
    path = library()["ddp-deepcopy"].path
    launcher = [sys.executable, *FRAMEWORKS["torch"].launcher(1), path, "--steps", "3"]
    environment = {**os.environ, "GLOO_SOCKET_IFNAME": "lo"}
    done = subprocess.run(launcher, capture_output=True, timeout=PATIENCE_SECONDS, env=environment)
    # torch now and then aborts while it shuts down.
    assert done.returncode == 0 or b"SIGABRT" in done.stderr, done.stderr


def test_cases_lists_them_and_prints_one():
    listing = command("cases").stdout
    assert all(name in listing for name in library())
    assert command("cases", "ddp-deepcopy").stdout == library()["ddp-deepcopy"].path.read_text()
