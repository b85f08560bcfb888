"""Passes that drop parameters, arguments and the parts of an expression."""

from __future__ import annotations

from collections.abc import Iterator

import libcst as cst

from leakrepro.minimize.passes.calls import bind, takes_self, uses_of
from leakrepro.minimize.syntax import marks
from leakrepro.minimize.syntax.program import Edit, Program
from leakrepro.minimize.syntax.scopes import parameters
from leakrepro.minimize.syntax.tree import (
    Function,
    Node,
    body_of,
    dotted,
    find,
    has_call,
    is_literal,
    last_name,
)

_JOINS_A_PATH = ("join", "joinpath", "Path", "PurePath", "open", "with_name", "format")


def unused_parameters(program: Program) -> Iterator[Edit]:
    """Drops unused parameters, each with its argument at every call, and annotations."""
    for function in program.all(Function):
        skips_self = takes_self(program, function)
        calls = [use.call for use in uses_of(program, function) if use.call]
        bindings = list(filter(None, (bind(function, call, skips_self) for call in calls)))
        for parameter in parameters(function.params)[skips_self:]:
            variable = program.variable(parameter.name)
            if variable and not variable.loads and not parameter.star:
                given = (bound[parameter] for bound in bindings if parameter in bound)
                yield Edit(dict.fromkeys([parameter, *given]))
            elif parameter.annotation:
                yield Edit({parameter.annotation: None})
        if function.returns:
            yield Edit({function.returns: None})


def arguments(program: Program) -> Iterator[Edit]:
    """Drops a call's keywords and last arguments, a literal's items, and a class's bases."""
    for call in program.all(cst.Call):
        if not _is_in_a_path(program, call) and not is_loop_bound(program, call):
            yield from (Edit({one: None}) for one in _optional_arguments(call))
            for one in call.args:
                variable = program.variable(one.value)
                if variable and not program.is_imported(variable) and not one.star:
                    yield Edit({one.value: cst.Name("None")})
    for node in program.parents:
        if isinstance(node, (cst.List, cst.Tuple, cst.Set, cst.Dict)) and len(node.elements) > 1:
            is_target = any(_is_stored(program, one.value) for one in node.elements)
            numbers = all(isinstance(one.value, cst.Integer) for one in node.elements)
            is_shape = numbers and not isinstance(node, cst.Dict)
            if not is_target and not is_shape and not _is_in_a_path(program, node):
                yield from (Edit({one: None}) for one in reversed(node.elements))
        elif isinstance(node, (cst.Return, cst.CompIf)):
            part = node.value if isinstance(node, cst.Return) else node
            yield from [Edit({part: None})] if part else []
    yield from _bases(program)


def _bases(program: Program) -> Iterator[Edit]:
    """Replaces an empty class by its base, or drops a base of any other."""
    for kind in program.all(cst.ClassDef):
        uses = [use.node for use in uses_of(program, kind)]
        for base in kind.bases:
            if not body_of(kind) and dotted(base.value):
                yield Edit({kind: None, **{one: base.value.deep_clone() for one in uses}})
            yield Edit({base: None})


def parts(program: Program) -> Iterator[Edit]:
    """Replaces an expression by one of its parts."""
    for node in program.all(cst.BaseExpression):  # type: ignore[type-abstract]
        if (
            is_loop_bound(program, node)
            or _is_in_a_path(program, node)
            or _is_stored(program, node)
        ):
            continue
        # What is retained must go on being made by the same calls.
        makes = marks.ORIGIN in marks.marks_of(program.statement_of(node))
        for part in _parts_of(program, node):
            if not (makes and _calls_in(node) > _calls_in(part)):
                yield Edit({node: part})


def is_loop_bound(program: Program, node: Node) -> bool:
    """Whether it lies in the header of the main loop, or of a loop around that."""
    loop = program.statement_of(node)
    if not isinstance(loop, (cst.For, cst.While)) or program.clock is None:
        return False
    bound = loop.iter if isinstance(loop, cst.For) else loop.test
    is_a_count = not isinstance(bound, cst.Call) or dotted(bound.func) == "range"
    return is_a_count and program.is_inside(program.clock, [loop])


def builds_a_path(node: Node) -> bool:
    """Whether it builds a path, which with a part missing would name another file."""
    if isinstance(node, cst.Call):
        return last_name(node.func) in _JOINS_A_PATH
    sides = (node.left, node.right) if isinstance(node, cst.BinaryOperation) else ()
    return any(isinstance(one, cst.BaseString) or builds_a_path(one) for one in sides)


def _is_in_a_path(program: Program, node: Node) -> bool:
    return any(map(builds_a_path, (node, *program.ancestors(node))))


def _optional_arguments(call: cst.Call) -> list[cst.Arg]:
    keywords = [one for one in call.args if one.keyword or one.star]
    positional = [one for one in call.args if one not in keywords]
    # A list of layers can do without any of them; a shape is better left whole.
    if sum(has_call(one.value) for one in positional) > 1:
        return keywords + positional[::-1]
    last = [one for one in positional[-1:] if not isinstance(one.value, cst.Integer)]
    return keywords + last


def _parts_of(program: Program, node: cst.BaseExpression) -> list[cst.BaseExpression]:
    parent = program.parents[node]
    found: list[cst.BaseExpression] = []
    if isinstance(node, cst.Call):
        receiver = [node.func.value] if isinstance(node.func, cst.Attribute) else []
        found = [*receiver, *(one.value for one in node.args if not one.keyword and not one.star)]
    elif isinstance(node, (cst.BinaryOperation, cst.BooleanOperation)):
        return [node.left, node.right]
    elif isinstance(node, cst.IfExp):
        return [node.body, node.orelse]
    elif isinstance(node, cst.UnaryOperation) and not is_literal(node):
        found = [node.expression]
    elif isinstance(node, cst.Subscript) and not isinstance(parent, (cst.AssignTarget, cst.Del)):
        found = [node.value]
    elif isinstance(node, (cst.ListComp, cst.SetComp)):
        found = [node.elt]
    elif isinstance(node, (cst.List, cst.Tuple)) and len(node.elements) == 1:
        found = [node.elements[0].value]
    return [
        one
        for one in found
        if not is_literal(one)
        and not isinstance(one, cst.GeneratorExp)
        and (has_call(one) or not all(map(program.is_imported, program.variables_in(one))))
        and (has_call(one) or not isinstance(parent, cst.Expr))
    ]


def _calls_in(node: Node) -> int:
    return len(find(node, cst.Call))


def _is_stored(program: Program, node: Node) -> bool:
    variable = program.variable(node)
    return variable is not None and node in variable.stores
