"""Passes that take statements out."""

from __future__ import annotations

from collections.abc import Iterator

import libcst as cst

from leakrepro.minimize.syntax import marks
from leakrepro.minimize.syntax.program import STATEMENTS, Edit, Program
from leakrepro.minimize.syntax.scopes import Variable
from leakrepro.minimize.syntax.tree import (
    Node,
    Statement,
    body_of,
    code_of,
    dotted,
    find,
    small,
    sole_target,
    walk,
)

_DEFINITIONS = (cst.FunctionDef, cst.ClassDef)
_STEERS = (cst.Return, cst.Break, cst.Continue, cst.Yield, cst.Raise)


def unused(program: Program) -> Iterator[Edit]:
    """Deletes what is no longer used, and then whatever only that used."""
    dead: set[Node] = set()
    found = True
    while found:
        found = False
        attributes = _attributes_in_use(program, dead)
        for statement in reversed(program.statements):
            if statement in program.protected or program.is_inside(statement, dead):
                continue
            if _is_unused(program, statement, dead, attributes):
                dead.add(statement)
                found = True
                yield Edit({statement: None})


def definitions(program: Program) -> Iterator[Edit]:
    """Deletes classes and functions, the largest first, with the statements that use them."""
    found = [one for one in program.statements if isinstance(one, _DEFINITIONS)]
    yield from _deletions(program, sorted(found, key=lambda one: -len(code_of(one))))


def statements(program: Program) -> Iterator[Edit]:
    """Deletes statements: outer ones first, users before what they use, the suspect's last."""

    def order(statement: Statement) -> tuple[bool, int]:
        on_path = any(marks.marks_of(one) & {marks.PATH, marks.KEEPER} for one in walk(statement))
        return on_path, sum(one not in program.protected for one in program.ancestors(statement))

    others = [one for one in reversed(program.statements) if not isinstance(one, _DEFINITIONS)]
    needless = [one for one in others if not isinstance(small(one), (cst.Import, cst.ImportFrom))]
    yield from _deletions(program, sorted(needless, key=order))


def late(program: Program, late: set[Node]) -> Iterator[Edit]:
    """Deletes what a short trial does not reach, such as evaluation, except its control flow."""
    for statement in reversed(program.statements):
        if statement in late and late.isdisjoint(program.ancestors(statement)):
            edit = deletion_of(program, statement)
            doomed = edit.replacements if edit else ()
            if edit and not any(isinstance(one, _STEERS) for gone in doomed for one in walk(gone)):
                yield edit


def never_run(program: Program, idle: set[Node]) -> Iterator[Edit]:
    """Deletes code that never ran. An uncalled function stays, empty, for whatever names it."""
    handlers = {
        one for one in program.all(cst.ExceptHandler) if idle.intersection(body_of(one)[:1])
    }
    for statement in program.statements:
        if statement in idle and statement not in program.protected:
            if not any(one in idle or one in handlers for one in program.ancestors(statement)):
                yield Edit({statement: None})
        elif isinstance(statement, cst.Try) and handlers.intersection(statement.handlers):
            yield _without_handlers(statement, handlers)


def _without_handlers(statement: cst.Try, idle: set[cst.ExceptHandler]) -> Edit:
    """Removes exception handlers whole: emptied, they would swallow a candidate's errors."""
    if not idle.issuperset(statement.handlers):
        return Edit(dict.fromkeys(idle.intersection(statement.handlers)))
    body = [*body_of(statement), *(body_of(statement.orelse) if statement.orelse else ())]
    if not statement.finalbody:
        return Edit({statement: body})
    return Edit({statement: cst.Try(cst.IndentedBlock(body), finalbody=statement.finalbody)})


def deletion_of(program: Program, statement: Statement) -> Edit | None:
    """The edit that deletes a statement and all that need its names. None if one must stay."""
    doomed = [statement]
    for one in doomed:
        if one in program.protected:
            return None
        for variable in _variables_stored(program, one):
            if all(_goes(program, store, doomed) for store in variable.stores):
                users = (load for load in variable.loads if not program.is_inside(load, doomed))
                doomed += dict.fromkeys(map(program.statement_of, users))
    return Edit(dict.fromkeys(doomed))


def _goes(program: Program, store: Node, doomed: list[Statement]) -> bool:
    # `total += 1` does not make a variable.
    return isinstance(program.parents[store], cst.AugAssign) or program.is_inside(store, doomed)


def _deletions(program: Program, candidates: list[Statement]) -> Iterator[Edit]:
    return filter(None, (deletion_of(program, one) for one in candidates))


def _variables_stored(program: Program, statement: Node) -> list[Variable]:
    pairs = ((name, program.variable(name)) for name in find(statement, cst.Name))
    return [variable for name, variable in pairs if variable and name in variable.stores]


def _attributes_in_use(program: Program, dead: set[Node]) -> set[str]:
    fields = (one for one in program.all(cst.Attribute) if not program.is_inside(one, dead))
    return {f.attr.value for f in fields if not isinstance(program.parents[f], cst.AssignTarget)}


def _is_unused(
    program: Program, statement: Statement, dead: set[Node], attributes: set[str]
) -> bool:
    def is_idle(name: Node) -> bool:
        variable = program.variable(name)
        if variable is None:
            return False
        if isinstance(variable.scope.node, cst.ClassDef):
            # Libraries call methods by name, so only a trial can tell of one that does something.
            is_method = isinstance(statement, cst.FunctionDef) and bool(body_of(statement))
            is_field = isinstance(small(statement), cst.AnnAssign)  # a call may fill it
            if is_method or is_field or variable.name in attributes:
                return False
        return all(program.is_inside(load, {statement, *dead}) for load in variable.loads)

    said = small(statement)
    if isinstance(statement, _DEFINITIONS):
        return is_idle(statement.name)
    if isinstance(said, (cst.Import, cst.ImportFrom)):
        return _is_unused_import(program, statement, dead)
    if isinstance(said, (cst.AnnAssign, cst.AugAssign)):
        return isinstance(said.target, cst.Name) and is_idle(said.target)
    if sides := sole_target(statement):
        target = sides[0]
        if isinstance(target, cst.Attribute):
            return dotted(target.value) == "self" and target.attr.value not in attributes
        parts = (
            [one.value for one in target.elements] if isinstance(target, cst.Tuple) else [target]
        )
        return all(map(is_idle, parts))
    if isinstance(statement, (cst.If, cst.For, cst.With, cst.Try)):
        inner = [one for one in walk(statement) if isinstance(one, STATEMENTS)][1:]
        return all(program.is_inside(one, dead) for one in inner) and all(
            is_idle(variable.stores[0])
            for variable in _variables_stored(program, statement)
            if not program.is_inside(variable.stores[0], dead)
        )
    return isinstance(said, cst.Expr) and not find(said, cst.Call) and not find(said, cst.Yield)


def _is_unused_import(program: Program, statement: Statement, dead: set[Node]) -> bool:
    for variable in _variables_stored(program, statement):
        loads = [load for load in variable.loads if not program.is_inside(load, dead)]
        earlier = [program.statement_of(store) for store in variable.stores]
        earlier = earlier[: earlier.index(statement)]
        is_repeat = any(
            program.owner_of(one) is program.module and code_of(one) == code_of(statement)
            for one in earlier
        )
        return is_repeat or not loads
    return False
