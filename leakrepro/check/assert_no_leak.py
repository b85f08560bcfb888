"""Checks a callable for leaks in the current process, with the usual probe and analysis."""

from __future__ import annotations

import gc
import inspect
import os
import sys
import tempfile
import time
from collections.abc import Callable
from importlib.resources import files
from pathlib import Path

from leakrepro.analysis.caveats.advice import ADVISED_STEPS
from leakrepro.analysis.results import Report
from leakrepro.analysis.thresholds import MIN_STEPS
from leakrepro.check.config_keys import TargetKeys, read_table
from leakrepro.check.pytest_capture import uncaptured
from leakrepro.check.suite_entries import LONGER
from leakrepro.check.wording import evidence_lines
from leakrepro.errors import UsageError
from leakrepro.probe.in_process import InProcessProbe, end_copies
from leakrepro.probe.recording.journal import Journal, new_path
from leakrepro.probe.settings import Settings
from leakrepro.record.events import SnapshotStarted
from leakrepro.record.folder import NODE_FOLDER, claim
from leakrepro.record.journal_reader import JournalReader
from leakrepro.record.run import read_run
from leakrepro.report.build import build_report
from leakrepro.report.control_characters import one_line
from leakrepro.report.sections import headlines

_NODE = "here"


def assert_no_leak(
    step_fn: Callable[[], object], *, steps: int = ADVISED_STEPS, threshold: float | str = 1024
) -> None:
    """Call `step_fn` `steps` times, and raise `AssertionError` if this process leaks meanwhile.

    The error names what is retained, its holder and its line. `threshold` is the least leak, in
    bytes a step. If the calls settle nothing, three times as many follow.
    """
    __tracebackhide__ = True
    least = _checked(step_fn, steps, threshold)
    report = _measure(step_fn, steps, least)
    if report.verdict == "inconclusive":
        report = _measure(step_fn, LONGER * steps, least)
    if report.verdict == "inconclusive":
        raise AssertionError(f"inconclusive: {_unranked(report.advice[0])}")
    if report.findings:
        rates = dict.fromkeys(f"{headlines.rate(f)} ({f.resource})" for f in report.findings)
        lines = [f"it leaks {' and '.join(rates)}", *map(_unranked, evidence_lines(report))]
        lines += [note.reason for note in report.notes if note.kind == "not-inspected"]
        raise AssertionError("\n".join(map(one_line, lines)))


def _checked(step_fn: object, steps: int, threshold: float | str) -> float:
    if sys.platform != "linux":
        raise UsageError("leakrepro reads Linux's memory counters; run it on Linux, or in WSL 2")
    if not callable(step_fn):
        raise UsageError(f"step_fn is a {type(step_fn).__name__}; give the function, uncalled")
    lazy = (inspect.iscoroutinefunction, inspect.isgeneratorfunction, inspect.isasyncgenfunction)
    if any(is_lazy(step_fn) for is_lazy in lazy):
        raise UsageError(
            "calling step_fn would not run its body; give a function that awaits or advances it"
        )
    if type(steps) is not int or steps < MIN_STEPS:
        raise UsageError(f"steps is {steps!r}; give a whole number, {MIN_STEPS} or more")
    return float(read_table({"threshold": threshold}, TargetKeys, "")["threshold"])


def _measure(step_fn: Callable[[], object], steps: int, threshold: float) -> Report:
    __tracebackhide__ = True
    with tempfile.TemporaryDirectory(prefix="leakrepro-") as scratch:
        folder = claim(Path(scratch), "")
        _write_node_journal(folder, steps, threshold)
        gc.collect()  # garbage from before, freed halfway, would hide as much growth
        sizer = str(files("pympler") / "asizeof.py")
        probe = InProcessProbe(
            Settings(str(folder), _NODE, last_step=steps, threshold=threshold, sizer_path=sizer)
        )
        finished = False
        try:
            probe.record(step_fn, 1)
            with uncaptured():
                probe.record(step_fn, steps - 1)
            finished = True
        finally:
            probe.leave()
            snapshots = JournalReader(Path(probe.recorder.journal.path)).events(SnapshotStarted)
            end_copies([event.pid for event in snapshots], wait=finished)
        return build_report(read_run(folder))


def _write_node_journal(folder: Path, steps: int, threshold: float) -> None:
    """Writes the header that a supervisor would have, so that the folder reads as a run."""
    Journal(
        new_path(str(folder / NODE_FOLDER), "node"),
        node=_NODE,
        time=time.monotonic(),
        cwd=os.getcwd(),
        target="step_fn",
        framework="none",
        uses_launcher=False,
        nproc=1,
        threshold=threshold,
        steps=steps,
        step_at=None,
        inspect=True,
        variables={},
    ).close()


def _unranked(text: str) -> str:
    return text.removeprefix("rank 0: ").replace(" on rank 0 (", " (", 1)
