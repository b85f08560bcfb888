"""Notices that a job's steps have stopped, and collects the stacks of its processes."""

from __future__ import annotations

import contextlib
import linecache
import os
import re
import time
from collections.abc import Callable, Mapping
from pathlib import Path

from leakrepro.probe.counters import procfs
from leakrepro.probe.recording.hang_stacks import (
    STACK_SIGNAL,
    answer_path,
    request_path,
    signalled_path,
)
from leakrepro.probe.steps.loops import SUBSTANTIAL_ITERATIONS
from leakrepro.probe.user_code import PROBE_HOME
from leakrepro.record.events import Beat, Counting, StackDump, StackFrame
from leakrepro.record.folder import write_atomically
from leakrepro.record.journal_reader import ProcessJournal
from leakrepro.record.live import LiveRanks
from leakrepro.record.process import counted_clock
from leakrepro.sampler.sampler import SampledProcess

# Before the first step, a job has hung only if it has also been idle, and for at least this long.
START_UP_SECONDS = 60.0
_IDLE_SHARE_OF_A_CORE = 0.1
_SECONDS_TO_ANSWER = 3.0
_FRAME = re.compile(r'^  File "(.*)", line (\d+) in (.*)$', re.MULTILINE)
_ESCAPE = re.compile(r"\\(?:x([0-9a-f]{2})|u([0-9a-f]{4})|U([0-9a-f]{8}))")


class HangWatch:
    def __init__(self, timeout: float, now: float) -> None:
        self._timeout = timeout
        self._beats: Mapping[Path, object] = {}
        self._since = now
        self._cpu_seconds: dict[int, float] = {}

    def stalled_for(
        self, ranks: LiveRanks, watched: Mapping[int, SampledProcess], now: float
    ) -> float:
        """The seconds without progress, once they are too many; else 0."""
        journals = [journal for journal in ranks.journals.values() if _lives(journal, ranks)]
        beats = {journal.path: (journal.last(Beat), journal.last(Counting)) for journal in journals}
        # That a rank has ended is no progress.
        if not beats or any(self._beats.get(path) != beat for path, beat in beats.items()):
            self._since = now
        self._beats = beats
        quiet = now - self._since
        if any(map(is_under_way, ranks.journals.values())):
            return quiet if quiet >= self._timeout else 0.0
        if quiet < max(self._timeout, START_UP_SECONDS):
            return 0.0
        used = (one.stat.cpu_seconds - self._cpu_seconds.get(p, 0) for p, one in watched.items())
        if max(used, default=0) < _IDLE_SHARE_OF_A_CORE * quiet:
            return quiet
        self._since = now
        self._cpu_seconds = {pid: one.stat.cpu_seconds for pid, one in watched.items()}
        return 0.0


def is_under_way(journal: ProcessJournal) -> bool:
    """Whether the main loop has begun. A loop that only loads data calls few collectives."""
    clock = counted_clock(journal)
    return clock is not None and (
        not clock.provisional or (journal.latest("collectives") or 0) >= SUBSTANTIAL_ITERATIONS
    )


def _lives(journal: ProcessJournal, ranks: LiveRanks) -> bool:
    return any(journal.path == one.path for one in ranks.living)


def collect_stacks(folder: Path, node: str, ranks: LiveRanks) -> list[StackDump]:
    """Asks each process for its main thread's stack."""
    answers = {
        journal: Path(answer_path(str(folder), str(journal.path))) for journal in ranks.living
    }
    for path in answers.values():
        path.unlink(missing_ok=True)
    write_atomically(Path(request_path(str(folder), node)), "")
    _wait_until(lambda: all(path.exists() for path in answers.values()))
    stacks = []
    for journal, path in answers.items():
        pid = journal.header.pid
        stat = procfs.stat(pid) if ranks.is_local(journal) else None
        state, dump = "silent", ""
        if path.exists():
            state, dump = "answered", path.read_text(errors="replace")
        elif stat and stat.state in "Tt":
            state = "stopped"
        elif stat and (dump := _dump_by_signal(pid, signalled_path(str(folder), node))):
            state = "holds-gil"
        stacks.append(StackDump(journal.path.name, state, parse_dump(dump)))
    linecache.clearcache()
    return stacks


def _dump_by_signal(pid: int, path: str) -> str:
    with contextlib.suppress(OSError):
        # A program that closed the descriptor may have opened a file of its own under its number.
        links = (os.path.realpath(link) for link in Path(f"/proc/{pid}/fd").iterdir())
        if os.path.realpath(path) in links:
            os.truncate(path, 0)
            os.kill(pid, STACK_SIGNAL)
            _wait_until(lambda: os.path.getsize(path) > 0)
            time.sleep(0.2)  # it writes a few bytes at a time
            return Path(path).read_text(errors="replace")
    return ""


def _wait_until(condition: Callable[[], bool]) -> None:
    deadline = time.monotonic() + _SECONDS_TO_ANSWER
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.05)


def parse_dump(dump: str) -> list[StackFrame]:
    """The main thread's frames in a faulthandler dump, which lists it last and escapes names."""
    frames = []
    for escaped, line, function in reversed(_FRAME.findall(dump.rstrip().rpartition("\n\n")[2])):
        name = _ESCAPE.sub(lambda found: chr(int(found[found.lastindex or 1], 16)), escaped)
        if not name.startswith(PROBE_HOME):
            frames.append((name, int(line), function, linecache.getline(name, int(line)).strip()))
    return frames
