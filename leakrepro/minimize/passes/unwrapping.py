"""Passes that replace a block by its body, or a model's wrapper by the model."""

from __future__ import annotations

from collections.abc import Iterator

import libcst as cst

from leakrepro.minimize.frameworks import WRAPPED_FIELDS
from leakrepro.minimize.syntax import marks
from leakrepro.minimize.syntax.program import Edit, Effect, Program
from leakrepro.minimize.syntax.tree import (
    Node,
    Replacement,
    Statement,
    assignment,
    body_of,
    code_of,
    dotted,
    is_literal,
    sole_target,
)

_FALSE = ("False", "None", "0", "''", '""', "0.0")


def settled_branches(program: Program) -> Iterator[Edit]:
    """Keeps only the branch that runs, where a condition has become a literal."""
    for node in program.all(cst.If):
        if is_literal(node.test):
            taken = node.orelse if code_of(node.test) in _FALSE else node
            yield Edit({node: list(body_of(taken)) if taken else None})
    for choice in program.all(cst.IfExp):
        if is_literal(choice.test):
            yield Edit({choice: choice.orelse if code_of(choice.test) in _FALSE else choice.body})


def blocks(program: Program) -> Iterator[Edit]:
    for node in program.statements:
        if marks.ORIGIN in marks.marks_of(node):
            continue
        if isinstance(node, cst.If):
            # Dropping an `else` may drop a release, and a faster leak is then the sign of it.
            effect = Effect.NONE if node.orelse else Effect.QUICKENS
            yield Edit({node: list(body_of(node))}, effect)
            if node.orelse:
                yield Edit({node: list(body_of(node.orelse))})
        elif isinstance(node, cst.With):
            yield from _unwrapped_with(node)
        elif isinstance(node, cst.Match):
            yield from (Edit({node: list(body_of(case))}) for case in node.cases)
        elif isinstance(node, (cst.Try, cst.TryStar)):
            clauses = filter(None, [node, node.orelse, node.finalbody])
            yield Edit({node: [one for clause in clauses for one in body_of(clause)]})
        elif isinstance(node, (cst.For, cst.While)) and not _is_around_clock(program, node):
            yield from _run_once(node)
        elif isinstance(node, (cst.FunctionDef, cst.ClassDef)):
            yield from (Edit({decorator: None}) for decorator in node.decorators)


def wrappers(program: Program) -> Iterator[Edit]:
    """Removes a wrapper such as `DDP(net)`, with each `.module` that reaches through it."""
    reaches: dict[Node, Replacement] = {
        one: one.value
        for one in program.all(cst.Attribute)
        if one.attr.value in WRAPPED_FIELDS and dotted(one)
    }
    for statement in program.statements if reaches else ():
        _, value = sole_target(statement) or (None, None)
        if isinstance(value, cst.Call) and value.args and not is_literal(value.args[0].value):
            yield Edit({value: value.args[0].value, **reaches})


def _is_around_clock(program: Program, node: Node) -> bool:
    return program.clock is not None and program.is_inside(program.clock, [node])


def _unwrapped_with(node: cst.With) -> Iterator[Edit]:
    yield Edit({node: list(body_of(node))})
    if len(node.items) > 1:
        yield from (Edit({item: None}) for item in node.items)


def _run_once(loop: cst.For | cst.While) -> Iterator[Edit]:
    body: list[Statement] = list(body_of(loop))
    yield Edit({loop: body})
    if isinstance(loop, cst.For):
        for value in first_values(loop.iter):
            yield Edit({loop: [assignment(loop.target, value), *body]})


def first_values(items: cst.BaseExpression) -> list[cst.BaseExpression]:
    """Values for a loop's variable, so that its body can run once without the loop."""
    if isinstance(items, (cst.Tuple, cst.List)):
        return [one.value for one in items.elements if isinstance(one, cst.Element)]
    if isinstance(items, cst.Call) and dotted(items.func) == "range":
        return [items.args[0].value if len(items.args) > 1 else cst.Integer("0")]
    return []
