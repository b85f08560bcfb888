"""Passes that take a class apart."""

from __future__ import annotations

from collections.abc import Iterator

import libcst as cst

from leakrepro.minimize.passes.calls import class_of, takes_self, uses_of
from leakrepro.minimize.passes.inlining import expand, is_inlinable
from leakrepro.minimize.syntax.program import Edit, Program, free_name
from leakrepro.minimize.syntax.scopes import Variable, parameters
from leakrepro.minimize.syntax.tree import (
    Function,
    Node,
    Replacement,
    Statement,
    assignment,
    body_of,
    dotted,
    find,
    replaced,
    sole_target,
)


def methods_to_functions(program: Program) -> Iterator[Edit]:
    """Turns a method into a function, if it ignores `self` or its class has one instance."""
    for method in program.all(Function):
        home = class_of(program, method)
        if home is None or home.bases or method.name.value.startswith("__") or method.decorators:
            continue
        uses, declared = uses_of(program, method), parameters(method.params)
        own = program.variable(declared[0].name) if declared else None
        instance = sole_instance(program, home)
        if not uses or own is None or not takes_self(program, method):
            continue
        scope = program.scopes.opened_by[method]
        if own.loads and not (
            instance and program.scopes.look_up(instance.name, scope) is instance
        ):
            continue
        name = free_name([method.name.value], _all_names(program, but=method.name))
        inside: dict[Node, Replacement] = {declared[0]: None, method.name: cst.Name(name)}
        inside.update({load: cst.Name(instance.name) for load in own.loads if instance})
        renames: dict[Node, Replacement] = {use.node: cst.Name(name) for use in uses}
        function = replaced(method, {**inside, **renames})
        outside = {key: new for key, new in renames.items() if not program.is_inside(key, [home])}
        yield Edit({**outside, home: [function, replaced(home, {**renames, method: None})]})


def constructors(program: Program) -> Iterator[Edit]:
    """Replaces an object whose attributes alone are used by a variable for each."""
    for kind in program.all(cst.ClassDef):
        instance = sole_instance(program, kind)
        methods = find(kind, Function, skip=(Function,))
        if kind.bases or instance is None or any(m.name.value != "__init__" for m in methods):
            continue
        made = program.statement_of(instance.stores[0])
        (use,) = uses_of(program, kind)
        fields = [program.parents[load] for load in instance.loads]
        if not use.call or not all(isinstance(one, cst.Attribute) for one in fields):
            continue
        body: list[Statement] = [*_class_fields(kind, instance.name, use.call)]
        for initializer in methods:
            receiver = cst.Name(instance.name)
            found = is_inlinable(initializer) and expand(program, initializer, use.call, receiver)
            body += found[0] if found else [made]
        if made in body:
            continue
        fields += [
            one
            for statement in body
            for one in find(statement, cst.Attribute)
            if dotted(one.value) == instance.name
        ]
        taken = _all_names(program, but=kind) | {
            dotted(sides[0]) for one in body if (sides := sole_target(one))
        }
        attributes = {one: one.attr.value for one in fields if isinstance(one, cst.Attribute)}
        names = {
            name: free_name([name, f"{instance.name}_{name}"], taken)
            for name in dict.fromkeys(attributes.values())
        }
        renames: dict[Node, Replacement] = {
            one: cst.Name(names[name]) for one, name in attributes.items()
        }
        outside = {one: new for one, new in renames.items() if one in program.parents}
        yield Edit({**outside, kind: None, made: [replaced(one, renames) for one in body]})


def parts_for_wholes(program: Program) -> Iterator[Edit]:
    """Replaces a model of the project's own by one of the library layers inside it."""
    for kind in program.all(cst.ClassDef):
        if not kind.bases or kind in program.protected:
            continue
        initializers = [one for one in find(kind, Function) if one.name.value == "__init__"]
        parts = [call for one in initializers for call in find(one.body, cst.Call)]
        for call in filter(None, (use.call for use in uses_of(program, kind))):
            for part in parts:
                is_super = any(dotted(one) == "super" for one in find(part, cst.Name))
                if not is_super and program.means_the_same(part, program.scope_at(call)):
                    yield Edit({call: part.deep_clone()})


def sole_instance(program: Program, kind: cst.ClassDef) -> Variable | None:
    """The variable of `x = Class(...)`, if the class is named nowhere else, and x set only so."""
    uses = uses_of(program, kind)
    if len(uses) != 1 or uses[0].call is None:
        return None
    sides = sole_target(program.statement_of(uses[0].node))
    variable = program.variable(sides[0]) if sides and sides[1] is uses[0].call else None
    return variable if variable and len(variable.stores) == 1 else None


def _class_fields(
    kind: cst.ClassDef, instance: str, call: cst.Call
) -> Iterator[cst.SimpleStatementLine]:
    """The fields that an instance gets from its class body, or a dataclass from the call."""
    given = {dotted(one.keyword): one.value for one in call.args} if kind.decorators else {}
    for statement in body_of(kind):
        annotated = find(statement, cst.AnnAssign) if not isinstance(statement, Function) else []
        sides = sole_target(statement) or next(((a.target, a.value) for a in annotated), None)
        value = sides and given.get(dotted(sides[0]), sides[1])
        if sides and value and isinstance(sides[0], cst.Name):
            yield assignment(cst.Attribute(cst.Name(instance), cst.Name(dotted(sides[0]))), value)


def _all_names(program: Program, but: Node) -> set[str]:
    names = program.scopes.variable_of
    return {one.name for node, one in names.items() if not program.is_inside(node, [but])}
