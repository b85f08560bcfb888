"""Attributes a reading's growth to suspects, and sets aside the part that is bounded."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from leakrepro.analysis.readings.reading import Reading
from leakrepro.analysis.readings.resident import rises_in_huge_pages
from leakrepro.analysis.remark import Remark
from leakrepro.analysis.results import Suspect, TypeGrowth
from leakrepro.analysis.suspects import unowned
from leakrepro.analysis.suspects.by_type import growth_by_type
from leakrepro.analysis.suspects.growth import Growth
from leakrepro.analysis.suspects.retained import Candidate, retained
from leakrepro.analysis.suspects.sites import order_sites, short_path
from leakrepro.analysis.thresholds import (
    ACCOUNTS_FOR,
    ESTIMATE_ERROR,
    MOST_HARMLESS_GARBAGE,
    SAME_RATE,
)
from leakrepro.analysis.trends.trend import Bar, Shape, Trend
from leakrepro.analysis.verdict import Evidence, goes_on
from leakrepro.probe.resources import RESOURCES
from leakrepro.record.process import Process

MAX_SUSPECTS = 6
# Less than this share of the growth is not what the user is looking for.
LEAST_SHARE = 0.05
# A smaller remainder may be the error of the objects' sizes.
_LEAST_NATIVE_SHARE = 0.25


@dataclass(frozen=True)
class Explanation:
    """The suspects behind a reading. `reading` is without the growth that proved to be bounded."""

    reading: Reading
    suspects: list[Suspect] = field(default_factory=list)
    identity: str = ""
    explained: float | None = None
    notes: list[Remark] = field(default_factory=list)
    by_type: list[TypeGrowth] = field(default_factory=list)
    # Where a container with a plausible bound would be full.
    full_at: float | None = None


def explain(reading: Reading, rank: Process, room: float, home: str) -> Explanation:
    """Finds a reading's suspects. `room` is the resource's free amount, `home` the job's folder."""
    growths = [Growth(process, reading) for process in reading.source.processes]
    growths = [growth for growth in growths if growth.is_known]
    measured = growths[0].measured_rate if growths else reading.trend.line.slope
    candidates = _merged([c for growth in growths for c in _candidates(growth, reading)])
    _rescale(candidates, measured, reading.trend.line.slope)

    slope = reading.trend.line.slope
    _charge_garbage_for_native_memory(candidates, slope)
    # What native objects own is bounded along with them, so it is looked for first.
    owned = _owned_natively(reading, growths, slope - _total(candidates))
    candidates += [one for one in owned if one.ceiling is not None]
    bounded = [candidate for candidate in candidates if _is_harmless(candidate, room)]
    candidates = [candidate for candidate in candidates if not _is_harmless(candidate, room)]
    notes = _bound_notes(reading, bounded)
    reading = _less_bounded(reading, bounded, candidates)
    full_at = max((one.full_at or 0 for one in bounded if one.is_bound_a_guess), default=None)
    may_stop = Evidence.BOUND_PLAUSIBLE in reading.evidence
    if may_stop or not (reading.may_leak and goes_on(reading.trend, reading.evidence)):
        return Explanation(reading, notes=notes, full_at=full_at)

    slope = reading.trend.line.slope
    candidates += _beyond_objects(reading, rank, growths, slope - _total(candidates))
    candidates.sort(key=lambda candidate: -candidate.rate)
    chosen = _worth_naming(candidates, slope)
    reading = _less_rounding(reading, chosen)
    slope = reading.trend.line.slope
    if chosen and chosen[0].mechanism == "cycle" and not reading.cause:
        reading = replace(reading, cause="garbage")
    return Explanation(
        reading.given(Evidence.HOLDER_FOUND) if chosen else reading,
        [_suspect(candidate, reading, home) for candidate in _keeper_first(chosen)],
        chosen[0].identity if chosen else "",
        min(_total(chosen) / slope, 1.0) if growths or chosen else None,
        notes,
        growth_by_type(growths, reading.resource) if reading.source.timeline.has_steps else [],
    )


