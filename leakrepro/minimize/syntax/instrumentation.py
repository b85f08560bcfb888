"""Puts into a program the calls through which a trial follows it."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Any

import libcst as cst

from leakrepro.minimize.syntax.program import STATEMENTS, Edit, Program
from leakrepro.minimize.syntax.tree import (
    Node,
    Replacement,
    Statement,
    body_of,
    code_of,
    dotted,
    find,
    rewrite,
    with_body,
)
from leakrepro.probe.trial.messages import RAN, SEEN, TURN

_COMPUTED = (
    cst.Attribute,
    cst.Subscript,
    cst.Call,
    cst.Comparison,
    cst.BinaryOperation,
    cst.BooleanOperation,
    cst.IfExp,
    cst.DictComp,
    cst.ListComp,
)
_NOT_EVALUATED = (
    cst.Annotation,
    cst.Decorator,
    cst.Del,
    cst.Global,
    cst.Nonlocal,
    cst.ImportAlias,
    cst.ImportFrom,
    cst.MatchPattern,
    cst.AsName,
)
_FINDS_A_MODULE = ("import_module(", "sys.modules[")
_UNPACKS = (cst.Tuple, cst.List, cst.Element, cst.StarredElement)


@dataclass(frozen=True)
class Probed:
    code: str
    statements: list[Statement]
    expressions: list[Node]

    def statement_by_line(self) -> dict[int, Statement]:
        found, latest = {}, 0
        for number, text in enumerate(self.code.splitlines(), 1):
            if call := re.fullmatch(rf"\s*{RAN}\((\d+)\)", text):
                latest = int(call[1])
            found[number] = self.statements[latest]
        return found


def with_clock(program: Program, place: Node) -> Program:
    """Moves the call that counts iterations to the start of this loop or function."""
    change: dict[Node, Replacement] = {program.clock: None} if program.clock else {}
    body = [one for one in body_of(place) if one is not program.clock]
    change[place] = with_body(place, [cst.parse_statement(f"{TURN}()"), *body])
    return program.apply(Edit(change))


def probed(program: Program, with_values: bool) -> Probed:
    # TorchScript compiles a function from its source, and would stumble on these calls.
    scripted = {
        program.parents[one] for one in program.all(cst.Decorator) if "jit." in code_of(one)
    }
    statements: list[Statement] = []
    expressions: list[Node] = []

    def change(original: Node, updated: Any) -> Replacement:
        if scripted and not scripted.isdisjoint(program.ancestors(original)):
            return updated  # type: ignore[no-any-return]
        if isinstance(original, STATEMENTS) and not _is_future(original):
            statements.append(original)
            call = cst.Call(cst.Name(RAN), [cst.Arg(cst.Integer(str(len(statements) - 1)))])
            return [cst.SimpleStatementLine([cst.Expr(call)]), updated]
        if with_values and _is_worth_seeing(program, original):
            expressions.append(original)
            number = cst.Integer(str(len(expressions) - 1))
            return cst.Call(cst.Name(SEEN), [cst.Arg(number), cst.Arg(updated)])
        return updated  # type: ignore[no-any-return]

    return Probed(rewrite(program.module, change).code, statements, expressions)


def _is_future(statement: Node) -> bool:
    return any(dotted(one.module) == "__future__" for one in find(statement, cst.ImportFrom))


def _is_worth_seeing(program: Program, node: Node) -> bool:
    if not isinstance(node, (cst.Name, *_COMPUTED)):
        return False
    parent = program.parents[node]
    is_method = isinstance(node, cst.Attribute) and getattr(parent, "func", None) is node
    # What was imported by a string can be called by its own name.
    is_method = is_method and not any(word in code_of(node) for word in _FINDS_A_MODULE)
    if isinstance(parent, cst.Expr) or is_method or _is_target(program, node):
        return False
    if dotted(node):
        variable = program.variable(find(node, cst.Name)[0])
        if variable is None or program.is_imported(variable):
            return False
        if isinstance(node, cst.Name) and node in variable.stores:
            return False
    return not any(
        isinstance(one, _NOT_EVALUATED) or _prints_its_own_text(one)
        for one in program.ancestors(node)
    )


def _prints_its_own_text(node: Node) -> bool:
    return isinstance(node, cst.FormattedStringExpression) and node.equal is not None


def _is_target(program: Program, node: Node) -> bool:
    while isinstance(program.parents[node], _UNPACKS):
        node = program.parents[node]
    return getattr(program.parents[node], "target", None) is node
