"""Puts a variable's value in place of its name."""

from __future__ import annotations

from collections.abc import Iterator

import libcst as cst

from leakrepro.minimize.syntax import marks
from leakrepro.minimize.syntax.program import Edit, Program
from leakrepro.minimize.syntax.scopes import Variable
from leakrepro.minimize.syntax.tree import (
    Node,
    Replacement,
    Statement,
    assignment,
    code_of,
    dotted,
    is_literal,
    line,
    replaced,
    small,
    sole_target,
)

# Longer, and the formatter would break the line up again.
LONGEST_LINE = 88
_REPEATS = (cst.For, cst.While, cst.FunctionDef, cst.Lambda, cst.BaseComp, cst.ClassDef)


def aliases(program: Program) -> Iterator[Edit]:
    """Inlines variables that are another name for a variable or a literal."""
    for statement in program.statements:
        sides = sole_target(statement)
        if sides is None or statement in program.protected:
            continue
        target, value = sides
        if isinstance(target, cst.Tuple) and isinstance(value, cst.Tuple):
            yield from _one_by_one(statement, target, value)
        elif dotted(target) and dotted(target) == dotted(value):
            yield Edit({statement: None})
        elif (variable := _set_once(program, target)) and (is_literal(value) or dotted(value)):
            scopes = (program.scopes.scope_of[load] for load in variable.loads)
            if all(program.means_the_same(value, scope) for scope in scopes):
                yield Edit({statement: None, **{one: value.deep_clone() for one in variable.loads}})


def single_uses(program: Program) -> Iterator[Edit]:
    for statement in program.statements:
        yield from _idle_stores(program, statement)
        sides = sole_target(statement)
        variable = _set_once(program, sides[0]) if sides else None
        if sides is None or variable is None:
            continue
        if not variable.loads:
            bare = marks.marked(line(cst.Expr(sides[1])), marks.marks_of(statement))
            yield Edit({statement: bare})
        if len(variable.loads) != 1:
            continue
        (load,) = variable.loads
        user = program.statement_of(load)
        runs_as_often = _repeats_around(program, load) == _repeats_around(program, statement)
        is_data = isinstance(sides[1], cst.Tuple) and not program.variables_in(sides[1])
        if not (runs_as_often or is_data) or isinstance(small(user), cst.Del):
            continue
        change: dict[Node, Replacement] = {load: sides[1]}
        merged = marks.also_marked(replaced(user, change), marks.marks_of(statement))
        header = code_of(marks.marked(merged, [])).partition("\n")[0]
        depth = sum(isinstance(one, cst.IndentedBlock) for one in program.ancestors(user))
        if 4 * depth + len(header) <= LONGEST_LINE:
            yield Edit({statement: None, user: merged})


def _idle_stores(program: Program, statement: Statement) -> Iterator[Edit]:
    """Drops a sum that nothing reads, and an unused name in `a = b = value`."""
    said = small(statement)
    if isinstance(said, cst.AugAssign) and (total := program.variable(said.target)):
        if total.loads == [said.target]:
            yield Edit({said: cst.Expr(said.value)})
    elif isinstance(said, cst.Assign) and len(said.targets) > 1:
        names = {one: program.variable(one.target) for one in said.targets}
        idle = [one for one, variable in names.items() if variable and not variable.loads]
        yield from (Edit({one: None}) for one in idle[:1])


def _set_once(program: Program, target: Node) -> Variable | None:
    variable = program.variable(target)
    if variable is None or isinstance(variable.scope.node, cst.ClassDef):
        return None
    return variable if len(variable.stores) == 1 else None


def _one_by_one(statement: Statement, targets: cst.Tuple, values: cst.Tuple) -> Iterator[Edit]:
    elements = [*targets.elements, *values.elements]
    is_plain = all(isinstance(one, cst.Element) for one in elements)
    if is_plain and len(targets.elements) == len(values.elements):
        pairs = zip(targets.elements, values.elements)
        lines = [assignment(a.value, b.value) for a, b in pairs]
        yield Edit({statement: [marks.marked(one, marks.marks_of(statement)) for one in lines]})


def _repeats_around(program: Program, node: Node) -> list[Node]:
    way = [node, *program.ancestors(node)]
    around = [one for one in way if isinstance(one, _REPEATS)]
    # What a loop goes through is worked out once, before it.
    sources: dict[Node, Node] = {one: one.iter for one in around if isinstance(one, cst.For)}
    sources.update({one: one.for_in.iter for one in around if isinstance(one, cst.BaseComp)})
    return [one for one in around if one not in sources or sources[one] not in way]
