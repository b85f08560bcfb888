"""How `run` explains a job's end, on jobs without a framework."""

import pytest
from folders import MIB
from jobs import run, script

from leakrepro.launch import hangs
from leakrepro.probe.counters.machine_limits import Machine


def test_a_peak_between_two_samples_has_its_step():
    source = """
        import leakrepro
        for step in range(1, 3000):
            if step == 1500:
                len(b"x" * 200 * 2**20)
            leakrepro.step()
    """
    report = run(script(source), inspect=False)
    (rank,) = report.ranks
    assert rank.peak_rss - rank.steady_rss == pytest.approx(200 * MIB, rel=0.05)
    assert (rank.peak_step, report.verdict) == (1500, "clean")


def test_a_killed_worker_is_the_cause_of_the_hang_that_follows():
    source = """
        import multiprocessing, os, time, leakrepro
        def load(batches):
            for index in range(60):
                time.sleep(0.01)
                batches.send(index)
            whole_video = b"x" * 200 * 2**20
            time.sleep(0.5)
            os.kill(os.getpid(), 9)
        ours, theirs = multiprocessing.Pipe()
        multiprocessing.get_context("fork").Process(target=load, args=[theirs]).start()
        while True:
            ours.recv()
            leakrepro.step()
    """
    failure = run(script(source), hang_timeout=5, inspect=False).failure
    assert (failure.kind, failure.process, failure.memory.growth) == ("killed", "worker", "spike")
    assert "train.py:12" in failure.evidence[-1]


@pytest.mark.parametrize(
    ("stall", "said"),
    [
        # Each request for its stack ends one pause, and a late sign of progress costs a request.
        ("ctypes.PyDLL(None).pause(); " * 8, "train.py:4 (ctypes"),
        ("os.kill(os.getpid(), signal.SIGSTOP)", "is suspended"),
    ],
    ids=["holds the GIL", "stopped"],
)
def test_a_rank_that_cannot_answer_is_still_explained(stall, said):
    source = f"""
        import ctypes, os, signal, leakrepro
        for step in range(50):
            leakrepro.step()
        {stall}
    """
    failure = run(script(source), hang_timeout=1).failure
    assert (failure.kind, failure.rank) == ("hang", 0)
    assert said in failure.message


def test_a_slow_start_is_no_hang():
    source = "import time\ntime.sleep(3)\nfor step in range(100):\n    pass"
    assert run(script(source), hang_timeout=1).exit_code == 0


def test_a_job_that_stays_idle_before_its_first_step_has_hung(monkeypatch):
    monkeypatch.setattr(hangs, "START_UP_SECONDS", 1.0)
    failure = run(script("import time\ntime.sleep(600)"), hang_timeout=1).failure
    assert (failure.kind, failure.stacks[0].site) == ("hang", "train.py:2")


GROWING = """
    import time
    kept = []
    for step in range(600):
        kept.append(b"x" * 500_000)
        time.sleep(0.005)
"""


@pytest.mark.parametrize(("limit", "stopped_by"), [(100 * MIB, "memory-limit"), (900 * MIB, None)])
def test_the_memory_limit_stops_the_job_with_its_verdict(limit, stopped_by):
    report = run(script(GROWING), memory_limit=limit, inspect=False)
    assert (report.stopped_by, report.failure, report.verdict) == (stopped_by, None, "leak")


@pytest.mark.parametrize(("limit", "stopped_by"), [(None, "low-memory"), (float("inf"), None)])
def test_a_machine_that_is_about_to_run_out_stops_the_job(monkeypatch, limit, stopped_by):
    nearly_full = {"host.total": 1024 * MIB, "host.free": 10 * MIB, "page_cache": 0}
    monkeypatch.setattr(Machine, "read", lambda _: nearly_full)
    report = run(script(GROWING), memory_limit=limit, inspect=False)
    assert (report.stopped_by, report.failure) == (stopped_by, None)


def test_shared_pages_count_once_towards_the_limit():
    source = """
        import os, time
        dataset = b"x" * 100 * 2**20
        for worker in range(4):
            if os.fork() == 0:
                break
        time.sleep(1.5)
    """
    assert run(script(source), memory_limit=350 * MIB).stopped_by is None
