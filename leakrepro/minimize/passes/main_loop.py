"""Makes the main loop a plain count, with as many turns as it had."""

from __future__ import annotations

from collections.abc import Iterator

import libcst as cst

from leakrepro.minimize.passes.unwrapping import first_values
from leakrepro.minimize.passes.values import Values, expression_for
from leakrepro.minimize.syntax import marks
from leakrepro.minimize.syntax.program import Edit, Program, free_name
from leakrepro.minimize.syntax.tree import (
    Node,
    Replacement,
    Statement,
    assignment,
    body_of,
    code_of,
    dotted,
    find,
    replaced,
)
from leakrepro.probe.trial.coverage import LITERAL, STAND_IN


def counted_loop(program: Program, values: Values, turns: int) -> Iterator[Edit]:
    """Replaces a loader's batches by made-up tensors, and runs a loop over epochs once."""
    loop = program.owner_of(program.clock) if program.clock else None
    if not isinstance(loop, (cst.For, cst.While)) or marks.ORIGIN in marks.marks_of(loop):
        return
    is_a_range = isinstance(loop, cst.For) and code_of(loop.iter).startswith("range(")
    outer = [one for one in program.ancestors(loop) if isinstance(one, (cst.For, cst.While))]
    if is_a_range and not outer and _length(loop) in (turns, None) and _is_plain(loop):
        return
    for counted, imports in _counted(program, loop, values, turns):
        change: dict[Node, Replacement] = {loop: counted}
        for around in outer[:1]:
            once: list[Statement] = [replaced(one, change) for one in body_of(around)]
            if isinstance(around, cst.For):
                firsts = first_values(around.iter)[:1]
                once[:0] = [assignment(around.target, v) for v in firsts]
            yield Edit({around: once}, imports=imports)
        if code_of(counted) != code_of(loop):
            yield Edit(change, imports=imports)


def _is_plain(loop: cst.For | cst.While) -> bool:
    return isinstance(loop, cst.For) and len(find(loop.iter, cst.Name)) == 1


def _length(loop: cst.For | cst.While) -> int | None:
    bounds = find(loop.iter, cst.Arg) if isinstance(loop, cst.For) else []
    numbers = [one.value.evaluated_value for one in bounds if isinstance(one.value, cst.Integer)]
    return len(range(*numbers)) if numbers and len(numbers) == len(bounds) else None


def _counted(
    program: Program, loop: cst.For | cst.While, values: Values, turns: int
) -> Iterator[tuple[cst.For, tuple[str, ...]]]:
    counter, start, fills = "", 0, []
    imports: set[str] = set()
    for name in find(loop.target, cst.Name) if isinstance(loop, cst.For) else []:
        variable = program.variable(name)
        loads = variable.loads if variable else []
        first = next((values[load] for load in loads if load in values), None)
        if first and first.varies and first.code.isdecimal() and not counter:
            counter, start = name.value, min(int(first.code), 1)
        elif first and first.kind in (LITERAL, STAND_IN):
            value, needed = expression_for(program, first.code)
            fills.append(assignment(name.value, value))
            imports.update(needed)
        elif loads:
            return
    taken = {one.name for one in program.scopes.variable_of.values()}
    taken -= (
        {dotted(one) for one in find(loop.target, cst.Name)} if isinstance(loop, cst.For) else set()
    )
    taken |= {code_of(one).partition(" ")[0] for one in fills}
    bounds = f"1, {turns + 1}" if start else str(turns)
    clock, *body = body_of(loop)
    yield (
        cst.For(
            cst.Name(counter or free_name(["step", "_"], taken)),
            cst.parse_expression(f"range({bounds})"),
            cst.IndentedBlock([clock, *fills, *body]),
        ),
        tuple(sorted(imports)),
    )
