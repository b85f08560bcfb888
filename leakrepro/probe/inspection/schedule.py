"""When to take a snapshot, and when to trace allocations on the way to one."""

from __future__ import annotations

from array import array
from collections.abc import Mapping

# Before this step, every program allocates.
BASELINE_STEP = 6
# Snapshots come this many steps apart until there are three, and then ever more rarely.
QUICK_GAP = 8
QUICK_SNAPSHOTS = 3
MAX_SNAPSHOTS = 32
WINDOW_STEPS = 5
_HISTORY = 512
# Growth counts once it has lasted this many samples.
_LASTING_SAMPLES = 3
_LEAST_STEPS_OF_THRESHOLD = 32
_LEAST_PAGE_GROWTH = 4 * 1024**2
RESOURCES = ("host", "pages", "gpu", "shm", "fds", "threads")


def levels(values: Mapping[str, int]) -> list[int]:
    """A sample, as one figure for each of RESOURCES."""
    gpu = sum(value for name, value in values.items() if name.endswith(".allocated"))
    # Touching space that was set aside earlier raises "anon" and not "data".
    pages = min(values.get("anon", 0), values.get("data", 0))
    host = values.get("heap", 0) + values.get("python", 0)
    return [host, pages, gpu, *(values.get(name, 0) for name in RESOURCES[3:])]


class Schedule:
    """Errs towards looking: a needless snapshot costs time, but only the analysis gives verdicts."""

    def __init__(self, threshold: float) -> None:
        least = max(threshold, 16) * _LEAST_STEPS_OF_THRESHOLD
        pages = _LEAST_PAGE_GROWTH
        self._least_growth = (least, pages, least, pages / 4, 1, 1)
        self._least_slope = (threshold / 2, threshold, threshold / 2, threshold, 0, 0)
        # Allocated once, so that the probe does not grow.
        self._steps = array("q", bytes(8 * _HISTORY))
        self._levels = [array("q", bytes(8 * _HISTORY)) for _ in RESOURCES]
        self._samples = 0
        self._marks: list[int] | None = None
        self._last_snapshot = BASELINE_STEP
        self._streak = 0
        self.snapshots = 0

    def observe(self, step: int, sample: list[int]) -> None:
        slot = self._samples % _HISTORY
        self._samples += 1
        self._steps[slot] = step
        for history, level in zip(self._levels, sample):
            history[slot] = level
        if self._marks is None and step >= BASELINE_STEP:
            self._marks = sample

    def is_due(self, step: int) -> bool:
        quick = self._streak < QUICK_SNAPSHOTS
        if step < self._last_snapshot + (QUICK_GAP if quick else self._last_snapshot):
            return False
        if self.snapshots < MAX_SNAPSHOTS and self._grown(step):
            return True
        if not quick:
            self._streak = 0  # that growth is over, and the next will need three of its own
        return False

    def snapshot_taken(self, step: int, sample: list[int]) -> None:
        self._marks = [max(pair) for pair in zip(self._marks or sample, sample)]
        self._last_snapshot = step
        self._streak += 1
        self.snapshots += 1

    def next_window(self, step: int) -> tuple[int, int]:
        """The steps to trace: around the next stair if growth comes in stairs, else at once."""
        start, end = step, step + WINDOW_STEPS
        for resource in self._grown(step):
            rises = self._large_rises(resource)
            if not rises:
                continue
            (before, at), earlier = rises[-1], rises[-2] if len(rises) > 1 else (0, 0)
            soonest, latest = 2 * (before + 1) - earlier[1], 2 * at - earlier[0]
            if latest + 1 > end and at - earlier[1] > WINDOW_STEPS:
                start, end = max(soonest - 2, step), latest + 1
        return start, end

    def _recent(self, count: int) -> list[int]:
        first = max(self._samples - min(count, _HISTORY), 0)
        return [number % _HISTORY for number in range(first, self._samples)]

    def _grown(self, step: int) -> list[int]:
        if self._marks is None:
            return []
        slots, elapsed = self._recent(_LASTING_SAMPLES), step - self._last_snapshot
        return [
            resource
            for resource, history in enumerate(self._levels)
            if min(history[slot] for slot in slots) - self._marks[resource]
            >= max(self._least_growth[resource], self._least_slope[resource] * elapsed)
        ]

    def _large_rises(self, resource: int) -> list[tuple[int, int]]:
        """The samples' steps before and after each large rise that was not given back."""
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
        if RESOURCES[resource] == "pages" or usual * (at - before) >= largest / 4:
            return []
        return [(before, at) for size, before, at in rises if size >= max(largest / 2, 1)]
