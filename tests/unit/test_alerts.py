import pytest
from folders import KIB, MIB, Folder, really_leaking

from leakrepro.record.run import read_run
from leakrepro.report.live.alerts import GrowthAlerts, LeakConfirmer

RANKS_PID, SHELLS_PID = 100, 99


def announced_at(growth, looks):
    certainty = LeakConfirmer()
    for steps in looks:
        folder = Folder(steps=steps, name=f"at{steps}")
        folder.rank(0, **growth)
        folder.machine()
        if certainty.certain_leaks(folder.report(), age=steps / 10):
            return steps
    return None


@pytest.mark.parametrize(
    ("growth", "expected"),
    [
        (really_leaking(100 * KIB), 150),
        (really_leaking(200 * MIB), 120),  # it will run out before the run has grown by half
        ({"heap": lambda step: 100 * KIB * min(step, 125)}, None),
        ({}, None),
    ],
    ids=["leak", "urgent", "warm-up", "flat"],
)
def test_a_leak_is_certain_once_it_has_lasted_or_cannot_wait(growth, expected):
    assert announced_at(growth, [100, 120, 150, 200, 300]) == expected


def said(news, clock, command=RANKS_PID, provisional=False, rate=100 * KIB, seconds_each=0.1):
    """The first word of each line, while the run grows."""
    lines = []
    for steps in (400, 600, 900):
        folder = Folder(steps=steps, name=f"{clock}{steps}")
        journal = folder.rank(0, clock=clock, **really_leaking(rate))
        if clock:
            journal.event("counting", clock=1, provisional=provisional)
        folder.machine()
        if not news.has_told_of_leak:
            lines += news.lines(read_run(folder.path), steps * seconds_each, command)
    return [line.partition(":")[0] for line in lines]


@pytest.mark.parametrize(
    ("clock", "how", "expected"),
    [
        ("loop", {}, ["LEAK"]),
        ("optimizer", {"command": SHELLS_PID}, ["LEAK"]),
        (None, {"command": None}, ["LEAK"]),
        ("loop", {"provisional": True}, []),
        ("loop", {"command": SHELLS_PID}, []),
        (None, {}, []),
        ("loop", {"provisional": True, "seconds_each": 2}, ["GROWTH"]),
        ("loop", {"provisional": True, "rate": 50 * MIB}, ["GROWTH"]),
        ("loop", {"provisional": True, "seconds_each": 2, "rate": 0}, []),
    ],
)
def test_what_may_only_be_loading_data_is_not_called_a_leak(clock, how, expected):
    assert said(GrowthAlerts(), clock, **how) == expected


def test_a_leak_is_still_announced_after_a_long_load():
    news = GrowthAlerts()
    assert said(news, "loop", provisional=True, seconds_each=2) == ["GROWTH"]
    assert said(news, "optimizer", seconds_each=4) == ["LEAK"]
