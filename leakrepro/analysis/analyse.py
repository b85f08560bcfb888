"""Puts the readings of every rank together into a report."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from leakrepro.analysis.caveats import notes
from leakrepro.analysis.caveats.limitations import recording_notes, why_no_samples
from leakrepro.analysis.caveats.missing_ranks import find_gaps
from leakrepro.analysis.findings import make_findings
from leakrepro.analysis.postmortem.first_failure import find_failure
from leakrepro.analysis.ranks import RankResult, read_ranks
from leakrepro.analysis.readings.gpu import attributed_devices, gpu_coverage, read_whole_devices
from leakrepro.analysis.readings.reading import Reading
from leakrepro.analysis.redacted import redacted
from leakrepro.analysis.results import SCHEMA, Finding, Note, RankSummary, Report, SeriesSummary
from leakrepro.analysis.usage import peaks
from leakrepro.analysis.usage.own_memory import own_peak
from leakrepro.record.run import Node, Run
from leakrepro.redaction.known import redactor_for
from leakrepro.units import name_ranks

CURVE_POINTS = 16


def analyse(run: Run, results: list[RankResult] | None = None, *, whole_job: bool = True) -> Report:
    """A node that reports on its own share of a job does not ask for the `whole_job`."""
    results = read_ranks(run) if results is None else results
    failure, all_notes = find_failure(run)
    all_notes += [note for one in results for note in one.notes]
    findings: list[Finding] = []
    by_node: dict[Node, list[RankResult]] = {node: [] for node in run.nodes}
    for one in results:
        by_node[one.rank.node].append(one)
    attributed = attributed_devices(run)
    for node, own in by_node.items():
        findings += make_findings(node.machine, [leak for one in own for leak in one.leaks])
        all_notes += _machine_notes(node, own, attributed)
        all_notes += recording_notes(node, [one.rank for one in own])
    findings.sort(key=lambda f: (-(f.per_step or f.per_second), f.rank))

    gaps, gpu = find_gaps(run), gpu_coverage(run)
    doubts = _doubts_by_rank(results)
    if gaps.silent_ranks:
        doubts.append(f"{name_ranks(gaps.silent_ranks)}: {why_no_samples(run.nodes[0])}")
    if not findings and any(note.kind == "memory-limit" for note in all_notes):
        doubts.insert(
            0, "the job ran out of room, and no leak was seen by then; give it more memory"
        )
    if gaps.remote_ranks:
        all_notes.append(Note("missing-node", gaps.sentence))
        doubts += [gaps.sentence] if whole_job else []
    if not gpu.measured and any(note.kind == "gpu-unattributed" for note in all_notes):
        doubts.append(
            "a GPU's memory rises, and NVML does not say in which process; "
            "run outside the container, or start it with --pid=host"
        )
    header = run.node.header
    stop = next(filter(None, (node.last("stop") for node in run.nodes)), None)
    report = Report(
        schema=SCHEMA,
        verdict="leak" if findings else "inconclusive" if doubts else "clean",
        failure=failure,
        findings=findings,
        notes=list(dict.fromkeys([*all_notes, *notes.measurement_notes(run)])),
        advice=doubts,
        ranks=[_summary(one) for one in results],
        gpu=gpu,
        target=header["target"],
        framework=header["framework"] or _framework_seen(run),
        threshold=header["threshold"],
        stopped_by=stop["reason"] if stop else None,
        folder=str(run.folder),
        missing_ranks=sorted(gaps.silent_ranks + gaps.remote_ranks),
        missing_nodes=gaps.nodes,
        own_peak=own_peak(run),
    )
    return redacted(report, redactor_for(run))


def _framework_seen(run: Run) -> str:
    names = (event["name"] for rank in run.ranks for event in rank.track.events("framework"))
    return min(names, default="none")


def _machine_notes(node: Node, results: list[RankResult], attributed: set[str]) -> Iterator[Note]:
    first = next((one for one in results if one.readings), None)
    if first is None or node.machine is None:
        return
    yield from notes.page_cache_note(node.machine, first.timeline)
    if not any(leak.reading.resource == "gpu" for one in results for leak in one.leaks):
        yield from read_whole_devices(node.machine, attributed, first.timeline, first.bar)


def _doubts_by_rank(results: list[RankResult]) -> list[str]:
    ranks_by_doubt: dict[str, list[int]] = {}
    for one in results:
        for doubt in one.doubts:
            ranks_by_doubt.setdefault(doubt, []).append(one.rank.number)
    return [f"{name_ranks(ranks)}: {doubt}" for doubt, ranks in ranks_by_doubt.items()]


def _summary(result: RankResult) -> RankSummary:
    timeline, rank = result.timeline, result.rank
    timed = timeline.has_steps and len(timeline.times) > 1
    host, gpu = result.host_levels, result.gpu_levels
    # A flat count of descriptors or threads is not worth a row.
    shown = [r for r in result.readings if r.resource in ("host", "gpu") or r.trend.leaks]
    return RankSummary(
        rank=result.rank.number,
        steps=timeline.steps,
        counted=timeline.counted,
        step_seconds=timeline.seconds_each(timeline.positions[-1] / 10) if timed else None,
        workers=len(result.rank.workers),
        peak_rss=host.peak,
        gpu_peak=gpu.peak,
        series=[_series_summary(reading) for reading in shown],
        peak_step=host.peak_step,
        steady_rss=host.steady,
        worker_peak_rss=max(filter(None, map(peaks.highest_rss, rank.workers)), default=None),
        gpu_peak_step=gpu.peak_step,
        gpu_steady=gpu.steady,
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
