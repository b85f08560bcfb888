"""The smallest leak that is found, and how often a verdict is wrong or left open."""

from __future__ import annotations

import itertools
import json
import os
import random
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks.harness import LEAKREPRO, Row, new_folder, result_of, timed, workload
from leakrepro.case_library.cases import library
from leakrepro.probe.resources import RSS
from leakrepro.record.process import counted_clock
from leakrepro.record.run import read_run
from leakrepro.units import size

_LEAKS = (16384, 4096, 1024, 256, 64)
_LOWERED_THRESHOLD = "16"
_TOLERANCE = 0.1
_CLEAN_RUNS = 100
_LOOKALIKES = (
    *("replay_buffer", "cache", "epochs", "preallocated", "trimmed_list"),
    *("mapped_file", "late_table", "vocabulary", "uneven_batches"),
)
_LEAK_SHAPES = (
    *("late_onset", "rare_blocks", "doubling", "each_validation", "partly_given_back"),
    *("beside_a_bound", "ever_slower", "mapped", "shared", "descriptors"),
)
_RUNS_OF_A_SHAPE = 4
_MOST_INCONCLUSIVE = 3
_DEFAULT_THRESHOLD = 1024
# The rival is spared this share of a run, as warm-up.
_WARM_UP = 0.2
_ANY_VERDICT = (0, 1, 4)


def smallest_leak() -> Iterator[Row]:
    script = workload("small_leak")
    ours, theirs = {}, {}
    for leaked in (*_LEAKS, 0):
        _, report = _run(script, "--threshold", _LOWERED_THRESHOLD, "--", str(leaked))
        ours[leaked] = sum(finding["per_step"] for finding in report["findings"])
        resident = result_of(sys.executable, script, str(leaked))
        theirs[leaked], _ = _least_squares(range(len(resident)), resident)
    twin = "a false leak" if ours[0] else "clean"
    yield Row(
        "Smallest leak found in 500 steps, rate within 10%",
        f"{_LEAKS[-1]} B a step",
        f"{_smallest(ours)}; {twin} without it",
        _found(ours) == list(_LEAKS) and not ours[0],
        f"RSS fit: {_smallest(theirs)}",
    )


def _found(rates: dict[int, float]) -> list[int]:
    """Down to the first that is missed."""
    return list(itertools.takewhile(lambda n: abs(rates[n] / n - 1) <= _TOLERANCE, _LEAKS))


def _smallest(rates: dict[int, float]) -> str:
    found = _found(rates)
    if not found:
        return f"none, as {size(_LEAKS[0])} reads as {rates[_LEAKS[0]]:,.0f} B"
    return f"{size(found[-1])}, read as {rates[found[-1]]:,.1f} B"


class _Outcome(NamedTuple):
    verdict: str
    fools_rss_fit: bool


def false_leaks() -> Iterator[Row]:
    cases = [case for case in library().values() if case.framework == "torch"]
    jobs = [(case.name, "--nproc", "2", "--fixed") for case in cases]
    jobs += [
        job[:-1] for job, case in zip(jobs, cases) if case.verdict == "clean" and not case.failure
    ]
    loops = [(workload("lookalikes"), "--", shape) for shape in _LOOKALIKES]
    idle, busy = (
        [*some, *itertools.islice(itertools.cycle(loops), _CLEAN_RUNS // 2 - len(some))]
        for some in (jobs[::2], jobs[1::2])
    )
    outcomes = [_clean_run(target) for target in idle]
    with ThreadPoolExecutor(len(os.sched_getaffinity(0)) + 1) as crowd:
        # Shuffled, so that each light loop runs beside jobs that fill the cores.
        outcomes += crowd.map(_clean_run, random.Random(0).sample(busy, len(busy)))
    verdicts = Counter(outcome.verdict for outcome in outcomes)
    yield Row(
        f"False leaks in {_CLEAN_RUNS} runs of {len(jobs) + len(loops)} clean targets",
        f"0, and at most {_MOST_INCONCLUSIVE} inconclusive",
        f"{verdicts['leak']}, and {verdicts['inconclusive']} inconclusive",
        not verdicts["leak"] and verdicts["inconclusive"] <= _MOST_INCONCLUSIVE,
        f"RSS fit: {sum(outcome.fools_rss_fit for outcome in outcomes)}",
    )


def false_cleans() -> Iterator[Row]:
    cases = [case for case in library().values() if case.framework == "torch"]
    jobs = [(case.name, "--nproc", "2") for case in cases if case.verdict == "leak"]
    loops = [(workload("awkward_leaks"), "--", shape) for shape in _LEAK_SHAPES]
    half = loops * (_RUNS_OF_A_SHAPE // 2)
    verdicts = Counter(map(_verdict_on_a_leak, [*jobs[::2], *half]))
    with ThreadPoolExecutor(len(os.sched_getaffinity(0)) + 1) as crowd:
        verdicts.update(crowd.map(_verdict_on_a_leak, [*jobs[1::2], *half]))
    yield Row(
        f"Called clean in {verdicts.total()} runs of {len(jobs) + len(loops)} leaking targets",
        "0",
        f"{verdicts['clean']}, and {verdicts['inconclusive']} inconclusive",
        not verdicts["clean"],
    )


def _verdict_on_a_leak(target: tuple[str, ...]) -> str:
    verdict = str(_run(*target)[1]["verdict"])
    if verdict != "leak":
        print(" ".join(target), verdict, file=sys.stderr)
    return verdict


def _clean_run(target: tuple[str, ...]) -> _Outcome:
    folder, report = _run(*target)
    if report["verdict"] != "clean":
        print(" ".join(target), report["verdict"], report["advice"], file=sys.stderr)
    is_fooled = False
    for rank in read_run(folder).ranks:
        journal, clock = rank.journal, counted_clock(rank.journal)
        at_steps = journal.column("clock") == (clock.id if clock else -1)
        resident = sum(journal.column(name)[at_steps] for name in RSS)
        if at_steps.sum() > 10:
            slope, error = _least_squares(journal.column("step")[at_steps], resident)
            is_fooled |= slope - 2 * error > _DEFAULT_THRESHOLD
    return _Outcome(report["verdict"], is_fooled)


def _run(*words: str) -> tuple[Path, Any]:
    folder = Path(new_folder())
    timed(LEAKREPRO, "run", "--out", str(folder), *words, codes=_ANY_VERDICT)
    return folder, json.loads((folder / "report.json").read_text())


def _least_squares(steps: Sequence[float], resident: Sequence[float]) -> tuple[float, float]:
    """The slope after warm-up, and its standard error."""
    x, y = np.array(steps, float), np.array(resident, float)
    settled = x >= _WARM_UP * x[-1]
    line, covariance = np.polyfit(x[settled], y[settled] - y[-1], 1, cov=True)
    return float(line[0]), float(np.sqrt(covariance[0, 0]))
