"""Reads the limits of the machine or the job's cgroup, and how much of each is free."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from ..hooking.fault_isolation import ignoring
from . import procfs


class _MemoryFiles(NamedTuple):
    limit: str
    usage: str
    stat_prefix: str


_VERSION_1 = _MemoryFiles("memory.limit_in_bytes", "memory.usage_in_bytes", "total_")
_VERSION_2 = _MemoryFiles("memory.max", "memory.current", "")
_NEVER_OVERCOMMIT = 2


class Machine:
    """The limits that apply to one process."""

    def __init__(self, root: Path = Path("/"), pid: int | str = "self") -> None:
        self._root = root
        self._pid = pid
        self._memory_groups = list(self._cgroups("memory"))
        self._task_groups = list(self._cgroups("pids"))

    @property
    def sees_memory_group(self) -> bool:
        """Whether the cgroup's memory files can be read, so that a limit would be seen."""
        return any(_text(group / "memory.stat") for group in self._memory_groups)

    def read(self) -> dict[str, int]:
        memory = procfs.sizes(str(self._root / "proc/meminfo"))
        values = {
            "host.total": memory["MemTotal"],
            "host.free": memory.get("MemAvailable", memory["MemFree"]),
            "page_cache": memory["Cached"] - memory["Shmem"],
        }
        for group in self._memory_groups:
            _tighten(values, "host", _memory_room(group))
        # A cgroup's limit is usually on memory and swap together.
        if values["host.total"] == memory["MemTotal"]:
            values["swap.free"] = memory.get("SwapFree", 0)
        values.update(self._oom_kills())
        for group in self._task_groups:
            limit, used = _number(group / "pids.max"), _number(group / "pids.current")
            if limit is not None and used is not None:
                _tighten(values, "threads", (limit, limit - used))
        _tighten(values, "threads", self._thread_room())
        _tighten(values, "shm", self._shm_room())
        return values

    def free_memory(self) -> int:
        """The "host.free" of a reading, without the rest."""
        memory = procfs.sizes(str(self._root / "proc/meminfo"))
        rooms = filter(None, map(_memory_room, self._memory_groups))
        return max(min([memory.get("MemAvailable", memory["MemFree"]), *(r[1] for r in rooms)]), 0)

    def commit_room(self) -> int | None:
        """The address space that the kernel will still promise, if it never overcommits."""
        if _number(self._root / "proc/sys/vm/overcommit_memory") != _NEVER_OVERCOMMIT:
            return None
        memory = procfs.sizes(str(self._root / "proc/meminfo"))
        return memory["CommitLimit"] - memory["Committed_AS"]

    def _oom_kills(self) -> dict[str, int]:
        """The kernel's count of OOM kills: the nearest cgroup's, or else the machine's."""
        names = ("memory.events", "memory.oom_control")
        paths = [group / name for group in self._memory_groups for name in names]
        for path in (*paths, self._root / "proc/vmstat"):
            if found := re.search(r"^oom_kill (\d+)$", _text(path), re.MULTILINE):
                return {"oom_kills": int(found[1])}
        return {}

    def _thread_room(self) -> tuple[int, int] | None:
        kernel = self._root / "proc/sys/kernel"
        limits = list(filter(None, (_number(kernel / name) for name in ("threads-max", "pid_max"))))
        load = _text(self._root / "proc/loadavg").split()
        if not limits or len(load) < 4:
            return None
        return min(limits), min(limits) - int(load[3].split("/")[1])

    def _shm_room(self) -> tuple[int, int] | None:
        try:
            space = os.statvfs(self._root / "dev/shm")
        except OSError:
            return None
        return space.f_blocks * space.f_frsize, space.f_bavail * space.f_frsize

    def _cgroups(self, controller: str) -> Iterator[Path]:
        """This process's group and every group above it: any of them may hold the limit."""
        memberships = {}
        for line in _text(self._root / f"proc/{self._pid}/cgroup").splitlines():
            _, controllers, path = line.split(":", 2)
            memberships.update(dict.fromkeys(controllers.split(","), path))
        for line in _text(self._root / "proc/self/mountinfo").splitlines():
            mount, _, filesystem = (part.split() for part in line.partition(" - "))
            if filesystem[0] == "cgroup" and controller in filesystem[-1].split(","):
                own = PurePosixPath(memberships.get(controller, "/"))
            elif filesystem[0] == "cgroup2":
                own = PurePosixPath(memberships.get("", "/"))
            else:
                continue
            # In a container, the mount's root is often the container's own group.
            below = own.relative_to(mount[3]) if own.is_relative_to(mount[3]) else PurePosixPath()
            top = self._root / mount[4].lstrip("/")
            yield from (top / part for part in (below, *below.parents))


def _memory_room(group: Path) -> tuple[int, int] | None:
    for files in (_VERSION_2, _VERSION_1):
        limit, usage = _number(group / files.limit), _number(group / files.usage)
        if limit is not None and usage is not None:
            stat = dict(line.split() for line in _text(group / "memory.stat").splitlines())
            # The kernel drops page cache before it kills.
            names = (files.stat_prefix + name for name in ("active_file", "inactive_file"))
            return limit, limit - usage + sum(int(stat.get(name, 0)) for name in names)
    return None


def _tighten(values: dict[str, int], resource: str, room: tuple[int, int] | None) -> None:
    for part, value in zip(("total", "free"), room or ()):
        name = f"{resource}.{part}"
        values[name] = max(min(value, values.get(name, value)), 0)


def _text(path: Path) -> str:
    with ignoring(OSError):
        return path.read_text(errors="replace")
    return ""


def _number(path: Path) -> int | None:
    text = _text(path).strip()
    return int(text) if text.isdigit() else None
