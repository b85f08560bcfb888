"""What must hold of the verdict on any series, under any allocator."""

from collections import Counter

import numpy as np
import pytest
from folders import GIB, MIB, Folder
from shapes import CLEAN, LEAKING, UNSTOPPED, draw

SEEDS = range(8)
# The counters that follow the memory in use, and those that an allocator raises once.
ALLOCATORS = {
    "malloc": (("heap", "arena", "anon", "data", "mapped"), ()),
    "python": (("python", "anon", "data", "mapped"), ()),
    "mmap": (("anon", "data", "mapped"), ()),
    "reserving": (("anon",), ("data", "mapped")),
    "unknown malloc": (("anon", "data", "mapped"), ()),
}


def report_on(shape, allocator, seed):
    series, _ = draw(shape, seed)
    level = dict(zip(series.x.astype(int).tolist(), series.y - series.y[0]))
    following, reserved = ALLOCATORS[allocator]
    growth = dict.fromkeys(following, level.get) | dict.fromkeys(reserved, lambda _: 8 * GIB)
    folder = Folder(name=f"{allocator}-{seed}")
    heap_gap = "musl" if allocator == "unknown malloc" else None
    folder.rank(heap_gap=heap_gap, sampled=list(level), **growth)
    return folder.report(), series


def reports_on(shape):
    return [report_on(shape, allocator, seed) for allocator in ALLOCATORS for seed in SEEDS]


def assert_adds_up(report):
    assert report.accounts
    for account in report.accounts:
        assert sum(account.parts.values()) == account.growth
        assert min(size for name, size in account.parts.items() if name != "slack") >= 0
        if report.verdict == "clean":
            assert account.retained + account.unexplained <= account.floor


@pytest.mark.parametrize("shape", [*LEAKING, *UNSTOPPED])
def test_what_still_grows_above_the_floor_is_never_clean(shape):
    for report, series in reports_on(shape):
        assert_adds_up(report)
        # No counter of pages can tell less than this from the allocator's own needs.
        is_under_the_floor = np.ptp(series.floor) < 4 * MIB
        assert report.verdict != "clean" or is_under_the_floor, report.folder


@pytest.mark.parametrize("shape", [name for name in CLEAN if name != "random_walk"])
def test_what_has_stopped_is_never_a_leak_and_seldom_in_doubt(shape):
    reports = [report for report, _ in reports_on(shape)]
    for report in reports:
        assert_adds_up(report)
    verdicts = Counter(report.verdict for report in reports)
    assert not verdicts["leak"]
    assert verdicts["inconclusive"] <= len(reports) // 8
