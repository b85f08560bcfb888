"""Runs the passes in their order, to a fixed point, and confirms what they achieve."""

from __future__ import annotations

import os
from collections.abc import Callable
from functools import partial
from time import monotonic

import psutil

from leakrepro.minimize.oracle.by_trials import TrialOracle
from leakrepro.minimize.oracle.calibration import Start
from leakrepro.minimize.oracle.coverage import Coverage, measure_coverage
from leakrepro.minimize.oracle.trial_runner import TrialRunner
from leakrepro.minimize.passes import (
    arguments,
    deletion,
    inlining,
    main_loop,
    objects,
    sizes,
    slicing,
    unwrapping,
    values,
    variables,
)
from leakrepro.minimize.reduction.reducer import ALL, Pass, Reducer
from leakrepro.minimize.syntax.program import Effect, Program

MOST_SLOTS = 8
# Confirming may take one part in this many of the time.
_CONFIRMATION_SHARE = 5
# Trials slower than this are worth making smaller at once.
_SLOW_TRIAL_SECONDS = 3.0

# Each with how many of its edits are tried at once: all, where they nearly always pass.
_TIDYING: list[tuple[Pass, int]] = [(unwrapping.settled_branches, ALL), (deletion.unused, ALL)]
_INLINING: list[tuple[Pass, int]] = [
    (inlining.calls, 1),
    (variables.aliases, ALL),
    (objects.constructors, 1),
    (objects.methods_to_functions, 1),
    (arguments.unused_parameters, ALL),
    (deletion.unused, ALL),
]
_SIMPLIFYING: list[tuple[Pass, int]] = [
    (objects.parts_for_wholes, 1),
    (unwrapping.wrappers, 1),
    (arguments.arguments, 1),
    (arguments.parts, 1),
    (deletion.unused, ALL),
]


