"""Jobs that no pattern of a leak fits, or whose record is not whole, must not be called clean."""

import ctypes.util
import json
import random
import resource
import subprocess
import sys
from pathlib import Path

import pytest
from folders import KIB, note_kinds
from jobs import COMMAND, PATIENCE_SECONDS, command, run, script

STEADY = """
    import sys, time
    kept = []
    for step in range({steps}):
        time.sleep(0.002)
        block = bytearray(b"x") * {size}
        "fixed" in sys.argv or kept.append(block)
"""
TAKE = {
    "malloc": "bytearray(b'x') * size",
    "objects": "[float(n) for n in range(size // 32)]",
    "mmap": "mmap.mmap(-1, size, mmap.MAP_PRIVATE); block.write(bytes(size))",
    "shared": "mmap.mmap(-1, size); block.write(bytes(size))",
}
GENERATED = """
import mmap, sys, time
LEAKS = "fixed" not in sys.argv
kept, recent = [], []
def take(size):
    block = {take}
    return block
for step in range({steps}):
    time.sleep(0.002)
    {each}
{after}
"""


def generated_program(kind, seed):
    """The same program is healthy with the argument "fixed"."""
    rng = random.Random(f"{kind} {seed}")
    steps, size = rng.randrange(200, 400), rng.randrange(300, 600) * KIB
    period = int(steps / rng.uniform(2.3, 4))
    each, after = {
        "late onset": (
            f"LEAKS and step > {rng.uniform(0.7, 0.88) * steps} and kept.append(take({size}))",
            "",
        ),
        "rare blocks": (
            f"LEAKS and step % {period} == 50 and kept.append(take({30 * size}))",
            "",
        ),
        "doubling": (
            f"if LEAKS and step & (step - 1) == 0: kept[:] = [take({size // 4} * (step + 1))]",
            "",
        ),
        "bounded beside a leak": (
            f"recent.append(bytearray({size // 2})); LEAKS and kept.append(take({size}))\n"
            f"    if len(recent) > {rng.randrange(50, 2000)}: recent.pop(0)",
            "",
        ),
        "last phase": (
            "import leakrepro; leakrepro.step()",
            f"for _ in range(400):\n    time.sleep(0.01)\n    block = take({size})\n"
            "    LEAKS and kept.append(block)",
        ),
    }[kind]
    take = list(TAKE.values())[(len(kind) + seed) % len(TAKE)]
    return script(GENERATED.format(take=take, steps=steps, each=each, after=after))


@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 8))]
)
@pytest.mark.parametrize(
    "kind", ["late onset", "rare blocks", "doubling", "bounded beside a leak", "last phase"]
)
def test_a_generated_program_is_clean_only_if_it_has_stopped_growing(kind, seed):
    leaking = run(generated_program(kind, seed))
    assert (leaking.failure, leaking.verdict in ("leak", "inconclusive")) == (None, True)
    assert run("train.py", ["fixed"]).verdict == "clean"


def test_a_record_that_a_limit_on_files_cut_short_is_not_clean():
    source = """
        import resource, sys, time
        if "fixed" not in sys.argv:
            resource.setrlimit(resource.RLIMIT_FSIZE, (12_000, 12_000))
        kept = []
        for step in range(400):
            time.sleep(0.002)
            "fixed" in sys.argv or step < 250 or kept.append(bytearray(500_000))
    """
    report = run(script(source))
    assert (report.verdict, report.failure) == ("inconclusive", None)
    assert "record" in report.advice[0]
    assert run("train.py", ["fixed"]).verdict == "clean"


def test_a_limit_on_files_that_binds_leakrepro_too_is_not_clean():
    script(STEADY.format(steps=600, size="(500_000 * (step > 450))"))
    done = subprocess.run(
        [*COMMAND, "run", "train.py"],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000)),
        capture_output=True,
        text=True,
        timeout=PATIENCE_SECONDS,
    )
    assert done.returncode not in (0, 1)
    assert "CLEAN" not in done.stdout
    assert "Traceback" not in done.stderr


@pytest.mark.parametrize("words", [[], ["fixed"]])
def test_a_job_under_coverage_is_judged(words):
    script(STEADY.format(steps=2000, size=50_000))
    job = [sys.executable, "-m", "coverage", "run", "train.py", *words]
    command("watch", "--out", "run", "--", *job)
    verdict = json.loads(Path("run/report.json").read_text())["verdict"]
    assert verdict == "leak" if not words else verdict != "leak"


