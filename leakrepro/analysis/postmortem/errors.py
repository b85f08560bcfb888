"""Reads an exception's message for its cause: memory that ran out, a worker, or a lost peer."""

from __future__ import annotations

import re

from leakrepro.analysis import frameworks
from leakrepro.analysis.results import Resource

# The messages of Python, numpy and the system.
_OUT_OF_MEMORY: dict[Resource, str] = {
    "shm": r"(insufficient|out of) shared memory|/dev/shm.*No space left|No space left.*/dev/shm",
    "host": r"\b(_Array)?MemoryError\b|Cannot allocate memory|std::bad_alloc",
}
_CONNECTION_LOST = r"[Cc]onnection (closed|reset) by (remote )?peer"
_LONGEST_MESSAGE = 500


def exhausted_resource(message: str) -> Resource | None:
    """The resource that the message says ran out, if any."""
    for resource in {**_OUT_OF_MEMORY, **frameworks.OUT_OF_MEMORY}:
        patterns = (_OUT_OF_MEMORY.get(resource), frameworks.OUT_OF_MEMORY.get(resource))
        if any(re.search(pattern, message) for pattern in patterns if pattern):
            return resource
    return None


def last_exception(log: str) -> str | None:
    """The exception of the last traceback in a log, which a script printed before it exited."""
    _, found, rest = log.rpartition("Traceback (most recent call last):")
    lines = (frameworks.RANK_PREFIX.sub("", line) for line in rest.splitlines()[1:])
    unindented = (line[:_LONGEST_MESSAGE] for line in lines if line[:1].strip())
    return next(unindented, None) if found else None


def without_advice(message: str) -> str:
    """Cuts a GPU's out-of-memory error short. The traceback shows the rest."""
    found = frameworks.GPU_ERROR_BEFORE_ADVICE.match(message)
    return found[0] if found else message


def is_lost_contact(message: str) -> bool:
    """Whether it only says that another rank went away, or did not come."""
    return bool(re.search(_CONNECTION_LOST, message) or frameworks.LOST_PEER.search(message))


def worker_error(message: str, traceback: str) -> str | None:
    """The worker's own message, if a loader raised its worker's exception again in the rank."""
    if not frameworks.RAISED_IN_WORKER.search(message):
        return None
    lines = traceback.rpartition(frameworks.WORKER_TRACEBACK)[2].splitlines()[1:]
    own = (frameworks.RANK_PREFIX.sub("", line) for line in lines)
    return next((line[:_LONGEST_MESSAGE] for line in own if line[:1].strip()), message)


def dead_workers(message: str) -> set[int]:
    """The process ids of the workers that a loader says have died."""
    found = frameworks.DEAD_WORKERS.search(message)
    return set(map(int, re.findall(r"\d+", found[1]))) if found else set()
