"""Finds the suspects that are no Python objects: native memory, handles, free or copied pages."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from leakrepro.analysis.readings.reading import Reading
from leakrepro.analysis.readings.resident import rises_in_huge_pages
from leakrepro.analysis.suspects.growth import Growth, summary_of
from leakrepro.analysis.suspects.paths import NATIVE_CODE_STEP, write_path
from leakrepro.analysis.suspects.retained import Candidate, candidate_at
from leakrepro.analysis.thresholds import PLATEAU_SHARE
from leakrepro.analysis.trends.trend import Shape
from leakrepro.record.events import ProfilerOn, SiteTally, SnapshotRow
from leakrepro.record.journal_reader import SnapshotJournal
from leakrepro.record.process import Process

_PAGE_BYTES = 4096
# The type of traced memory that an object may own, since the snapshots did not read them all.
UNATTRIBUTED = "unattributed memory"


def native_tallies(growth: Growth) -> list[tuple[SiteTally, float]]:
    """The sites of the last memray window, each with the bytes that it left behind a step."""
    for snapshot in reversed(growth.snapshots):
        sites = summary_of(snapshot).native_sites
        if sites:
            steps = max(snapshot.header.traced_steps, 1)
            rates = [(site, _kept_bytes(site) / steps) for site in sites]
            return sorted(rates, key=lambda pair: -pair[1])
    return []


def _kept_bytes(site: SiteTally) -> float:
    """What a site leaked in a window. Blocks only from its end are a step's own, and no leak."""
    return site.weight if site.lasting is None else min(site.weight, site.lasting)


def native_memory(growth: Growth, reading: Reading, remainder: float) -> list[Candidate]:
    """The suspects for no more than the `remainder` that is left to explain."""
    holder, traced = native_holder(growth, "host"), list(_traced(growth, reading, remainder))
    # memray does not see inside an allocator that takes its space ahead, as mimalloc does.
    if holder and not traced and reading.cause == "outside-malloc":
        traced = [Candidate("native memory", remainder, "native", "native")]
    return [adopt(candidate, holder) for candidate in traced]


def profiler(reading: Reading, native: list[Candidate], remainder: float) -> Candidate | None:
    """The suspect for native growth while the framework's profiler was recording all along."""
    journal, timeline = reading.source.processes[0].inside, reading.source.timeline
    session = journal.last(ProfilerOn) if journal and reading.resource == "host" else None
    line = reading.trend.line
    if session is None or session.start > timeline.time_at((line.start + line.end) / 2):
        return None
    if (session.end or np.inf) < timeline.time_at(
        line.end - PLATEAU_SHARE * (line.end - line.start)
    ):
        return None
    # Released baselines know this leak by its largest native site.
    identity = native[0].identity if native else ""
    path = "<the running profiler>"
    tallies = [SiteTally(0, 0, session.users, None)]
    kept_at = session.users[0] if session.users else None
    return Candidate(
        "profiler events",
        remainder,
        "profiler",
        identity,
        path=path,
        tallies=tallies,
        kept_at=kept_at,
    )


def _traced(growth: Growth, reading: Reading, remainder: float) -> Iterator[Candidate]:
    """Suspects among memray's sites. A window also sees blocks that the next step frees."""
    in_stairs = reading.trend.shape is Shape.PERIODIC
    # The stairs of an allocator that takes whole pages are not the program's.
    in_stairs &= not rises_in_huge_pages(reading)
    least = remainder / 5
    for site, rate in native_tallies(growth):
        if in_stairs:
            rate = site.weight / (reading.trend.period or 1)
        if (site.count >= 2 or in_stairs) and min(rate, remainder) >= least:
            source = site.users[0][2] if site.users else _library_file(site)
            share = min(rate, remainder)
            yield Candidate(
                "native memory" if growth.saw_every_object else UNATTRIBUTED,
                share,
                "native",
                f"native {source}",
                tallies=[site],
                package=site.package,
            )
            remainder -= share


def _library_file(site: SiteTally) -> str:
    return site.library[0].rpartition("/")[2] if site.library else ""


