import os
import subprocess
import sys

import pytest
from folders import found
from jobs import PATIENCE_SECONDS, command, run, script

from leakrepro.case_library.cases import library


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

# These are judged here in full. `leakrepro check` does so for the whole library.
CASES = [
    pytest.param(case, id=name, marks=[pytest.mark.oneflow] * (case.framework == "oneflow"))
    for name, case in library().items()
    if name in SUSPECTS
]
TORCH_CASES = [param for param in CASES if not param.marks]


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
    prints = [{finding.fingerprint for finding in leaking(name).findings} for name in SUSPECTS]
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


def test_every_torch_case_and_its_twin_run_to_their_end():
    """In one process and briefly, since importing torch is most of what a short run costs."""
    driver = script(
        """
        import os, runpy, sys
        import torch.distributed as dist

        join = dist.init_process_group
        dist.init_process_group = lambda backend: join(
            backend, store=dist.HashStore(), rank=0, world_size=1
        )
        kept = []  # dropping a script's globals can deadlock gloo
        for path in sys.argv[1:]:
            for twin in ([], ["--fixed"]):
                sys.argv = [path, "--device", "cpu", "--steps", "100", *twin]
                kept.append(runpy.run_path(path, run_name="__main__"))
        print(len(kept), flush=True)
        os._exit(0)
        """
    )
    cases = [c for c in library().values() if c.framework == "torch" and c.name not in SUSPECTS]
    paths = [case.path for case in cases if not case.failure]
    done = subprocess.run(
        [sys.executable, driver, *paths],
        capture_output=True,
        text=True,
        timeout=PATIENCE_SECONDS,
        env={**os.environ, "GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"},
    )
    assert done.stdout.split() == [str(2 * len(paths))], done.stderr


def test_the_killed_worker_and_its_spike_are_named_and_no_oom_is_claimed():
    failure = run("long-video-worker-kill", ["--steps", "60"], device="cpu").failure
    assert (failure.kind, failure.rank, failure.process) == ("killed", 0, "worker")
    assert (failure.memory.growth, bool(failure.oom_confirmed)) == ("spike", False)


def test_a_case_from_the_template_leaks_and_its_twin_does_not():
    assert command("cases", "new", "my-leak").returncode == 0
    assert found(run("my-leak", device="cpu")) == [(0, "main", "host", "steady")]
    assert run("cases/my_leak.py", device="cpu", fixed=True).verdict == "clean"
