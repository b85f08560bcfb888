"""Finds a job's processes, and what their launchers told them, from outside."""

from __future__ import annotations

import functools
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from leakrepro.probe.counters import procfs
from leakrepro.probe.identity import Place, is_helper, read_place
from leakrepro.probe.settings import COPY_NAME


class ProcessTree:
    """The machine's processes at one moment."""

    def __init__(self) -> None:
        pids = (int(name) for name in os.listdir("/proc") if name.isdecimal())
        self.stats = {pid: stat for pid in pids if (stat := procfs.stat(pid)) and stat.rss}
        self._children: dict[int, list[int]] = {}
        for pid, stat in self.stats.items():
            self._children.setdefault(stat.parent, []).append(pid)

    def below(self, roots: Iterable[int]) -> list[int]:
        """The roots and their descendants, each after its parent."""
        wanted = {pid for pid in roots if pid in self.stats}
        found = [pid for pid in wanted if wanted.isdisjoint(self._ancestors(pid))]
        for pid in found:
            found += self._children.get(pid, [])
        return found

    def _ancestors(self, pid: int) -> Iterator[int]:
        while pid in self.stats:
            pid = self.stats[pid].parent
            yield pid


def is_copy(stat: procfs.Stat) -> bool:
    """Whether this is a snapshot's copy, or its parent, which has no exit signal."""
    return stat.name == COPY_NAME or (stat.exit_signal == 0 and _shows_exit_signals())


@functools.cache
def _shows_exit_signals() -> bool:
    """Whether /proc gives real exit signals. An emulated one may give 0 for every process."""
    own = procfs.stat(os.getpid())
    return bool(own and own.exit_signal)


def is_python(pid: int) -> bool:
    try:
        return os.path.basename(os.readlink(f"/proc/{pid}/exe")).startswith("python")
    except OSError:
        return False


def given_place(pid: int, parent: int | None) -> Place:
    """Where a launcher put the process, unless it only inherited that from its parent."""
    place = _place(pid)
    if parent is not None and (place == _place(parent) or is_helper(_words(pid, "cmdline"))):
        return None
    return place


def _place(pid: int) -> Place:
    return read_place(dict(word.partition("=")[::2] for word in _words(pid, "environ")))


def _words(pid: int, name: str) -> list[str]:
    try:
        return os.fsdecode(Path(f"/proc/{pid}/{name}").read_bytes()).split("\0")
    except OSError:
        return []
