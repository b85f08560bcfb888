"""The sentences of a report, whatever it is shown in."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable

from leakrepro import units
from leakrepro.analysis.results import Failure, Finding, Note, RankSummary, Report
from leakrepro.report.words.sentences import at_step

_POOLS = {
    "host": "host memory",
    "gpu": "GPU memory",
    "shm": "shared memory",
    "fds": "the limit of descriptors",
    "threads": "the limit of threads",
}
CAUSES = {
    "garbage": "garbage: nothing refers to it, but no collection frees it in time",
    "fragmentation": "fragmentation: the allocator's free space grows, not what is in use",
    "outside-malloc": "memory mapped directly, outside malloc and Python's heap",
    "outside-allocator": "GPU memory outside torch's allocator, such as a library's own buffers",
    "copy-on-access": "copy-on-access: forked workers copy each page of the parent that they touch",
    "workers-pile-up": "worker processes are started again and again, and never end",
}
_STOPS = {
    "steps": "--steps",
    "duration": "--duration",
    "interrupt": "an interrupt",
    "hang": "--hang-timeout",
    "memory-limit": "--memory-limit",
    "low-memory": "a shortage of memory",
}


def rate(finding: Finding) -> str:
    if finding.per_step is None:
        return f"{units.amount(finding.per_second, finding.resource)}/s"
    return f"{units.amount(finding.per_step, finding.resource)}/step"


def headline(report: Report) -> str:
    if report.verdict == "leak":
        return _leak_headline(report)
    if report.verdict == "inconclusive":
        return report.advice[0]
    rows = [(rank, row) for rank in report.ranks for row in rank.series]
    rank, row = max(rows, key=lambda pair: pair[1].smallest_visible)
    unit = "step" if rank.steps else "s"
    smallest = units.size(row.smallest_visible)
    seen = units.name_ranks(rank.rank for rank in report.ranks)
    where = f"{seen} (the rest are on other nodes)" if report.missing_ranks else "any rank"
    return f"no leak on {where}; this run would have shown one of {smallest}/{unit} or more"


def most_urgent_first(report: Report) -> list[Finding]:
    """Threads that leak take some memory with them, and it is the threads that will end the job."""

    def seconds_left(finding: Finding) -> float:
        return finding.runs_out.seconds_left if finding.runs_out else math.inf

    first = min(report.findings, key=seconds_left, default=None)
    return sorted(report.findings, key=lambda one: first is None or one.resource != first.resource)


def _leak_headline(report: Report) -> str:
    top = most_urgent_first(report)[0]
    alike = [f for f in report.findings if (f.process, f.resource) == (top.process, top.resource)]
    ranks = {finding.rank for finding in alike}
    who = units.name_ranks(ranks)
    if top.process == "worker":
        text = f"the workers of {who} grow"
    else:
        text = f"{who} grow{'s' if len(ranks) == 1 else ''}"
    text += f" {'up to ' if rate(alike[-1]) != rate(top) else ''}{rate(top)}"
    if top.resource in ("gpu", "shm"):
        text += f" of {_POOLS[top.resource]}"
    if top.stair:
        every = f"{units.number(top.stair.period)} {'steps' if top.per_step else 's'}"
        text += f" ({units.amount(top.stair.size, top.resource)} every {every})"
    leaking = {finding.rank for finding in report.findings}
    others = [rank.rank for rank in report.ranks if rank.rank not in leaking and rank.series]
    if others and not report.advice:
        text += f"; {units.name_ranks(others)} {'does' if len(others) == 1 else 'do'} not leak"
    return text


def leak_alert(report: Report) -> str:
    """One line, for the log of a job that is still running."""
    return f"LEAK: {_growth_line(report)}"


def growth_alert(report: Report) -> str:
    return f"GROWTH: {_growth_line(report)} No training was seen yet, so it may only be loading."


def _growth_line(report: Report) -> str:
    parts = [f"{_leak_headline(report)}.", *forecasts(report)[:1]]
    suspect = next((one for f in most_urgent_first(report)[:1] for one in f.suspects), None)
    if suspect:
        held = f", held by {suspect.path}" if suspect.path else ""
        made = f", made at {suspect.sites[0]}" if suspect.sites else ""
        parts.append(f"Retained: {suspect.type}{held}{made}.")
    return " ".join(parts)


def hang_alert(failure: Failure) -> str:
    headline = f"{failure.kind.upper()}: {failure_line(failure)}."
    return " ".join([headline, *failure.evidence, "The job is left running."])


def failure_line(failure: Failure) -> str:
    return failure.message if failure.rank is None else f"rank {failure.rank}: {failure.message}"


def forecasts(report: Report) -> list[str]:
    """For each resource that has not run out already, when it first will."""
    lines: dict[str, str] = {}
    spent = report.failure and report.failure.resource
    timed = [
        (one, one.runs_out) for one in report.findings if one.runs_out and one.resource != spent
    ]
    for finding, end in sorted(timed, key=lambda pair: pair[1].seconds_left):
        counts = finding.resource in ("fds", "threads")
        limit = units.number(end.limit) if counts else units.size(end.limit)
        when = f"after {units.duration(end.seconds_left)} more"
        if end.step is not None:
            when = f"near step {units.round_figure(end.step):,}, {when}"
        text = f"At this rate, {_POOLS[finding.resource]} ({limit}) runs out {when}."
        lines.setdefault(finding.resource, text)
    return list(lines.values())


def counted_lines(report: Report) -> list[str]:
    groups: dict[str | None, list[int]] = {}
    for index, rank in enumerate(report.ranks):
        groups.setdefault(rank.counted, []).append(index)
    lines = []
    for counted, indices in groups.items():
        ranks = [report.ranks[index] for index in indices]
        who = f"{units.name_ranks(rank.rank for rank in ranks)}: " if len(groups) > 1 else ""
        if counted is None:
            lines.append(f"{who}no steps were seen, so rates are by time")
            continue
        text = f"{who}{min(rank.steps or 0 for rank in ranks):,} {counted}"
        if ranks[0].step_seconds:
            text += f", {units.duration(ranks[0].step_seconds)} each"
        lines.append(text)
    if report.stopped_by:
        lines.append(f"stopped by {_STOPS[report.stopped_by]}")
    return lines


def peak_lines(report: Report) -> list[str]:
    """The highest mark of any rank, of any worker and of any GPU."""
    lines = []
    if top := _highest(report, lambda rank: rank.peak_rss):
        lines.append(f"{units.size(top.peak_rss or 0)} on rank {top.rank}{at_step(top.peak_step)}")
    if top := _highest(report, lambda rank: rank.worker_peak_rss):
        lines.append(f"{units.size(top.worker_peak_rss or 0)} in a worker of rank {top.rank}")
    if top := _highest(report, lambda rank: rank.gpu_peak):
        where = f"the GPU of rank {top.rank}{at_step(top.gpu_peak_step)}"
        lines.append(f"{units.size(top.gpu_peak or 0)} on {where}")
    return lines


def _highest(report: Report, peak: Callable[[RankSummary], float | None]) -> RankSummary | None:
    return max(filter(peak, report.ranks), key=lambda rank: peak(rank) or 0, default=None)


def note_lines(notes: list[Note]) -> list[str]:
    """Notes of one kind are said once: the first rank's in full, and the others by number."""
    groups: dict[tuple[object, ...], list[Note]] = {}
    told: Counter[tuple[object, ...]] = Counter()
    for note in notes:
        subject = (note.kind, note.process, note.resource)
        # A rank's second note of a kind is about something else, and joins the others' second.
        told[note.rank, subject] += 1
        groups.setdefault((*subject, told[note.rank, subject]), []).append(note)
    lines = []
    for first, *rest in groups.values():
        if first.rank is None:
            lines.append(first.reason)
            continue
        where = [
            f"rank {first.rank}",
            "workers" if first.process == "worker" else "",
            first.resource,
        ]
        line = f"{' '.join(filter(None, where))}: {first.reason}"
        others = {note.rank for note in rest if note.rank is not None} - {first.rank}
        lines.append(f"{line} (likewise {units.name_ranks(others)})" if others else line)
    return lines
