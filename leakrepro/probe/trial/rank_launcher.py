"""Forks one trial's ranks, holds them to its limits, and leaves none of its processes behind."""

from __future__ import annotations

import contextlib
import ctypes
import json
import os
import select
import signal
import socket
from time import monotonic

from ..counters import procfs
from ..write_guard import confinement
from .messages import EVENTS_FILE, Launch, read_lines, read_orders
from .rank import run_rank

_POLL_SECONDS = 0.004
_WEIGHING_SECONDS = 0.05
_PR_SET_CHILD_SUBREAPER = 36


def launch_trial(launch: Launch, client: socket.socket) -> None:
    """Runs one trial to its end, and tells the client how it ended."""
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    os.environ.update(launch.variables)
    confinement.narrow(read_orders().guard)  # here, so that the ranks may look into each other
    ranks = set()
    try:
        for rank in range(launch.nproc):
            pid = os.fork()
            if pid == 0:
                client.close()
                run_rank(launch, rank)
            ranks.add(pid)
        ending = _await_end(launch, ranks, client)
    finally:
        _end_descendants()
    client.sendall(json.dumps(ending).encode() + b"\n")


def _await_end(launch: Launch, ranks: set[int], client: socket.socket) -> str:
    events = os.path.join(read_orders().notes, EVENTS_FILE)
    started = weighed = monotonic()
    size = 0
    while not select.select([client], [], [], _POLL_SECONDS)[0]:
        codes = _reap()
        if os.path.exists(events) and size < (size := os.path.getsize(events)):
            ending = _ending_in(events, launch)
            if ending:
                return ending
        if any(codes.get(pid) for pid in ranks):
            return "crashed"
        ranks -= codes.keys()
        if not ranks:
            return "finished"
        now = monotonic()
        if now - started > launch.seconds:
            return "timeout"
        if now - weighed > _WEIGHING_SECONDS:
            weighed = now
            if sum(procfs.status(pid).get("anon", 0) for pid in _descendants()) > launch.memory:
                return "memory"
    return "cancelled"


def _ending_in(path: str, launch: Launch) -> str | None:
    pids: dict[str, set[int]] = {}
    decided_ranks = set()
    for event in read_lines(path):
        if event["kind"] in ("overrun", "enough"):
            return str(event["kind"])
        pids.setdefault(event["kind"], set()).add(event["pid"])
        if event["kind"] == "decided":
            decided_ranks.add(event["rank"])
    if not launch.stops_when_decided or len(decided_ranks) < launch.nproc:
        return None
    return None if any(map(procfs.is_running, pids["begun"] - pids["decided"])) else "decided"


def _reap() -> dict[int, int]:
    codes = {}
    with contextlib.suppress(ChildProcessError):
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            codes[ended[0]] = ended[1]
    return codes


def _descendants() -> list[int]:
    children: dict[int, list[int]] = {}
    for name in filter(str.isdigit, os.listdir("/proc")):
        fields = procfs.read(f"/proc/{name}/stat").rpartition(b")")[2].split(None, 2)
        if fields:
            children.setdefault(int(fields[1]), []).append(int(name))
    family = [os.getpid()]
    for pid in family:
        family += children.get(pid, [])
    return family[1:]


def _end_descendants() -> None:
    while True:
        for pid in _descendants():
            with contextlib.suppress(OSError):
                os.kill(pid, signal.SIGKILL)
        try:
            os.wait()
        except ChildProcessError:
            return

        _reap()
