"""Shares out a node's memory for copies, as locked byte ranges of one empty file.

The kernel refuses a range that overlaps another's, and frees it however its holder ends.
"""

from __future__ import annotations

import fcntl
import struct

_FLOCK = struct.Struct("hhqqi4x")


def first_gap(ledger: int, size: int, total: int) -> int | None:
    """The start of the first `size` free bytes within the first `total`, or None."""
    start = 0
    while start + size <= total:
        kind, taken_from, length = _ask(ledger, fcntl.F_OFD_GETLK, fcntl.F_WRLCK, start, size)
        if kind == fcntl.F_UNLCK:
            return start
        start = taken_from + length if length else total
    return None


def claim(ledger: int, size: int, total: int) -> int | None:
    """Takes the first gap for as long as this descriptor is open, and gives its start."""
    while (start := first_gap(ledger, size, total)) is not None:
        if _lock(ledger, fcntl.F_WRLCK, start, size) and join(ledger, start, size):
            return start
    return None


def join(ledger: int, start: int, size: int) -> bool:
    """Shares a range with those that have claimed it. One process's copies hold one together."""
    return _lock(ledger, fcntl.F_RDLCK, start, size)


def leave(ledger: int) -> None:
    _lock(ledger, fcntl.F_UNLCK, 0, 0)


def _lock(ledger: int, kind: int, start: int, size: int) -> bool:
    try:
        _ask(ledger, fcntl.F_OFD_SETLK, kind, start, size)
    except BlockingIOError:
        return False
    return True


def _ask(ledger: int, command: int, kind: int, start: int, size: int) -> tuple[int, int, int]:
    answer = _FLOCK.unpack(fcntl.fcntl(ledger, command, _FLOCK.pack(kind, 0, start, size, 0)))
    return answer[0], answer[2], answer[3]
