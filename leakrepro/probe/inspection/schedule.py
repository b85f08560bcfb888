"""Decides at which steps to take a snapshot, and at which to trace allocations before one."""

from __future__ import annotations

import math
from array import array
from collections.abc import Mapping, Sequence

from ..adapters.torch_overhead import bounded_bytes
from ..resources import LEAST_PAGE_GROWTH, MIB, RESOURCES

# Before this step, every program allocates.
BASELINE_STEP = 6
# Snapshots come this many steps apart until there are three.
QUICK_GAP = 8
QUICK_SNAPSHOTS = 3
MAX_SNAPSHOTS = 32
# Growth that keeps its rate within this factor is the same growth, and is rarely looked at again.
_SAME_RATE = 1.6
_RECHECK_FACTOR = 10
WINDOW_STEPS = 5
_HISTORY = 512
# Growth counts once it has lasted this many samples.
_LASTING_SAMPLES = 3
_LEAST_STEPS_OF_THRESHOLD = 32
# A healthy program's first steps add a few KiB each, so until here growth must be larger.
_SETTLED_STEP = 96
_EARLY_FACTOR = 8
# What a tracer leaves behind, in "host" and "pages".
_MOST_OVERHEAD = 2 * MIB
# What the schedule follows: each resource, and the host's pages, which show what malloc misses.
LEVELS = ("host", "pages", *(name for name in RESOURCES if name != "host"))
COUNTS = frozenset(name for name, resource in RESOURCES.items() if resource.is_count)
_ALL = range(len(LEVELS))
_HOST, _PAGES = LEVELS.index("host"), LEVELS.index("pages")


def levels(values: Mapping[str, int]) -> list[int]:
    """A sample, as one figure for each of LEVELS."""
    figures = {name: resource.level(values) for name, resource in RESOURCES.items()}
    figures["host"] -= bounded_bytes(values)
    # Touching space that was set aside earlier raises "anon" and not "data".
    figures["pages"] = min(values.get("anon", 0), values.get("data", 0))
    return [figures[name] for name in LEVELS]