def free_space(reading: Reading) -> Candidate:
    """The suspect for fragmentation, which the allocator's counters show and no object does."""
    if reading.resource == "gpu":
        return Candidate("free GPU blocks", reading.trend.line.slope, "gpu-fragmentation", "free")
    in_use = reading.rise_of(reading.source.series("heap", "python"))
    rate = reading.trend.line.slope * (1 - in_use / reading.rise)
    return Candidate("free blocks in malloc's heap", rate, "fragmentation", "free")


def bare_handles(growth: Growth, resource: str) -> Iterator[Candidate]:
    """Descriptors and threads that native code, or a bare `os.open`, left open."""

    def counts(snapshot: SnapshotJournal) -> dict[str, int]:
        if resource == "threads":
            return snapshot.header.native_threads
        return summary_of(snapshot).unowned_descriptors

    owner = native_holder(growth, resource)
    summaries = (summary_of(snapshot) for snapshot in reversed(growth.snapshots))
    opened_at: list[SiteTally] = next(
        filter(None, (summary.descriptor_sites for summary in summaries)), []
    )
    for kind in counts(growth.latest[-1].later):
        changes = [
            counts(one.later).get(kind, 0) - counts(one.earlier).get(kind, 0)
            for one in growth.latest
        ]
        if min(changes) <= 0:
            continue
        name = f"native thread {kind}" if resource == "threads" else kind
        rate = sum(changes) / growth.length
        if owner:
            fields = (owner.mechanism, owner.identity, owner.chain, owner.path)
            yield Candidate(
                name, rate, *fields, owner=owner.type, tallies=owner.tallies, kept_at=owner.kept_at
            )
        elif resource == "fds":
            yield Candidate(name, rate, "descriptor", name, tallies=opened_at)
        else:
            yield Candidate(name, rate, "thread", name)


def native_holder(growth: Growth, resource: str) -> Candidate | None:
    """Objects of a native class that multiply, and so are the likely owners of what has none."""
    owners = [
        chain
        for chain in growth.growing("count")
        if {"opaque", "process-group"}.intersection(growth.row(chain).traits)
    ]
    if not owners:
        return None
    chain = max(sorted(owners), key=lambda chain: growth.rate(chain, "count"))
    return candidate_at(growth, chain, growth.rate(chain, "host"), "host", resource)


def adopt(candidate: Candidate, holder: Candidate | None) -> Candidate:
    """Attributes native memory to the objects that are likely to own it."""
    if holder is None or candidate.mechanism not in ("native", "native-holder"):
        return candidate
    kind = "native memory" if candidate.type == UNATTRIBUTED else candidate.type
    return replace(
        candidate,
        mechanism="native-holder" if holder.mechanism == "container" else holder.mechanism,
        identity=holder.identity,
        type=kind,
        chain=(*holder.chain, (NATIVE_CODE_STEP, kind)),
        path=f"{holder.path}{NATIVE_CODE_STEP}",
        tallies=candidate.tallies + holder.tallies,
        bound=holder.bound,
        is_bound_a_guess=holder.is_bound_a_guess,
        full_at=holder.full_at,
        kept_at=holder.kept_at,
        package=holder.package,
        ceiling=holder.ceiling and holder.ceiling * candidate.rate / (holder.rate or 1),
    )


def inherited_objects(rank: Process, reading: Reading) -> Iterator[Candidate]:
    """The suspect for copy-on-access: the rank's largest group of objects, if large enough."""

    def most_copied(row: SnapshotRow) -> float:
        # Reading an object copies one page, however much hangs below it.
        return min(row.total("host"), row.total("count") * _PAGE_BYTES)

    for snapshot in rank.snapshots:
        rows = snapshot.events(SnapshotRow) if snapshot.header.lists_largest else []
        if row := max(rows, key=most_copied, default=None):
            chain, count, size = row.chain, row.total("count"), row.total("host")
            copied = float(np.ptp(reading.series.y)) / len(reading.source.processes)
            if size >= copied / 2:
                path, slope = write_path(chain), reading.trend.line.slope
                yield Candidate(
                    chain[-1][1], slope, "copy-on-access", path, chain, path, inherited=count
                )
