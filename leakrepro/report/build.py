"""Turns a recorded run into the finished `Report`: analysed, worded, and with secrets masked."""

from __future__ import annotations

import numpy as np

from leakrepro import units
from leakrepro.analysis.analyse import analyse
from leakrepro.analysis.postmortem.first_failure import find_failure
from leakrepro.analysis.ranks import RankResult
from leakrepro.analysis.readings.reading import Reading
from leakrepro.analysis.remark import Remark
from leakrepro.analysis.results import SCHEMA, GpuCoverage, Note, RankSummary, Report, SeriesSummary
from leakrepro.analysis.usage.own_memory import own_peak
from leakrepro.analysis.usage.peaks import highest_rss
from leakrepro.probe.resources import HEAP, LEAST_PAGE_GROWTH, RESOURCES
from leakrepro.record.events import FrameworkImported, Stop
from leakrepro.record.run import Run
from leakrepro.redaction.known import redactor_for
from leakrepro.report.redacted import redacted
from leakrepro.report.words import advice, causes, harmless_growth, limitations, mends
from leakrepro.report.words.sentences import say

CURVE_POINTS = 16
SENTENCES = {
    **harmless_growth.SENTENCES,
    **limitations.SENTENCES,
    **advice.SENTENCES,
    **causes.SENTENCES,
}


def build_report(
    run: Run, results: list[RankResult] | None = None, *, whole_job: bool = True
) -> Report:
    """The run's report. `results` and `whole_job` are passed on to `analyse`."""
    analysis = analyse(run, results, whole_job=whole_job)
    failure, failure_notes = find_failure(run)
    header = run.node.header
    stop = next(filter(None, (node.last(Stop) for node in run.nodes)), None)
    report = Report(
        schema=SCHEMA,
        verdict=analysis.verdict,
        failure=causes.describe_failure(failure) if failure else None,
        findings=list(map(mends.with_mends, analysis.findings)),
        notes=list(dict.fromkeys(map(_note, [*failure_notes, *analysis.notes]))),
        advice=_advice(analysis.doubts),
        ranks=list(map(_rank_summary, analysis.ranks)),
        gpu=GpuCoverage(analysis.gpu.measured, limitations.gpu_detail(analysis.gpu)),
        target=header.target,
        framework=header.framework or _framework_seen(run),
        threshold=header.threshold,
        stopped_by=stop.reason if stop else None,
        folder=str(run.folder),
        missing_ranks=analysis.missing_ranks,
        missing_nodes=analysis.missing_nodes,
        own_peak=own_peak(run),
        accounts=analysis.accounts,
    )
    return redacted(report, redactor_for(run))


def _note(remark: Remark) -> Note:
    return Note(remark.kind, say(remark, SENTENCES), remark.rank, remark.process, remark.resource)


def _advice(doubts: list[Remark]) -> list[str]:
    """Ranks that would get the same sentence share it."""
    ranks: dict[str, list[int]] = {}
    for doubt in doubts:
        who = ranks.setdefault(say(doubt, SENTENCES), [])
        who += [] if doubt.rank is None else [doubt.rank]
    return [f"{units.name_ranks(who)}: {text}" if who else text for text, who in ranks.items()]


def _framework_seen(run: Run) -> str:
    imported = (event for rank in run.ranks for event in rank.journal.events(FrameworkImported))
    return min((event.name for event in imported), default="none")


def _rank_summary(result: RankResult) -> RankSummary:
    timeline, rank = result.timeline, result.rank
    timed = timeline.has_steps and len(timeline.times) > 1
    host, gpu = result.host_levels, result.gpu_levels
    shown = [r for r in result.readings if RESOURCES[r.resource].always_shown or r.may_leak]
    return RankSummary(
        rank=rank.number,
        steps=timeline.steps,
        counted=say(timeline.counted, SENTENCES) if timeline.counted else None,
        step_seconds=timeline.seconds_each(timeline.positions[-1] / 10) if timed else None,
        workers=len(rank.workers),
        peak_rss=host.peak,
        gpu_peak=gpu.peak,
        series=list(map(_series_summary, shown)),
        peak_step=host.peak_step,
        steady_rss=host.steady,
        worker_peak_rss=max(filter(None, map(highest_rss, rank.workers)), default=None),
        gpu_peak_step=gpu.peak_step,
        gpu_steady=gpu.steady,
    )


def _series_summary(reading: Reading) -> SeriesSummary:
    line, series = reading.trend.line, reading.series
    outside = max(LEAST_PAGE_GROWTH / (line.end - line.start), reading.smallest_visible)
    points = np.linspace(series.start, series.end, CURVE_POINTS)
    return SeriesSummary(
        process=reading.source.kind,
        resource=reading.resource,
        device=reading.device,
        shape=reading.shape.value,
        slope=line.slope,
        interval=(line.slope - line.margin, line.slope + line.margin),
        smallest_visible=reading.smallest_visible,
        warm_up_ends=line.start,
        curve=np.interp(points, series.x, series.y).round().tolist(),
        smallest_outside_malloc=outside if reading.signal == HEAP.name else None,
    )
