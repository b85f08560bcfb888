import subprocess
import sys
from xml.etree import ElementTree

import pytest
from jobs import PATIENCE_SECONDS, script

from leakrepro import UsageError, assert_no_leak

TESTS = """
    import collections, logging, sys, warnings

    def test_light():
        ours = {name for name in sys.modules if name.startswith("leakrepro")}
        assert ours == {"leakrepro", "leakrepro.pytest_plugin"}

    def test_check(leakrepro):
        assert leakrepro.check("train.py", ["fixed"], max_peak="1GiB").verdict == "clean"

    def test_check_leak(leakrepro):
        leakrepro.check("train.py", ["leaky"])

    def test_run(leakrepro):
        assert leakrepro.run("train.py", ["leaky"], inspect=False).verdict == "leak"

    class Trainer:
        def __init__(self, seen):
            self.seen = seen

        def step(self):
            self.seen.append(bytearray(20_000))

    def test_callable_leak(leakrepro):
        trainer = Trainer([])
        leakrepro.assert_no_leak(trainer.step)

    def test_callable_bounded(leakrepro):
        leakrepro.assert_no_leak(Trainer(collections.deque(maxlen=1000)).step)

    def test_captured(leakrepro, capsys, caplog):
        def step():
            for _ in range(8):
                print("x" * 1000)
                logging.warning("x" * 1000)
                warnings.warn("x" * 1000, DeprecationWarning)

        leakrepro.assert_no_leak(step)
        logging.warning("last")
        assert len(caplog.records) == 9
"""
STATE = """
    import gc, os, signal, sys, threading, tracemalloc, warnings
    import psutil
    from leakrepro import assert_no_leak

    def state():
        me = psutil.Process()
        return (
            me.num_threads(), me.children(), me.open_files(), os.fstat(1).st_ino, sys.stdout,
            sys.gettrace(), sys.getprofile(), threading.getprofile(), sys.excepthook, os.open,
            list(sys.meta_path), tracemalloc.is_tracing(), gc.isenabled(), warnings.showwarning,
            sys.getswitchinterval(), signal.pthread_sigmask(signal.SIG_BLOCK, []), dict(os.environ),
            os.listdir(os.environ["TMPDIR"]),
        )

    def leak_until(last):
        kept = []

        def step():
            kept.append(bytearray(100_000))
            if len(kept) == last:
                raise KeyError

        return step

    before = state()
    # The second raises while its allocations are being traced.
    for last, ending in (None, AssertionError), (25, KeyError):
        try:
            assert_no_leak(leak_until(last))
        except ending:
            assert state() == before
            print(ending.__name__)
"""
AUTOGRAD = """
    import torch
    from leakrepro import assert_no_leak

    weights, losses = torch.ones(4096, requires_grad=True), []
    assert_no_leak(lambda: losses.append(weights.exp().sum().item()))
    print("clean")
    assert_no_leak(lambda: losses.append(weights.exp().sum()))
"""


def python(*words):
    return subprocess.run(
        [sys.executable, *words], capture_output=True, text=True, timeout=PATIENCE_SECONDS
    )


def test_the_fixture_fails_a_leak_with_its_holder_and_line_and_passes_the_rest():
    train = """
        import sys
        kept = []
        for step in range(200):
            kept.append(bytearray(64_000))
            if sys.argv[1] == "fixed":
                kept.clear()
    """
    script(train)
    script(TESTS, "test_mine.py")
    plugin = ("-p", "leakrepro.pytest_plugin")
    done = python("-m", "pytest", *plugin, "--junitxml=out.xml", "--basetemp=temp")
    cases = list(ElementTree.parse("out.xml").iter("testcase"))
    failures = {case.get("name"): case[0].get("message") for case in cases if len(case)}
    assert (len(cases), list(failures)) == (7, ["test_check_leak", "test_callable_leak"]), (
        done.stdout
    )
    assert "held by kept[*], made at train.py:4" in failures["test_check_leak"]
    assert "test_callable_leak() -> trainer.seen[*]" in failures["test_callable_leak"]
    assert "test_mine.py:21  self.seen.append(bytearray(20_000))" in failures["test_callable_leak"]


def test_assert_no_leak_leaves_the_process_as_it_found_it(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    done = python(script(STATE))
    assert (done.stdout.split(), done.stderr) == (["AssertionError", "KeyError"], "")


def test_assert_no_leak_sees_an_autograd_graph():
    done = python(script(AUTOGRAD))
    assert done.stdout == "clean\n"
    assert "held by  losses[*]" in done.stderr and "made at  train.py:7" in done.stderr


async def coroutine():
    pass


@pytest.mark.parametrize(
    ("step_fn", "options", "message"),
    [
        (None, {}, "give the function, uncalled"),
        (coroutine, {}, "would not run its body"),
        (int, {"steps": 5}, "30 or more"),
        (int, {"threshold": "big"}, "threshold is 'big'"),
    ],
)
def test_assert_no_leak_refuses_what_could_never_fail(step_fn, options, message):
    with pytest.raises(UsageError, match=message):
        assert_no_leak(step_fn, **options)
