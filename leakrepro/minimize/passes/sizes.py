"""Makes large numbers smaller."""

from __future__ import annotations

from collections.abc import Iterator

import libcst as cst

from leakrepro.minimize.passes.arguments import is_loop_bound
from leakrepro.minimize.syntax.program import Edit, Effect, Program
from leakrepro.minimize.syntax.tree import Node, Replacement

LEAST_LARGE = 128
_DIVISORS = (16, 2)


def sizes(program: Program) -> Iterator[Edit]:
    """Shrinks numbers. Equal ones shrink together, since shapes must go on matching."""
    alike: dict[int, list[Node]] = {}
    for number in program.all(cst.Integer):
        is_argument = any(isinstance(one, cst.Call) for one in program.ancestors(number))
        if is_argument and not is_loop_bound(program, number):
            alike.setdefault(number.evaluated_value, []).append(number)
    for value in sorted(alike, reverse=True):
        for divisor in _DIVISORS if value >= LEAST_LARGE else ():
            change: dict[Node, Replacement] = {
                one: cst.Integer(str(value // divisor)) for one in alike[value]
            }
            yield Edit(change, Effect.RESIZES)
