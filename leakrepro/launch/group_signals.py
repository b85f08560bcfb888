"""Tells a signal that was sent to this process alone from one that its whole group got."""

from __future__ import annotations

import contextlib
import re
import subprocess
import time

from leakrepro.probe.counters import procfs

# A scheduler signals a job's processes one after the other.
_SECONDS_TO_REACH_ALL = 0.1


class GroupSignals:
    """An idle process in this process group, whose pending signals show what the group got."""

    def __init__(self) -> None:
        self._seen = 0
        self._process = _idle_process()

    def also_got(self, number: int) -> bool:
        time.sleep(_SECONDS_TO_REACH_ALL)
        if self._process and (pending := _pending(self._process.pid)):
            self._seen |= pending
            # Only a new one can show the same signal again.
            spent, self._process = self._process, _idle_process()
            spent.kill()
            spent.communicate()
        bit = 1 << (number - 1)
        got, self._seen = self._seen & bit, self._seen & ~bit
        return bool(got)


def _idle_process() -> subprocess.Popen[bytes] | None:
    """Starts a process that waits on a pipe, and so ends with this one."""
    with contextlib.suppress(OSError):
        return subprocess.Popen(
            ["cat"], stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        )
    return None


def _pending(pid: int) -> int:
    found = re.search(rb"ShdPnd:\s*([0-9a-f]+)", procfs.read(f"/proc/{pid}/status"))
    return int(found[1], 16) if found else 0