class Schedule:
    """Follows a process's samples, and says when a snapshot is due.

    It errs towards taking one: a needless snapshot costs time, but changes no verdict. A streak is
    the three snapshots that one growth needs, and a mark is the level that a rise is measured from.
    """

    def __init__(self, threshold: float) -> None:
        least = max(threshold, 16) * _LEAST_STEPS_OF_THRESHOLD
        growth = {name: one.snapshot_growth or least for name, one in RESOURCES.items()}
        growth["pages"] = LEAST_PAGE_GROWTH
        self._least_growth = [growth[name] for name in LEVELS]
        self._least_slope = [0 if name in COUNTS else 0.9 * threshold for name in LEVELS]
        # Allocated once, so that the probe does not grow.
        self._steps = array("q", bytes(8 * _HISTORY))
        self._levels = [array("q", bytes(8 * _HISTORY)) for _ in LEVELS]
        self._samples = 0
        self._marks: list[int] | None = None
        self._last_snapshot = BASELINE_STEP
        self._next_check = BASELINE_STEP + QUICK_GAP
        self._streak = 0
        self._awaited: dict[int, int] = {}
        # Between how many of the streak's snapshots each resource rose, and those that it is for.
        self._rises = [0] * len(LEVELS)
        self._followed: Sequence[int] = _ALL
        self._streak_began = (0, [0] * len(LEVELS))
        self._after_snapshot: list[int] | None = None
        self._overhead = [0] * len(LEVELS)
        self.snapshots = 0

    def observe(self, step: int, sample: list[int]) -> None:
        slot = self._samples % _HISTORY
        self._samples += 1
        self._steps[slot] = step
        for history, level in zip(self._levels, sample):
            history[slot] = level
        if self._marks is None and step >= BASELINE_STEP:
            self._marks = sample
        elif self._marks and not self.snapshots:  # what start-up left behind may be freed later
            slots = self._recent(_LASTING_SAMPLES)
            self._marks = [
                mark if name in COUNTS else min(mark, max(history[slot] for slot in slots))
                for name, mark, history in zip(LEVELS, self._marks, self._levels)
            ]

    def is_due(self, step: int) -> bool:
        if self.snapshots >= MAX_SNAPSHOTS or step < self._next_check:
            return False
        if self._followed != _ALL and step >= 2 * self._last_snapshot and not self._grown(step):
            self._streak, self._followed = 0, _ALL  # it rose only once
        grown = self._grown(step)
        if self._streak < QUICK_SNAPSHOTS:
            return bool(grown)
        self._next_check = 2 * step
        if unseen := [r for r in grown if r != _PAGES and self._rises[r] < QUICK_SNAPSHOTS - 1]:
            # Other growth used the snapshots up, as a warm-up does between a leak's first stairs.
            self._streak, self._next_check, self._followed = 0, step, unseen
            return True
        if grown and 1 / _SAME_RATE < self._rate_change(step, grown[0]) < _SAME_RATE:
            return step >= _RECHECK_FACTOR * self._last_snapshot
        # That growth is over, or has become another, which will need three snapshots of its own.
        self._streak, self._next_check = 0, step
        if not grown and self._marks:  # the next tooth of a sawtooth is nothing new
            self._marks = [max(mark, self._highest(r)) for r, mark in enumerate(self._marks)]
        return bool(grown)

    def snapshot_taken(self, step: int, sample: list[int]) -> None:
        if self._streak == 0:
            self._streak_began = (step, sample)
            self._rises = [0 if r in self._followed else n for r, n in enumerate(self._rises)]
        elif self._after_snapshot:
            for resource, earlier in enumerate(self._after_snapshot):
                least = self._least_slope[resource] * (step - self._last_snapshot)
                self._rises[resource] += sample[resource] - earlier > least
        self._marks = [max(pair) for pair in zip(self._marks or sample, sample)]
        self._last_snapshot, self._after_snapshot = step, sample
        self._streak += 1
        self.snapshots += 1
        if self._streak == QUICK_SNAPSHOTS:
            self._followed = _ALL
        self._next_check = step + QUICK_GAP if self._streak < QUICK_SNAPSHOTS else 2 * step

    def less_tracer_overhead(self, step: int, sample: list[int]) -> list[int]:
        """A sample, less what the tracers have left behind.

        That is whatever a window added beyond the rate that was observed before it.
        """
        (last,) = self._recent(1)
        held_a_stair = any(self._awaited.values())
        observed = self._steps[last] - self._last_snapshot
        starts = self._after_snapshot
        for resource, start in [(r, starts[r]) for r in (_HOST, _PAGES)] if starts else ():
            rate = (self._levels[resource][last] - start) / max(observed, 1)
            extra = sample[resource] - start - int(rate * (step - self._last_snapshot))
            self._overhead[resource] += 0 if held_a_stair else min(max(extra, 0), _MOST_OVERHEAD)
        return [level - overhead for level, overhead in zip(sample, self._overhead)]

    def rose_unobserved(self, sample: list[int]) -> bool:
        """Whether the growth went on inside the window that has just ended."""
        (last,) = self._recent(1)
        return any(
            sample[resource] - self._levels[resource][last] >= least
            for resource, least in self._awaited.items()
        )

    def snapshots_lost(self, count: int) -> None:
        self._streak = min(self._streak, QUICK_SNAPSHOTS - count)
        self._next_check = self._last_snapshot + QUICK_GAP

    def _rate_change(self, step: int, resource: int) -> float:
        """The rate since the last snapshot, divided by the rate between the snapshots."""
        first_step, first_levels = self._streak_began
        mark, (now,) = (self._marks or first_levels)[resource], self._recent(1)
        then = (mark - first_levels[resource]) / max(self._last_snapshot - first_step, 1)
        since = (self._levels[resource][now] - mark) / (step - self._last_snapshot)
        return since / then if then > 0 else math.inf

    def next_window(self, step: int) -> tuple[int, int]:
        """The steps to trace: around the next stair if growth comes in stairs, else at once."""
        start, end = step, step + WINDOW_STEPS
        self._awaited = dict.fromkeys(self._grown(step), 0)
        for resource in list(self._awaited):
            rises = self._large_rises(resource)
            if not rises:
                continue
            (before, at), earlier = rises[-1], rises[-2] if len(rises) > 1 else (0, 0)
            soonest, latest = 2 * (before + 1) - earlier[1], 2 * at - earlier[0]
            if latest + 1 > end and at - earlier[1] > WINDOW_STEPS:
                # After a single stair, the period is only a guess from where the first one fell.
                start, end = max(soonest - (2 if len(rises) > 1 else 5), step), latest + 1
                (now,), marks = self._recent(1), self._marks or []
                self._awaited = {resource: (self._levels[resource][now] - marks[resource] + 1) // 2}
        return start, end

    def _highest(self, resource: int) -> int:
        history = [self._levels[resource][slot] for slot in self._recent(_HISTORY)]
        return max(map(min, zip(history, history[1:])), default=0)

    def _recent(self, count: int) -> list[int]:
        first = max(self._samples - min(count, _HISTORY), 0)
        return [number % _HISTORY for number in range(first, self._samples)]

    def _grown(self, step: int) -> list[int]:
        if self._marks is None:
            return []
        slots, elapsed = self._recent(_LASTING_SAMPLES), step - self._last_snapshot
        least = list(self._least_growth)
        if step < _SETTLED_STEP and not self.snapshots:
            least[_HOST] *= _EARLY_FACTOR
        return [
            resource
            for resource, history in enumerate(self._levels)
            if min(history[slot] for slot in slots) - self._marks[resource]
            >= max(least[resource], self._least_slope[resource] * elapsed)
            and resource in self._followed
        ]

    def _large_rises(self, resource: int) -> list[tuple[int, int]]:
        """The sampled steps just before and after each large rise that was not freed again."""
        slots = [s for s in self._recent(_HISTORY) if self._steps[s] >= BASELINE_STEP]
        floor = [self._levels[resource][slot] for slot in slots]
        for index in range(len(floor) - 2, -1, -1):
            floor[index] = min(floor[index], floor[index + 1])
        steps = [self._steps[slot] for slot in slots]
        rises = [
            (floor[index] - floor[index - 1], steps[index - 1], steps[index])
            for index in range(1, len(slots))
        ]
        recent = [rise for rise in rises if rise[2] > self._last_snapshot]
        largest, before, at = max(recent, default=(0, 0, 1))
        slopes = sorted(size / max(end - start, 1) for size, start, end in recent)
        usual = slopes[len(slopes) // 2] if slopes else 0
        # Page counts always rise in strides, and a steady rise has no stairs to wait for.
        if resource == _PAGES or usual * (at - before) >= largest / 4:
            return []
        return [(before, at) for size, before, at in rises if size >= max(largest / 2, 1)]
