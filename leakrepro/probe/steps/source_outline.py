"""Parses a source file for its loops and its error handlers."""

from __future__ import annotations

import ast
import functools
import io
from typing import NamedTuple

from ..hooking.fault_isolation import ignoring
from ..hooking.hidden_warnings import no_warnings

_UNREADABLE = (OSError, SyntaxError, ValueError, RecursionError)
_LOOPS = (ast.For, ast.AsyncFor, ast.While)
_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp)
_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
# Calls that commonly hand the main loop to a library or to another file.
_DRIVERS = {"fit", "train", "learn", "predict", "evaluate", "test", "run", "main"}
_ENDLESS_ITERATORS = ("count", "cycle")


class LoopSyntax(NamedTuple):
    """Where one loop stands in its file."""

    scope: str
    lines: range
    first_statement: range
    is_endless: bool


class Outline(NamedTuple):
    """What the probe needs to know of one source file."""

    loops: list[LoopSyntax]
    # In each scope, the last line at which a loop may begin.
    last_work: dict[str, int]
    # The lines that each handler covers, and the class that it catches and does not raise again.
    handlers: list[tuple[range, str]]

    def errors_handled_at(self, line: int) -> set[str]:
        return {name for lines, name in self.handlers if line in lines}

    def has_work_after(self, scope: str, line: int) -> bool:
        return self.last_work.get(scope, 0) > line


@functools.lru_cache(maxsize=1024)
def outline(filename: str) -> Outline:
    pending: list[tuple[ast.AST, str]] = []
    # The interpreter has warned of this file's escape sequences once already.
    with ignoring(*_UNREADABLE), no_warnings(), io.FileIO(filename) as source:
        pending.append((ast.parse(source.read()), "<module>"))
    loops, calls, work = [], [], []
    handlers: list[tuple[range, str]] = []
    for node, scope in pending:
        if isinstance(node, _LOOPS):
            first = next((part for part in node.body if _compiles_to_code(part)), node.body[0])
            loops.append(LoopSyntax(scope, _lines(node), _lines(first), _is_endless(node)))
            work.append((node.lineno, scope))
        elif isinstance(node, ast.Call):
            calls.append((node.lineno, scope, _name_of(node.func)))
        elif isinstance(node, ast.Assign) and isinstance(node.value, _COMPREHENSIONS):
            work.append((node.lineno, scope))
        elif isinstance(node, (ast.Try, ast.With)):
            body = range(node.body[0].lineno, _lines(node.body[-1]).stop)
            handlers += [(body, name) for name in _handled_errors(node)]
        inner = node.name if isinstance(node, _SCOPES) else scope
        pending += [(child, inner) for child in ast.iter_child_nodes(node)]

    looping = _DRIVERS | {loop.scope for loop in loops}
    work += [(line, scope) for line, scope, name in calls if name in looping]
    return Outline(loops, {scope: line for line, scope in sorted(work)}, handlers)


def _handled_errors(node: ast.Try | ast.With) -> list[str]:
    if isinstance(node, ast.With):
        calls = [one.context_expr for one in node.items if isinstance(one.context_expr, ast.Call)]
        return [_name_of(a) for one in calls if _name_of(one.func) == "suppress" for a in one.args]
    caught = [one.type for one in node.handlers if not isinstance(one.body[-1], ast.Raise)]
    classes = [part for one in caught for part in getattr(one, "elts", [one])]
    return [_name_of(one) if one else "BaseException" for one in classes]


def _is_endless(loop: ast.For | ast.AsyncFor | ast.While) -> bool:
    if isinstance(loop, ast.While):
        return isinstance(loop.test, ast.Constant)
    return isinstance(loop.iter, ast.Call) and _name_of(loop.iter.func) in _ENDLESS_ITERATORS


def _name_of(function: ast.expr) -> str:
    return str(getattr(function, "attr", None) or getattr(function, "id", ""))


def _compiles_to_code(statement: ast.stmt) -> bool:
    if isinstance(statement, ast.AnnAssign):
        return statement.value is not None
    if isinstance(statement, ast.Expr):
        return not isinstance(statement.value, ast.Constant)
    return not isinstance(statement, (ast.Global, ast.Nonlocal))


def _lines(node: ast.stmt) -> range:
    return range(node.lineno, (node.end_lineno or node.lineno) + 1)
