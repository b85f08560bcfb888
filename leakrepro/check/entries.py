"""What a check is made of: targets, each with what is expected of it."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import get_args

from leakrepro.analysis.caveats.advice import ADVISED_STEPS
from leakrepro.analysis.results import Report, Resource
from leakrepro.case_library.cases import Case
from leakrepro.case_library.targets import case_target
from leakrepro.launch.options import Options, Target

TIMEOUT_SECONDS = 1800.0
LONGER = 3


@dataclass(frozen=True)
class Expectation:
    verdict: str = "clean"
    # Where a known leak is. None stands for every rank.
    ranks: Sequence[int] | None = None
    process: str = "main"
    # One of `resources` must leak there, and the `companions` may leak with it.
    resources: Sequence[str] = ("host", "gpu")
    companions: Sequence[str] = ()
    kind: str | None = None
    failure: Mapping[str, object] | None = None
    notes: Sequence[str] = ()
    # Fingerprints of leaks that must still be there, and of those that may be.
    accepted: Sequence[str] = ()
    tolerated: Sequence[str] = ()
    max_slope: float | None = None
    max_peak: float | None = None
    max_gpu_peak: float | None = None
    peak_to_twin: tuple[float | None, float | None] = (None, None)


@dataclass(frozen=True)
class Entry:
    name: str
    target: Target
    options: Options = field(default_factory=Options)
    expected: Expectation = field(default_factory=Expectation)
    # The job's working folder.
    home: Path = field(default_factory=Path.cwd)
    timeout: float = TIMEOUT_SECONDS
    # Modules, beside its framework, without which it is skipped.
    requires: Sequence[str] = ()
    # What makes the target itself run for longer: more arguments, or a case's flag.
    longer_args: Sequence[str] = ()
    takes_steps: bool = False
    # The name of the entry that runs its fixed twin, before it.
    twin: str | None = None


def case_entries(case: Case, device: str) -> list[Entry]:
    case = replace(case, path=case.path.absolute())
    twin = Entry(
        name=f"{case.name} --fixed",
        target=case_target(case, True, device),
        options=Options(nproc=case.nproc, framework=case.framework),
        requires=case.requires,
        takes_steps=bool(re.search(rb"""["']--steps["']""", case.path.read_bytes())),
    )
    may_move_to_gpu = case.resource == "host" and device != "cpu"
    expected = Expectation(
        verdict=case.verdict,
        ranks=case.ranks,
        process=case.process,
        resources=("host", "gpu") if may_move_to_gpu else (case.resource,),
        companions=get_args(Resource),
        kind=case.kind,
        failure=case.failure,
        # A GPU's peak gets no note, as every step's activations make one.
        notes=[kind for kind in case.notes if kind != "peak" or device == "cpu"],
        peak_to_twin=case.peak_to_twin,
    )
    target = case_target(case, False, device)
    return [twin, replace(twin, name=case.name, target=target, expected=expected, twin=twin.name)]


def lengthened(entry: Entry, report: Report) -> Entry:
    """For the run after an inconclusive one. It is the same entry if nothing can lengthen it."""
    seen = max((rank.steps or 0 for rank in report.ranks), default=0)
    steps = max(LONGER * seen, ADVISED_STEPS)
    more = ["--steps", str(steps)] if entry.takes_steps else entry.longer_args
    if not more and not report.stopped_by:
        return entry
    options = entry.options
    return replace(
        entry,
        target=replace(entry.target, args=(*entry.target.args, *more)),
        options=replace(
            options,
            steps=options.steps and max(LONGER * options.steps, steps),
            duration=options.duration and LONGER * options.duration,
        ),
        timeout=LONGER * entry.timeout,
    )


@contextmanager
def working_in(folder: Path) -> Iterator[None]:
    before = os.getcwd()
    os.chdir(folder)
    try:
        yield
    finally:
        os.chdir(before)
