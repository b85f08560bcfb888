import functools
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


# What each case's top suspect is: words of its path, its mechanism and words of its line.
SUSPECTS = {
    "checkpoint-save-loop": ("saver.staged[*]", "container", "self.staged[step] ="),
    "ddp-deepcopy": ("held by native code>[*] -> mark_ready() -> self", "native-hook", "deepcopy"),
    "oneflow-ddp-deepcopy": (
        "held by native code> -> grad_setting() -> module",
        "native-hook",
        "deepcopy",
    ),
    "view-tensor-release": ("first_rows[*]", "view", "features"),
}


@pytest.fixture(scope="module")
def leaking(tmp_path_factory):
    @functools.cache
    def report_of(name):
        return run(name, nproc=2, device="cpu", out=tmp_path_factory.mktemp(name))

    return report_of


@pytest.mark.parametrize("case", CASES)
def test_a_case_leaks_as_it_declares(leaking, case):
    report = leaking(case.name)
    assert (report.failure, report.verdict) == (None, case.verdict)
    assert set(found(report)) == expected(case, "host")
    assert {rank.counted for rank in report.ranks} == {"optimizer steps"}


@pytest.mark.parametrize("case", CASES)
def test_its_holder_mechanism_and_line_are_named(leaking, case):
    path, mechanism, line = SUSPECTS[case.name]
    for finding in leaking(case.name).findings:
        top = finding.suspects[0]
        assert (path in top.path, top.mechanism, line in top.origin.text) == (True, mechanism, True)
        assert finding.explained > 0.75


@pytest.mark.oneflow
def test_oneflows_copied_module_and_all_three_hooks_are_named(leaking):
    suspects = leaking("oneflow-ddp-deepcopy").findings[0].suspects
    assert "oneflow.nn.Sequential" in [kind for _, kind in suspects[0].chain]
    hooks = {suspect.chain[0][1].removeprefix("function ") for suspect in suspects}
    assert hooks >= {"grad_setting", "allreduce", "inplace_mul_and_return_none"}


@pytest.mark.oneflow
def test_each_case_has_one_fingerprint_of_its_own(leaking):
    prints = [{finding.fingerprint for finding in leaking(name).findings} for name in library()]
    assert [len(one) for one in prints] == [1] * len(prints)
    assert len(set.union(*prints)) == len(prints)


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
