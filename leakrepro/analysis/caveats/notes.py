"""Words for growth that is no leak, and for what the run could not see."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from leakrepro import units
from leakrepro.analysis.readings.reading import MIB, Reading
from leakrepro.analysis.results import Note
from leakrepro.analysis.suspects.explain import Explanation
from leakrepro.analysis.trends.series import Series
from leakrepro.analysis.trends.timeline import Timeline
from leakrepro.analysis.trends.trend import Bar, Shape, find_growth
from leakrepro.probe.inspection.heap_survey import LIBRARIES, SAMPLE
from leakrepro.probe.recording.journal import TIMER
from leakrepro.record.journal_reader import JournalReader
from leakrepro.record.run import Rank, Run

# Nobody wonders about less than this.
_NOTEWORTHY = {"fds": 8.0, "threads": 8.0}
_NOTEWORTHY_BYTES = MIB
_NOTEWORTHY_SMALL_SLOPE = 8.0
_NOTEWORTHY_MACHINE_RISE = 32 * MIB


def shape_note(reading: Reading) -> Note | None:
    trend, line = reading.trend, reading.trend.line
    unit = reading.source.timeline.unit
    counts = reading.resource in _NOTEWORTHY
    if trend.shape is Shape.SMALL and not counts and line.slope >= _NOTEWORTHY_SMALL_SLOPE:
        why = (
            "not above the threshold"
            if line.slope - line.margin < reading.bar.slope
            else "too little in all"
        )
        return reading.note("small", f"rises {units.size(line.slope)} a {unit}, which is {why}")
    if (trend.size or 0) < _NOTEWORTHY.get(reading.resource, _NOTEWORTHY_BYTES):
        return None

    size = units.amount(trend.size or 0, reading.resource)
    at = f"{unit} {trend.at or 0:,.0f}"
    reason = {
        Shape.WARM_UP: f"rose {size} while warming up, until about {at}",
        Shape.PLATEAU: f"rose {size} until about {at}, and has been level since",
        Shape.ONE_STEP: f"rose {size} once, at {at}",
        Shape.SPIKE: f"spiked by {size} at {at}, and came back",
        Shape.SAWTOOTH: f"rises by about {size} and is given back, "
        f"about every {units.number(trend.period or 0)} {unit}s",
    }.get(trend.shape)
    return reading.note(trend.shape.value, reason) if reason else None


def page_cache_note(machine: JournalReader, timeline: Timeline) -> Iterator[Note]:
    cache = timeline.series(machine, machine.column("page_cache"))
    if len(cache) and (rise := float(cache.y[-1] - cache.y[0])) >= _NOTEWORTHY_MACHINE_RISE:
        yield Note(
            "page-cache",
            f"the machine's page cache rose {units.size(rise)}: dashboards count it as used, "
            "but the kernel drops it when memory is short",
            resource="host",
        )


def other_loop_notes(rank: Rank, timeline: Timeline, bar: Bar) -> Iterator[Note]:
    """A loop that was not counted may be the one that the user means."""
    track = rank.track
    in_use = track.column("python") + track.column("heap" if "heap" in track.columns else "anon")
    for clock in track.events("clock"):
        if clock["id"] == timeline.clock or not clock["where"]:
            continue
        rows = track.column("clock") == clock["id"]
        series = Series.of(track.column("step")[rows], in_use[rows])
        is_apart = not np.any(
            (track.column("time")[rows] > timeline.times[0])
            & (track.column("time")[rows] < timeline.times[-1])
        )
        trend = find_growth(series, Bar(bar.slope, 8 * MIB)) if is_apart else None
        if trend and trend.leaks:
            yield Note(
                "other-loop",
                f"rose {units.size(trend.line.slope)} a turn in the loop at {clock['where']}, "
                f"which is not the main loop; give --step-at {clock['where']} to judge it",
                rank.number,
                "main",
                "host",
            )


def after_last_step_note(rank: Rank, timeline: Timeline) -> Iterator[Note]:
    track = rank.track
    times, anon = track.column("time"), track.column("anon")
    later = (track.column("clock") == TIMER) & (times > timeline.times[-1])
    if not timeline.has_steps or later.sum() < 3 or np.isnan(anon[later]).any():
        return
    rise = float(anon[later][-1] - anon[later][0])
    if rise >= _NOTEWORTHY_MACHINE_RISE:
        yield Note(
            "after-last-step",
            f"rose {units.size(rise)} after the last of its {timeline.counted}; "
            "if another loop runs there, name it with --step-at to judge it",
            rank.number,
            "main",
            "host",
        )


def inspection_notes(explanation: Explanation) -> Iterator[Note]:
    """Why a finding has fewer suspects, or fewer lines, than it might."""
    reading = explanation.reading
    processes = reading.source.processes
    tracks = [process.inside for process in processes if process.inside]
    summaries = [s for one in processes for t in one.snapshots for s in t.events("summary")]
    if any(summary["partial"] for summary in summaries):
        reason = (
            "the heap walk stopped at its budget of memory or time, so the suspects are partial"
        )
        yield reading.note("partial", reason)
    if any(summary.get("depth") in (SAMPLE, LIBRARIES) for summary in summaries):
        yield reading.note(
            "sampled",
            "the heap is too large to read in full, so long containers were read at both ends, "
            "the rest of them is estimated, and garbage was not looked for",
        )
    latest = sorted(summaries, key=lambda summary: summary.get("time", 0))[-3:]
    if any(summary.get("left_out_libraries") for summary in latest):
        yield reading.note(
            "partial",
            "the libraries' objects and garbage were not read, as that would have gone over the "
            "memory budget",
        )
    if explanation.explained is None:
        skipped = [
            event["reason"] for track in tracks for event in track.events("snapshot-skipped")
        ]
        why = skipped[-1] if skipped else "they need three snapshots at steps while it grows"
        yield reading.note("not-inspected", f"no suspects: {why}")
    gaps = [event["reason"] for track in tracks for event in track.events("no-memray")]
    lacks_lines = not all(suspect.sites for suspect in explanation.suspects)
    if gaps and reading.resource == "host" and (lacks_lines or (explanation.explained or 0) < 0.75):
        yield reading.note(
            "no-memray",
            f"{gaps[0]}, so the lines behind native memory and autograd graphs are missing"
            + "; `pip install -U memray` there gives them" * ("job's" in gaps[0]),
        )


def measurement_notes(run: Run) -> Iterator[Note]:
    if run.node.header.get("second_start"):
        yield Note(
            "setting",
            "started with `python` alone, the script seemed to need a launcher, so it was "
            "started again under one; --master-addr 127.0.0.1 starts it that way at once",
        )
    is_off = run.node.header["variables"].get("TORCH_FR_BUFFER_SIZE") == "0"
    if is_off and "torch" in run.frameworks:
        yield Note(
            "setting",
            "ran with TORCH_FR_BUFFER_SIZE=0, since torch's flight recorder looks like a leak "
            "while it fills; set the variable yourself to keep the recorder",
        )
    for rank in run.ranks:
        header = rank.track.header
        if header.get("heap_gap"):
            reason = f"{header['heap_gap']}, so RSS stands in for the heap and hides small leaks"
            yield Note("not-measured", reason, rank.number, "main", "host")
        tracks = [
            track for one in (rank.main, *rank.workers) for track in one.tracks + one.snapshots
        ]
        faults = {event["message"] for track in tracks for event in track.events("fault")}
        for message in sorted(faults):
            yield Note("probe-fault", f"in the probe, {message}", rank.number)
    damaged = sum(track.damaged_lines + track.is_torn for track in run.tracks)
    if damaged:
        yield Note("damaged-record", f"{damaged} torn or damaged records were left out")
