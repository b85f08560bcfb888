"""Reads a process's counters from /proc. One that cannot be read is left out, never zero."""

from __future__ import annotations

import io
import os
import re
from typing import NamedTuple

from ..hooking.fault_isolation import ignoring

_STATUS = {
    b"VmSize": "mapped",
    b"VmHWM": "peak_rss",
    b"RssAnon": "anon",
    b"RssFile": "file",
    b"RssShmem": "shm",
    b"VmData": "data",
    b"VmSwap": "swap",
    b"Threads": "threads",
}
_STATUS_LINE = re.compile(rb"\n(" + b"|".join(_STATUS) + rb"):\s+(\d+)")
_PAGE_BYTES = os.sysconf("SC_PAGE_SIZE")
_SIZE_LINE = re.compile(rb"^(\w+):\s+(\d+) kB", re.MULTILINE)


def read(path: str, most: int = 16384) -> bytes:
    """The content of a small kernel file; empty if it is gone or forbidden."""
    with ignoring(OSError), io.FileIO(path) as file:
        return file.read(most)
    return b""


def read_all(path: str, most: int) -> bytes:
    """The same for a file of which the kernel gives a page at a time."""
    with ignoring(OSError), open(path, "rb") as file:
        return file.read(most)
    return b""


def sizes(path: str) -> dict[str, int]:
    """The "Name: N kB" lines of a file, in bytes."""
    return {name.decode(): int(kib) * 1024 for name, kib in _SIZE_LINE.findall(read(path, 4096))}


def status(pid: int | str = "self") -> dict[str, int]:
    """The counters that cost microseconds. Empty for a process that has ended."""
    values = {
        _STATUS[name]: int(number) * (1 if name == b"Threads" else 1024)
        for name, number in _STATUS_LINE.findall(read(f"/proc/{pid}/status"))
    }
    if "mapped" not in values:
        return {}
    with ignoring(OSError):
        # Linux 6.2 and later give the count as the folder's size.
        folder = f"/proc/{pid}/fd"
        values["fds"] = os.stat(folder).st_size or len(os.listdir(folder))
    return values


def page_tables(pid: int) -> int:
    return sizes(f"/proc/{pid}/status").get("VmPTE", 0)


def cost_of_forking() -> int:
    """The kernel copies page tables and pinned pages at once."""
    own = sizes("/proc/self/status")
    return own.get("VmPTE", 0) + own.get("VmPin", 0)


def sharing(pid: int) -> dict[str, int]:
    """The counters that tell shared pages from private ones. The kernel walks every page."""
    found = sizes(f"/proc/{pid}/smaps_rollup")
    if "Pss" not in found:
        return {}
    return {
        "pss": found["Pss"],
        "uss": found["Private_Clean"] + found["Private_Dirty"],
        "private_dirty": found["Private_Dirty"],
        "shared_dirty": found["Shared_Dirty"],
    }


class Stat(NamedTuple):
    """The fields of /proc/PID/stat that leakrepro uses."""

    name: str
    state: str
    parent: int
    cpu_seconds: float
    rss: int
    # As waitpid would give it, from when the process begins to end until it is reaped; else 0.
    wait_status: int
    # What its parent is sent when it ends.
    exit_signal: int


def stat(pid: int) -> Stat | None:
    head, _, tail = read(f"/proc/{pid}/stat", 2048).rpartition(b")")
    fields = tail.split()
    if len(fields) < 22:
        return None
    return Stat(
        name=head.partition(b"(")[2].decode(errors="replace"),
        state=fields[0].decode(),
        parent=int(fields[1]),
        cpu_seconds=(int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK"),
        rss=int(fields[21]) * _PAGE_BYTES,
        wait_status=int(fields[49]) if len(fields) > 49 else 0,
        exit_signal=int(fields[35]) if len(fields) > 35 else 0,
    )


def is_running(pid: int) -> bool:
    try:
        with open(f"/proc/{pid}/statm", "rb", buffering=0) as statm:
            return not statm.read(2).startswith(b"0")  # a zombie has no memory
    except (FileNotFoundError, ProcessLookupError):
        return False
    except OSError:  # such as no free descriptor, which says nothing about that process
        return True
