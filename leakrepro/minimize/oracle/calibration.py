"""Sets up the oracle for a program: finds its main loop, its leak, and how long a trial takes."""

from __future__ import annotations

from dataclasses import dataclass

import libcst as cst

from leakrepro.experiment.judge import Outcome
from leakrepro.experiment.rates import BETWEEN_EDITS
from leakrepro.experiment.workspace import is_refusal
from leakrepro.minimize.oracle.acceptance import Oracle
from leakrepro.minimize.oracle.by_runs import RunOracle
from leakrepro.minimize.oracle.by_trials import Length, TrialOracle
from leakrepro.minimize.oracle.coverage import Coverage, measure_coverage
from leakrepro.minimize.oracle.trial_runner import Placement, TrialRunner
from leakrepro.minimize.original.first_leak import Original
from leakrepro.minimize.original.project import with_marks
from leakrepro.minimize.passes.deletion import deletion_of
from leakrepro.minimize.reduction.leak_conditions import Simplification
from leakrepro.minimize.syntax import marks
from leakrepro.minimize.syntax.instrumentation import with_clock
from leakrepro.minimize.syntax.program import Edit, Program

_MOST_CLOCKS = 3
_MOST_REFUSALS = 20
_PATIENCE = 3
_SPARE_SECONDS = 10.0


@dataclass(frozen=True)
class Start:
    program: Program
    oracle: Oracle


class Calibrator:
    def __init__(self, runner: TrialRunner, original: Original) -> None:
        self._runner = runner
        self._original = original
        # Why the last program that failed did so.
        self.last_error: str | None = None

    def for_trials(self, variant: Simplification) -> Start | None:
        program, placement, resource = variant.program, variant.placement, variant.resource
        self.last_error = None
        if program.clock:
            program = program.apply(Edit({program.clock: None}))
        coverage = self._coverage_without_refused_writes(program, placement)
        is_cut_short = self._original.enough_seconds is not None
        if coverage.ending != "finished" and not (is_cut_short and coverage.ending != "crashed"):
            self.last_error = coverage.error or f"the trial ended in: {coverage.ending}"
            return None
        for place in coverage.clock_places(self._original.steps)[:_MOST_CLOCKS]:
            ends, turns = coverage.ending == "finished", coverage.turns(place)
            is_exact = not isinstance(place, cst.FunctionDef) and coverage.is_even(place)
            turns = turns if ends else min(turns, max(self._original.steps, turns // 10))
            length = Length(turns, coverage.seconds, ends, is_exact)
            oracle = TrialOracle(self._runner, placement, self._original, length, resource)
            clocked = with_clock(coverage.program, place)
            if oracle.learn(clocked):
                clocked = _with_origin(clocked, oracle)
                oracle.shorten(clocked)
                return Start(clocked, oracle)
        return None

    def for_carved(self, variant: Simplification) -> Start | None:
        """A plain loop that leaks faster than the original has lost a release, and is refused."""
        start = self.for_trials(variant)
        seen = start.oracle.sighting(start.program, thoroughly=True) if start else None
        stair = self._original.finding.stair
        most = max(self._original.rate, stair.size if stair else 0)
        return start if seen and not BETWEEN_EDITS.is_faster(seen.rate, most) else None

    def for_runs(self, variant: Simplification) -> Start | None:
        program, placement, resource = variant.program, variant.placement, variant.resource
        steps = self._original.steps if self._original.enough_seconds else None
        oracle = RunOracle(self._runner, placement, self._original, resource, None, steps)
        seen = oracle.sighting(program, thoroughly=True)
        if seen is None:
            if oracle.known(program) is Outcome.BROKEN:
                self.last_error = self.last_error or "it failed, or did not end"
            return None
        oracle.set_floor(seen.rate)
        return Start(program, oracle)

    def _coverage_without_refused_writes(self, program: Program, placement: Placement) -> Coverage:
        """Measures coverage, deleting each statement whose write the guard refuses."""
        timeout = _PATIENCE * self._original.seconds + _SPARE_SECONDS
        for _ in range(_MOST_REFUSALS):
            coverage = measure_coverage(
                self._runner, program, placement, timeout, self._original.enough_seconds
            )
            edits = filter(None, (deletion_of(program, one) for one in coverage.failed_at))
            edit = next(edits, None) if is_refusal(coverage.error or "") else None
            if edit is None:
                break
            self.last_error = coverage.error
            program = program.apply(edit)
        return coverage


def _with_origin(program: Program, oracle: TrialOracle) -> Program:
    """Marks the lines that a trial blames, where the first run blamed others.

    A trial traces objects, and the first run's line may be that of their storage.
    """
    lines = oracle.wanted.lines if oracle.wanted else frozenset()
    if not lines or lines & marks.lines_marked(program.code, marks.ORIGIN):
        return program
    module = with_marks(program.module, dict.fromkeys(lines, marks.ORIGIN))
    return Program.parse(module.code)
