"""Counts a process's children, which may pile up faster than the sampler finds them."""

from __future__ import annotations

import os

from . import procfs

# Some 100,000 process ids.
_MOST_BYTES = 1024**2
_USUAL_BYTES = 256


def read_children() -> dict[str, int]:
    """The main thread's children, and the private memory of one that is neither old nor new."""
    path = f"/proc/self/task/{os.getpid()}/children"
    listed = procfs.read(path, _USUAL_BYTES)
    if len(listed) == _USUAL_BYTES:
        listed = procfs.read_all(path, _MOST_BYTES)
    pids = listed.split()
    if not pids:
        return {"children": 0} if os.path.exists(path) else {}
    middle = procfs.sizes(f"/proc/{int(pids[len(pids) // 2])}/status")
    return {"children": len(pids), "child_anon": middle.get("RssAnon", 0)}
