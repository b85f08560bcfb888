"""Puts the readings of every rank together into a report."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from leakrepro.analysis import advice, notes
from leakrepro.analysis.failure import find_failure
from leakrepro.analysis.findings import make_findings, room_left
from leakrepro.analysis.gpu import gpu_coverage, read_gpu, read_whole_devices
from leakrepro.analysis.host import read_host
from leakrepro.analysis.reading import MIB, Reading
from leakrepro.analysis.results import SCHEMA, Note, RankSummary, Report, SeriesSummary
from leakrepro.analysis.sources import Source
from leakrepro.analysis.suspects.explain import Explanation, explain
from leakrepro.analysis.timeline import Timeline, make_timeline
from leakrepro.analysis.trend import Bar, Shape
from leakrepro.analysis.workers import read_pile_up, read_replaced_workers, standing_workers
from leakrepro.record.run import Rank, Run
from leakrepro.units import name_ranks

CURVE_POINTS = 16


@dataclass
class _RankResult:
    rank: Rank
    timeline: Timeline
    readings: list[Reading] = field(default_factory=list)
    leaks: list[Explanation] = field(default_factory=list)
    notes: list[Note] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)


def analyse(run: Run) -> Report:
    header, stop = run.node.header, run.node.last("stop")
    results = [_read_rank(run, rank, stop["time"] if stop else None) for rank in run.ranks]
    findings = make_findings(run, [leak for one in results for leak in one.leaks])
    failure, all_notes = find_failure(run)
    all_notes += [note for one in results for note in one.notes]
    doubts = _doubts_by_rank(results, header["nproc"])
    gpu = gpu_coverage(run)

    timeline = next((one.timeline for one in results if one.readings), None)
    if timeline:
        all_notes += notes.page_cache_note(run, timeline)
        if not any(finding.resource == "gpu" for finding in findings):
            unattributed = list(read_whole_devices(run, timeline, _bar(run, timeline)))
            all_notes += unattributed
            if unattributed and not gpu.measured:
                doubts.append(
                    "a GPU's memory rises, and NVML does not say in which process; "
                    "run outside the container, or start it with --pid=host"
                )
    return Report(
        schema=SCHEMA,
        verdict="leak" if findings else "inconclusive" if doubts else "clean",
        failure=failure,
        findings=findings,
        notes=[*all_notes, *notes.measurement_notes(run)],
        advice=doubts,
        ranks=[_summary(one) for one in results],
        gpu=gpu,
        target=header["target"],
        framework=header["framework"],
        threshold=header["threshold"],
        stopped_by=stop["reason"] if stop else None,
        folder=str(run.folder),
    )


def _bar(run: Run, timeline: Timeline) -> Bar:
    # Samples taken by time catch a step's passing allocations, so they must show more.
    return Bar(run.node.header["threshold"], 0 if timeline.has_steps else MIB)


def _read_rank(run: Run, rank: Rank, stopped_at: float | None) -> _RankResult:
    header = run.node.header
    result = _RankResult(rank, make_timeline(rank.stepping_track, header["steps"], stopped_at))
    timeline = result.timeline
    line_never_ran = header["step_at"] and not timeline.has_steps
    if timeline.is_long_enough and not line_never_ran:
        for item in _observations(rank, timeline, _bar(run, timeline)):
            if isinstance(item, Note):
                result.notes.append(item)
            else:
                _weigh(run, item, result)
    if not any((r.source.kind, r.resource) == ("main", "host") for r in result.readings):
        result.doubts.append(advice.for_short_run(timeline, header["step_at"]))
    return result


def _weigh(run: Run, reading: Reading, result: _RankResult) -> None:
    if reading.trend.leaks and result.timeline.unproven_loop:
        result.readings.append(
            replace(reading, trend=replace(reading.trend, shape=Shape.UNSETTLED))
        )
        result.doubts.append(advice.for_unproven_loop(reading, result.timeline.unproven_loop))
        return
    if reading.trend.leaks or reading.trend.is_open:
        _, free = room_left(run, reading) or (None, math.inf)
        explanation = explain(reading, result.rank.main, free, run.node.header["cwd"])
        reading = explanation.reading
        result.notes += explanation.notes
        if reading.trend.leaks:
            result.leaks.append(explanation)
            if run.node.header["inspect"]:
                result.notes += notes.inspection_notes(explanation)
    result.readings.append(reading)
    if reading.trend.is_open:
        result.doubts.append(advice.for_open_reading(reading))
    elif note := notes.shape_note(reading):
        result.notes.append(note)


def _observations(rank: Rank, timeline: Timeline, bar: Bar) -> Iterator[Reading | Note]:
    standing = standing_workers(rank.workers, timeline)
    piled_up = list(read_pile_up(rank.workers, timeline, bar))
    sources = [Source("main", [rank.main], timeline)]
    if standing and not piled_up:
        sources.append(Source("worker", standing, timeline))
    for source in sources:
        yield from read_host(source, bar)
        yield from read_gpu(source, bar)
    yield from piled_up
    staying = set(map(id, standing))
    yield from read_replaced_workers([w for w in rank.workers if id(w) not in staying], timeline)
    yield from notes.other_loop_notes(rank, timeline, bar)
    yield from notes.after_last_step_note(rank, timeline)


def _doubts_by_rank(results: list[_RankResult], nproc: int) -> list[str]:
    ranks_by_doubt: dict[str, list[int]] = {}
    for one in results:
        for doubt in one.doubts:
            ranks_by_doubt.setdefault(doubt, []).append(one.rank.number)
    unseen = sorted(set(range(nproc)) - {one.rank.number for one in results})
    if unseen:
        ranks_by_doubt["no samples; logs/launcher.log may say why it did not start"] = unseen
    return [f"{name_ranks(ranks)}: {doubt}" for doubt, ranks in ranks_by_doubt.items()]


def _summary(result: _RankResult) -> RankSummary:
    timeline, track = result.timeline, result.rank.track
    timed = timeline.has_steps and len(timeline.times) > 1
    gpu_peaks = [track.highest(name) or 0 for name in track.columns if name.endswith(".peak")]
    # A flat count of descriptors or threads is not worth a row.
    shown = [r for r in result.readings if r.resource in ("host", "gpu") or r.trend.leaks]
    return RankSummary(
        rank=result.rank.number,
        steps=timeline.steps,
        counted=timeline.counted,
        step_seconds=timeline.seconds_each(timeline.positions[-1] / 10) if timed else None,
        workers=len(result.rank.workers),
        peak_rss=max(
            filter(None, (t.highest("peak_rss") for t in result.rank.main.tracks)), default=None
        ),
        gpu_peak=max(gpu_peaks, default=None),
        series=[_series_summary(reading) for reading in shown],
    )


def _series_summary(reading: Reading) -> SeriesSummary:
    line, bar, series = reading.trend.line, reading.bar, reading.series
    least_slope = bar.growth / (line.end - line.start)
    points = np.linspace(series.start, series.end, CURVE_POINTS)
    return SeriesSummary(
        process=reading.source.kind,
        resource=reading.resource,
        device=reading.device,
        shape=reading.trend.shape.value,
        slope=line.slope,
        interval=(line.slope - line.margin, line.slope + line.margin),
        smallest_visible=max(bar.slope, least_slope, line.strict_margin - min(line.slope, 0)),
        warm_up_ends=line.start,
        curve=np.interp(points, series.x, series.y).round().tolist(),
    )
