"""Judges a candidate by a forked trial, which is stopped as soon as the answer is known."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from leakrepro.experiment.judge import Outcome
from leakrepro.experiment.rates import BETWEEN_EDITS
from leakrepro.experiment.signature import Signature
from leakrepro.minimize.oracle.acceptance import Oracle, Sighting
from leakrepro.minimize.oracle.snapshot_growth import growth_between
from leakrepro.minimize.oracle.trial_events import CountersRead, Decided
from leakrepro.minimize.oracle.trial_runner import Placement, Trial, TrialRunner
from leakrepro.minimize.original.first_leak import Original
from leakrepro.minimize.syntax import marks
from leakrepro.minimize.syntax.program import Program
from leakrepro.probe.resources import RESOURCES
from leakrepro.probe.trial.messages import Watch
from leakrepro.record.events import SnapshotSummary
from leakrepro.record.journal_reader import SnapshotJournal

_WARM_TURNS = 3
_SPANS = (4, 16, 64, 256)
_TRACED_TURNS = 8
_PATIENCE = 4
_SPARE_SECONDS = 5.0


@dataclass(frozen=True)
class Length:
    """How long the main loop is."""

    turns: int
    seconds: float
    # Whether the program then ends by itself, and whether always at that very turn.
    ends: bool
    is_exact: bool


@dataclass(frozen=True)
class _Reading:
    """What grew in one process of one trial."""

    rank: int
    grown: list[Signature]
    # The slowest that the leak's own counter rose.
    counted: float


class TrialOracle(Oracle):
    def __init__(
        self,
        runner: TrialRunner,
        placement: Placement,
        original: Original,
        length: Length,
        resource: str,
    ) -> None:
        super().__init__(placement, resource, original.threshold)
        self.length = length
        # None where no Python object accounts for the leak, and its counter must do.
        self.wanted: Signature | None = None
        self.span = length.turns
        self.uses_gpu = resource == "gpu"
        self._runner = runner
        self._original = original
        self._counters = original.counters(resource)
        self._trusts_counters = False
        self._period = original.period_in(length.turns)
        self._seconds = {True: length.seconds, False: length.seconds}

    @property
    def short_turns(self) -> int:
        return self._watch(thoroughly=False).last_at

    @property
    def can_be_shortened(self) -> bool:
        return self.span > _SPANS[0]

    def learn(self, program: Program) -> bool:
        """Finds the original's leak in this program. False if a trial does not show it."""
        readings, seconds = self._read(program, self._watch(True, self._original.has_objects), True)
        if not readings:
            return False
        grown = [one for reading in readings for one in reading.grown]
        suspects = self._original.suspects(self.resource)
        matches = (
            leak
            for suspect in suspects
            for leak in sorted(grown, key=lambda one: -one.rate)
            if leak.matches(suspect)
        )
        self.wanted = next(matches, None)
        if not self._original.was_inspected:
            self.wanted = self._chief_holder(readings)
        if self.wanted is None and self._original.has_objects:
            return False
        whole = self._sighting(readings, seconds, set())
        per_step = whole.rate * self.length.turns / self._original.steps if whole else 0
        if whole is None or per_step < self._original.rate / 10:
            return False
        self.set_floor(whole.rate)
        if self._original.mechanism == "autograd" and self.wanted:
            # A graph's size is that of the model, which is no part of the leak.
            self.least_rate = min(self.least_rate, 2 * self.threshold)
        if self._original.is_in_pages:  # these need several MiB in all before they count
            self.least_rate = max(self.least_rate, 0.6 * whole.rate)
        self._trusts_counters = max(one.counted for one in readings) >= 0.6 * whole.rate
        self._seconds[True] = seconds
        self._seen[program.code, True] = whole
        return True

    def _chief_holder(self, readings: list[_Reading]) -> Signature | None:
        """The holder that accounts for most of the counter's growth, if one does."""
        chief = (
            leak
            for reading in readings
            for leak in reading.grown
            if leak.resource == self.resource and leak.rate > reading.counted / 2
        )
        return max(chief, key=lambda leak: leak.rate, default=None)

    def shorten(self, program: Program) -> None:
        """Finds the fewest turns that give the rate of the whole loop."""
        whole, longest = self.sighting(program, thoroughly=True), self.span
        period = self._period
        for span in sorted({*_SPANS, *([period] if period else [])}) if whole else ():
            if span >= longest or _WARM_TURNS + 2 * span > self.length.turns * 0.8:
                break
            self.span = span
            brief = self.look(program, thoroughly=False)
            if (
                whole
                and isinstance(brief, Sighting)
                and BETWEEN_EDITS.is_same(brief.rate, whole.rate)
            ):
                self._seen = {key: one for key, one in self._seen.items() if key[1]}
                self._seen[program.code, False] = brief
                self._seconds[False] = brief.seconds
                self._period = period if span == period else None
                return
        self.span = longest

    def sighting(self, program: Program, thoroughly: bool) -> Sighting | None:
        return super().sighting(program, thoroughly or self.span == self.length.turns)

    def look(self, program: Program, thoroughly: bool) -> Sighting | Outcome:
        thoroughly = thoroughly or self.span == self.length.turns
        traces = bool(self.wanted and self.wanted.lines and program.marked(marks.ORIGIN))
        readings, seconds = self._read(program, self._watch(thoroughly, traces), thoroughly)
        if not readings:
            return Outcome.BROKEN if readings is None else Outcome.ABSENT
        origin = marks.lines_marked(program.code, marks.ORIGIN) if traces else set()
        grows = any(not leak.is_bounded for reading in readings for leak in reading.grown)
        return self._sighting(readings, seconds, origin) or (
            Outcome.ANOTHER_LEAK if grows else Outcome.ABSENT
        )

    def _watch(self, thoroughly: bool, trace: bool = False) -> Watch:
        turns, span = self.length.turns, self.span
        if thoroughly:
            last = turns if self.length.is_exact else int(turns * 0.8)
            count, first = max(last // 4, 1), last // 2
        else:
            count, first, last = _WARM_TURNS, _WARM_TURNS + span, _WARM_TURNS + 2 * span
        # Tracing makes a turn several times slower.
        traced = span // 2 if span < turns else _TRACED_TURNS
        trace_at = max(first, last - max(traced, self._period or 0))
        most_turns = turns if self.length.is_exact else 2 * turns
        is_garbage = self._original.mechanism == "cycle"
        return Watch(
            count_at=count,
            first_at=first,
            trace_at=trace_at if trace else None,
            last_at=last,
            most_turns=most_turns if self.length.ends else None,
            counters=self._counters,
            least_rise=self.least_rate * (first - count) / 2 if self._trusts_counters else None,
            collect=not is_garbage,
            library_root=self._original.library_root,
        )

    def _read(
        self, program: Program, watch: Watch, thoroughly: bool
    ) -> tuple[list[_Reading] | None, float]:
        """The readings, or None if the program failed or overran, and the seconds that it took."""
        # A loaded machine is slow for all, so the limit follows the trials that passed.
        seconds = _PATIENCE * self._seconds[thoroughly] + _SPARE_SECONDS * max(1, _load())
        to_the_end = thoroughly and self.length.ends
        with self._runner.trial(program.code, self.placement, watch, seconds, to_the_end) as trial:
            # A short trial's program may end on its own just after its last snapshot.
            is_over = trial.ending == "finished" or (trial.ending == "decided" and not to_the_end)
            if is_over:
                return list(self._readings(trial, watch)), trial.seconds
            return None if trial.has_failed else [], trial.seconds

    def _readings(self, trial: Trial, watch: Watch) -> Iterator[_Reading]:
        levels: dict[int, list[tuple[int, int]]] = defaultdict(list)
        for read in trial.of_kind(CountersRead):
            level = sum(read.values.get(name, 0) for name in self._counters)
            self.uses_gpu |= "reserved" in read.values
            levels[read.pid].append((read.turn, level))
        for event in trial.of_kind(Decided):
            pid, seen = event.pid, levels[event.pid]
            paths = [
                Path(trial.notes, f"{pid}-{n}.snapshot") for n in (watch.first_at, watch.last_at)
            ]
            snapshots = [SnapshotJournal(path) for path in paths if path.exists()]
            if len(snapshots) == 2 and all(one.last(SnapshotSummary) for one in snapshots):
                rates = [(b - a) / (end - start) for (start, a), (end, b) in zip(seen, seen[1:])]
                yield _Reading(event.rank, growth_between(*snapshots), min(rates))

    def _sighting(
        self, readings: list[_Reading], seconds: float, origin: set[int]
    ) -> Sighting | None:
        rates: dict[int, float] = {}
        others = []
        for reading in readings:
            same = [one for one in reading.grown if self._is_wanted(one, origin)]
            rate = sum(one.rate for one in same) if self.wanted else self._unexplained(reading)
            rates[reading.rank] = max(rate, rates.get(reading.rank, 0))
            others += [one for one in reading.grown if one not in same and not one.is_bounded]
        rate = max(rates.values(), default=0)
        ranks = frozenset(rank for rank, own in rates.items() if own >= rate / 4)
        return Sighting(rate, ranks, others, seconds) if rate > 0 else None

    def _is_wanted(self, leak: Signature, origin: set[int]) -> bool:
        if self.wanted is None or not self.wanted.matches(leak):
            return False
        return not origin or bool(leak.lines & origin)

    def _unexplained(self, reading: _Reading) -> float:
        if RESOURCES[self.resource].is_count:
            return reading.counted
        return reading.counted - sum(o.rate for o in reading.grown if o.resource == self.resource)

    def knows_the_end(self) -> None:
        self.length = replace(self.length, ends=True)


def _load() -> float:
    return os.getloadavg()[0] / len(os.sched_getaffinity(0))
