"""What the copies of a job cost, as measured from outside."""

import contextlib
import subprocess
from pathlib import Path

import psutil
import pytest
from jobs import COMMAND, PATIENCE_SECONDS, run, script

from leakrepro.probe.inspection.budget import LEAST_BUDGET
from leakrepro.probe.settings import COPY_NAME
from leakrepro.report.saved import reopen

MIB = 1024**2
LOOP = """
import sys, time
{setup}
kept = []
for step in range({steps}):
    {work}
    kept.append(bytearray(50_000))
    if "--fixed" in sys.argv:
        kept.clear()
    time.sleep(0.01)
"""
HEAPS = {
    "buffers that are rewritten": (
        "state = bytearray(b'x') * 2**29",
        "state[::4096] = bytes([step]) * 2**17",
    ),
    "arrays that are rewritten": (
        "import numpy\nstate = {n: numpy.ones(2**21) for n in range(32)}",
        "list(map(lambda one: one[::512].fill(step), state.values()))",
    ),
    "small objects": ("index = {str(n): [n, (n, 1.5)] for n in range(1_500_000)}", "pass"),
}


def costliest_moment(*words):
    """The most that the copies held between them, and the report."""
    supervisor = psutil.Popen([*COMMAND, "run", "--out", "run", *words], stdout=subprocess.DEVNULL)
    most = 0
    for _ in range(PATIENCE_SECONDS * 50):
        now = 0
        with contextlib.suppress(psutil.Error):
            for process in supervisor.children(recursive=True):
                with contextlib.suppress(psutil.Error):
                    now += process.memory_full_info().uss if process.name() == COPY_NAME else 0
        most = max(most, now)
        with contextlib.suppress(psutil.TimeoutExpired):
            supervisor.wait(0.02)
            return most, reopen(Path("run"))[1]
    supervisor.kill()
    return pytest.fail("it never ended")


@pytest.mark.parametrize("heap", HEAPS)
def test_the_copies_of_a_large_job_keep_their_budget_and_find_the_holder(heap):
    setup, work = HEAPS[heap]
    cost, report = costliest_moment(script(LOOP.format(setup=setup, work=work, steps=200)))
    assert cost < LEAST_BUDGET
    assert report.findings[0].suspects[0].path.startswith("kept")
    assert 0 < report.own_peak.inspection < LEAST_BUDGET
    assert report.own_peak.bytes == report.own_peak.inspection + report.own_peak.supervisor


def test_its_fixed_twin_is_clean():
    setup, work = HEAPS["buffers that are rewritten"]
    report = run(script(LOOP.format(setup=setup, work=work, steps=100)), ["--fixed"])
    assert report.verdict == "clean"


def test_four_leaking_ranks_near_their_limit_run_to_their_end():
    setup = "import torch\nstate = bytearray(b'x') * 190 * 2**20"
    work = "state[::4096] = bytes([step]) * (len(state) // 4096)"
    name = script(LOOP.format(setup=setup, work=work, steps=120))
    alone = run(name, nproc=4, inspect=False)
    limit = int(sum(rank.peak_rss for rank in alone.ranks) / 0.9)
    cost, report = costliest_moment(name, "--nproc", "4", "--memory-limit", str(limit))
    assert (report.failure, report.stopped_by) == (None, None)
    assert [rank.steps for rank in report.ranks] == [120] * 4
    assert sorted(finding.rank for finding in report.findings) == [0, 1, 2, 3]
    assert cost < limit * 0.1
