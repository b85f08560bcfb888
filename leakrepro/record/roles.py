"""Tells a node's ranks from their launchers and workers.

A process cannot know this when it starts. `python train.py` is rank 0 if it trains, a launcher if
it spawns the trainers, and both under Lightning. So the probe only writes down what each process
was told and what it did, and the roles are settled here.
"""

from __future__ import annotations

from dataclasses import dataclass, field

from msgspec import UNSET

from leakrepro.record.events import Joined, Spawned
from leakrepro.record.process import Process, counted_clock, is_training


@dataclass
class Roles:
    # Each rank's process with its workers, in order of birth. A restart repeats a rank's number.
    ranks: dict[Process, list[Process]] = field(default_factory=dict)
    launchers: list[Process] = field(default_factory=list)


def settle_roles(processes: list[Process]) -> Roles:
    """Sorts processes into ranks, workers and launchers, and gives each its rank's number."""
    roles = Roles()
    # The rank or launcher that each process id belongs to.
    heads: dict[int, Process] = {}
    for process in processes:
        owner = _owner(process, heads, roles)
        claim = claimed_rank(process)
        if owner is None:
            is_rank = process.header.role == "rank" or claim is not None
        elif claim is not None and owner in roles.ranks and _only_launched(owner, process):
            del roles.ranks[owner]
            roles.launchers.append(owner)
            is_rank = True
        else:
            is_rank = claim is not None and (owner not in roles.ranks or _is_peer(owner, process))
        if is_rank:
            process.rank = process.rank if claim is None else claim
            roles.ranks[process] = []
            heads[process.pid] = process
        elif owner is not None:
            process.rank = owner.rank
            roles.ranks.get(owner, []).append(process)
            heads[process.pid] = owner
    _drop_side_programs(roles)
    return roles


def claimed_rank(process: Process) -> int | None:
    """The rank given by its process group, its launcher's variables or the framework's `spawn`."""
    joined, place = process.last(Joined), process.header.place
    if joined and not (place and joined.world == 1):
        return joined.rank
    if place:
        return place.rank
    if process.header.role == "rank" and process.header.owner is UNSET:
        return process.header.rank
    spawned = process.last(Spawned)
    return spawned.index if spawned else None


def is_trainer(process: Process) -> bool:
    return bool(process.last(Joined)) or _trains(process) or _has_own_slot(process)


def world_size(process: Process) -> int | None:
    joined, place = process.last(Joined), process.header.place
    sizes = (joined.world if joined else None, place.world if place else None)
    return max(filter(None, sizes), default=None)


def _owner(process: Process, heads: dict[int, Process], roles: Roles) -> Process | None:
    header = process.header
    if isinstance(header.owner, int) and header.owner in heads:
        return heads[header.owner]
    if header.role == "rank":
        return None
    return next((one for one in reversed(roles.ranks) if one.rank == header.rank), None)


def _trains(process: Process) -> bool:
    return any(map(is_training, process.journals))


def _has_own_slot(process: Process) -> bool:
    """Whether a launcher of ranks started it, and not a scheduler that starts one task a node."""
    place = process.header.place
    return place is not None and place.local_rank is not None


def _only_launched(owner: Process, child: Process) -> bool:
    if owner.last(Joined) or _trains(owner):
        return False
    if not (is_trainer(child) or child.header.place):
        # It was only spawned, perhaps to help a program whose own loop is the job.
        return not any(map(counted_clock, owner.journals))
    return _has_own_slot(child) or not _has_own_slot(owner)


def _is_peer(owner: Process, child: Process) -> bool:
    """Whether a rank's child is another rank. Mere helpers form a group of their own."""
    same_group = child.last(Joined) and world_size(child) == world_size(owner)
    return bool(same_group) and claimed_rank(child) != owner.rank and not _has_own_slot(owner)


def _drop_side_programs(roles: Roles) -> None:
    """Leaves out the other Python programs that a shell script runs around the training."""
    numbers = {one.rank for one in roles.ranks if is_trainer(one)}
    roles.ranks = {
        one: workers
        for one, workers in roles.ranks.items()
        if not numbers or is_trainer(one) or claimed_rank(one) not in (None, *numbers)
    }
