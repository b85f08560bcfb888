"""What inspection leaves in a process must neither hide a leak nor pass for one."""

import pytest
from folders import KIB, MIB, STEP_SECONDS, Folder

# What five snapshots left in a real process, by their steps.
LEFT = {55: 12_240, 78: 5_872, 98: 4_192, 439: 15_632, 463: 8_736}


def rates(heap, snapshots=(), windows=()):
    folder = Folder(steps=500, threshold=16, name=f"run-{len(snapshots)}-{len(windows)}")
    journal = folder.rank(heap=heap)
    for step in snapshots:
        journal.event("snapshot", step=step, time=(step + 0.1) * STEP_SECONDS, seconds=0.01)
    for step in windows:
        journal.event("pause", start=(step + 0.1) * STEP_SECONDS, end=(step + 0.9) * STEP_SECONDS)
    report = folder.report()
    assert report.verdict != "inconclusive"
    return [finding.per_step for finding in report.findings]


def rises_after(sizes, rate=0):
    return lambda step: rate * step + sum(size for at, size in sizes.items() if step > at)


@pytest.mark.parametrize("rate", [64, 0])
def test_snapshots_hide_no_leak(rate):
    found = rates(rises_after(LEFT, rate), snapshots=LEFT)
    assert found == ([pytest.approx(rate, rel=0.01)] if rate else [])


@pytest.mark.parametrize("kind, size", [("snapshots", 10 * KIB), ("windows", 800 * KIB)])
def test_evenly_spaced_inspections_are_no_staircase(kind, size):
    stairs = dict.fromkeys(range(100, 500, 100), size)
    assert rates(rises_after(stairs), **{kind: stairs}) == []
    assert rates(rises_after(stairs)) == [pytest.approx(size / 100)]


@pytest.mark.parametrize("size, snapshots", [(10 * KIB, [200, 400]), (MIB, range(0, 500, 100))])
def test_the_programs_own_stairs_stay_where_they_meet_a_snapshot(size, snapshots):
    stairs = dict.fromkeys(range(100, 500, 100), size)
    assert rates(rises_after(stairs), snapshots) == [pytest.approx(size / 100)]


@pytest.mark.parametrize(("imported", "verdict"), [(4, "clean"), (0, "inconclusive")])
def test_a_window_is_not_taken_for_a_second_stair_like_an_import(imported, verdict):
    folder = Folder(steps=400)
    heap = rises_after({100: 1600 * KIB, 200: 1200 * KIB})
    journal = folder.rank(heap=heap, modules=rises_after({100: imported}))
    journal.event("pause", start=200.1 * STEP_SECONDS, end=200.9 * STEP_SECONDS)
    assert folder.report().verdict == verdict
