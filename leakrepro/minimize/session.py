"""One minimization, from a program that leaks to the verified file."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from time import monotonic

from leakrepro.analysis.results import Report
from leakrepro.experiment.project_files import Files
from leakrepro.minimize.oracle.acceptance import Sighting
from leakrepro.minimize.oracle.by_runs import RunOracle
from leakrepro.minimize.oracle.by_trials import TrialOracle
from leakrepro.minimize.oracle.calibration import Calibrator, Start
from leakrepro.minimize.oracle.trial_runner import Placement, Stopped, TrialRunner
from leakrepro.minimize.original.first_leak import Original
from leakrepro.minimize.original.project import count_lines
from leakrepro.minimize.output import folder
from leakrepro.minimize.output.formatting import finished_source
from leakrepro.minimize.output.header import header_lines
from leakrepro.minimize.reduction import leak_conditions
from leakrepro.minimize.reduction.leak_conditions import Simplification
from leakrepro.minimize.reduction.search import Search
from leakrepro.minimize.syntax.flatten import arguments_of, with_arguments_masked
from leakrepro.minimize.syntax.program import Effect, Program
from leakrepro.probe.secrets.values import KnownValues, in_arguments, in_variables
from leakrepro.record.minimization import REPRO_FILE, Minimization
from leakrepro.redaction.known import places_in, values_at

_MOST_VERIFICATIONS = 6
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
        self._runner = runner
        self._original = original
        self._out = out
        self._progress = progress
        self._status = status
        self._calibrator = Calibrator(runner, original)
        self._used_gpu = any(rank.gpu_peak for rank in original.report.ranks) or (
            original.finding.resource == "gpu"
        )
        self._earlier_trials = summary.trials
        # Every version that a whole trial has confirmed, with its oracle.
        self._confirmed: list[tuple[Simplification, Start]] = []
        # The secrets of the arguments that could not be masked.
        self._secrets = values_at(out, progress.secrets)

    @property
    def why_not(self) -> str | None:
        return self._calibrator.last_error

    def begin(self, variants: list[Simplification]) -> Start | None:
        """Picks the first variant that shows the leak, with as few requirements as will do."""
        self._status.stage = "finding the leak in a trial"
        if not self._progress.conditions:
            had = leak_conditions.conditions_of(variants[0], self._used_gpu)
            self._progress = replace(self._progress, conditions=had)
        # Most leaks need none of the conditions, and a trial without them is the quickest.
        for variant in variants if 0 in self._original.ranks else ():
            lightest = variant
            for ease in leak_conditions.lighter(variant, self._used_gpu):
                lightest = ease(lightest)
            if lightest != variant and (start := self._calibrator.for_trials(lightest)):
                return self._with_fewer_files(start)
        for find in (self._calibrator.for_trials, self._calibrator.for_runs):
            for variant in variants:
                if start := find(variant):
                    return self._eased(self._with_fewer_files(start))
        return None

    def reduce(self, start: Start, deadline: float) -> None:
        def has_time() -> bool:
            return monotonic() + self._original.seconds < deadline

        with contextlib.suppress(Stopped):
            finished, is_first = False, True
            start = self._without_secrets(start)
            while True:
                search = self._search(start, has_time)
                while has_time() and (search.round(is_first) or search.polish()):
                    is_first = False
                search.confirm()
                reduced = Start(search.program, search.oracle)
                finished, placement = has_time(), search.oracle.placement
                start = self._eased(self._with_fewer_files(reduced)) if finished else reduced
                # What needed a secret may have been cut by now.
                start = self._without_secrets(start)
                if start is reduced and start.oracle.placement is placement:
                    break
                is_first = True
            self._verify(finished)
        if self._progress.secrets or self._has_secret_arguments():
            self._status.say(_HOLDS_A_SECRET)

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

        def on_confirmed(program: Program) -> None:
            variant = Simplification(program, start.oracle.placement, start.oracle.resource)
            self._confirmed.append((variant, start))
            self._save(variant, start, finished=False)

        on_confirmed(start.program)
        search = Search(self._runner, start, has_time, on_pass, on_confirmed)
        self._status.lines = lambda: count_lines(search.program.code) - bool(search.program.clock)
        return search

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

    def _with_fewer_files(self, start: Start) -> Start:
        """Drops files by short trials, or by whole ones if one turns out to be read late."""
        oracle, program, every = start.oracle, start.program, start.oracle.placement
        self._status.stage = "files"
        for thoroughly in (False, True):
            pending = [list(every.companions)] if every.companions else []
            for names in pending:
                rest: Files = {
                    n: e for n, e in oracle.placement.companions.items() if n not in names
                }
                if not oracle.moves_to(Placement(every.nproc, rest), program, thoroughly):
                    pending += _halves(names)
            if (
                oracle.placement is every
                or thoroughly
                or isinstance(oracle.look(program, thoroughly=True), Sighting)
            ):
                break
            oracle.placement = every
        return start

    def _verify(self, finished: bool) -> None:
        """Runs the result under the real launcher, and ever earlier versions if that fails."""
        self._status.stage = "verifying under the real launcher"
        # The smallest gets a second chance, as a run can miss a leak by ill luck.
        strides = [0, 0, *(2**n for n in range(_MOST_VERIFICATIONS - 2))]
        for back in (n for n in strides if n < len(self._confirmed)):
            variant, start = self._confirmed[-1 - back]
            run = self._runner.new_folder() / "run"
            whole = finished and not back
            verifier = self._verifier(variant, start)
            report, seen = verifier.run(self._source(variant, start, whole), run)
            if isinstance(seen, Sighting):
                self.report, self.writes_outside = report, verifier.redirected
                folder.keep_verifying_run(self._out, run)
                self._save(variant, start, whole)
                return

    def _verifier(self, variant: Simplification, start: Start) -> RunOracle:
        oracle = start.oracle
        if isinstance(oracle, TrialOracle):
            wanted, steps = oracle.wanted, None if oracle.length.ends else self._original.steps
        else:
            wanted, steps = None, self._original.steps if self._original.enough_seconds else None
        return RunOracle(
            self._runner, variant.placement, self._original, variant.resource, wanted, steps
        )

    def _described(self, variant: Simplification, finished: bool) -> Minimization:
        present = leak_conditions.conditions_of(variant, self._used_gpu)
        had = self._progress.conditions
        return replace(
            self.summary,
            nproc=variant.placement.nproc,
            companions=sorted(variant.placement.companions),
            # Until no pass can take out more, that a thing is still there says nothing.
            needs=[one for one in had if one in present] if finished else [],
            does_without=[one for one in had if one not in present],
            trials=self._earlier_trials + self._runner.trials,
            finished=finished,
            verified_by=folder.VERIFYING_RUN if self.report else None,
        )

    def _source(self, variant: Simplification, start: Start, finished: bool) -> str:
        seen = None if self.report else start.oracle.known(variant.program)
        summary = self._described(variant, finished)
        rate = seen.rate if isinstance(seen, Sighting) else None
        header = header_lines(summary, variant.resource, self.report, rate)
        return finished_source(variant.program, header)

    def _save(self, variant: Simplification, start: Start, finished: bool) -> None:
        source = self._source(variant, start, finished)
        self.summary = replace(self._described(variant, finished), lines=count_lines(source))
        companions = variant.placement.companions
        secrets = map(os.fsencode, KnownValues(self._secrets).spellings)
        self._progress = replace(
            self._progress,
            source=variant.program.code,
            resource=variant.resource,
            companions={name: (str(path), copied) for name, (path, copied) in companions.items()},
            secrets=places_in(REPRO_FILE, os.fsencode(source), secrets),
        )
        folder.save(self._out, source, self.summary, self._progress)


def _halves(names: list[str]) -> Iterator[list[str]]:
    if len(names) > 1:
        yield from (names[: len(names) // 2], names[len(names) // 2 :])
