"""Measures which statements of a program run, and what its expressions evaluate to."""

from __future__ import annotations

import math
from array import array
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import libcst as cst

from leakrepro.minimize.oracle.private_values import is_private
from leakrepro.minimize.oracle.trial_events import ScriptFailed, StatementRan, ValueSeen
from leakrepro.minimize.oracle.trial_runner import Placement, Trial, TrialRunner
from leakrepro.minimize.passes.values import Value
from leakrepro.minimize.syntax import marks
from leakrepro.minimize.syntax.instrumentation import Probed, probed
from leakrepro.minimize.syntax.program import Program
from leakrepro.minimize.syntax.tree import Node, Statement, body_of
from leakrepro.probe.trial import messages
from leakrepro.probe.trial.coverage import COUNTS_SUFFIX

LEAST_TURNS = 12
_PLACES = (cst.For, cst.While, cst.FunctionDef)


@dataclass(frozen=True)
class Coverage:
    program: Program
    ending: str
    seconds: float
    # How often each statement ran, for each process in the order of birth.
    counts: list[dict[Statement, int]]
    first_turn: dict[Statement, int]
    callers: dict[Statement, set[Statement]]
    values: dict[Node, Value]
    error: str | None
    failed_at: list[Statement]

    @property
    def idle(self) -> set[Node]:
        """The statements that ran in no process."""
        reporting = self.counts[0] if self.counts else {}
        return {one for one in reporting if not any(counts[one] for counts in self.counts)}

    def after(self, turn: int) -> set[Node]:
        """The statements that first ran at this iteration or later."""
        return {one for one, first in self.first_turn.items() if first >= turn}

    def turns(self, place: Node) -> int:
        return max(self._turns_by_process(place), default=0)

    def is_even(self, place: Node) -> bool:
        """Whether every process that ran this place ran it equally often."""
        return len(set(filter(None, self._turns_by_process(place)))) == 1

    def _turns_by_process(self, place: Node) -> list[int]:
        return [counts.get(one, 0) for counts in self.counts for one in body_of(place)[:1]]

    def clock_places(self, steps: int) -> list[Node]:
        """The loops and functions that could count the leak's turns, the best first."""
        program = self.program
        origins = [one for one in program.marked(marks.ORIGIN) if one in self.callers]
        around_origin = {place for one in origins for place in self._places_around(one)}

        def order(place: Node) -> tuple[bool, bool, float, int]:
            distance = round(abs(math.log(self.turns(place) / max(steps, 1))), 1)
            depth = len(self._places_around(body_of(place)[0]))
            return place not in around_origin, isinstance(place, cst.FunctionDef), distance, depth

        places = [one for one in program.statements if isinstance(one, _PLACES)]
        return sorted((one for one in places if self.turns(one) >= LEAST_TURNS), key=order)

    def _places_around(self, statement: Statement) -> set[Node]:
        stack = {statement, *self.callers.get(statement, ())}
        around = (one for at in stack for one in (at, *self.program.ancestors(at)))
        return {one for one in around if isinstance(one, _PLACES)}


def measure_coverage(
    runner: TrialRunner,
    program: Program,
    placement: Placement,
    timeout: float,
    enough: float | None,
) -> Coverage:
    """Runs one whole trial, or stops it after `enough` seconds.

    That is turns if it has a clock, and else seconds. Values are taken only with a clock.
    """
    probes = probed(program, with_values=program.clock is not None)
    starts = program.marked(marks.ORIGIN) or [one for one in probes.statements if _is_loop(one)]
    timed_from = tuple(at for at, one in enumerate(probes.statements) if one in starts)
    task = messages.CoverageOrder(len(probes.statements), enough, timed_from)
    if program.clock:
        task = messages.CoverageOrder(len(probes.statements), turns=int(enough) if enough else None)
    with runner.trial(probes.code, placement, task, timeout, to_the_end=True) as trial:
        by_line = probes.statement_by_line()
        first_turn: dict[Statement, int] = {}
        callers: dict[Statement, set[Statement]] = defaultdict(set)
        for event in trial.of_kind(StatementRan):
            statement = probes.statements[event.statement]
            first_turn[statement] = min(event.turn, first_turn.get(statement, event.turn))
            callers[statement].update(by_line[number] for number in event.lines)
        error = next(iter(trial.of_kind(ScriptFailed)), None)
        return Coverage(
            program=program,
            ending=trial.ending,
            seconds=trial.seconds,
            counts=[_counts(path, probes) for path in _count_files(trial)],
            first_turn=first_turn,
            callers=dict(callers),
            values=_values(trial, probes, runner.scratch),
            error=error.message if error else None,
            failed_at=[by_line[number] for number in error.lines] if error else [],
        )


def _is_loop(statement: Statement) -> bool:
    return isinstance(statement, (cst.For, cst.While))


def _count_files(trial: Trial) -> list[Path]:
    paths = trial.notes.glob(f"*{COUNTS_SUFFIX}")
    return sorted(paths, key=lambda path: int(path.stem.partition("-")[2]))


def _counts(path: Path, probes: Probed) -> dict[Statement, int]:
    return dict(zip(probes.statements, array("q", path.read_bytes())))


def _values(trial: Trial, probes: Probed, scratch: Path) -> dict[Node, Value]:
    seen: dict[int, list[tuple[str, str] | None]] = defaultdict(list)
    for event in trial.of_kind(ValueSeen):
        seen[event.expression].append(event.value)
    values = {}
    for number in sorted(seen):
        node, (first, *later) = probes.expressions[number], seen[number]
        if first and not is_private(node, first[1], str(scratch)):
            values[node] = Value(first[0], first[1], any(one != first for one in later))
    return values
