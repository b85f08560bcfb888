"""Links functions to the calls of them, as far as the source shows it."""

from __future__ import annotations

from dataclasses import dataclass

import libcst as cst

from leakrepro.minimize.syntax.program import Program
from leakrepro.minimize.syntax.tree import Function, Node, dotted


@dataclass(frozen=True)
class Use:
    """A place that names a function: `f`, `x.f`, or the class of an `__init__`."""

    node: Node
    call: cst.Call | None
    # What a method is called on.
    receiver: cst.BaseExpression | None = None


def class_of(program: Program, function: Function) -> cst.ClassDef | None:
    owner = program.owner_of(function)
    return owner if isinstance(owner, cst.ClassDef) else None


def takes_self(program: Program, function: Function) -> bool:
    decorators = [dotted(one.decorator) for one in function.decorators]
    return class_of(program, function) is not None and "staticmethod" not in decorators


def uses_of(program: Program, definition: Function | cst.ClassDef) -> list[Use]:
    """The places that name a function. For a method, some may mean another of that name."""
    home = class_of(program, definition) if isinstance(definition, Function) else None
    name = definition.name.value
    if home and name != "__init__":
        fields = (one for one in program.all(cst.Attribute) if one.attr.value == name)
        return [Use(one, _call_of(program, one), one.value) for one in fields]
    variable = program.variable((home or definition).name)
    return [Use(one, _call_of(program, one)) for one in variable.loads] if variable else []


def _call_of(program: Program, node: Node) -> cst.Call | None:
    parent = program.parents[node]
    return parent if isinstance(parent, cst.Call) and parent.func is node else None


def bind(function: Function, call: cst.Call, skips_self: bool) -> dict[cst.Param, cst.Arg] | None:
    """Each parameter's argument, where it is given one. None if they cannot be paired."""
    declared = function.params
    positional = [*declared.posonly_params, *declared.params][skips_self:]
    by_name = {one.name.value: one for one in (*positional, *declared.kwonly_params)}
    bound = {}
    for index, argument in enumerate(call.args):
        if argument.keyword:
            parameter = by_name.get(argument.keyword.value)
        else:
            parameter = positional[index] if index < len(positional) else None
        if parameter is None or argument.star or parameter in bound:
            return None
        bound[parameter] = argument
    return bound if all(one in bound or one.default for one in by_name.values()) else None
