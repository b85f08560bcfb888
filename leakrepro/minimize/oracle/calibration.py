"""Finds a way to judge a program: its clock, its leak as a trial sees it, and a trial's length."""

from __future__ import annotations

from dataclasses import dataclass

import libcst as cst

from leakrepro.experiment.write_guard import is_refusal
from leakrepro.minimize.oracle.acceptance import Judge
from leakrepro.minimize.oracle.by_runs import RunJudge
from leakrepro.minimize.oracle.by_trials import Length, TrialJudge
from leakrepro.minimize.oracle.coverage import Coverage, take_census
from leakrepro.minimize.oracle.trial_runner import Placement, TrialRunner
from leakrepro.minimize.original.first_leak import Original
from leakrepro.minimize.original.project import with_marks
from leakrepro.minimize.passes.deletion import deletion_of
from leakrepro.minimize.reduction.requirements import Simplification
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
    judge: Judge


class Calibrator:
    def __init__(self, bench: TrialRunner, original: Original) -> None:
        self._bench = bench
        self._original = original
        # Why the last program that failed did so.
        self.last_error: str | None = None

    def for_trials(self, variant: Simplification) -> Start | None:
        program, setting, resource = variant.program, variant.setting, variant.resource
        if program.clock:
            program = program.apply(Edit({program.clock: None}))
        census = self._census_without_refused_writes(program, setting)
        is_cut_short = self._original.enough_seconds is not None
        if census.ending != "finished" and not (is_cut_short and census.ending != "crashed"):
            self.last_error = census.error or f"the trial ended in: {census.ending}"
            return None
        for place in census.clock_places(self._original.steps)[:_MOST_CLOCKS]:
            ends, turns = census.ending == "finished", census.turns(place)
            is_exact = not isinstance(place, cst.FunctionDef) and census.is_even(place)
            turns = turns if ends else min(turns, max(self._original.steps, turns // 10))
            length = Length(turns, census.seconds, ends, is_exact)
            judge = TrialJudge(self._bench, setting, self._original, length, resource)
            clocked = with_clock(census.program, place)
            if judge.learn(clocked):
                clocked = _with_origin(clocked, judge)
                judge.shorten(clocked)
                return Start(clocked, judge)
        return None

    def for_runs(self, variant: Simplification) -> Start | None:
        program, setting, resource = variant.program, variant.setting, variant.resource
        steps = self._original.steps if self._original.enough_seconds else None
        judge = RunJudge(self._bench, setting, self._original, resource, None, steps)
        seen = judge.sighting(program, thoroughly=True)
        if seen is None:
            return None
        judge.set_floor(seen.rate)
        return Start(program, judge)

    def _census_without_refused_writes(self, program: Program, setting: Placement) -> Coverage:
        """A write that cannot be redirected has to go, if the first run did not get to it."""
        timeout = _PATIENCE * self._original.seconds + _SPARE_SECONDS
        for _ in range(_MOST_REFUSALS):
            census = take_census(
                self._bench, program, setting, timeout, self._original.enough_seconds
            )
            edits = filter(None, (deletion_of(program, one) for one in census.failed_at))
            edit = next(edits, None) if is_refusal(census.error or "") else None
            if edit is None:
                break
            self.last_error = census.error
            program = program.apply(edit)
        return census


def _with_origin(program: Program, judge: TrialJudge) -> Program:
    """A trial traces objects, and the first run's line may be that of their storage."""
    lines = judge.wanted.lines if judge.wanted else frozenset()
    if not lines or lines & marks.lines_marked(program.code, marks.ORIGIN):
        return program
    module = with_marks(program.module, dict.fromkeys(lines, marks.ORIGIN))
    return Program.parse(module.code)
