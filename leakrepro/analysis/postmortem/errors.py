"""What an exception's text says of its cause."""

from __future__ import annotations

import re

from leakrepro.analysis.results import Resource

_EXHAUSTED: dict[Resource, re.Pattern[str]] = {
    "shm": re.compile(
        r"unable to (write to file|allocate shared memory\(shm\) for file) </"
        r"|(insufficient|out of) shared memory|/dev/shm.*No space left|No space left.*/dev/shm"
    ),
    "host": re.compile(
        r"\b(_Array)?MemoryError\b|DefaultCPUAllocator: (can't allocate|not enough) memory"
        r"|Cannot allocate memory|std::bad_alloc"
    ),
    "gpu": re.compile(
        r"\bOutOfMemoryError\b|(CUDA|HIP)( error:| failure 2)? '?out of memory"
        r"|cudaErrorMemoryAllocation|CU(BLAS|DNN)_STATUS_ALLOC_FAILED"
    ),
}
_COMPLAINT = re.compile(
    r"Dist(Backend|Network|Store)Error|NCCL (error|communicator)|ncclRemoteError|/gloo/"
    r"|[Cc]onnection (closed|reset) by (remote )?peer|Watchdog caught"
)
_ALLOCATION_AND_ROOM = re.compile(r".*out of memory\. Tried to allocate .*? is free\.")
_FROM_WORKER = re.compile(r"Caught \w+ in DataLoader worker process")
_NAMED_WORKERS = re.compile(r"DataLoader worker \(pid(?:\(s\))? ([\d, ]+)\)")


def exhausted_resource(message: str) -> Resource | None:
    return next((name for name, sign in _EXHAUSTED.items() if sign.search(message)), None)


def without_advice(message: str) -> str:
    """torch's CUDA error goes on for a page, which is the traceback's to show."""
    found = _ALLOCATION_AND_ROOM.match(message)
    return found[0] if found else message


def is_complaint(message: str) -> bool:
    """It only says that another rank went away, or did not come."""
    return bool(_COMPLAINT.search(message))


def workers_own_words(message: str, traceback: str) -> str | None:
    """A loader raises its worker's exception again in the rank, with the original at the end."""
    if not _FROM_WORKER.search(message):
        return None
    lines = traceback.rpartition("Original Traceback")[2].splitlines()[1:]
    own = (re.sub(r"^\[rank\d+\]: ", "", line) for line in lines)
    return next((line[:500] for line in own if line[:1].strip()), message)


def named_workers(message: str) -> set[int]:
    found = _NAMED_WORKERS.search(message)
    return set(map(int, re.findall(r"\d+", found[1]))) if found else set()
