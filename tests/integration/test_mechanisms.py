"""Each counter, on a real process."""

import pytest
from folders import note_kinds
from jobs import run, script

LOOP = """
    import mmap, os, sys, threading, time
    import numpy as np
    kept, done = [], threading.Event()
    {before}
    for step in range(150):
        time.sleep(0.002)
        {each}
        if "fixed" in sys.argv:
            {mend}
    done.set()
"""


def program(each, before="pass", mend="kept.clear()"):
    return script(LOOP.format(before=before, each=each, mend=mend))


def mapping(flags):
    return f"kept.append(mmap.mmap(-1, 2**18, {flags})); kept[-1].write(bytes(2**18))"


@pytest.mark.parametrize(
    ("each", "resource", "rate"),
    [
        ("kept.append(tuple(bytes(47) for _ in range(50)))", "host", 50 * 80 + 448),
        (mapping("mmap.MAP_PRIVATE"), "host", 2**18),
        (mapping("mmap.MAP_SHARED"), "shm", 2**18),
        ("kept.append(open(os.devnull, 'rb', buffering=0))", "fds", 1),
    ],
)
def test_a_planted_leak_is_read_back_and_its_twin_is_clean(each, resource, rate):
    (finding,) = run(program(each)).findings
    assert (finding.resource, finding.per_step) == (resource, pytest.approx(rate, rel=0.05))
    assert run("train.py", ["fixed"]).verdict == "clean"


def test_threads_that_never_end_leak():
    each = "done.clear(); thread = threading.Thread(target=done.wait); thread.start()"
    report = run(program(each, mend="done.set(); thread.join()"))
    assert [f.per_step for f in report.findings if f.resource == "threads"] == [pytest.approx(1)]
    assert run("train.py", ["fixed"]).verdict == "clean"


def test_a_preallocated_buffer_being_touched_is_a_note():
    report = run(program("buffer[step] = 1", before="buffer = np.zeros((150, 2**19), 'u1')"))
    assert (report.verdict, "preallocated" in note_kinds(report)) == ("clean", True)


def test_a_mapped_file_being_read_is_a_note():
    before = "np.ones((150, 2**18), 'u1').tofile('f'); rows = np.memmap('f', shape=(150, 2**18))"
    report = run(program("rows[step].sum()", before))
    assert (report.verdict, "mapped-files" in note_kinds(report)) == ("clean", True)


@pytest.mark.parametrize("twin", [[], ["fixed"]])
def test_a_lowered_threshold_reads_a_tiny_leak_past_the_attribute_cache(twin):
    source = """
        import sys, time, leakrepro
        kept = [None] * 500
        for step in range(500):
            getattr(kept, "".join(["app", "end"]))
            kept[0 if "fixed" in sys.argv else step] = bytes(31)
            time.sleep(0.001)
            leakrepro.step()
    """
    rates = [one.per_step for one in run(script(source), twin, threshold=16).findings]
    assert rates == ([] if twin else [pytest.approx(64, rel=0.1)])
