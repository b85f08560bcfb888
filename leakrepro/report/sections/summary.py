"""The lines below a report's table: forecasts, step counts, peaks, notes and a hang's stacks."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from functools import partial

from leakrepro import units
from leakrepro.analysis.results import Note, RankSummary, Report
from leakrepro.probe.resources import RESOURCES
from leakrepro.report.words.sentences import at_step

_MAX_STACKS = 24
_CAUSES = {
    "garbage": "garbage: nothing refers to it, but no collection frees it in time",
    "fragmentation": "fragmentation: the allocator's free space grows, not what is in use",
    "outside-malloc": "memory outside malloc: mapped directly, or by a library's own allocator",
    "outside-allocator": "GPU memory outside torch's allocator, such as a library's own buffers",
    "copy-on-access": "copy-on-access: forked workers copy each page of the parent that they touch",
    "shm-files": "files are made in /dev/shm and never removed; unlink each one after use",
    "workers-pile-up": "worker processes are started again and again, and never end",
}
_PARTS = {
    "retained": "retained",
    "bounded": "bounded",
    "given_back": "given back",
    "slack": "the allocator's slack",
    "own": "leakrepro's own",
    "unexplained": "unexplained",
}
_STOPS = {
    "steps": "--steps",
    "duration": "--duration",
    "interrupt": "an interrupt",
    "hang": "--hang-timeout",
    "memory-limit": "--memory-limit",
    "low-memory": "a shortage of memory",
}


def summary_lines(report: Report) -> list[str]:
    """Causes, forecasts and doubts; then the steps, the peaks and the GPU figures' source."""
    kinds = dict.fromkeys(finding.kind for finding in report.findings)
    lines = [f"Cause: {_CAUSES[kind]}." for kind in kinds if kind in _CAUSES]
    lines += forecasts(report)
    lines += [f"Unsettled: {doubt}" for doubt in report.advice[report.verdict == "inconclusive" :]]
    lines += account_lines(report)
    if report.ranks:
        lines.append("Counted: " + "; ".join(_counted_lines(report)))
    if peaks := _peak_lines(report):
        lines.append("Peak: " + "; ".join(peaks))
    if own := report.own_peak:
        part = f", {units.size(own.inspection)} of it for snapshots" if own.inspection else ""
        lines.append(f"leakrepro's own peak: {units.size(own.bytes)}{part}")
    gpu = report.gpu
    return [*lines, f"GPU: {gpu.detail}" if gpu.measured else f"GPU: not measured ({gpu.detail})"]


def account_lines(report: Report) -> list[str]:
    """Where the whole job's growth went, for each resource that grew or is always shown."""
    lines = []
    for account in report.accounts:
        row, amount = RESOURCES[account.resource], partial(units.amount, resource=account.resource)
        if row.always_shown or account.retained or account.unexplained > account.floor:
            parts = [
                f"{amount(size)} {_PARTS[name]}"
                for name, size in account.parts.items()
                if size > 0 or name == "unexplained"
            ]
            if account.slack < 0:
                parts.append(f"less {amount(-account.slack)} that the allocator had in reserve")
            lines.append(f"Growth of {row.label}: {amount(account.growth)} = {', '.join(parts)}")
    return lines


def forecasts(report: Report) -> list[str]:
    """For each resource that has not run out already, when it first will."""
    lines: dict[str, str] = {}
    spent = report.failure and report.failure.resource
    timed = [
        (one, one.runs_out) for one in report.findings if one.runs_out and one.resource != spent
    ]
    for finding, end in sorted(timed, key=lambda pair: pair[1].seconds_left):
        row = RESOURCES[finding.resource]
        if row.is_count:
            what = f"the limit of {row.label} ({units.number(end.limit)})"
        else:
            what = f"{row.label} ({units.size(end.limit)})"
        when = f"after {units.duration(end.seconds_left)} more"
        if end.step is not None:
            when = f"near step {units.round_figure(end.step):,}, {when}"
        lines.setdefault(finding.resource, f"At this rate, {what} runs out {when}.")
    return list(lines.values())


def _counted_lines(report: Report) -> list[str]:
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


def _peak_lines(report: Report) -> list[str]:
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


def distinct_stacks(report: Report) -> list[tuple[str, str]]:
    """Where the other processes of a hang stood: who, and the stack that they share."""
    ranks: dict[tuple[str, str], list[int]] = {}
    failure = report.failure
    for stack in failure.stacks if failure else []:
        if failure and (stack.rank, stack.text) != (failure.rank, failure.traceback):
            ranks.setdefault((stack.process, stack.text), []).append(stack.rank)
    return [
        (("Workers of " if process == "worker" else "") + units.name_ranks(numbers), text)
        for (process, text), numbers in list(ranks.items())[:_MAX_STACKS]
    ]
