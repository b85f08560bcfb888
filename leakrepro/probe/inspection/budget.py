"""Limits and measures the memory that a process's frozen copies cost.

A copy costs each page that it no longer shares with the job, whichever of the two wrote to it.
"""

from __future__ import annotations

import mmap
import os
import resource
from collections.abc import Mapping, Sequence
from time import monotonic
from typing import NamedTuple

from ..counters import procfs
from ..counters.machine_limits import Machine
from ..hooking.fault_isolation import ignoring
from ..resources import MIB, RSS
from ..settings import SCRATCH_FOLDER, Settings, machine_id, room_path
from . import clone, node_budget

LEAST_BUDGET = 256 * MIB
PROCESS_SHARE = 0.1
# What a walk of the program's own objects needs, with torch imported.
LEAST_ALLOWANCE = 32 * MIB
MAX_COPIES = 4
# Work that a snapshot can do without stops at this share, so that the rest can still be written.
_OPTIONAL_SHARE = 0.95
_SECONDS_BETWEEN_CHECKS = 0.01
# On a file system without locks, this many processes are taken to be inspected at once.
_UNKNOWN_SHARERS = 16
_START, _SIZE, _JOBS_ANON = range(MAX_COPIES, MAX_COPIES + 3)


class OverBudget(BaseException):
    """Ends a copy's work. It is no Exception, since the walk skips an object that raises one."""


class Allowance(NamedTuple):
    """The bytes that one process's copies may cost, and those for all the copies on its node."""

    size: int
    on_node: int


