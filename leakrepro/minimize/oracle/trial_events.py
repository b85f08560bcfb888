"""The events that a trial's processes report to the minimizer, one type for each `kind`."""

from __future__ import annotations

from pathlib import Path

import msgspec

from leakrepro.probe.trial.messages import EVENTS_FILE, read_lines


class TrialEvent(msgspec.Struct, frozen=True, tag_field="kind"):
    rank: int
    pid: int


class LoopBegun(TrialEvent, frozen=True, tag="begun"):
    """The main loop has begun its first iteration."""


class LoopOverrun(TrialEvent, frozen=True, tag="overrun"):
    """The main loop has gone on for longer than the original's."""


class CountersRead(TrialEvent, frozen=True, tag="counters"):
    turn: int
    values: dict[str, int]


class Decided(TrialEvent, frozen=True, tag="decided"):
    """The process has taken its last measurement."""


class SeenEnough(TrialEvent, frozen=True, tag="enough"):
    """Coverage has been recorded for as long as was asked."""


class StatementRan(TrialEvent, frozen=True, tag="ran"):
    statement: int
    turn: int
    # The script's lines on the stack, innermost first.
    lines: list[int]


class ValueSeen(TrialEvent, frozen=True, tag="value"):
    expression: int
    # How it can be written, and the code for it. None if it cannot be.
    value: tuple[str, str] | None


class CallSeen(TrialEvent, frozen=True, tag="call"):
    """A call of a function that was running at the leak's line, as code."""

    function: str
    is_from_library: bool
    imports: list[str]
    # What the call needs, to be made once: a name for each, and its code.
    objects: list[tuple[str, str]]
    # The calls of the same object's other methods that came only once, and before.
    earlier: list[str]
    call: str


class ScriptFailed(TrialEvent, frozen=True, tag="error"):
    message: str
    lines: list[int]


_TYPES = {one.__struct_config__.tag: one for one in TrialEvent.__subclasses__()}


def read_events(folder: Path) -> list[TrialEvent]:
    lines = read_lines(str(folder / EVENTS_FILE))
    return [msgspec.convert(line, _TYPES[line["kind"]]) for line in lines]
