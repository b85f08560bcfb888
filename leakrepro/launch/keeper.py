"""Runs the job, and sees that none of its processes outlives the run.

    python keeper.py DESCRIPTOR

DESCRIPTOR is a socket to the supervisor. It brings the command, folder and environment, and takes
back the job's exit status.

When the supervisor closes it, or dies in any way, the keeper ends the job. As a subreaper it
inherits every orphan, whatever session the launcher put it in. A supervisor that is still there
may first send the name of processes that are to be waited for, not ended.
"""

from __future__ import annotations

import contextlib
import ctypes
import json
import os
import select
import signal
import socket
import subprocess
import sys
import time

import psutil

GRACE_SECONDS = 5.0
_PR_SET_CHILD_SUBREAPER = 36


def adopt_orphans() -> None:
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def main(descriptor: int) -> None:
    adopt_orphans()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    supervisor = socket.socket(fileno=descriptor)
    request = json.loads(supervisor.makefile("rb").readline())
    spared = ""
    try:
        # OneFlow's launcher signals only a group that it leads.
        job = subprocess.Popen(
            request["command"], cwd=request["cwd"], env=request["env"], start_new_session=True
        )
        while not select.select([supervisor], [], [], 0.02)[0]:
            code = _reap().get(job.pid)
            if code is not None:
                with contextlib.suppress(OSError):
                    supervisor.sendall(b"%d\n" % code)
        with contextlib.suppress(OSError):
            spared = supervisor.recv(64).decode()
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        _end_descendants(spared)


def _reap() -> dict[int, int]:
    codes = {}
    with contextlib.suppress(ChildProcessError):
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            codes[ended[0]] = os.waitstatus_to_exitcode(ended[1])
    return codes


def _end_descendants(spared: str) -> None:
    deadline = time.monotonic() + GRACE_SECONDS
    asked: set[int] = set()
    while family := psutil.Process().children(recursive=True):
        for process in family:
            with contextlib.suppress(psutil.Error):
                if spared and process.name() == spared:
                    continue
                if time.monotonic() > deadline:
                    process.kill()
                elif process.pid not in asked:
                    asked.add(process.pid)
                    process.terminate()
        time.sleep(0.02)
        _reap()


if __name__ == "__main__":
    main(int(sys.argv[1]))
