import os
from pathlib import Path

import numpy as np
import pytest

from leakrepro import UsageError
from leakrepro.probe.recording.journal import MAX_ROWS, Journal
from leakrepro.record.events import Beat, ClockDefined
from leakrepro.record.journal_reader import JournalReader, ProcessJournal, SampleCache

PATH = Path("journal.jsonl")


@pytest.fixture
def journal():
    journal = Journal(str(PATH), role="rank", rank=3)
    yield journal
    journal.close()


def test_a_counter_that_appears_later_is_unknown_before(journal):
    journal.sample(1, 1, 0.5, {"heap": 10})
    journal.sample(1, 2, 0.6, {"gpu": 7, "heap": 11})
    reader = ProcessJournal(PATH)
    assert (reader.header.format, reader.header.rank) == (1, 3)
    np.testing.assert_equal(reader.column("heap"), [10, 11])
    np.testing.assert_equal(reader.column("gpu"), [np.nan, 7])


def test_old_samples_thin_out_and_keep_their_extremes(journal):
    journal.event("clock", id=1, source="loop")
    follower = JournalReader(PATH)
    for step in range(1, 30_001):
        journal.sample(1, step, step, {"heap": {777: 10**9, 888: -5}.get(step, step)})
    follower.refresh()
    steps = follower.column("step")
    assert len(steps) < MAX_ROWS
    assert np.diff(steps).max() < 30_000 / 200, "no part of the run may be lost"
    np.testing.assert_equal(steps[-1000:], np.arange(29_001, 30_001))
    assert follower.highest("heap") == 10**9
    assert ",-5]" in PATH.read_text()
    assert follower.events(ClockDefined) == [ClockDefined(1, "loop")]


def test_a_torn_last_line_is_left_until_it_is_whole(journal):
    journal.sample(1, 1, 0.5, {"heap": 10})
    with PATH.open("a", buffering=1) as rest:
        print("[1,2,0.6,", end="", file=rest, flush=True)
        reader = JournalReader(PATH)
        assert (reader.is_torn, reader.latest("heap")) == (True, 10)
        print("11]", file=rest)
    reader.refresh()
    assert (reader.is_torn, reader.latest("heap")) == (False, 11)


def test_a_descriptor_that_the_program_took_over_is_not_written_to(journal):
    with open("weights.bin", "wb") as theirs:
        taken = os.dup2(theirs.fileno(), journal._descriptor)
        journal.sample(1, 1, 0.5, {"heap": 10})
        os.close(taken)
    assert Path("weights.bin").read_bytes() == b""
    assert JournalReader(PATH).latest("heap") == 10


def test_a_newer_format_is_refused():
    PATH.write_text('{"kind":"header","format":99}\n')
    with pytest.raises(UsageError, match=r"format 99.*upgrade"):
        JournalReader(PATH)


def test_events_that_recur_without_end_do_not_fill_the_file(journal):
    journal.event("clock", id=1, source="loop")
    for step in range(3 * MAX_ROWS):
        journal.event("beat", progress=[step])
    reader = JournalReader(PATH)
    assert len(reader.events(Beat)) < MAX_ROWS
    assert (reader.last(Beat), len(reader.events(ClockDefined))) == (Beat((3 * MAX_ROWS - 1,)), 1)


def span(row, highest):
    return f'{{"kind":"span","row":{row},"min":{row},"max":{highest}}}'


@pytest.mark.parametrize(
    ("line", "heap", "damaged"),
    [
        ("[1,2,0.6,11,null]", [10, 11, 12], 0),
        ("[1,2,0.6,null,3]", [10, np.nan, 12], 0),
        ("[1,2,0.6,-1,null]", [10, -1, 12], 0),
        ("[1,2,0.6,11,3,4,5]", [10, 11, 12], 0),
        ("[1,2,0.6]", [10, np.nan, 12], 0),
        ("[1,2,1,11]", [10, 11, 12], 0),
        (span("[1,2,0.6,11]", "[1,2,0.6,11]"), [10, 11, 12], 0),
        (span("[1,2,0.6,11]", "[1,2,0.6,11]").replace(":", ": "), [10, 11, 12], 0),
        ("[1,2,0.6,1", [10, 12], 1),
        ("[1,2,0.6,1[1,2,0.6,11]", [10, 12], 1),
        ('[1,2,0.6,1{"kind":"end"}', [10, 12], 1),
        ("[1,2,0.6,1\0\0]", [10, 12], 1),
        (span("[1,2,0.6,11]", "[1,2,0.6,11]")[:-9], [10, 12], 1),
        ("", [10, 12], 1),
        ("\0\0\0", [10, 12], 1),
    ],
)
def test_an_odd_or_damaged_line_costs_no_other_sample(line, heap, damaged):
    columns = '{"kind":"columns","names":["clock","step","time","heap","gpu"]}'
    PATH.write_text("\n".join([columns, "[1,1,0.5,10]", line, "[1,3,0.7,12,5]", ""]))
    reader = JournalReader(PATH)
    np.testing.assert_equal(reader.column("heap"), heap)
    assert (reader.damaged_lines, reader.latest("gpu")) == (damaged, 5)


def test_samples_that_were_evicted_come_back_as_they_were(journal):
    journal.sample(1, 1, 0.5, {"heap": 10, "gpu": 7})
    journal.sample(2, 2, 0.6, {"heap": 9})
    cache = SampleCache(room=0)
    reader, _ = JournalReader(PATH, cache=cache), JournalReader(PATH, cache=cache)
    journal.sample(1, 3, 0.7, {"heap": 8})
    np.testing.assert_equal(reader.column("heap"), [10, 9])
    assert reader.latest("heap", clock=1) == 10


def test_a_full_cache_keeps_only_the_latest_and_highest_values(journal):
    for step in range(1, MAX_ROWS + 1):
        journal.sample(1, step, step, {"heap": {5: 10**9}.get(step, step), "gpu": step})
    journal.sample(1, MAX_ROWS + 1, MAX_ROWS + 1, {"heap": 3})
    cache = SampleCache(room=PATH.stat().st_size)
    reader = JournalReader(PATH, cache=cache)
    assert len(reader.column("heap")) > 1000
    JournalReader(PATH, cache=cache)
    PATH.unlink()
    assert (reader.highest("heap"), reader.latest("heap")) == (10**9, 3)
    assert reader.latest("gpu") == MAX_ROWS
    assert len(reader.column("heap")) == 0


def test_times_and_sizes_are_read_to_the_last_digit(journal):
    times = [0.05, 0.1, 12.0, 3497.00001, 3497.99999, 98765432.10203]
    for step, time in enumerate(times):
        journal.sample(1, step, time, {"heap": 2**53 - step, "swap": 0})
    reader = JournalReader(PATH)
    assert reader.column("time").tolist() == times
    assert reader.column("heap").tolist() == [2**53 - step for step in range(len(times))]