class Search:
    def __init__(
        self,
        runner: TrialRunner,
        start: Start,
        has_time: Callable[[], bool],
        on_pass: Callable[[str], None],
        on_confirmed: Callable[[Program], None],
    ) -> None:
        self.oracle = start.oracle
        self._runner = runner
        self._has_time = has_time
        self._on_pass = on_pass
        self._on_confirmed = on_confirmed
        self.reducer = Reducer(start.program, self.oracle.accepts, self._slots(), has_time)
        self._confirmed = 0
        self._next_confirmation = monotonic() + _CONFIRMATION_SHARE * self._seconds(thoroughly=True)

    @property
    def program(self) -> Program:
        return self.reducer.program

    def round(self, is_first: bool) -> bool:
        """Runs every pass once, the largest cuts first. Says whether the program changed."""
        start = self.program.code
        self.reducer.forget_failures()
        self._use_coverage(is_first)
        if is_first and self._seconds(thoroughly=False) > _SLOW_TRIAL_SECONDS:
            self._run(deletion.statements, 8)
            self._run(sizes.sizes)
        self._run(deletion.definitions)
        self._run(deletion.statements, 3 if is_first else 1)
        self._run_all(_TIDYING)
        if self._run(unwrapping.blocks):
            self._shorten_trials()
        while self._run_all(_INLINING):
            pass
        self._use_coverage(False)
        self._run_all(_SIMPLIFYING)
        self.confirm()
        return self.program.code != start

    def polish(self) -> bool:
        """Runs the cosmetic passes, which come last since they make the others' work harder."""
        start = self.program.code
        self._run(variables.single_uses)
        self._run(sizes.sizes)
        self.confirm()
        return self.program.code != start

    def confirm(self) -> None:
        """Checks by a whole trial what short ones have passed, and goes back if it fails."""
        last = len(self.reducer.history) - 1
        if self._confirms(last):
            return
        self._on_pass("backtracking")
        # From the end: the small programs there are quick to try, and the dearest to lose.
        bad, stride = last, 1
        while bad - stride > self._confirmed and not self._confirms(bad - stride):
            bad, stride = bad - stride, 2 * stride
        while bad - self._confirmed > 1:
            middle = (self._confirmed + bad) // 2
            bad = bad if self._confirms(middle) else middle
        self.reducer.take_back(bad)

    def _confirms(self, index: int) -> bool:
        history = self.reducer.history
        if index == self._confirmed:
            return True
        steps = history[self._confirmed + 1 : index + 1]
        quickened = any(one.effect is Effect.QUICKENS for one in steps)
        base, program = history[self._confirmed].program, history[index].program
        started = monotonic()
        holds = self.oracle.accepts(
            base, program, Effect.QUICKENS if quickened else Effect.NONE, True
        )
        self._next_confirmation = monotonic() + _CONFIRMATION_SHARE * (monotonic() - started)
        if holds:
            self._confirmed = index
            self._on_confirmed(program)
        return holds

    def _run(self, edits: Pass, together: int = 1) -> bool:
        if not self._has_time():
            return False
        function = edits.func if isinstance(edits, partial) else edits
        self._on_pass(function.__name__.replace("_", " "))
        changed = self.reducer.run(edits, together)
        # No going back yet: what breaks only late is often itself cut out soon after.
        if monotonic() > self._next_confirmation:
            self._confirms(len(self.reducer.history) - 1)
        return changed

    def _run_all(self, passes: list[tuple[Pass, int]]) -> bool:
        start = self.program.code
        for edits, together in passes:
            self._run(edits, together)
        return self.program.code != start

    def _use_coverage(self, is_first: bool) -> None:
        oracle = self.oracle
        if not isinstance(oracle, TrialOracle) or not self._has_time():
            return
        coverage = self._coverage(oracle)
        if coverage is None:
            return
        seen = coverage.values
        self._run(partial(deletion.never_run, idle=coverage.idle), ALL)
        if is_first:
            self._run(partial(deletion.late, late=coverage.after(oracle.short_turns)), ALL)
        self._run(partial(values.constants, values=seen), ALL)
        self._run_all(_TIDYING)
        if oracle.length.is_exact:
            self._run(partial(main_loop.counted_loop, values=seen, turns=oracle.length.turns))
        if is_first:
            self._run(partial(slicing.slices, values=seen))
        else:
            self._run(partial(values.direct_calls, values=seen))
            self._run(partial(values.results, values=seen))
            self._run(partial(values.stand_ins, values=seen))
        self._run_all(_TIDYING)

    def _coverage(self, oracle: TrialOracle) -> Coverage | None:
        """Measures the whole loop's coverage, unless a cut has for now broken what runs late."""
        self._on_pass("watching what runs")
        whole = None if oracle.length.ends else oracle.length.turns
        timeout = 10 * self._seconds(thoroughly=True, of=self._confirmed) + 10
        for turns in (whole, oracle.short_turns):
            coverage = measure_coverage(
                self._runner, self.program, oracle.placement, timeout, turns
            )
            if coverage.ending == "finished" and turns == whole:
                oracle.knows_the_end()
            if coverage.ending in ("finished", "enough"):
                return coverage
        return None

    def _shorten_trials(self) -> None:
        if isinstance(self.oracle, TrialOracle) and self.oracle.can_be_shortened:
            self.oracle.shorten(self.program)

    def _seconds(self, thoroughly: bool, of: int = -1) -> float:
        seen = self.oracle.sighting(self.reducer.history[of].program, thoroughly)
        return seen.seconds if seen else 0.0

    def _slots(self) -> int:
        if not isinstance(self.oracle, TrialOracle) or self.oracle.uses_gpu:
            return 1  # two trials might not fit on the GPU
        by_cores = len(os.sched_getaffinity(0)) // self.oracle.placement.nproc
        by_memory = int(psutil.virtual_memory().available // self._runner.memory)
        return max(min(by_cores, by_memory, MOST_SLOTS), 1)
