"""Steps without an optimizer, on both ways of watching loops and with leakrepro not installed."""

import signal
import subprocess
from pathlib import Path

import pytest
from jobs import COMMAND, PATIENCE_SECONDS, run, script, wait_until

PRELUDE = """\
import functools, sys, time
kept = []
def work():
    time.sleep(0.002)
    kept.append(bytearray(50_000 if "leak" in sys.argv else 0))
"""
PROGRAMS = {
    "flat": (
        6,
        """
for step in range(120):
    work()
""",
    ),
    "while with continue": (
        7,
        """
step = 0
while step < 120:
    step += 1
    work(
    )
    if step % 3:
        continue
""",
    ),
    "one line": (
        6,
        """
for step in range(120): work()
""",
    ),
    "epochs": (
        8,
        """
def epoch():
    "One pass."
    for _ in range(30):
        work()
for _ in range(4):
    epoch()
""",
    ),
    "set-up, inner loop and summary": (
        9,
        """
data = []
for _ in range(300):
    data.append(bytearray(100_000))
for step in range(120):
    for parameter in range(4):
        parameter += 1
    work()
for item in data:
    len(item)
""",
    ),
    "generator, behind a library's decorator": (
        11,
        """
def batches():
    while True:
        yield 1
@functools.singledispatch
def main(count):
    for _ in zip(range(count), batches()):
        work()
main(120)
""",
    ),
    "exceptions kept": (
        10,
        """
errors = []
def fail():
    work()
    raise ValueError
for step in range(120):
    try:
        fail()
    except ValueError as error:
        errors.append(error)
""",
    ),
}


def program(source):
    return script(PRELUDE + source.lstrip("\n"))


@pytest.mark.parametrize("name", PROGRAMS)
def test_the_main_loops_turns_are_the_steps(python, name):
    line, source = PROGRAMS[name]
    report = run(program(source), ["leak"], python=python)
    assert report.findings[0].suspects[0].path == "kept[*]"
    assert report.findings[0].suspects[0].sites[0] == "train.py:5"
    assert report.ranks[0].counted == f"turns of the loop at train.py:{line}"
    assert report.ranks[0].steps == 120
    assert report.findings[0].per_step == pytest.approx(50_000, rel=0.05)


@pytest.mark.parametrize("name", PROGRAMS)
def test_each_programs_twin_is_clean(name):
    report = run(program(PROGRAMS[name][1]))
    assert (report.failure, report.verdict) == (None, "clean")


def test_step_at_overrides(python):
    source = "for step in range(120):\n    work()\n    if step % 2:\n        print(\n step)"
    report = run(program(source), ["leak"], python=python, step_at="train.py:9")
    assert (report.ranks[0].steps, report.ranks[0].counted) == (60, "passes of train.py:9")
    assert report.findings[0].per_step == pytest.approx(100_000, rel=0.05)


def test_a_line_that_never_runs_is_inconclusive():
    report = run(program("if not sys:\n    work()"), step_at="train.py:7")
    assert report.verdict == "inconclusive"
    assert "train.py:7 never ran" in report.advice[0]


def test_leakrepro_step_overrides(python):
    source = "import leakrepro\nfor n in range(180):\n    work()\n    n % 3 or leakrepro.step()"
    report = run(program(source), ["leak"], python=python)
    assert (report.ranks[0].steps, report.ranks[0].counted) == (60, "calls of leakrepro.step()")
    assert report.findings[0].per_step == pytest.approx(150_000, rel=0.05)


def test_a_loop_that_runs_during_an_import_is_found(python):
    script(PRELUDE + "while True:\n    work()", "trainer.py")
    report = run(script("import trainer"), ["leak"], python=python, steps=150)
    assert report.ranks[0].counted == "turns of the loop at trainer.py:6"
    assert report.findings[0].per_step == pytest.approx(50_000, rel=0.05)


def test_library_code_is_not_traced_once_the_loop_is_found():
    source = """
        import json, sys
        traced = []
        # sys's hides ours.
        gettrace = sys.modules["_leakrepro_probe.steps.settrace_watcher"]._gettrace
        for step in range(100):
            json.loads("{}", object_hook=lambda _: traced.append(gettrace() is not None))
        sys.exit(any(traced[40:]))
    """
    report = run(script(source))
    assert (report.failure, report.ranks[0].steps) == (None, 100)


LOADS_THEN_WORKS = """
data = []
for _ in range({loads}):
    time.sleep(0.001)
    data.append(bytearray(20_000))
    len(data) == 150 and open("loading", "w").close()
for step in range(10**6):
    work()
"""


def test_steps_does_not_stop_the_job_while_it_loads_its_data():
    report = run(program(LOADS_THEN_WORKS.format(loads=400)), steps=100)
    assert (report.verdict, report.ranks[0].counted) == (
        "clean",
        "turns of the loop at train.py:11",
    )


def test_an_interrupt_while_it_loads_its_data_raises_no_alarm():
    job = subprocess.Popen(
        [*COMMAND, "run", program(LOADS_THEN_WORKS.format(loads=20_000))], stdout=subprocess.PIPE
    )
    wait_until(Path("loading").exists)
    job.send_signal(signal.SIGINT)
    output, _ = job.communicate(timeout=PATIENCE_SECONDS)
    assert (job.returncode, b"give --step-at train.py:7" in output) == (4, True)


def test_counting_goes_on_after_a_signal_handler_raises(python):
    source = """
import signal
def give_up(*_):
    raise TimeoutError
signal.signal(signal.SIGALRM, give_up)
def main():
    for step in range(10**6):
        work()
        if step == 40:
            try:
                signal.setitimer(signal.ITIMER_REAL, 0.01)
                while True:
                    step += 0
            except TimeoutError:
                pass
main()
"""
    report = run(program(source), python=python, steps=200)
    assert (report.failure, report.stopped_by) == (None, "steps")


def test_a_traceback_keeps_its_line_numbers(python):
    source = (
        "def fail(step):\n    work()\n    1 / (99 - step)\nfor step in range(100):\n    fail(step)"
    )
    assert "line 8, in fail" in run(program(source), python=python).failure.traceback


def test_the_main_loop_is_found_after_a_long_hot_one(python):
    source = "for n in range(300_000):\n    n += 1\nfor step in range(400):\n    work()"
    report = run(program(source), python=python)
    assert (report.verdict, report.ranks[0].counted) == ("clean", "turns of the loop at train.py:8")