def _total(candidates: list[Candidate]) -> float:
    return sum(candidate.rate for candidate in candidates)


def _candidates(growth: Growth, reading: Reading) -> Iterator[Candidate]:
    if reading.cause == "copy-on-access":
        return
    holder = unowned.native_holder(growth, reading.resource)
    for candidate in retained(growth, reading.resource):
        if candidate.mechanism == "autograd":
            # The nodes are C++ objects, which only memray sees being made.
            candidate.tallies += [site for site, _ in unowned.native_tallies(growth)[:3]]
        yield unowned.adopt(candidate, holder)
    if RESOURCES[reading.resource].is_count:
        yield from unowned.bare_handles(growth, reading.resource)


def _merged(candidates: list[Candidate]) -> list[Candidate]:
    """Merges the candidates that several workers share, and adds their rates."""
    merged: dict[tuple[str, str], Candidate] = {}
    for one in candidates:
        first = merged.setdefault((one.identity, one.type), one)
        if first is not one:
            first.tallies += one.tallies
            for name in ("rate", "count_rate", "ceiling"):
                if getattr(first, name) is not None:
                    setattr(first, name, getattr(first, name) + (getattr(one, name) or 0))
    return list(merged.values())


def _rescale(candidates: list[Candidate], measured: float, slope: float) -> None:
    """Scales the candidates' rates to the fitted slope, of which the snapshots span only a part."""
    if measured > slope and 1 / SAME_RATE < _total(candidates) / slope < SAME_RATE:
        measured = slope  # they account for the fit, so the rest was a warm-up that it left out
    factor = slope / max(measured, _total(candidates))
    for candidate in candidates:
        candidate.rate *= factor
        candidate.scale = slope / measured


def _charge_garbage_for_native_memory(candidates: list[Candidate], slope: float) -> None:
    """Where garbage is nearly all that grows, charges it for the rest, which it holds natively."""
    garbage = [one for one in candidates if one.mechanism == "cycle" and one.ceiling]
    seen, others = _total(garbage), _total(candidates) - _total(garbage)
    if seen >= max(slope / 5, 3 * others):
        factor = max((slope - others) / seen, 1.0)
        for one in garbage:
            one.rate, one.ceiling = one.rate * factor, (one.ceiling or 0) * factor


def _is_harmless(candidate: Candidate, room: float) -> bool:
    most = min(room, MOST_HARMLESS_GARBAGE) if candidate.mechanism == "cycle" else room
    return candidate.ceiling is not None and candidate.ceiling <= most


def _bound_notes(reading: Reading, bounded: list[Candidate]) -> list[Remark]:
    notes = []
    for bound in dict.fromkeys(candidate.bound for candidate in bounded):
        parts = [candidate for candidate in bounded if candidate.bound == bound]
        if bound and _total(parts) >= LEAST_SHARE * reading.trend.line.slope:
            how = "guessed" if parts[0].is_bound_a_guess else "known"
            rate, ceiling = _total(parts), sum(part.ceiling or 0 for part in parts)
            notes.append(
                reading.remark(
                    f"bounded/{how}",
                    rate=rate,
                    unit=reading.source.timeline.unit,
                    bound=bound.as_remark(),
                    ceiling=ceiling,
                )
            )
    return notes


def _less_bounded(reading: Reading, bounded: list[Candidate], others: list[Candidate]) -> Reading:
    if not bounded:
        return reading
    trend, line = reading.trend, reading.trend.line
    rest, doubt = line.slope - _total(bounded), ESTIMATE_ERROR * _total(bounded)
    seen = _total([one for one in others if one.rate >= reading.bar.slope])
    if rest <= max(doubt, reading.bar.slope) and not seen:
        bar = Bar(max(reading.bar.slope, doubt), reading.bar.growth)
        guessed = _total([one for one in bounded if one.is_bound_a_guess]) >= bar.slope
        evidence = Evidence.BOUND_PLAUSIBLE if guessed else Evidence.BOUND_OBSERVED
        return replace(reading.given(evidence), bar=bar)
    slope = rest if rest > doubt + seen else seen or rest
    line = replace(line, slope=slope, margin=line.margin + min(doubt, slope / 2))
    return replace(reading, trend=replace(trend, line=line))


