"""One minimization, from a program that leaks to the verified file."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from leakrepro.analysis.results import Report
from leakrepro.experiment.judge import Outcome
from leakrepro.minimize.frameworks import may_need_launcher
from leakrepro.minimize.oracle.acceptance import Sighting
from leakrepro.minimize.oracle.by_runs import RunOracle
from leakrepro.minimize.oracle.by_trials import TrialOracle
from leakrepro.minimize.oracle.calibration import Calibrator, Start
from leakrepro.minimize.oracle.trial_runner import OutOfTime, Placement, Stopped, TrialRunner
from leakrepro.minimize.original.first_leak import Original
from leakrepro.minimize.original.project import count_lines
from leakrepro.minimize.output import folder
from leakrepro.minimize.output.formatting import WIDEST, finished_source
from leakrepro.minimize.output.header import header_lines
from leakrepro.minimize.output.meter import (
    METER_COMMENT,
    long_enough_to_see,
    with_meter,
    with_reading,
)
from leakrepro.minimize.reduction import leak_conditions
from leakrepro.minimize.reduction.leak_conditions import Simplification
from leakrepro.minimize.reduction.search import Search
from leakrepro.minimize.reduction.tree import TreeReducer
from leakrepro.minimize.schedule import Schedule
from leakrepro.minimize.syntax.flatten import arguments_of, with_arguments_masked
from leakrepro.minimize.syntax.program import Effect, Program
from leakrepro.probe.secrets.values import KnownValues, in_arguments, in_variables
from leakrepro.record.minimization import REPRO_FILE, Minimization
from leakrepro.redaction.known import places_in, values_at

_SETBACKS = {
    Outcome.ANOTHER_LEAK: "leaked in another way in fresh processes",
    Outcome.ABSENT: "did not leak in fresh processes",
    Outcome.UNDECIDED: "got no verdict in fresh processes",
    Outcome.BROKEN: "failed in fresh processes, or did not end in time",
}
_HOLDS_A_SECRET = (
    f"{REPRO_FILE} holds a secret from the arguments, since it does not leak with that masked. "
    "Have it read from the environment before you share the file."
)


@dataclass
class Status:
    """The minimization's progress, for the terminal."""

    stage: str = "first run"
    lines: Callable[[], int | None] = lambda: None
    trials: Callable[[], int] = lambda: 0
    # Tells the user something at once.
    say: Callable[[str], None] = lambda text: None


