import pytest
from folders import KIB, MIB, Folder, really_leaking

from leakrepro.report.alerts import Certainty


def announced_at(growth, looks):
    certainty = Certainty()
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
