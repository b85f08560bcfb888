"""Decides whether growth is a leak, from its shape and from named evidence. Nothing else does."""

from __future__ import annotations

from collections.abc import Set
from enum import Enum, auto

from leakrepro.analysis.trends.trend import Shape, Trend


class Status(Enum):
    """What one series means. The later of two is the worse."""

    HARMLESS = 0
    # Neither shown to go on nor shown to have stopped.
    OPEN = 1
    LEAK = 2


class Evidence(Enum):
    """What is known of a rise, besides its shape."""

    # It goes into a container whose limit was observed, or is garbage that will be collected.
    BOUND_OBSERVED = auto()
    # It fits in the buffer of torch's flight recorder.
    FLIGHT_RECORDER = auto()
    # It is the host's share of a leak on the GPU, which has a finding of its own.
    GPU_BOOKKEEPING = auto()

    # It goes into a container that seems to have a limit, which the run did not reach.
    BOUND_PLAUSIBLE = auto()
    # It was seen for too small a part of the run, or for too short a time.
    BRIEF = auto()
    # It lies in a loop that may only be loading data.
    MAY_BE_SET_UP = auto()
    # The run was cut off in a phase, such as validation, that may free it when it ends.
    PHASE_UNFINISHED = auto()
    # It is small enough to be cycles that Python has yet to collect.
    MAY_BE_GARBAGE = auto()
    # Pages are touched in space that was mapped before: a buffer, or an allocator's reserve.
    NOTHING_NEWLY_MAPPED = auto()

    # Snapshots show objects that multiply along with it.
    HOLDER_FOUND = auto()
    # Its mechanism slows as it goes, and stops only when a whole copy of the parent is made.
    SLOWS_BY_NATURE = auto()


# Each with the shape that report.json gives such a series.
_EXCUSES = {
    Evidence.BOUND_OBSERVED: Shape.BOUNDED,
    Evidence.FLIGHT_RECORDER: Shape.FLAT,
    Evidence.GPU_BOOKKEEPING: Shape.SMALL,
}
_DOUBTS = (
    Evidence.BOUND_PLAUSIBLE,
    Evidence.MAY_BE_SET_UP,
    Evidence.PHASE_UNFINISHED,
    Evidence.BRIEF,
)
_DOUBTS_WITHOUT_A_HOLDER = (Evidence.NOTHING_NEWLY_MAPPED, Evidence.MAY_BE_GARBAGE)


def judge(trend: Trend, evidence: Set[Evidence]) -> Status:
    if not trend.rises or is_excused(evidence):
        return Status.HARMLESS
    return Status.LEAK if goes_on(trend, evidence) and doubt_in(evidence) is None else Status.OPEN


def goes_on(trend: Trend, evidence: Set[Evidence]) -> bool:
    return trend.is_sustained or Evidence.SLOWS_BY_NATURE in evidence


def is_excused(evidence: Set[Evidence]) -> bool:
    return not evidence.isdisjoint(_EXCUSES)


def doubt_in(evidence: Set[Evidence]) -> Evidence | None:
    """The first reason why a sustained rise may yet be no leak."""
    doubts = _DOUBTS if Evidence.HOLDER_FOUND in evidence else _DOUBTS + _DOUBTS_WITHOUT_A_HOLDER
    return next((one for one in doubts if one in evidence), None)


def shown_shape(trend: Trend, evidence: Set[Evidence]) -> Shape:
    """The word for a series in a report, which must not contradict the verdict on it."""
    excuse = next((shape for one, shape in _EXCUSES.items() if one in evidence), None)
    is_leak = judge(trend, evidence) is Status.LEAK
    if excuse or is_leak == trend.is_sustained:
        return excuse or trend.shape
    return Shape.STEADY if is_leak else Shape.UNSETTLED
