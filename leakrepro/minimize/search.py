"""Runs the passes in their order, to a fixed point, and confirms what they achieve."""

from __future__ import annotations

import os
from bisect import bisect_left
from collections.abc import Callable
from functools import partial
from time import monotonic

import psutil

from leakrepro.minimize.bench import Bench
from leakrepro.minimize.calibration import Start
from leakrepro.minimize.census import Census, take_census
from leakrepro.minimize.passes import (
    arguments,
    deletion,
    inlining,
    main_loop,
    objects,
    sizes,
    unwrapping,
    values,
    variables,
)
from leakrepro.minimize.reducer import ALL, Pass, Reducer
from leakrepro.minimize.syntax.program import Effect, Program
from leakrepro.minimize.trial_judge import TrialJudge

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
    (arguments.arguments, 1),
    (arguments.parts, 1),
    (deletion.unused, ALL),
]


class Search:
    def __init__(
        self,
        bench: Bench,
        start: Start,
        has_time: Callable[[], bool],
        on_pass: Callable[[str], None],
        on_confirmed: Callable[[Program], None],
    ) -> None:
        self.judge = start.judge
        self._bench = bench
        self._has_time = has_time
        self._on_pass = on_pass
        self._on_confirmed = on_confirmed
        self.reducer = Reducer(start.program, self.judge.accepts, self._slots(), has_time)
        self._confirmed = 0
        self._confirmed_at = monotonic()

    @property
    def program(self) -> Program:
        return self.reducer.program

    def round(self, is_first: bool) -> bool:
        """Every pass once, the largest cuts first. Says whether the program changed."""
        start = self.program.code
        self.reducer.forget_failures()
        self._use_census(is_first)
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
        self._use_census(False)
        self._run_all(_SIMPLIFYING)
        self.confirm()
        return self.program.code != start

    def polish(self) -> bool:
        """These come last: they make the other passes' work harder."""
        start = self.program.code
        self._run(variables.single_uses)
        self._run(sizes.sizes)
        self.confirm()
        return self.program.code != start

    def confirm(self) -> None:
        """A whole trial of what short ones have passed. If it fails, go back to what passes it."""
        history = self.reducer.history
        base = history[self._confirmed].program

        def fails(index: int) -> bool:
            steps = history[self._confirmed + 1 : index + 1]
            quickened = any(one.effect is Effect.QUICKENS for one in steps)
            effect = Effect.QUICKENS if quickened else Effect.NONE
            return not self.judge.accepts(base, history[index].program, effect, thoroughly=True)

        last = len(history) - 1
        if last > self._confirmed and fails(last):
            self._on_pass("backtracking")
            first_bad = bisect_left(range(last), True, self._confirmed + 1, key=fails)
            self.reducer.take_back(first_bad)
        if self._confirmed != len(history) - 1:
            self._confirmed = len(history) - 1
            self._on_confirmed(self.program)
        self._confirmed_at = monotonic()

    def _run(self, edits: Pass, together: int = 1) -> bool:
        if not self._has_time():
            return False
        function = edits.func if isinstance(edits, partial) else edits
        self._on_pass(function.__name__.replace("_", " "))
        changed = self.reducer.run(edits, together)
        last = self.judge.sighting(self.reducer.history[self._confirmed].program, thoroughly=True)
        if monotonic() - self._confirmed_at > _CONFIRMATION_SHARE * (last.seconds if last else 0):
            self.confirm()
        return changed

    def _run_all(self, passes: list[tuple[Pass, int]]) -> bool:
        start = self.program.code
        for edits, together in passes:
            self._run(edits, together)
        return self.program.code != start

    def _use_census(self, is_first: bool) -> None:
        judge = self.judge
        if not isinstance(judge, TrialJudge) or not self._has_time():
            return
        census = self._census(judge)
        if census is None:
            return
        seen = census.values
        if is_first:
            self.reducer.replace(
                deletion.with_late_marks(self.program, census.after(judge.short_turns))
            )
            self._run(deletion.late, ALL)
        self._run(partial(deletion.never_run, idle=census.idle), ALL)
        self._run(partial(values.constants, values=seen), ALL)
        self._run_all(_TIDYING)
        if judge.length.is_exact:
            self._run(partial(main_loop.counted_loop, values=seen, turns=judge.length.turns))
        if not is_first:
            self._run(partial(values.direct_calls, values=seen))
            self._run(partial(values.results, values=seen))
        self._run(partial(values.stand_ins, values=seen))
        self._run_all(_TIDYING)

    def _census(self, judge: TrialJudge) -> Census | None:
        for _ in range(2):
            self._on_pass("watching what runs")
            turns = None if judge.length.ends else judge.length.turns
            timeout = 10 * self._seconds(thoroughly=True, of=self._confirmed) + 10
            census = take_census(self._bench, self.program, judge.setting, timeout, turns)
            if census.ending == "finished":
                judge.knows_the_end()
            if census.ending in ("finished", "enough"):
                return census
            before = self.program
            self.confirm()
            if self.program is before:
                break
        return None

    def _shorten_trials(self) -> None:
        if isinstance(self.judge, TrialJudge):
            self.confirm()
            self.judge.shorten(self.program)

    def _seconds(self, thoroughly: bool, of: int = -1) -> float:
        seen = self.judge.sighting(self.reducer.history[of].program, thoroughly)
        return seen.seconds if seen else 0.0

    def _slots(self) -> int:
        if not isinstance(self.judge, TrialJudge) or self.judge.resource == "gpu":
            return 1
        by_cores = len(os.sched_getaffinity(0)) // self.judge.setting.nproc
        by_memory = int(psutil.virtual_memory().available // self._bench.memory)
        return max(min(by_cores, by_memory, MOST_SLOTS), 1)
