"""A job that is measured and inspected sees, prints and returns what it does on its own."""

import subprocess
import sys
from pathlib import Path

import pytest
from jobs import PATIENCE_SECONDS, run, script

# `look` is asked at every step, so also inside tracing windows and right after snapshots.
JOB = """
import os, sys, time
{setup}
kept, seen = [], set()
for step in range(150):
    kept.append(bytearray(100_000))
    seen.add(repr({look}))
    time.sleep(0.004)
print(sorted(seen), {finally_})
sys.exit(0)
"""
SIGHTS = {
    "trace function": ("", "(sys.gettrace(), sys.getprofile())", "0"),
    "threads' profiler": ("import threading", "getattr(threading, 'getprofile', int)()", "0"),
    "children": (
        "",
        "open(f'/proc/self/task/{os.getpid()}/children').read()",
        "0",
    ),
    "waiting": (
        "def waited():\n try: return os.waitpid(-1, os.WNOHANG)\n except OSError: return 'none'",
        "waited()",
        "0",
    ),
    "child signals": (
        "import signal\ngot = []\nsignal.signal(signal.SIGCHLD, lambda *_: got.append(1))",
        "got",
        "0",
    ),
    "alarm": (
        "import signal\nsignal.signal(signal.SIGALRM, print)\nsignal.alarm(1000)",
        "signal.getitimer(signal.ITIMER_REAL)[0] > 500",
        "signal.getsignal(signal.SIGALRM)",
    ),
    "recursion": (
        "def depth(n=0):\n try: return depth(n + 1)\n except RecursionError: return n",
        "sys.getrecursionlimit()",
        "depth()",
    ),
    "tracemalloc off": ("import tracemalloc", "tracemalloc.is_tracing()", "0"),
    "own tracemalloc": (
        "import tracemalloc\ntracemalloc.start(3)",
        "(tracemalloc.is_tracing(), tracemalloc.get_traceback_limit())",
        "tracemalloc.get_traced_memory()[0] // 10**7",
    ),
    "fork warning": (
        "import warnings\nwarnings.simplefilter('always')\n"
        "def forked():\n pid = os.fork() or os._exit(0)\n return os.waitpid(pid, 0)[1]",
        "step % 50 == 7 and forked()",
        "0",
    ),
    "threads and open": (
        "import builtins, threading",
        "(threading.active_count(), type(builtins.open))",
        "0",
    ),
}


def output_alone(name, python=sys.executable):
    done = subprocess.run(
        [python, name],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=PATIENCE_SECONDS,
    )
    assert done.returncode == 0, done.stdout
    return done.stdout


def assert_unnoticed(name, python=sys.executable):
    report = run(name, out="run", python=python)
    assert Path("run/logs/rank-0.log").read_text() == output_alone(name, python)
    assert report.failure is None
    assert report.findings[0].suspects[0].path.startswith("kept")


def job(*names):
    setups, looks, endings = zip(*(SIGHTS[name] for name in names))
    look, finally_ = (f"({', '.join(parts)},)" for parts in (looks, endings))
    return script(JOB.format(setup="\n".join(setups), look=look, finally_=finally_))


def test_the_job_sees_nothing_of_the_probe(python):
    assert_unnoticed(job(*SIGHTS.keys() - {"own tracemalloc", "fork warning"}), python)


def test_its_own_tracemalloc_and_forks_are_as_ever(python):
    assert_unnoticed(job("own tracemalloc", "fork warning"), python)


def test_a_job_that_starts_memray_now_and_then_can():
    setup = (
        "import memray\n"
        "def profiled():\n"
        " with memray.Tracker(destination=memray.FileDestination('own.bin', overwrite=True)):\n"
        "  return len(bytes(10))"
    )
    assert_unnoticed(script(JOB.format(setup=setup, look="step % 4 or profiled()", finally_=0)))


def test_a_trace_function_of_the_jobs_own_sees_every_line(python):
    name = script("""
        import sys
        lines = []
        def trace(frame, event, _):
            if frame.f_code.co_name == "work":
                lines.append((event, frame.f_lineno))
                return trace
        def work():
            return sum(range(10))
        for step in range(200):
            before = sys.gettrace()
            sys.settrace(trace if step % 7 == 0 else before)
            work()
            sys.settrace(before)
        print(len(lines), set(lines) == set(lines[:3]), sys.gettrace())
    """)
    assert run(name, out="run", python=python).failure is None
    assert Path("run/logs/rank-0.log").read_text() == output_alone(name, python)


@pytest.mark.parametrize("depth", [3, 150])
def test_a_slow_import_at_any_depth_does_not_hang(depth, python):
    script(
        f"""
        import time
        def descend(n):
            return descend(n - 1) if n else time.sleep(1.5)
        descend({depth})
        """,
        "slow_library.py",
    )
    source = JOB.format(setup="import slow_library", look=0, finally_=0)
    report = run(script(source), python=python)
    assert (report.stopped_by, report.verdict) == (None, "leak")


def test_a_job_that_is_stopped_before_its_loop_is_not_called_clean():
    report = run(script("import time\ntime.sleep(1000)"), duration=4)
    assert report.verdict == "inconclusive"
    assert "before any step" in report.advice[0]


def test_a_job_that_first_imports_memray_while_the_probe_uses_it_can():
    setup = (
        "def profiled():\n"
        " import memray\n"
        " with memray.Tracker('own.bin'):\n"
        "  return 'profiled'\n"
        "probes = sys.modules['_leakrepro_probe.inspection.tracer_sharing'].shared_memray"
    )
    look = "('memray' in sys.modules, probes.stop_ours and profiled())"
    assert run(script(JOB.format(setup=setup, look=look, finally_=0)), out="run").failure is None
    assert "(False, 'profiled')" in Path("run/logs/rank-0.log").read_text()


def test_a_tracing_window_does_not_crash_native_code_that_allocates_without_the_gil():
    source = """
        import lzma, sys, threading, time
        window = sys.modules["_leakrepro_probe.inspection.tracing_windows"].ObjectWindow
        def trace_now_and_then():
            for _ in range(100):
                (one := window()).open()
                time.sleep(0.002)
                one.close()
        tracer, packed = threading.Thread(target=trace_now_and_then), lzma.compress(bytes(9000))
        tracer.start()
        while tracer.is_alive():
            lzma.decompress(packed)
    """
    assert run(script(source), inspect=False).failure is None