class MinimizeSession:
    def __init__(
        self,
        runner: TrialRunner,
        original: Original,
        out: Path,
        summary: Minimization,
        progress: folder.SavedProgress,
        status: Status,
    ) -> None:
        self.summary = summary
        self.report: Report | None = None
        # What the verified file changes outside its folder.
        self.writes_outside: list[str] = []
        # Why the result is not the smallest version that trials confirmed.
        self.setback: str | None = None
        self._runner = runner
        self._original = original
        self._out = out
        self._progress = progress
        self._status = status
        self._calibrator = Calibrator(runner, original)
        self._used_gpu = any(rank.gpu_peak for rank in original.report.ranks) or (
            original.finding.resource == "gpu"
        )
        self._may_lengthen = True
        self._earlier_trials = summary.trials
        # Every version that a whole trial has confirmed, with its oracle. The smallest is last.
        self._confirmed: list[tuple[Simplification, Start]] = []
        # The secrets of the arguments that could not be masked.
        self._secrets = values_at(out, progress.secrets)

    @property
    def why_not(self) -> str | None:
        return self._calibrator.last_error

    def begin(
        self, carved: Iterable[Simplification], variants: list[Simplification]
    ) -> Start | None:
        """Picks the first variant that shows the leak, with as few requirements as will do."""
        if not self._progress.conditions:
            had = leak_conditions.conditions_of(variants[0], self._used_gpu)
            self._progress = replace(self._progress, conditions=had)
        self._status.stage = "calling the leaking function from a plain loop"
        for variant in carved:
            if start := self._calibrator.for_carved(variant):
                return self._eased(start)
        self._status.stage = "finding the leak in a trial"
        for variant in variants:
            # Most leaks need none of the conditions, and a trial without them is the quickest.
            lightest = variant
            for ease in leak_conditions.lighter(variant, self._used_gpu):
                lightest = ease(lightest) if 0 in self._original.ranks else lightest
            if lightest != variant and (start := self._calibrator.for_trials(lightest)):
                return start
            if start := self._calibrator.for_trials(variant):
                return self._eased(start)
        for variant in variants:
            if start := self._calibrator.for_runs(variant):
                return self._eased(start)
        return None

    def reduce(self, start: Start, schedule: Schedule) -> None:
        finished = False
        with contextlib.suppress(Stopped):
            self._runner.deadline = schedule.search_ends(self._original.seconds)
            with contextlib.suppress(OutOfTime):
                finished = self._search_to_the_end(
                    start, lambda: schedule.may_go_on(self._original.seconds)
                )
            self._runner.deadline = schedule.end
            self._verify(finished)
        if self._progress.secrets or self._has_secret_arguments():
            self._status.say(_HOLDS_A_SECRET)

    def _search_to_the_end(self, start: Start, has_time: Callable[[], bool]) -> bool:
        """Says whether no pass could take out more."""
        is_first = True
        try:
            start = self._without_secrets(start)
        except OutOfTime:
            self._confirm(start, start.program)
            raise
        while True:
            search = self._search(start, has_time)
            while has_time() and (search.round(is_first) or search.polish()):
                is_first = False
            search.confirm()
            reduced, placement = Start(search.program, search.oracle), search.oracle.placement
            self._status.stage = "files and settings"
            TreeReducer(reduced.oracle, reduced.program, has_time).reduce()
            finished = has_time()
            # What needed a secret may have been cut by now.
            start = self._without_secrets(self._eased(reduced) if finished else reduced)
            if start is reduced and start.oracle.placement is placement:
                return finished
            is_first = True

    def _without_secrets(self, start: Start) -> Start:
        """Masks secret arguments, since repro.py is made to be posted. Else gives `start`."""
        safe = with_arguments_masked(start.program)
        if safe is start.program:
            return start
        if start.oracle.accepts(start.program, safe, Effect.NONE, thoroughly=True):
            return Start(safe, start.oracle)
        words = list(arguments_of(start.program).values())
        self._secrets += in_arguments(words)
        self._secrets += (one for one in in_variables(os.environ) if one in " ".join(words))
        return start

    def _has_secret_arguments(self) -> bool:
        saved = Program.parse(self._progress.source)
        return with_arguments_masked(saved) is not saved

    def _search(self, start: Start, has_time: Callable[[], bool]) -> Search:
        def on_pass(name: str) -> None:
            self._status.stage = name

        on_confirmed = partial(self._confirm, start)
        on_confirmed(start.program)
        search = Search(self._runner, start, has_time, on_pass, on_confirmed)
        self._status.lines = lambda: count_lines(search.program.code) - bool(search.program.clock)
        return search

    def _confirm(self, start: Start, program: Program) -> None:
        variant = Simplification(program, start.oracle.placement, start.oracle.resource)
        if all(variant != earlier for earlier, _ in self._confirmed):
            self._confirmed.append((variant, start))
            # An edit such as inlining may add lines, for a later one to take out.
            self._confirmed.sort(key=lambda pair: _size(pair[0]), reverse=True)
            self._save(*self._confirmed[-1], finished=False)

    def _eased(self, start: Start) -> Start:
        def variant_of(one: Start) -> Simplification:
            return Simplification(one.program, one.oracle.placement, one.oracle.resource)

        is_quick = isinstance(start.oracle, TrialOracle)
        for ease in leak_conditions.lighter(variant_of(start), self._used_gpu):
            self._status.stage = "fewer conditions"
            easier = ease(variant_of(start))
            if easier != variant_of(start):
                found = self._calibrator.for_trials(easier)
                start = found or (not is_quick and self._calibrator.for_runs(easier)) or start
        return start

    def _verify(self, finished: bool) -> None:
        """Runs the result in fresh processes. If that fails, finds the nearest that holds."""
        self._status.stage = "verifying in fresh processes"
        last = len(self._confirmed) - 1
        if self._holds(last, finished) is None:
            return
        # A second chance, just as the trials had it. A run can also miss a leak by ill luck.
        self._may_lengthen = False
        if (why := self._holds(last, finished)) is None:
            return
        self.setback = f"The smallest version, of {self.summary.lines} lines, {_SETBACKS[why]}."
        good, bad, stride = -1, last, 1
        while bad - good > 1:
            index = max(bad - stride, 0) if good < 0 else (good + bad) // 2
            if self._holds(index, finished=False) is None:
                good = index
            else:
                bad, stride = index, 2 * stride

    def _holds(self, index: int, finished: bool) -> Outcome | None:
        """Saves a version if a run of it has the leak. Else gives what that run had."""
        variant, start = self._confirmed[index]
        run = self._runner.new_folder() / "run"
        verifier = self._verifier(variant, start)
        report, seen = verifier.run(self._source(variant, start, finished), run)
        if not isinstance(seen, Sighting):
            return seen
        self.report, self.writes_outside = report, verifier.redirected
        folder.keep_verifying_run(self._out, run)
        self._save(variant, start, finished)
        return None

    def _verifier(self, variant: Simplification, start: Start) -> RunOracle:
        oracle = start.oracle
        if isinstance(oracle, TrialOracle):
            wanted, steps = oracle.wanted, None if oracle.length.ends else self._original.steps
        else:
            wanted, steps = None, self._original.steps if self._original.enough_seconds else None
        return RunOracle(
            self._runner,
            variant.placement,
            self._original,
            variant.resource,
            wanted,
            steps,
            self._uses_launcher(variant),
        )

    def _uses_launcher(self, variant: Simplification) -> bool:
        placement = variant.placement
        has_modules = any(name.endswith(".py") for name in placement.companions)
        may_need_it = placement.nproc > 1 or has_modules or may_need_launcher(variant.program)
        return self._runner.plan.uses_launcher and may_need_it

    def _described(self, variant: Simplification, finished: bool) -> Minimization:
        present = leak_conditions.conditions_of(variant, self._used_gpu)
        had, script = self._progress.conditions, variant.placement.script
        return replace(
            self.summary,
            nproc=variant.placement.nproc,
            uses_launcher=self._uses_launcher(variant),
            companions=sorted({*variant.placement.companions, script} - {REPRO_FILE}),
            script=script,
            # Until no pass can take out more, that a thing is still there says nothing.
            needs=[one for one in had if one in present] if finished else [],
            does_without=[one for one in had if one not in present],
            trials=self._earlier_trials + self._runner.trials,
            finished=finished,
            verified_by=folder.VERIFYING_RUN if self.report else None,
        )

    def _source(self, variant: Simplification, start: Start, finished: bool) -> str:
        oracle, program = start.oracle, variant.program
        seen = oracle.known(program)
        rate = seen.rate if isinstance(seen, Sighting) else 0.0
        summary = self._described(variant, finished)
        header = header_lines(summary, variant.resource, self.report, rate)
        turns = oracle.length.turns if isinstance(oracle, TrialOracle) else self._original.steps
        may_lengthen = finished and self._may_lengthen and variant.resource == "host"
        if may_lengthen and isinstance(seen, Sighting):
            program, turns = long_enough_to_see(program, rate, turns, seen.seconds)
        program = with_meter(program, turns)
        source = finished_source(program, header)
        # The formatter gives each argument of a long call a line of its own.
        if count_lines(source) > summary.original_lines:
            source = finished_source(program, header, WIDEST)
        return with_reading(source, variant.resource, self._original.counters(variant.resource))

    def _save(self, variant: Simplification, start: Start, finished: bool) -> None:
        source, placement = self._source(variant, start, finished), variant.placement
        self.summary = replace(
            self._described(variant, finished),
            lines=count_lines(source) + _lines_beside(placement),
            has_meter=METER_COMMENT in source,
        )
        secrets = map(os.fsencode, KnownValues(self._secrets).spellings)
        self._progress = replace(
            self._progress,
            source=variant.program.code,
            resource=variant.resource,
            companions={
                name: (str(path), copied) for name, (path, copied) in placement.companions.items()
            },
            secrets=places_in(placement.script, os.fsencode(source), secrets),
            edited={name: content.decode() for name, content in placement.edited.items()},
        )
        folder.save(self._out, source, self.summary, self._progress)


def _size(variant: Simplification) -> tuple[int, int]:
    """Conditions that a maintainer may lack count before lines."""
    lines = count_lines(variant.program.code) + _lines_beside(variant.placement)
    return variant.placement.nproc, lines


def _lines_beside(placement: Placement) -> int:
    modules = (name for name in placement.companions if name.endswith(".py"))
    return sum(count_lines(placement.content_of(one).decode(errors="replace")) for one in modules)