@pytest.mark.parametrize("allocator", ["jemalloc", "tcmalloc_minimal", "mimalloc"])
def test_under_another_malloc_a_small_leak_is_found_or_lies_under_the_floor(allocator, monkeypatch):
    monkeypatch.setenv(
        "LD_PRELOAD", ctypes.util.find_library(allocator) or pytest.skip(f"no {allocator}")
    )
    report = run(script(STEADY.format(steps=400, size=8000)))
    if allocator == "mimalloc" and report.verdict == "clean":  # it has no counter to read
        assert report.ranks[0].series[0].smallest_visible > 8000
    elif allocator != "mimalloc":
        assert report.findings[0].per_step == pytest.approx(8192, rel=0.1)
        assert report.findings[0].suspects[0].path == "kept[*]"
    assert run("train.py", ["fixed"]).verdict == "clean"


def test_a_job_that_never_began_its_work_is_not_clean():
    report = run(script("import time\ntime.sleep(4)"))
    assert report.verdict == "inconclusive"


def test_without_steps_a_leak_still_gets_its_holder():
    source = """
        import sys, threading, time
        kept = []
        def poll(left):
            "fixed" in sys.argv or kept.append(bytearray(200_000))
            if left:
                threading.Timer(0.01, poll, [left - 1]).start()
            else:
                done.set()
        done = threading.Event()
        poll(700)
        done.wait()
    """
    (finding,) = run(script(source)).findings
    assert (finding.per_step, finding.suspects[0].path) == (None, "kept[*]")
    assert finding.suspects[0].kept_at == "train.py:4"
    assert run("train.py", ["fixed"]).verdict == "clean"


def test_files_left_in_shared_memory_leak_though_nothing_maps_them():
    source = """
        import os, sys, time
        names = [f"/dev/shm/leakrepro-test-{os.getpid()}-{step}" for step in range(150)]
        try:
            for name in names:
                time.sleep(0.002)
                with open(name, "wb") as file:
                    file.write(bytes(100_000))
                "fixed" in sys.argv and os.remove(name)
        finally:
            "fixed" in sys.argv or list(map(os.remove, names))
    """
    (finding,) = run(script(source)).findings
    assert (finding.resource, finding.kind) == ("shm", "shm-files")
    assert finding.per_step == pytest.approx(100_000, rel=0.02)
    assert run("train.py", ["fixed"]).verdict == "clean"


def test_children_that_are_no_python_pile_up():
    source = """
        import subprocess, sys
        for step in range(100):
            child = subprocess.Popen(["cat"], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
            child.stdin.write(b"x"), child.stdin.flush(), child.stdout.read(1)
            "fixed" in sys.argv and child.communicate()
    """
    report = run(script(source))
    assert ("worker", "workers-pile-up") in [(one.process, one.kind) for one in report.findings]
    assert run("train.py", ["fixed"]).verdict == "clean"


def test_a_frame_that_outlives_its_call_costs_no_steps(python):
    source = """
        import configparser
        def setting():
            try:
                return configparser.ConfigParser().getint("model", "layers")
            except configparser.Error as error:
                reason = error
        for step in range(400):
            settings = [setting() for _ in range(2)]
    """
    assert run(script(source), python=python).ranks[0].steps == 400


def test_a_crash_is_headed_by_its_exception():
    done = command("run", script("raise KeyError('learning_rate')"))
    assert "KeyError: 'learning_rate'" in next(
        line for line in done.stdout.splitlines() if line.startswith(("CRASH", "FAIL"))
    )


TRAINING = """
    import contextlib, sys, torch
    FIXED, losses = "fixed" in sys.argv, []
    model = torch.nn.Sequential(*(torch.nn.Linear(64, 64) for _ in range(8)))
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    with {around}:
        for step in range(250):
            loss = model(torch.randn(64, 64)).square().mean()
            optimizer.zero_grad(), loss.backward(), optimizer.step()
            {each}
"""
MENDS = {
    "losses": (
        "contextlib.nullcontext()",
        "losses.append(loss.item() if FIXED else loss)",
        9,
        ".item()",
    ),
    "profiler": (
        "contextlib.nullcontext() if FIXED else torch.profiler.profile()",
        "pass",
        5,
        "profiler",
    ),
}


@pytest.mark.parametrize("name", ["losses", pytest.param("profiler", marks=pytest.mark.slow)])
def test_the_mend_and_the_keeping_line_fit_the_cause(name):
    around, each, line, word = MENDS[name]
    report = run(script(TRAINING.format(around=around, each=each)))
    suspect = report.findings[0].suspects[0]
    assert (suspect.kept_at, word in suspect.mend) == (f"train.py:{line}", True)
    assert "probe-fault" not in note_kinds(report)
    assert run("train.py", ["fixed"]).verdict == "clean"
