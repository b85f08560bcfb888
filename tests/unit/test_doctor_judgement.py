"""What the doctor makes of a run, on scripted numbers."""

import itertools
import threading
from pathlib import Path

import pytest
from command_line import refusal
from folders import GIB, KIB, Folder, really_leaking

from leakrepro.doctor import gpu, host, text
from leakrepro.doctor.planted_runs import STEPS, PlantedLeak, PlantedRun, PlantedRuns
from leakrepro.doctor.results import Check, exit_code
from leakrepro.probe.counters.machine_limits import Machine
from leakrepro.record.run import read_run

SIZE = 64 * KIB
SOURCE = "import os\nkept.append(x)  # planted\n"
JEMALLOC = "malloc is replaced by another allocator"
names = (f"run{number}" for number in itertools.count())


def outcome(rate=SIZE, steps=STEPS, heap_gap=None, holder=None, line=2, kind="heap", facts=None):
    folder = Folder(steps=steps, name=next(names), inspect=True)
    growth = {k: v for k, v in really_leaking(rate).items() if not heap_gap or k == "anon"}
    journal = folder.rank(heap_gap=heap_gap, **growth)
    if holder:
        site = {"weight": 5, "count": 5, "users": [["/project/host.py", line, ""]], "library": None}
        chain = ((holder, "list"), ("[*]", "bytearray"))
        folder.snapshots(
            journal,
            lambda step: {chain: {"count": step, "host": rate * step, "sites": [site]}},
            steps=(20, 40, 60),
        )
    report = folder.report()
    return PlantedRun(
        PlantedLeak("host.py", kind, SIZE), SOURCE, read_run(folder.path), report, facts or {}
    )


@pytest.mark.parametrize(
    ("rate", "status", "said"),
    [
        (SIZE, "ok", "read 64 KiB"),
        (SIZE * 1.25, "failed", "read 80 KiB"),
        (SIZE * 0.75, "failed", "read 48 KiB"),
        (0, "failed", "no leak was read"),
    ],
)
def test_a_signal_is_proved_only_by_the_rate_that_was_planted(rate, status, said):
    (check,) = checks = host.judge_heap(outcome(rate))
    assert (check.status, check.detail) == (status, f"planted 64 KiB a step, {said}")
    assert (check.read is None, exit_code(checks)) == (rate == 0, status == "failed")


def test_miscounted_steps_prove_nothing():
    (check,) = host.judge_heap(outcome(steps=2 * STEPS))
    assert (check.status, check.detail) == ("failed", f"{2 * STEPS} steps were counted, of {STEPS}")


@pytest.mark.parametrize(("rate", "status"), [(0, "ok"), (SIZE, "failed")])
def test_a_false_alarm_is_a_failure(rate, status):
    assert [check.status for check in host.judge_control(outcome(rate))] == [status]


@pytest.mark.parametrize(
    ("holder", "line", "status", "said"),
    [
        ("kept", 2, "ok", "with its holder and line"),
        ("other", 2, "failed", "the holder was given as other[*]"),
        ("kept", 1, "failed", "the line was given as host.py:1"),
        (None, 2, "failed", "no suspects"),
    ],
)
def test_the_holder_and_the_line_must_be_the_planted_ones(holder, line, status, said):
    (check,) = host.judge_snapshots(outcome(holder=holder, line=line))
    assert (check.status, said in check.detail) == (status, True), check


def test_what_the_machine_lacks_is_a_gap_with_a_mend_and_no_failure():
    blind = outcome(heap_gap=JEMALLOC)
    checks = [*host.judge_heap(blind), *host.judge_snapshots(blind), *host.judge_copying(blind)]
    assert ([check.status for check in checks], exit_code(checks)) == (["gap"] * 3, 0)
    assert (checks[0].detail, "LD_PRELOAD" in checks[0].mend) == (JEMALLOC, True)
    assert "smaps_rollup" in checks[2].detail


@pytest.mark.parametrize(("rates", "status"), [([0, SIZE], "ok"), ([0, 0], "failed")])
def test_a_miss_gets_one_slower_run(rates, status):
    pauses = []

    class Scripted(PlantedRuns):
        def _run(self, plant, name):
            pauses.append(plant.pause)
            return outcome(rates[len(pauses) - 1])

    bench = Scripted(None, Path(), threading.Event())
    (check,) = bench.prove(PlantedLeak("host.py", "heap", SIZE, pause=0.01), host.judge_heap)
    assert (check.status, pauses) == (status, [0.01, 0.04])


def test_without_a_gpu_nothing_is_given_a_figure():
    checks = [
        *gpu.judge_allocators(outcome(kind="torch", facts={"devices": []})),
        *gpu.judge_driver(outcome(facts={"error": "cuInit gave CUDA_ERROR_NO_DEVICE"})),
    ]
    assert [(check.status, check.read) for check in checks] == [("not measured", None)] * 2


@pytest.mark.parametrize(
    ("limit", "status", "detail"),
    [
        (8 * GIB, "ok", "8 GiB, of which 7 GiB is free"),
        ("max", "ok", "none; the machine has 64 GiB, of which 32 GiB is free"),
        (None, "gap", "no memory cgroup can be read, so the machine's 64 GiB stands in"),
    ],
)
def test_no_limit_is_told_from_one_that_cannot_be_seen(limit, status, detail):
    meminfo = "MemTotal: 67108864 kB\nMemFree: 33554432 kB\nCached: 0 kB\nShmem: 0 kB\n"
    files = {"proc/meminfo": meminfo}
    if limit:
        files["proc/self/mountinfo"] = "30 1 0:26 / /group rw - cgroup2 cgroup2 rw\n"
        group = {"max": limit, "current": GIB, "stat": "anon 1\n"}
        files |= {f"group/memory.{name}": value for name, value in group.items()}
    for name, value in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(str(value))
    check = host.check_limit(Machine(Path.cwd()), installed=64 * GIB)
    assert (check.status, check.detail) == (status, detail)


def test_a_row_wraps_under_its_own_column_and_cannot_act_on_the_terminal():
    check = Check("torch", "failed", "it \x1b[2Jcrashed " + "again " * 6, "look at the log")
    assert text.rows(check, 70).splitlines() == [
        "  torch            FAILED        it \\x1b[2Jcrashed again again again",
        "                                 again again again",
        "                                 -> look at the log",
    ]


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["--python", "nowhere"], "no interpreter at nowhere"),
        (["--python", "/bin/true"], "does not run as a Python"),
        (["--python", ""], "--python is empty"),
        (["--out", ""], "--out is empty"),
        (["--out", "."], "is not empty"),
        (["--out", "notes.txt/runs"], "cannot write to notes.txt/runs"),
        (["train.py"], "unexpected extra argument"),
    ],
)
def test_bad_input_gets_one_line(words, said):
    Path("notes.txt").touch()
    assert said in refusal("doctor", *words)
