"""What a process held when it died, how it got there, and what the kernel says."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from leakrepro import units
from leakrepro.analysis.readings.reading import MIB
from leakrepro.analysis.results import LastMemory
from leakrepro.analysis.trends.series import Series
from leakrepro.analysis.trends.timeline import rank_timeline
from leakrepro.analysis.usage.peaks import highest_rss, resident
from leakrepro.record.journal_reader import Array, JournalReader
from leakrepro.record.run import Node, Process, Rank, counted_clock

_LEAST_CHANGE = 24 * MIB
_LEAST_SHARE = 0.05
_LONGEST_SPIKE = 120.0  # seconds
# The kernel counts a kill before its victim has let go of its memory.
_SECONDS_TO_DIE = 1.0


def last_memory(
    rank: Rank, process: Process, reaped_peak: float | None = None
) -> LastMemory | None:
    """`reaped_peak` is the high-water mark that the kernel gave its parent."""
    track = max(process.tracks, key=lambda one: len(one.column("time")) > 0)
    rows, axis = _between_steps(rank, track)
    life, marks, times = (
        Series.of(axis[rows], values[rows])
        for values in (resident(track), track.column("peak_rss"), track.column("time"))
    )
    if not len(life):
        return None
    lately = max(life.at_share(0.85), np.interp(times.y[-1] - _LONGEST_SPIKE, times.y, times.x))
    early, late = map(float, np.interp([life.at_share(0.1), lately], life.x, life.y))
    last = (process.last("gone") or {}).get("rss") or float(life.y[-1])
    # The last poll may have missed a mark that was set only at the very end.
    peak = max(highest_rss(process) or 0, reaped_peak or 0)
    if not len(marks) or peak > 1.02 * np.interp(lately, marks.x, marks.y):
        last = max(last, peak)
    least = max(_LEAST_CHANGE, _LEAST_SHARE * late)
    if last - late >= max(least, late - early):
        return LastMemory(last, late, "spike")
    return LastMemory(last, early, "slow" if last - early >= least else "level")


def _between_steps(rank: Rank, track: JournalReader) -> tuple[NDArray[np.bool_], Array]:
    """The samples that hold no passing allocation, and their places: a spike takes no steps."""
    clock, times, timeline = counted_clock(track), track.column("time"), rank_timeline(rank)
    if clock and (rows := track.column("clock") == clock["id"]).any():
        return rows, track.column("step")
    if timeline.has_steps and (rows := times <= timeline.times[-1]).any():
        return rows, np.interp(times, timeline.times, timeline.positions)
    return np.isfinite(times), times


def describe_memory(memory: LastMemory) -> str:
    last, before = units.size(memory.rss), units.size(memory.before)
    return {
        "spike": f"in a spike from {before} to {last}",
        "slow": f"after slow growth from {before} to {last}",
        "level": f"with its memory level at {last}",
    }[memory.growth]


def kernel_killed(node: Node, process: Process) -> bool | None:
    """Whether the kernel's count of OOM kills rose as it died; None if that is not known."""
    gone = process.last("gone")
    if node.machine is None:
        return None
    counts = Series.of(node.machine.column("time"), node.machine.column("oom_kills"))
    last_alive = gone["last_alive"] if gone else process.last_seen
    dead = (gone.get("time") or last_alive) if gone else last_alive + _SECONDS_TO_DIE
    after = counts.y[counts.x >= dead]
    if not len(after):
        return None
    before = counts.y[counts.x <= last_alive - _SECONDS_TO_DIE]
    return bool(after[0] > (before[-1] if len(before) else counts.y[0]))


def kernel_sentence(confirmed: bool | None) -> str:
    if confirmed is None:
        return (
            "The kernel's OOM counter was not measured; `dmesg` may say whether it was the cause."
        )
    if confirmed:
        return "The kernel's OOM counter rose at that moment, which confirms it."
    return (
        "The kernel's OOM counter did not rise, so the signal came from elsewhere: a scheduler's "
        "or a daemon's memory limit, a person, or the program itself."
    )


def shm_sentence(node: Node) -> str:
    size = node.machine.latest("shm.total") if node.machine else None
    known = f" ({units.size(size)} here)" if size else ""
    return (
        f"Enlarge /dev/shm{known} with Docker's --shm-size or a Kubernetes emptyDir in memory, "
        "or use fewer loader workers."
    )
