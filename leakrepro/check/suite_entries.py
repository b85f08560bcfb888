"""The entries of a suite: each is a target, how it is run, and what is expected of it."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from leakrepro.analysis.caveats.advice import ADVISED_STEPS
from leakrepro.analysis.results import Report
from leakrepro.case_library.cases import Case
from leakrepro.case_library.targets import case_target
from leakrepro.check.expectations import Expectation
from leakrepro.experiment.job import Job
from leakrepro.launch.options import Options, Surroundings, Target
from leakrepro.probe.resources import RESOURCES

TIMEOUT_SECONDS = 1800.0
# How many times longer the repeat of an inconclusive run is.
LONGER = 3


@dataclass(frozen=True)
class Entry:
    name: str
    target: Target
    options: Options = field(default_factory=Options)
    expected: Expectation = field(default_factory=Expectation)
    # The job's working folder. Relative paths in the target and the options start here.
    home: Path = field(default_factory=Path.cwd)
    timeout: float = TIMEOUT_SECONDS
    # Modules, beside its framework, without which it is skipped.
    requires: Sequence[str] = ()
    # What makes the target itself run for longer: more arguments, or a case's flag.
    longer_args: Sequence[str] = ()
    takes_steps: bool = False
    # The name of the entry that runs its fixed twin, before it.
    twin: str | None = None

    @property
    def job(self) -> Job:
        return Job(self.target, self.options, Surroundings(self.home))


def case_entries(case: Case, device: str, home: Path) -> list[Entry]:
    """The entry of a case's fixed twin, and then the case's own."""
    case = replace(case, path=case.path.absolute())
    twin = Entry(
        name=f"{case.name} --fixed",
        target=case_target(case, True, device),
        options=Options(nproc=case.nproc, framework=case.framework),
        home=home,
        requires=case.requires,
        takes_steps=bool(re.search(rb"""["']--steps["']""", case.path.read_bytes())),
    )
    may_move_to_gpu = case.resource == "host" and device != "cpu"
    expected = Expectation(
        verdict=case.verdict,
        ranks=case.ranks,
        process=case.process,
        resources=("host", "gpu") if may_move_to_gpu else (case.resource,),
        companions=tuple(RESOURCES),
        kind=case.kind,
        failure=case.failure,
        # A GPU's peak gets no note, as every step's activations make one.
        notes=[kind for kind in case.notes if kind != "peak" or device == "cpu"],
        peak_to_twin=case.peak_to_twin,
    )
    target = case_target(case, False, device)
    return [twin, replace(twin, name=case.name, target=target, expected=expected, twin=twin.name)]


def lengthened(entry: Entry, report: Report) -> Entry:
    """The entry made to run longer than it did in `report`; or itself, if nothing can do that."""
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
