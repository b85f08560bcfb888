import math
import os
import threading

import pytest

from leakrepro.probe.inspection import node_budget
from leakrepro.probe.inspection.budget import allowance_of
from leakrepro.probe.recording import journal

MIB, GIB = 1024**2, 1024**3


@pytest.mark.parametrize(
    ("resident", "room", "own_room", "ranks", "size"),
    [
        (GIB, 100 * GIB, math.inf, 1, 256 * MIB),
        (40 * GIB, 100 * GIB, math.inf, 1, 4 * GIB),
        (40 * GIB, 16 * GIB, math.inf, 8, GIB),
        (GIB, 100 * GIB, 100 * MIB, 1, 50 * MIB),
        (GIB, 200 * MIB, math.inf, 64, 64 * MIB),
        (GIB, 20 * MIB, math.inf, 4, 10 * MIB),
    ],
)
def test_an_allowance_is_the_budget_or_a_share_of_half_the_room(
    resident, room, own_room, ranks, size
):
    assert allowance_of(resident, room, own_room, ranks) == (size, room // 2)


def test_claims_never_add_up_to_more_than_the_node_has_and_end_with_their_holder():
    files = [os.open("ledger", os.O_RDWR | os.O_CREAT) for _ in range(5)]
    assert [node_budget.claim(file, 30, 100) for file in files[:4]] == [0, 30, 60, None]
    assert node_budget.join(files[3], 30, 30)
    os.close(files[1])
    assert node_budget.claim(files[4], 30, 100) is None
    os.close(files[3])
    assert node_budget.claim(files[4], 30, 100) == 30
    for file in files[::2]:
        os.close(file)


def test_a_journal_whose_lock_is_never_released_drops_the_line(monkeypatch):
    monkeypatch.setattr(journal, "_SECONDS_TO_WAIT", 0.01)
    one = journal.Journal("one.jsonl")
    one.event("kept")
    with one._lock:
        other = threading.Thread(target=one.event, args=["dropped"])
        other.start()
        other.join()
    one.close()
    with open("one.jsonl") as written:
        assert written.readlines()[1:] == ['{"kind":"kept"}\n']
