"""Adds the few lines with which a reproducer shows its own leak."""

from __future__ import annotations

import math
import re

import libcst as cst

from leakrepro import units
from leakrepro.minimize.frameworks import GPU_READING
from leakrepro.minimize.syntax import marks
from leakrepro.minimize.syntax.program import Edit, Program, free_name
from leakrepro.minimize.syntax.tree import Node, Replacement, code_of, dotted, find
from leakrepro.probe.resources import RESOURCES, UNSHARED_PAGES

METER_COMMENT = "# meter"
_READINGS = 10
# Put in after the formatter, which would spread it over several lines.
_READING = "__reading__"
# Less growth than this may fit in the free space of a process's heap, and not show.
_LEAST_PLAIN_GROWTH = 4 * 1024**2
_MOST_SECONDS = 10.0
_RESIDENT = 'open("/proc/self/status").read().split("VmRSS:")[1].split()[0], "KiB"'
_PRIVATE = 'open("/proc/self/smaps_rollup").read().split("Private_Dirty:")[1].split()[0], "KiB"'


def with_meter(program: Program, turns: int) -> Program:
    """Prints a reading ten times in so many turns. Unchanged, if no place is known to repeat."""
    place = program.clock or next(iter(program.marked(marks.ORIGIN)), None)
    if place is None:
        return program
    counter, top = _own_counter(program, place), []
    if counter is None:
        name = free_name(["turns"], {one.name for one in program.scopes.variable_of.values()})
        counter, top = f"next({name})", [f"{name} = iter(range(10**15))  {METER_COMMENT}"]
    lines = (
        f"if {counter} % {max(turns // _READINGS, 1)} == 0:  {METER_COMMENT}\n"
        f"    print({_READING})  {METER_COMMENT}\n"
    )
    change: dict[Node, Replacement] = {place: [cst.parse_statement(lines), place]}
    module = program.apply(Edit(change)).module
    # After the imports, one of which may be from `__future__`.
    first = sum(code_of(one).lstrip().startswith("from __future__") for one in module.body)
    body = [*module.body[:first], *map(cst.parse_statement, top), *module.body[first:]]
    return Program(cst.Module(body))


def with_reading(source: str, resource: str, counters: tuple[str, ...]) -> str:
    row = RESOURCES[resource]
    reading = _PRIVATE if counters == UNSHARED_PAGES.counters else _RESIDENT
    if row.proc_folder:
        reading = f'len(__import__("os").listdir("/proc/self/{row.proc_folder}")), "{row.label}"'
    elif resource == "gpu":
        reading = GPU_READING.format(counter=counters[0])
    return source.replace(_READING, reading)


def long_enough_to_see(
    program: Program, rate: float, turns: int, seconds: float
) -> tuple[Program, int]:
    """Lengthens a counted main loop whose growth in bytes would be lost in the heap.

    `seconds` is how long it takes as it is.
    """
    loop = program.owner_of(program.clock) if program.clock else None
    is_plain = isinstance(loop, cst.For) and code_of(loop.iter) == f"range({turns})"
    if not (is_plain and isinstance(loop, cst.For) and 0 < rate * turns < _LEAST_PLAIN_GROWTH):
        return program, turns
    if (variable := program.variable(loop.target)) is None or variable.loads:
        return program, turns  # it may be an index
    wanted = min(4 * _LEAST_PLAIN_GROWTH / rate, turns * _MOST_SECONDS / max(seconds, 0.01))
    more = max(units.round_figure(math.ceil(wanted), 1), turns)
    return program.apply(Edit({find(loop.iter, cst.Integer)[0]: cst.Integer(str(more))})), more


def _own_counter(program: Program, place: Node) -> str | None:
    loop = program.owner_of(place)
    counts = isinstance(loop, cst.For) and re.fullmatch(r"range\((\d+, )?\d+\)", code_of(loop.iter))
    return dotted(loop.target) or None if counts and isinstance(loop, cst.For) else None
