"""Combines the readings of every rank into a verdict, with its findings, notes and doubts."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from leakrepro.analysis.account import job_accounts
from leakrepro.analysis.caveats import harmless_growth, limitations
from leakrepro.analysis.caveats.missing_ranks import find_gaps
from leakrepro.analysis.findings import make_findings
from leakrepro.analysis.ranks import RankResult, read_ranks
from leakrepro.analysis.readings.gpu import GpuSources, gpu_sources, read_whole_devices
from leakrepro.analysis.remark import Remark
from leakrepro.analysis.results import Account, Finding, Verdict
from leakrepro.record.run import Node, Run


@dataclass(frozen=True)
class Analysis:
    """What a run shows of leaks, before `report.build` puts it into words and masks secrets."""

    ranks: list[RankResult]
    # Largest first.
    findings: list[Finding]
    notes: list[Remark]
    # What keeps the run from being called clean, each with what would settle it.
    doubts: list[Remark]
    gpu: GpuSources
    missing_ranks: list[int]
    missing_nodes: list[int]

    @property
    def accounts(self) -> list[Account]:
        return job_accounts(account for one in self.ranks for account in one.accounts)

    @property
    def verdict(self) -> Verdict:
        return "leak" if self.findings else "inconclusive" if self.doubts else "clean"


def analyse(
    run: Run, results: list[RankResult] | None = None, *, whole_job: bool = True
) -> Analysis:
    """Judges a run. A caller that has read the ranks passes `results`, to save time.

    With `whole_job` off, ranks on nodes that were not recorded leave no doubt.
    """
    results = read_ranks(run) if results is None else results
    gaps, gpu = find_gaps(run), gpu_sources(run)
    all_notes = [note for one in results for note in one.notes]
    findings: list[Finding] = []
    by_node: dict[Node, list[RankResult]] = {node: [] for node in run.nodes}
    for one in results:
        by_node[one.rank.node].append(one)
    for node, own in by_node.items():
        findings += make_findings(node.machine, [leak for one in own for leak in one.leaks])
        all_notes += _machine_notes(node, own, gpu)
        all_notes += limitations.recording_notes(node, [one.rank for one in own])
    findings.sort(key=lambda f: (-(f.per_step or f.per_second), f.rank))

    kinds = {note.kind for note in all_notes}
    doubts = [Remark("out-of-room")] if "memory-limit" in kinds and not findings else []
    doubts += [doubt for one in results for doubt in one.doubts]
    if gaps.silent_ranks and run.node.header.is_watched:
        doubts.append(Remark("no-samples/watched", ranks=gaps.silent_ranks))
    elif gaps.silent_ranks:
        doubts.append(Remark("no-samples/launched", ranks=gaps.silent_ranks))
    if gaps.remote_ranks:
        missing = Remark("missing-node", ranks=gaps.remote_ranks, nodes=gaps.nodes)
        all_notes.append(missing)
        doubts += [missing] if whole_job else []
    if "gpu-unattributed" in kinds and not gpu.measured:
        doubts.append(Remark("gpu-owner-unknown"))
    makes_files = any("shm_files" in journal.columns for journal in run.journals)
    # A short-lived worker's files outlive its record.
    doubts += [note for note in all_notes if note.kind == "shm-unattributed" and makes_files]
    all_notes += limitations.measurement_notes(run)
    missing_ranks = sorted(gaps.silent_ranks + gaps.remote_ranks)
    return Analysis(results, findings, all_notes, doubts, gpu, missing_ranks, gaps.nodes)


def _machine_notes(node: Node, results: list[RankResult], gpu: GpuSources) -> Iterator[Remark]:
    first = next((one for one in results if one.readings), None)
    if first is None or node.machine is None:
        return
    yield from harmless_growth.page_cache_note(node.machine, first.timeline)
    # A rise that a process showed has been judged there, whatever came of it.
    seen = {reading.resource for one in results for reading in one.readings}
    if "shm" not in seen.union(note.resource for one in results for note in one.notes):
        yield from harmless_growth.shm_note(node.machine, first.timeline)
    if not any(leak.reading.resource == "gpu" for one in results for leak in one.leaks):
        yield from read_whole_devices(node.machine, gpu, first.timeline, first.bar)