def _less_rounding(reading: Reading, chosen: list[Candidate]) -> Reading:
    """Where pages overstate the blocks that were traced in them, the rate is the blocks'."""
    line, traced = reading.trend.line, _total(chosen)
    if not (ACCOUNTS_FOR * line.slope <= traced < line.slope and rises_in_huge_pages(reading)):
        return reading
    rounding = line.slope - traced
    trend = Trend(Shape.STEADY, replace(line, slope=traced, margin=max(line.margin, rounding)))
    return replace(reading, trend=trend, rounding=rounding)


def _beyond_objects(
    reading: Reading, rank: Process, growths: list[Growth], remainder: float
) -> Iterator[Candidate]:
    if reading.cause == "fragmentation":
        yield unowned.free_space(reading)
    elif reading.cause == "copy-on-access":
        yield from unowned.inherited_objects(rank, reading)
    else:
        native = [
            replace(one, ceiling=None) for one in _owned_natively(reading, growths, remainder)
        ]
        is_large = remainder >= _LEAST_NATIVE_SHARE * reading.trend.line.slope
        profiler = unowned.profiler(reading, native, remainder) if is_large else None
        yield from [profiler] if profiler else native


def _owned_natively(reading: Reading, growths: list[Growth], remainder: float) -> list[Candidate]:
    """The suspects for host memory that no Python object's size accounts for."""
    is_native = reading.resource == "host" and reading.cause in (None, "outside-malloc")
    if not is_native or remainder < _LEAST_NATIVE_SHARE * reading.trend.line.slope:
        return []
    each = remainder / max(len(growths), 1)
    return _merged(
        [one for growth in growths for one in unowned.native_memory(growth, reading, each)]
    )


def _worth_naming(candidates: list[Candidate], slope: float) -> list[Candidate]:
    large = [one for one in candidates if one.rate >= LEAST_SHARE * slope]
    mechanisms = {one.mechanism for one in large}
    # Of several hooks that close over one object, only the first is charged for it. And what
    # fragments a heap is small by nature.
    related = [one for one in candidates if one.mechanism == "native-hook"]
    related = related if "native-hook" in mechanisms else []
    if mechanisms & {"fragmentation", "gpu-fragmentation"}:
        related = [one for one in candidates if one.count_rate][:1]
    elif "native" in mechanisms:  # garbage that waits is often what keeps a native buffer
        related += [one for one in candidates if one.mechanism == "cycle"][:1]
    return [one for one in candidates if one in large or one in related][:MAX_SUSPECTS]


def _keeper_first(chosen: list[Candidate]) -> list[Candidate]:
    """Kept autograd graphs come before the free space that they pin: they are what to mend."""
    is_fragmented = bool(chosen) and chosen[0].mechanism == "fragmentation"
    return sorted(chosen, key=lambda one: is_fragmented and one.mechanism != "autograd")


def _suspect(candidate: Candidate, reading: Reading, home: str) -> Suspect:
    slope, has_steps = reading.trend.line.slope, reading.source.timeline.has_steps
    kept = candidate.kept_at
    sites, origin = order_sites(candidate.tallies, home)
    return Suspect(
        type=candidate.type,
        path=candidate.path,
        per_step=candidate.rate / candidate.scale if has_steps else None,
        sites=sites,
        count_per_step=candidate.count_rate if has_steps else None,
        share=min(candidate.rate / slope, 1.0),
        detail=candidate.detail,
        origin=origin,
        mechanism=candidate.mechanism,
        mend="",  # `report.words.causes` gives it
        chain=list(candidate.chain),
        owner=candidate.owner,
        inherited=candidate.inherited,
        other_chains=list(map(list, candidate.other_chains)),
        kept_at=kept and f"{short_path(kept[0], home)}:{kept[1]}",
        kept_by=kept and kept[2],
        package=candidate.package,
    )
