"""When the program's own objects are enough of a snapshot."""

import pytest

from leakrepro.probe.inspection.schedule import LEVELS
from leakrepro.probe.inspection.walk_depth import Account, WalkDepth, objects_explain

KIB, MIB = 1024, 1024**2


def account(step, counters=None, objects=None):
    held = dict.fromkeys(LEVELS, 0) | (objects or {})
    return Account(step, [(counters or {}).get(name, 0) for name in LEVELS], held)


@pytest.mark.parametrize(
    ("counters", "objects", "suffices"),
    [
        ({"host": MIB}, {"host": 0.95 * MIB}, True),
        ({"host": MIB}, {"host": 0.8 * MIB}, False),
        ({"host": MIB, "pages": 4.5 * MIB}, {"host": MIB}, True),
        ({"host": MIB, "pages": 40 * MIB}, {"host": MIB}, False),
        ({"host": MIB, "fds": 2}, {"host": MIB}, False),
        ({"host": KIB, "fds": 2}, {"fds": 2}, True),
        ({"host": MIB, "gpu": MIB}, {"host": 2 * MIB}, False),
        ({"host": 40 * KIB, "gpu": 10 * MIB}, {"gpu": 10 * MIB}, True),
        ({"host": MIB, "gpu": 10 * MIB}, {"gpu": 10 * MIB}, False),
        ({}, {}, False),
    ],
)
def test_all_that_rose_must_be_explained(counters, objects, suffices):
    assert objects_explain(account(10), account(20, counters, objects), KIB) is suffices


def test_once_a_whole_walk_was_needed_every_later_one_is_whole():
    depth = WalkDepth(KIB)
    depth.decide(account(10), account(20, {"host": MIB}))
    depth.decide(account(20), account(30, {"host": MIB}, {"host": MIB}))
    assert depth.is_whole
    assert not depth.became_whole_late


def test_a_leak_that_moves_into_a_library_needs_new_snapshots():
    depth = WalkDepth(KIB)
    depth.decide(account(10), account(20, {"host": MIB}, {"host": MIB}))
    assert not depth.is_whole
    depth.decide(account(20), account(30, {"host": MIB}))
    assert depth.became_whole_late


def test_copies_that_were_too_many_take_turns_and_one_alone_rules_the_libraries_out():
    depth = WalkDepth(KIB)
    depth.decide(account(10), account(20, {"host": MIB}))
    depth.before_copy()
    depth.went_over_budget(is_alone=False)
    assert (depth.may_walk_libraries, depth.became_whole_late) == (False, True)
    depth.before_copy()
    assert depth.may_walk_libraries
    depth.went_over_budget(is_alone=True)
    assert (depth.may_walk_libraries, depth.became_whole_late) == (False, False)
