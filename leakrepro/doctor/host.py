"""The checks of host memory, descriptors and threads."""

from __future__ import annotations

import shlex
from collections.abc import Iterator
from dataclasses import replace

from leakrepro import units
from leakrepro.doctor.comparison import (
    Signal,
    excused,
    failed,
    read_blame,
    read_rate,
    why_unfinished,
)
from leakrepro.doctor.planted_runs import PlantedLeak, PlantedRun, PlantedRuns
from leakrepro.doctor.results import Check
from leakrepro.probe.counters import procfs
from leakrepro.probe.counters.machine_limits import Machine
from leakrepro.probe.inspection.tracer_sharing import OLDEST_MEMRAY
from leakrepro.record.events import NoMemray

KIB = 1024
SMALL, LARGE = 8 * KIB, 256 * KIB
USE_GLIBC = (
    "resident memory stands in, and hides small leaks; hunt those on glibc 2.33 or later, with no "
    "other allocator in LD_PRELOAD"
)
_USE_LINUX = "a sandbox such as gVisor may lack it; run on a plain Linux kernel, 4.14 or later"


def check_host(runs: PlantedRuns) -> Iterator[Check]:
    yield from runs.prove(PlantedLeak("host.py", "heap", SMALL), judge_heap)
    yield from runs.prove(PlantedLeak("host.py", "objects", SMALL), judge_objects)
    yield from runs.prove(PlantedLeak("host.py", "pages", LARGE), judge_pages)
    yield from runs.prove(PlantedLeak("host.py", "copying", LARGE, pause=0.01), judge_copying)
    yield from runs.prove(PlantedLeak("host.py", "handles", LARGE), judge_handles)
    yield from runs.prove(PlantedLeak("host.py", "held", LARGE, inspect=True), judge_snapshots)
    yield from runs.prove(PlantedLeak("host.py", "native", LARGE, inspect=True), judge_memray)


def check_control(runs: PlantedRuns) -> list[Check]:
    return runs.prove(PlantedLeak("host.py", "nothing", LARGE, inspect=True), judge_control)


def judge_control(outcome: PlantedRun) -> list[Check]:
    name, verdict = "clean loop", outcome.report.verdict
    if problem := why_unfinished(outcome):
        return [failed(name, problem)]
    detail = f"planted nothing, and the verdict was {verdict}"
    return [Check(name, "ok", detail) if verdict == "clean" else failed(name, detail)]


def heap_gap(outcome: PlantedRun) -> str | None:
    return next((rank.journal.header.heap_gap for rank in outcome.run.ranks), None)


def judge_heap(outcome: PlantedRun) -> list[Check]:
    check = read_rate(outcome, Signal("heap counters"))
    if gap := heap_gap(outcome):
        return [Check(check.name, "gap", gap, USE_GLIBC)]
    return [check]


def judge_objects(outcome: PlantedRun) -> list[Check]:
    is_exact = any(rank.journal.header.python_heap_is_exact for rank in outcome.run.ranks)
    gap = None if is_exact else "this interpreter gives their number at most, and not their size"
    mend = "rates of small objects are estimates; use a standard CPython, without PYTHONMALLOC"
    return [excused(read_rate(outcome, Signal("Python objects")), outcome, gap, mend)]


def judge_pages(outcome: PlantedRun) -> list[Check]:
    check = read_rate(outcome, Signal("resident memory"))
    return [excused(check, outcome, _lacks(outcome, "anon", "RssAnon in /proc"), _USE_LINUX)]


def judge_copying(outcome: PlantedRun) -> list[Check]:
    check = read_rate(outcome, Signal("smaps", process="worker"))
    gap = _lacks(outcome, "shared_dirty", "smaps_rollup, which alone shows copy-on-access")
    return [excused(check, outcome, gap, _USE_LINUX)]


def judge_handles(outcome: PlantedRun) -> list[Check]:
    shared = read_rate(outcome, Signal("shared memory", "shm"))
    return [
        excused(shared, outcome, _lacks(outcome, "shm", "RssShmem in /proc"), _USE_LINUX),
        read_rate(outcome, Signal("descriptors", "fds")),
        read_rate(outcome, Signal("threads", "threads")),
    ]


def judge_snapshots(outcome: PlantedRun) -> list[Check]:
    return [by_the_heap(read_blame(outcome, Signal("snapshots"), "kept[*]"), outcome)]


def judge_memray(outcome: PlantedRun) -> list[Check]:
    check = read_blame(outcome, Signal("memray"), holder=None)
    gaps = [event.reason for journal in outcome.run.journals for event in journal.events(NoMemray)]
    python = shlex.quote(outcome.run.node.header.launch.python or "python")
    mend = (
        "for the lines behind native memory and autograd graphs, "
        f"{python} -m pip install 'memray>={'.'.join(map(str, OLDEST_MEMRAY))}'"
    )
    return [by_the_heap(excused(check, outcome, next(iter(gaps), None), mend), outcome)]


def by_the_heap(check: Check, outcome: PlantedRun) -> Check:
    """Excuses a misread malloc leak where malloc has no counters, since RSS is inexact."""
    gap = f"{check.detail}, without heap counters" if heap_gap(outcome) else None
    return excused(check, outcome, gap, "see the heap counters")


def check_limit(machine: Machine, installed: int | None = None) -> Check:
    """Reports the memory limit. No leak is planted for it, since other programs move it too."""
    values = machine.read()
    limit, free = (units.size(values[f"host.{part}"]) for part in ("total", "free"))
    check = Check("cgroup limit", "ok", f"{limit}, of which {free} is free")
    if values["host.total"] < (installed or procfs.sizes("/proc/meminfo")["MemTotal"]):
        return check
    if machine.sees_memory_group:
        return replace(check, detail=f"none; the machine has {check.detail}")
    return replace(
        check,
        status="gap",
        detail=f"no memory cgroup can be read, so the machine's {limit} stands in",
        mend="if the job has a limit, mount /sys/fs/cgroup, or give `run` --memory-limit",
    )


def _lacks(outcome: PlantedRun, column: str, what: str) -> str | None:
    has_it = any(column in journal.columns for journal in outcome.run.journals)
    return None if has_it else f"the kernel gives no {what}"
