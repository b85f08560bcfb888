"""Cuts, in one move, all that the leak's own statements do not depend on."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator

import libcst as cst

from leakrepro.minimize.passes.values import Values, expression_for
from leakrepro.minimize.syntax import marks
from leakrepro.minimize.syntax.program import STATEMENTS, Edit, Program
from leakrepro.minimize.syntax.scopes import Variable
from leakrepro.minimize.syntax.tree import Node, Replacement, Statement, walk
from leakrepro.probe.trial.coverage import STAND_IN

_DEFINITIONS = (cst.FunctionDef, cst.ClassDef)
_PARTS = (cst.Attribute, cst.Subscript)


def slices(program: Program, values: Values) -> Iterator[Edit]:
    """First with made-up tensors for what the leak's statement is given, and then without."""
    roots = [*program.marked(marks.ORIGIN), *program.marked(marks.KEEPER)]
    if not roots:
        return
    inputs = [
        name for one in program.marked(marks.ORIGIN) for name in _inputs(program, one, values)
    ]
    roots += filter(None, [program.clock])
    for replaced_names in [inputs, []] if inputs else [[]]:
        change: dict[Node, Replacement] = dict.fromkeys(outside(program, roots, replaced_names))
        imports: set[str] = set()
        for name in replaced_names:
            change[name], needed = expression_for(program, values[name].code)
            imports.update(needed)
        if change:
            yield Edit(change, imports=tuple(sorted(imports)))


def outside(
    program: Program, roots: Iterable[Statement], ignored: Collection[Node] = ()
) -> list[Statement]:
    """The outermost statements that set no variable which the roots come to read.

    A function or a class that is needed stays whole, unless it holds the main loop.
    """
    holds_the_loop = set(program.ancestors(program.clock)) if program.clock else set()
    needed: set[Node] = set()
    followed: set[Variable] = set()
    pending: list[Node] = list(roots)
    while pending:
        statement = pending.pop()
        if statement in needed or not isinstance(statement, STATEMENTS):
            continue
        needed.add(statement)
        pending += program.ancestors(statement)
        if isinstance(statement, _DEFINITIONS) and statement not in holds_the_loop:
            pending += walk(statement)
        elif isinstance(statement, _DEFINITIONS) and (own := program.variable(statement.name)):
            pending += map(program.statement_of, own.loads)
        names = (one for one in walk(statement, skip=STATEMENTS) if one not in ignored)
        for variable in set(filter(None, map(program.variable, names))) - followed:
            followed.add(variable)
            changes = [one for one in variable.loads if _sets_a_part(program, one)]
            pending += map(program.statement_of, [*variable.stores, *changes])
    return [
        one
        for one in program.statements
        if one not in needed
        and all(
            above in needed for above in program.ancestors(one) if isinstance(above, STATEMENTS)
        )
    ]


def _sets_a_part(program: Program, name: Node) -> bool:
    """As `state` does in `state.items[key] = value`."""
    node = name
    while isinstance(parent := program.parents[node], _PARTS) and parent.value is node:
        node = parent
    return node is not name and isinstance(parent, cst.AssignTarget)


def _inputs(program: Program, statement: Statement, values: Values) -> Iterator[Node]:
    """The variables with tensors in them that a statement reads, and does not set itself."""
    for name in walk(statement, skip=STATEMENTS):
        variable, value = program.variable(name), values.get(name)
        is_given = variable and not any(program.is_inside(s, [statement]) for s in variable.stores)
        if is_given and value and value.kind == STAND_IN:
            yield name
