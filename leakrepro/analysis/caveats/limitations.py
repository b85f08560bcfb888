"""Notes on how a recording was cut short, and on what it could not see."""

from __future__ import annotations

from collections.abc import Iterator

from leakrepro.analysis import frameworks
from leakrepro.analysis.postmortem.memory import last_memory
from leakrepro.analysis.remark import Remark
from leakrepro.analysis.suspects.explain import Explanation
from leakrepro.probe.inspection.heap_survey import LIBRARIES, SAMPLE
from leakrepro.record.events import (
    Exit,
    NoMemray,
    ProbeFault,
    SnapshotSkipped,
    SnapshotSummary,
    Stop,
)
from leakrepro.record.run import Node, Rank, Run

# How the stored reasons begin for which installing memray helps. Journals keep no kind for them.
_MEMRAY_MISSING = ("memray is not installed", "the job's memray is older")


def recording_notes(node: Node, ranks: list[Rank]) -> Iterator[Remark]:
    """Notes on one node: that the probe was absent, or the job was stopped or has no end."""
    mode, stop = node.journal.header.mode, node.last(Stop)
    if mode == "attach":
        yield Remark("from-outside/attached")
    elif any(rank.main.inside is None for rank in ranks):
        yield Remark("from-outside/no-probe")
    if mode and node.is_supervised and not (node.last(Exit) or stop):
        yield Remark("unfinished")
    if stop and stop.limit:
        yield _memory_stop(stop, ranks)


def _memory_stop(stop: Stop, ranks: list[Rank]) -> Remark:
    by_option = stop.reason == "memory-limit"
    remark = Remark(
        "memory-limit/option" if by_option else "memory-limit/machine",
        resource="host",
        used=stop.used,
        limit=stop.limit,
    )
    for rank in ranks:
        for process in (rank.main, *rank.workers):
            if process.pid == stop.largest and (memory := last_memory(rank, process)):
                remark = Remark(
                    "memory-limit/largest",
                    resource="host",
                    stop=remark,
                    owner=rank.number,
                    is_worker=process is not rank.main,
                    memory=memory,
                )
    return remark


def inspection_notes(explanation: Explanation) -> Iterator[Remark]:
    """Why a finding has fewer suspects, or fewer lines, than it might."""
    reading = explanation.reading
    processes = reading.source.processes
    journals = [process.inside for process in processes if process.inside]
    snapshots = (snapshot for process in processes for snapshot in process.snapshots)
    summaries = [one for snapshot in snapshots for one in snapshot.events(SnapshotSummary)]
    if any(summary.partial for summary in summaries):
        yield reading.remark("partial/budget")
    if any(summary.depth in (SAMPLE, LIBRARIES) for summary in summaries):
        yield reading.remark("sampled")
    latest = sorted(summaries, key=lambda summary: summary.time)[-3:]
    if any(summary.left_out_libraries for summary in latest):
        yield reading.remark("partial/libraries")
    skipped = [event for journal in journals for event in journal.events(SnapshotSkipped)]
    if explanation.explained is None and skipped:
        yield reading.remark("not-inspected/skipped", reason=skipped[-1].reason)
    elif explanation.explained is None:
        yield reading.remark("not-inspected/too-few")
    gaps = [event.reason for journal in journals for event in journal.events(NoMemray)]
    lacks_lines = not all(suspect.sites for suspect in explanation.suspects)
    if gaps and reading.resource == "host" and (lacks_lines or (explanation.explained or 0) < 0.75):
        is_missing = gaps[0].startswith(_MEMRAY_MISSING)
        yield reading.remark(
            "no-memray/missing" if is_missing else "no-memray/busy", reason=gaps[0]
        )


def measurement_notes(run: Run) -> Iterator[Remark]:
    """Notes on the whole run: the settings that leakrepro chose, and faults in its recording."""
    if run.node.header.second_start:
        yield Remark("setting/second-start")
    if frameworks.turned_flight_recorder_off(run):
        yield Remark("setting/flight-recorder")
    for rank in run.ranks:
        if gap := rank.journal.header.heap_gap:
            yield Remark("not-measured/heap", rank.number, "main", "host", reason=gap)
        processes = (rank.main, *rank.workers)
        journals = [journal for one in processes for journal in (*one.journals, *one.snapshots)]
        faults = {event.message for journal in journals for event in journal.events(ProbeFault)}
        for message in sorted(faults):
            yield Remark("probe-fault", rank.number, message=message)
    if damaged := sum(journal.damaged_lines + journal.is_torn for journal in run.journals):
        yield Remark("damaged-record", count=damaged)