def allowance_of(resident: int, room: int, own_room: float, ranks: int) -> Allowance:
    """Works out a process's allowance.

    `room` is the node's free memory, and `own_room` what this process's own limits leave.
    """
    on_node = room // 2
    budget = max(int(PROCESS_SHARE * resident), LEAST_BUDGET)
    # Where an even share is of no use to anyone, the ranks take turns.
    share = max(on_node // ranks, 2 * LEAST_ALLOWANCE)
    return Allowance(int(min(budget, share, on_node, own_room / 2)), on_node)


def cost_of(job: int, copies: Sequence[int]) -> int | None:
    """The bytes that these copies cost. None if the kernel does not count shared pages."""
    # The job first: pages that a new copy drops meanwhile would else look rewritten.
    jobs = procfs.sharing(job) if len(copies) > 1 else {}
    seen = {pid: pages for pid in copies if (pages := procfs.sharing(pid))}
    if not seen:
        return None
    cost = sum(one["private_dirty"] + procfs.page_tables(pid) for pid, one in seen.items())
    if len(seen) > 1 and jobs:
        # What the job has rewritten, its copies may still share with each other.
        cost += max(max(one["shared_dirty"] for one in seen.values()) - jobs["shared_dirty"], 0)
    return cost


class Budget:
    """One process's memory budget for its copies. It is made in the job, and they inherit it."""

    def __init__(self, settings: Settings) -> None:
        self.allowance = Allowance(0, 0)
        self._settings = settings
        self._job = os.getpid()
        self._machine = Machine()
        self._ranks = max(int(os.environ.get("LOCAL_WORLD_SIZE") or 1), 1)
        self._ledger = os.path.join(settings.folder, SCRATCH_FOLDER, f"{machine_id()}.ledger")
        self._has_locks = True
        # The copies that hold the claim, its range, and the job's size at the newest.
        self._shared = memoryview(mmap.mmap(-1, mmap.PAGESIZE)).cast("q")
        self._slot = self._cost = self._rise = 0
        self._due = 0.0

    def has_room(self, values: Mapping[str, int], headroom: int) -> bool:
        """Whether another copy fits. `headroom` is what a step takes above its level at rest."""
        if holders := self._holders():
            return len(holders) < MAX_COPIES
        resident = sum(values.get(name, 0) for name in RSS)
        room = self._room() - headroom * self._ranks
        self.allowance = allowance_of(resident, room, _own_room(values) - headroom, self._ranks)
        # The kernel copies pinned pages at once, and may charge a copy for all that is writable.
        commits = self._machine.commit_room()
        if self.allowance.size < LEAST_ALLOWANCE + procfs.cost_of_forking() or (
            commits is not None and 2 * values.get("data", 0) > commits // 2
        ):
            return False
        with ignoring(OSError), open(self._ledger, "a+b", buffering=0) as file:
            return node_budget.first_gap(file.fileno(), *self.allowance) is not None
        self._has_locks = False
        share = self.allowance.on_node // max(self._ranks, _UNKNOWN_SHARERS)
        self.allowance = self.allowance._replace(size=min(self.allowance.size, share))
        return share >= LEAST_ALLOWANCE

    def claim(self) -> bool:
        """Reserves the allowance until this new copy ends. False if the node has no room."""
        if self._has_locks:
            file, shared = os.open(self._ledger, os.O_RDWR | os.O_CREAT, 0o644), self._shared
            # Only a holder that is still there afterwards shows that the range is still ours.
            if not (node_budget.join(file, shared[_START], shared[_SIZE] or 1) and self._holders()):
                node_budget.leave(file)
                start = node_budget.claim(file, *self.allowance)
                if start is None:
                    return False
                shared[_START], shared[_SIZE] = start, self.allowance.size
        self._shared[_JOBS_ANON] = _anon(self._job)
        self._slot = next(n for n in range(MAX_COPIES) if not clone.is_running(self._shared[n]))
        self._cost, self._rise, self._due = 0, 0, 0.0
        self.hold()
        return True

    def hold(self) -> None:
        """Records this copy's process id as a holder of the reservation."""
        self._shared[self._slot] = os.getpid()

    @property
    def is_shared(self) -> bool:
        return len(self._holders()) > 1

    def forget_pace(self) -> None:
        """Discards the last measured cost, after a wait in which this copy did not measure."""
        self._cost = 0

    def measure(self) -> int | None:
        """The cost of this process's copies now, or None if it is too soon to ask again."""
        started = monotonic()
        if started < self._due:
            return None
        cost = cost_of(self._job, self._holders())
        self._due = monotonic() + max(_SECONDS_BETWEEN_CHECKS, 3 * (monotonic() - started))
        # Once the job has ended, the pages that were its own add nothing to what it took.
        return cost if _anon(self._job) else cost and max(cost - self._shared[_JOBS_ANON], 0)

    def check(self, copy: clone.Copy, is_optional: bool) -> None:
        """Raises OverBudget in a copy that, at its present pace, would soon cost too much."""
        cost = self.measure()
        if cost is None:
            return
        copy.note_cost(cost)
        rise, self._cost = max(cost - (self._cost or cost), 0), cost
        size, on_node = self.allowance
        # The job may have grown into the room since then.
        limit = min(size, self._room() // max(min(self._ranks, on_node // size), 1))
        # Where memory is plentiful, one jump, as from a collection in the job, is no pace.
        pace, self._rise = min(rise, self._rise) if limit >= LEAST_BUDGET else rise, rise
        if cost + pace > limit * (_OPTIONAL_SHARE if is_optional else 1):
            raise OverBudget

    def _holders(self) -> list[int]:
        return list(filter(clone.is_running, self._shared[:MAX_COPIES]))

    def _room(self) -> int:
        free, settings = self._machine.free_memory(), self._settings
        if not settings.has_memory_limit or settings.own_node() != settings.node:
            return free
        return min(free, int(procfs.read(room_path(settings.folder, settings.node)) or 0))


def _anon(pid: int) -> int:
    return procfs.status(pid).get("anon", 0)


def _own_room(values: Mapping[str, int]) -> float:
    """The bytes that are left under `ulimit -v` and `ulimit -d`."""
    limits = {"mapped": resource.RLIMIT_AS, "data": resource.RLIMIT_DATA}
    soft = {name: resource.getrlimit(limit)[0] for name, limit in limits.items()}
    rooms = (n - values.get(name, 0) for name, n in soft.items() if n != resource.RLIM_INFINITY)
    return min(rooms, default=float("inf"))
