"""Passes that replace an expression by the value that it had in a run."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import libcst as cst

from leakrepro.minimize.passes.arguments import builds_a_path
from leakrepro.minimize.passes.objects import sole_instance
from leakrepro.minimize.syntax import marks
from leakrepro.minimize.syntax.program import Edit, Program
from leakrepro.minimize.syntax.scopes import bound_name
from leakrepro.minimize.syntax.tree import (
    Node,
    Replacement,
    code_of,
    dotted,
    find,
    has_call,
    replaced,
    sole_target,
)
from leakrepro.probe.trial.coverage import LITERAL, METHOD, NAME, STAND_IN

_LONGEST_CODE = 400


@dataclass(frozen=True)
class Value:
    """The first value that an expression had."""

    kind: str
    code: str
    varies: bool = False


Values = Mapping[Node, Value]


def constants(program: Program, values: Values) -> Iterator[Edit]:
    """Inlines settings and constant tests, such as `args.lr` and `config["width"]`."""
    for node in _outermost(program, values, LITERAL, with_calls=False):
        # A variable may name a container that is kept, and `aliases` does the rest better.
        is_container = values[node].code[0] in "[{"
        if not (isinstance(node, cst.Name) and is_container):
            yield _written(program, node, values[node].code)


def results(program: Program, values: Values) -> Iterator[Edit]:
    """Inlines the result of a call that always gave the same."""
    for node in _outermost(program, values, LITERAL, with_calls=True):
        if has_call(node) and not _makes_the_leak(program, node):
            yield _written(program, node, values[node].code)


def stand_ins(program: Program, values: Values) -> Iterator[Edit]:
    """Replaces a batch, or any other computed tensor, by a made-up one."""
    for node, value in values.items():
        if value.kind != STAND_IN or node not in program.parents or _makes_the_leak(program, node):
            continue
        own = [one for one in program.variables_in(node) if not program.is_imported(one)]
        sides = sole_target(program.statement_of(node))
        if isinstance(node, cst.Name):
            is_worth_it = all(
                len(one.loads) == 1 and not _is_set(program, one.stores) for one in own
            )
        else:
            is_worth_it = bool(own) or (sides is not None and len(find(node, cst.Call)) > 2)
        if is_worth_it and len(value.code) <= _LONGEST_CODE:
            yield _written(program, node, value.code)


def direct_calls(program: Program, values: Values) -> Iterator[Edit]:
    """Calls a function by its name, where the call went through a table or a variable."""
    classes = {one.name.value: one for one in program.all(cst.ClassDef)}
    for node, value in values.items():
        if value.varies or node not in program.parents or dotted(node) == value.code:
            continue
        if value.kind == NAME:
            yield Edit({node: cst.Name(value.code)})
        elif value.kind == METHOD and not isinstance(node, cst.Attribute):
            kind, _, method = value.code.partition(".")
            instance = sole_instance(program, classes[kind]) if kind in classes else None
            if instance:
                yield Edit({node: cst.parse_expression(f"{instance.name}.{method}")})


def expression_for(program: Program, code: str) -> tuple[cst.BaseExpression, tuple[str, ...]]:
    """A value as code, with the program's names for libraries, and the imports it needs."""
    expression = cst.parse_expression(code)
    known = {
        dotted(alias.name) if alias.asname else bound_name(alias).value: bound_name(alias).value
        for statement in program.module.body
        for said in find(statement, cst.Import, skip=(cst.IndentedBlock,))
        for alias in said.names
    }
    libraries = [one.value for one in find(expression, cst.Attribute)]
    renames: dict[Node, Replacement] = {
        one: cst.Name(known[dotted(one)]) for one in libraries if dotted(one) in known
    }
    missing = {dotted(one) for one in libraries} - known.keys()
    return replaced(expression, renames), tuple(sorted(missing))


def _written(program: Program, node: Node, code: str) -> Edit:
    expression, imports = expression_for(program, code)
    return Edit({node: expression}, imports=imports)


def _outermost(program: Program, values: Values, kind: str, with_calls: bool) -> list[Node]:
    fitting = {
        node: None
        for node, value in values.items()
        if value.kind == kind
        and not value.varies
        and node in program.parents
        and len(value.code) <= _LONGEST_CODE
        and (with_calls or not has_call(node))
        and not builds_a_path(node)
        and code_of(node) != value.code
    }
    return [node for node in fitting if fitting.keys().isdisjoint(program.ancestors(node))]


def _is_set(program: Program, stores: list[cst.Name]) -> bool:
    """Whether a plain assignment sets it, which is then the better place for a stand-in."""
    return any(isinstance(program.parents[one], cst.AssignTarget) for one in stores)


def _makes_the_leak(program: Program, node: Node) -> bool:
    return has_call(node) and marks.ORIGIN in marks.marks_of(program.statement_of(node))
