"""Tells a node's ranks from their launchers and workers.

A process cannot know this when it starts. `python train.py` is rank 0 if it trains, a launcher if
it spawns the trainers, and both under Lightning. So the probe only writes down what each process
was told and what it did, and the roles are settled here.
"""

from __future__ import annotations

from dataclasses import dataclass, field

from leakrepro.record.process import Process, counted_clock, is_training


@dataclass
class Roles:
    # Each rank's process with its workers, in order of birth. A restart repeats a rank's number.
    ranks: dict[Process, list[Process]] = field(default_factory=dict)
    launchers: list[Process] = field(default_factory=list)


def settle_roles(processes: list[Process]) -> Roles:
    """Also gives each process its rank's number."""
    roles = Roles()
    # The rank or launcher that each process id belongs to.
    heads: dict[int, Process] = {}
    for process in processes:
        owner = _owner(process, heads, roles)
        claim = claimed_rank(process)
        if owner is None:
            is_rank = process.header["role"] == "rank" or claim is not None
        elif claim is not None and owner in roles.ranks and _only_launched(owner, process):
            del roles.ranks[owner]
            roles.launchers.append(owner)
            is_rank = True
        else:
            is_rank = claim is not None and (owner not in roles.ranks or _is_peer(owner, process))
        if is_rank:
            process.rank = process.header["rank"] if claim is None else claim
            roles.ranks[process] = []
            heads[process.pid] = process
        elif owner is not None:
            process.rank = owner.rank
            roles.ranks.get(owner, []).append(process)
            heads[process.pid] = owner
    _drop_side_programs(roles)
    return roles


def claimed_rank(process: Process) -> int | None:
    """By its process group, its launcher's variables, or its place among spawned trainers."""
    joined, place = process.last("joined"), process.header.get("place")
    if joined and not (place and joined["world"] == 1):
        return int(joined["rank"])
    if place:
        return int(place["rank"])
    if process.header["role"] == "rank" and "owner" not in process.header:  # it was certain
        return int(process.header["rank"])
    spawned = process.last("spawned")
    return int(spawned["index"]) if spawned else None


def is_trainer(process: Process) -> bool:
    return bool(process.last("joined")) or _trains(process) or _has_own_slot(process)


def world_size(process: Process) -> int | None:
    sizes = (process.last("joined") or {}, process.header.get("place") or {})
    return max(filter(None, (one.get("world") for one in sizes)), default=None)


def _owner(process: Process, heads: dict[int, Process], roles: Roles) -> Process | None:
    header = process.header
    if header.get("owner") in heads:
        return heads[header["owner"]]
    if header["role"] == "rank":
        return None
    return next((one for one in reversed(roles.ranks) if one.rank == header["rank"]), None)


def _trains(process: Process) -> bool:
    return any(map(is_training, process.tracks))


def _has_own_slot(process: Process) -> bool:
    """A launcher of ranks started it, as against a scheduler that starts one task on each node."""
    return (process.header.get("place") or {}).get("local_rank") is not None


def _only_launched(owner: Process, child: Process) -> bool:
    if owner.last("joined") or _trains(owner):
        return False
    if not (is_trainer(child) or child.header.get("place")):
        # It was only spawned, perhaps to help a program whose own loop is the job.
        return not any(map(counted_clock, owner.tracks))
    return _has_own_slot(child) or not _has_own_slot(owner)


def _is_peer(owner: Process, child: Process) -> bool:
    """A rank may also start helpers that form a group of their own, as an inference engine does."""
    same_group = child.last("joined") and world_size(child) == world_size(owner)
    return bool(same_group) and claimed_rank(child) != owner.rank and not _has_own_slot(owner)


def _drop_side_programs(roles: Roles) -> None:
    """A shell script may run other Python programs before, beside and after the training."""
    numbers = {one.rank for one in roles.ranks if is_trainer(one)}
    roles.ranks = {
        one: workers
        for one, workers in roles.ranks.items()
        if not numbers or is_trainer(one) or claimed_rank(one) not in (None, *numbers)
    }
