"""Walks and rewrites libcst trees.

libcst's own visitors copy every node and visit all whitespace. These keep each node that does not
change, so an edit made for one version of a program still fits the next, and they are far quicker.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from typing import Any, TypeVar, Union

import libcst as cst

Node = cst.CSTNode
Statement = Union[cst.SimpleStatementLine, cst.BaseCompoundStatement]
Function = cst.FunctionDef
# A list is spliced in, and None takes the node out.
Replacement = Union[Node, list[Any], None]
N = TypeVar("N", bound=Node)

_LAYOUT = frozenset(
    "lpar rpar lbracket rbracket lbrace rbrace comma semicolon dot equal colon first_colon "  # noqa: SIM905
    "second_colon leading_lines lines_after_decorators trailing_whitespace header footer "
    "operator asynchronous relative".split()
)
_BINDS_TIGHTLY = (
    cst.Name,
    cst.Attribute,
    cst.Call,
    cst.Subscript,
    cst.BaseString,
    cst.BaseNumber,
    cst.BaseList,
    cst.BaseSet,
    cst.BaseDict,
    cst.Ellipsis,
)
# Where any expression but a bare tuple, generator, yield or `:=` can stand as it is.
_ROOMY = (
    cst.BaseSmallStatement,
    cst.BaseCompoundStatement,
    cst.Arg,
    cst.Element,
    cst.DictElement,
    cst.Index,
    cst.WithItem,
)
_NEVER_BARE = (cst.Tuple, cst.GeneratorExp, cst.Yield, cst.NamedExpr)


@functools.cache
def _fields(kind: type) -> tuple[str, ...]:
    names = (field.name for field in dataclasses.fields(kind))
    return tuple(name for name in names if name not in _LAYOUT and "whitespace" not in name)


@functools.cache
def _is_node_class(kind: type) -> bool:
    return issubclass(kind, Node)


def children(node: Node) -> list[Node]:
    found = []
    kind: Any = type(node)
    for name in _fields(kind):
        value = getattr(node, name)
        if type(value) in (list, tuple):
            found += value
        elif _is_node_class(type(value)):  # type: ignore[arg-type]
            found.append(value)
    return found


def walk(node: Node, skip: tuple[type, ...] = ()) -> Iterator[Node]:
    """Gives every node, parents first, without going inside those of the kinds to skip."""
    pending = [node]
    while pending:
        one = pending.pop()
        yield one
        if one is node or not isinstance(one, skip):
            pending += reversed(children(one))


def find(node: Node, kind: type[N], skip: tuple[type, ...] = ()) -> list[N]:
    return [one for one in walk(node, skip) if isinstance(one, kind)]


def rewrite(
    node: Node,
    change: Callable[[Node, Any], Replacement],
    within: Container[Node] | None = None,
    parent: Node | None = None,
) -> Any:
    """Calls `change(original, updated)` from the leaves up, for all nodes or those `within`."""
    if within is not None and node not in within:
        return node
    changes: dict[str, Any] = {}
    kind: Any = type(node)
    for name in _fields(kind):
        value = getattr(node, name)
        if type(value) in (list, tuple):
            results = (rewrite(item, change, within, node) for item in value)
            items = [one for result in results for one in _spliced(result)]
            if len(items) != len(value) or any(a is not b for a, b in zip(items, value)):
                changes[name] = items
        elif _is_node_class(type(value)):  # type: ignore[arg-type]
            child = rewrite(value, change, within, node)
            if child is not value:
                changes[name] = child
    updated = node.with_changes(**changes) if changes else node
    result = change(node, updated)
    return result if result is updated or parent is None else _fitted(result, parent)


def replaced(
    node: Node, replacements: Mapping[Node, Replacement], within: Container[Node] | None = None
) -> Any:
    def change(original: Node, updated: Node) -> Replacement:
        if original not in replacements:
            return None if isinstance(updated, cst.Else) and not body_of(updated) else updated
        new = replacements[original]
        # What takes its place may hold its old children, and they may have replacements too.
        rest = {key: value for key, value in replacements.items() if key is not original}
        if updated is original or new is None:
            return new
        if isinstance(new, list):
            return [one for item in new for one in _spliced(replaced(item, rest))]
        return replaced(new, rest)  # type: ignore[no-any-return]

    return rewrite(node, change, within)


def _spliced(replacement: Replacement) -> Sequence[Node]:
    if isinstance(replacement, list):
        return replacement
    return [] if replacement is None else [replacement]


def _fitted(node: Any, parent: Node) -> Any:
    """The expression, with the brackets that its new place needs."""
    if not isinstance(node, cst.BaseExpression) or node.lpar:
        return node
    is_number_with_field = isinstance(node, cst.Integer) and isinstance(parent, cst.Attribute)
    is_free = isinstance(parent, _ROOMY) and not isinstance(node, _NEVER_BARE)
    if (is_free or isinstance(node, _BINDS_TIGHTLY)) and not is_number_with_field:
        return node
    if isinstance(node, cst.Tuple) and isinstance(parent, (cst.Assign, cst.Return)):
        return node
    return node.with_changes(lpar=[cst.LeftParen()], rpar=[cst.RightParen()])


def code_of(node: Node) -> str:
    return cst.Module([]).code_for_node(node)


def body_of(node: Any) -> Sequence[Statement]:
    """The statements of a module, a compound statement or a clause."""
    return node.body if isinstance(node, cst.Module) else node.body.body


def with_body(node: N, body: Sequence[Statement]) -> N:
    return node.with_changes(body=cst.IndentedBlock(body))


def small(statement: Node) -> cst.BaseSmallStatement | None:
    """The one statement on a simple line of a tidied program."""
    return statement.body[0] if isinstance(statement, cst.SimpleStatementLine) else None


def line(statement: cst.BaseSmallStatement) -> cst.SimpleStatementLine:
    return cst.SimpleStatementLine([statement])


def assignment(target: Any, value: cst.BaseExpression) -> cst.SimpleStatementLine:
    """Builds `target = value`. The target is a name, or an expression that can be assigned to."""
    stored = cst.Name(target) if isinstance(target, str) else target
    return line(cst.Assign([cst.AssignTarget(stored)], value))


def sole_target(statement: Node) -> tuple[cst.BaseExpression, cst.BaseExpression] | None:
    """The two sides of `target = value`."""
    said = small(statement)
    if isinstance(said, cst.Assign) and len(said.targets) == 1:
        return said.targets[0].target, said.value
    return None


def dotted(node: Node | None) -> str:
    """The text of a name or of `a.b.c`; empty for anything else."""
    if isinstance(node, cst.Attribute):
        return (base := dotted(node.value)) and f"{base}.{node.attr.value}"
    return node.value if isinstance(node, cst.Name) else ""


def last_name(node: Node | None) -> str:
    if isinstance(node, cst.Attribute):
        return node.attr.value
    return node.value if isinstance(node, cst.Name) else ""


def is_literal(node: Node) -> bool:
    if isinstance(node, cst.UnaryOperation):
        return isinstance(node.expression, cst.BaseNumber)
    is_keyword = isinstance(node, cst.Name) and node.value in ("None", "True", "False")
    return is_keyword or isinstance(node, (cst.BaseNumber, cst.SimpleString))


def has_call(node: Node) -> bool:
    return any(isinstance(one, (cst.Call, cst.Yield, cst.Await)) for one in walk(node))
