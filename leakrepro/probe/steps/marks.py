"""Finds the places in a function's code that run exactly once a turn."""

from __future__ import annotations

import ast
import dis
import functools
import os
from types import CodeType
from typing import NamedTuple

from ..user_code import UserCode
from .loops import Loop

ANY_OFFSET = -1


class Mark(NamedTuple):
    """A statement can return to its first line midway, so the offset tells its start."""

    line: int
    offset: int
    loop: Loop


class _LoopSyntax(NamedTuple):
    scope: str
    lines: range
    first_statement: range


class LoopMarks:
    """A mark at the start of the body of each loop in the user's code."""

    def __init__(self) -> None:
        self._user_code = UserCode()

    def covers(self, filename: str) -> bool:
        return self._user_code.includes(filename)

    def find(self, code: CodeType) -> list[Mark]:
        marks = []
        for syntax in _loops_in(code.co_filename):
            start = _start_of(code, syntax.first_statement)
            if start and syntax.scope == code.co_name:
                header = syntax.lines[0]
                where = f"{os.path.basename(code.co_filename)}:{header}"
                line, offset = start
                loop = Loop("loop", where, syntax.lines)
                marks.append(Mark(line, ANY_OFFSET if line == header else offset, loop))
        return marks


class LineMark:
    """The one mark that --step-at asks for."""

    def __init__(self, path: str, line: int) -> None:
        self._name = os.path.basename(path)
        self._path = path
        self._line = line
        self.loop = Loop("line", f"{self._name}:{line}")

    def covers(self, filename: str) -> bool:
        return not filename.startswith("<") and os.path.realpath(filename) == self._path

    def find(self, code: CodeType) -> list[Mark]:
        loop = next((s for s in _loops_in(self._path) if s.lines[0] == self._line), None)
        # A loop's header is set up once, so naming it means its turns.
        start = _start_of(code, loop.first_statement if loop else range(self._line, self._line + 1))
        if not start or code.co_name.endswith(("comp>", "<genexpr>", "<lambda>")):
            return []
        line, offset = start
        return [Mark(line, ANY_OFFSET if loop and line == self._line else offset, self.loop)]


def _start_of(code: CodeType, lines: range) -> tuple[int, int] | None:
    starts = dis.findlinestarts(code)
    return next(((line, offset) for offset, line in starts if line and line in lines), None)


@functools.lru_cache(maxsize=1024)
def _loops_in(filename: str) -> list[_LoopSyntax]:
    try:
        with open(filename, "rb") as source:
            pending: list[tuple[ast.AST, str]] = [(ast.parse(source.read()), "<module>")]
    except (OSError, SyntaxError, ValueError, RecursionError):
        return []
    loops = []
    while pending:
        node, scope = pending.pop()
        if isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)):
            scope = node.name
        elif isinstance(node, (ast.For, ast.AsyncFor, ast.While)):
            first = next((part for part in node.body if _compiles_to_code(part)), node.body[0])
            loops.append(_LoopSyntax(scope, _lines(node), _lines(first)))
        children = ast.iter_child_nodes(node)
        pending += [(child, scope) for child in children if not isinstance(child, ast.expr)]
    return loops


def _compiles_to_code(statement: ast.stmt) -> bool:
    if isinstance(statement, ast.AnnAssign):
        return statement.value is not None
    if isinstance(statement, ast.Expr):
        return not isinstance(statement.value, ast.Constant)
    return not isinstance(statement, (ast.Global, ast.Nonlocal))


def _lines(node: ast.stmt) -> range:
    return range(node.lineno, (node.end_lineno or node.lineno) + 1)
