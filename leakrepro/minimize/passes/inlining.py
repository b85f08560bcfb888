"""Puts a function's body in place of its call."""

from __future__ import annotations

import re
from collections.abc import Iterator

import libcst as cst

from leakrepro.minimize.passes.calls import Use, bind, class_of, takes_self, uses_of
from leakrepro.minimize.syntax import marks
from leakrepro.minimize.syntax.program import Edit, Program, free_name
from leakrepro.minimize.syntax.scopes import Scope, parameters
from leakrepro.minimize.syntax.tree import (
    Function,
    Node,
    Replacement,
    Statement,
    assignment,
    body_of,
    dotted,
    find,
    has_call,
    is_literal,
    last_name,
    line,
    replaced,
    small,
    sole_target,
    walk,
)

_INNER_SCOPES = (cst.FunctionDef, cst.Lambda, cst.ClassDef)
_ONLY_BIND = ("staticmethod", "classmethod")
_DEFERRED = (cst.Lambda, cst.BaseComp, cst.While)


def calls(program: Program) -> Iterator[Edit]:
    """Inlines functions that are called from one place, and one-line functions everywhere."""
    for function in program.all(Function):
        if function.name.value.startswith("__") or not is_inlinable(function):
            continue
        uses = [use for use in uses_of(program, function) if _fits(program, function, use)]
        if class_of(program, function):
            uses = [use for use in uses if use.call]
        for use in uses if len(uses) == 1 or len(body_of(function)) <= 1 else ():
            change = _inlined(program, function, use) if use.call else None
            if change:
                yield Edit({**change, function: None} if len(uses) == 1 else change)


def is_inlinable(function: Function) -> bool:
    body = body_of(function)
    own = list(walk(function.body, skip=_INNER_SCOPES))
    returns = [one for one in own if isinstance(one, cst.Return)]
    return not (
        function.asynchronous
        or any(isinstance(one, (cst.Yield, cst.Nonlocal)) for one in own)
        or any(one is not small(body[-1]) for one in returns)
        or any(dotted(one) == "super" for one in own)
        or any(not isinstance(one.decorator, cst.Call) for one in _decorators(function))
    )


def _decorators(function: Function) -> list[cst.Decorator]:
    return [one for one in function.decorators if dotted(one.decorator) not in _ONLY_BIND]


def _fits(program: Program, function: Function, use: Use) -> bool:
    """Whether a call can be of this function, and not of a library's method of the same name."""
    if use.receiver is None or use.call is None:
        return True
    variable = program.variable(use.receiver)
    is_a_librarys = variable is not None and program.is_imported(variable)
    is_own = program.is_inside(use.node, [function])
    fits = bind(function, use.call, takes_self(program, function)) is not None
    return fits and not is_a_librarys and not is_own


def _inlined(program: Program, function: Function, use: Use) -> dict[Node, Replacement] | None:
    assert use.call
    host = program.statement_of(use.call)
    if program.is_inside(host, [function]):
        return None
    receiver = use.receiver if takes_self(program, function) else None
    expansion = expand(program, function, use.call, receiver)
    if expansion is None:
        return None
    body, result = expansion
    deferred = any(
        isinstance(one, _DEFERRED) and program.is_inside(one, [host])
        for one in program.ancestors(use.call)
    )
    if deferred and body:
        return None

    said = small(host)
    if isinstance(said, cst.Expr) and said.value is use.call and not has_call(result):
        rest = []
    else:
        finished = replaced(host, {use.call: result})
        ends = body_of(function)[-1:]
        inherited = [marks.marks_of(one) for one in ends if isinstance(small(one), cst.Return)]
        rest = [marks.also_marked(finished, frozenset().union(*inherited))]
    statements: list[Statement] = [*body, *rest]
    for decorator in reversed(_decorators(function)):  # such as no_grad(), which is a context too
        if deferred or not small(host):
            return None
        statements = [cst.With([cst.WithItem(decorator.decorator)], cst.IndentedBlock(statements))]
    return {host: statements}


def expand(
    program: Program, function: Function, call: cst.Call, receiver: cst.BaseExpression | None
) -> tuple[list[Statement], cst.BaseExpression] | None:
    """The statements that do what the call does, and the expression for its result."""
    bound = bind(function, call, skips_self=receiver is not None)
    if bound is None:
        return None
    inner, outer = program.scopes.opened_by[function], program.scope_at(call)
    declared = parameters(function.params)
    values = {one.name.value: bound[one].value if one in bound else one.default for one in declared}
    wanted = {name: name for name in inner.variables}
    if receiver is not None and declared:
        values[declared[0].name.value] = receiver
        wanted[declared[0].name.value] = _name_for(receiver)
    reached = {
        variable
        for variable in program.variables_in(function.body)
        if not program.is_inside(variable.scope.node, [function])
    }
    if any(program.scopes.look_up(one.name, outer) is not one for one in reached):
        return None
    if inner.declared and outer is not program.scopes.module:
        return None

    taken = _names_in_use(program, outer, function) | {one.name for one in reached}
    taken -= _overwritten(program, call)
    renames: dict[Node, Replacement] = {}
    bindings: list[Statement] = []
    for name, variable in inner.variables.items():
        value = values.get(name)
        if name in values and value is None:  # *args or **kwargs
            if variable.loads:
                return None
        elif value and len(variable.stores) == 1 and (is_literal(value) or dotted(value)):
            renames.update({load: value.deep_clone() for load in variable.loads})
        elif variable.loads or value is None:
            new = free_name([wanted[name], f"{function.name.value.strip('_')}_{name}"], taken)
            mentions = [*variable.loads, *variable.stores] if new != name else []
            renames.update({one: cst.Name(new) for one in mentions})
            bindings += [assignment(new, value.deep_clone())] if value else []
        elif has_call(value):
            bindings.append(line(cst.Expr(value)))

    body = [
        replaced(one, renames).deep_clone()
        for one in body_of(function)
        if not isinstance(small(one), cst.Global)
    ]
    bindings = [marks.marked(one, marks.marks_of(program.statement_of(call))) for one in bindings]
    last = small(body[-1]) if body else None
    if isinstance(last, cst.Return):
        return [*bindings, *body[:-1]], last.value or cst.Name("None")
    return [*bindings, *body], cst.Name("None")


def _name_for(receiver: cst.BaseExpression) -> str:
    maker = last_name(receiver.func) if isinstance(receiver, cst.Call) else ""
    return re.sub(r"(?<=[a-z])(?=[A-Z])", "_", maker).lower() or "instance"


def _names_in_use(program: Program, scope: Scope, leaving: Function) -> set[str]:
    """The names that a new variable of this scope would hide or overwrite."""
    return {
        variable.name
        for name in find(scope.node, cst.Name)
        if (variable := program.variable(name))
        and program.is_inside(scope.node, [variable.scope.node])
        and not program.is_inside(name, [leaving])
    }


def _overwritten(program: Program, call: cst.Call) -> set[str]:
    """The names that the calling statement assigns.

    In `x = f()`, a variable of f's that is also called x can keep its name.
    """
    sides = sole_target(program.statement_of(call))
    if not sides or sides[1] is not call:
        return set()
    made = {one for one in program.variables_in(sides[0]) if len(one.stores) == 1}
    is_plain = not find(sides[0], cst.Attribute) and not find(sides[0], cst.Subscript)
    return {one.name for one in made - program.variables_in(call)} if is_plain else set()
