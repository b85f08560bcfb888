"""Defines the messages between the minimizer and a trial's processes."""

from __future__ import annotations

import json
import os
from collections.abc import Sequence
from typing import Any, NamedTuple

TRIAL_VARIABLE = "LEAKREPRO_TRIAL"
EVENTS_FILE = "events.jsonl"
SOCKET_FILE = "server.sock"
# The calls that the minimizer puts into a candidate.
TURN, RAN, SEEN = "__turn__", "__ran__", "__seen__"


class Watch(NamedTuple):
    """The iterations at which to read the counters, take two snapshots, and begin tracing."""

    count_at: int
    first_at: int
    trace_at: int | None
    last_at: int
    # One more turn than this means that the loop has lost its bound.
    most_turns: int | None = None
    # A process in which these counters rose less than this by the first snapshot takes none.
    counters: tuple[str, ...] = ()
    least_rise: float | None = None
    collect: bool = False
    # The namespace and the name, if a library's global holds the leak.
    library_root: tuple[str, str] | None = None


class CoverageOrder(NamedTuple):
    """How many statements to count, and when an endless program has run for long enough."""

    statements: int
    # An endless program has been seen enough this long after one of these statements first ran.
    seconds: float | None = None
    timed_from: tuple[int, ...] = ()
    # Or after this many turns, once it has a clock.
    turns: int | None = None


class CallOrder(NamedTuple):
    """The line whose function's calls are to be recorded."""

    filename: str
    line: int


class Guard(NamedTuple):
    """The folders in which a program may write. The paths have no links in them."""

    writable: list[str]
    # The folder that takes its other writes.
    shadow: str
    has_landlock: bool


class Orders(NamedTuple):
    """What a guarded process is to do. It arrives as JSON in an environment variable."""

    guard: Guard
    import_log: str | None = None
    notes: str = ""
    preload: list[str] | None = None
    sizer_path: str = ""
    watch: Watch | None = None
    coverage: CoverageOrder | None = None
    calls: CallOrder | None = None

    def as_variables(self) -> dict[str, str]:
        return {TRIAL_VARIABLE: json.dumps(self)}

    def report(self, kind: str, **fields: object) -> None:
        event = {"kind": kind, "rank": int(os.environ.get("RANK", 0)), "pid": os.getpid()}
        append(os.path.join(self.notes, EVENTS_FILE), {**event, **fields})


class Launch(NamedTuple):
    """A request to the fork server for one trial."""

    script: str
    folder: str
    nproc: int
    variables: dict[str, str]
    seconds: float
    memory: float
    stops_when_decided: bool
    args: Sequence[str] = ()
    # Of a script that is run as a module.
    package: str = ""


def read_orders() -> Orders:
    orders = Orders(*json.loads(os.environ[TRIAL_VARIABLE]))
    return orders._replace(
        guard=Guard(*orders.guard),
        watch=Watch(*orders.watch) if orders.watch else None,
        coverage=CoverageOrder(*orders.coverage) if orders.coverage else None,
        calls=CallOrder(*orders.calls) if orders.calls else None,
    )


def append(path: str, record: object) -> None:
    """Appends one JSON line in one write, and keeps no descriptor that a trial would count."""
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o644)
    try:
        os.write(descriptor, json.dumps(record).encode() + b"\n")
    finally:
        os.close(descriptor)


def read_lines(path: str) -> list[Any]:
    try:
        with open(path, "rb") as source:
            return [json.loads(line) for line in source if line.endswith(b"\n")]
    except FileNotFoundError:
        return []
