"""Finds the places in a function's code that run exactly once an iteration."""

from __future__ import annotations

import dis
import os
from types import CodeType
from typing import NamedTuple

from ..user_code import UserCode
from .loops import Loop
from .source_outline import outline


class Mark(NamedTuple):
    """An instruction that runs once an iteration.

    It has an offset as well as a line, since a statement can return to its first line midway.
    """

    line: int
    offset: int
    loop: Loop
    # A loop with its body on the same line: an iteration ends at each return to that line.
    is_one_liner: bool = False

    def is_iteration(self, offset: int) -> bool:
        return (offset == self.offset) != self.is_one_liner


class LoopMarks:
    """Finds a mark at the start of the body of each loop in the user's code."""

    def __init__(self) -> None:
        self._user_code = UserCode()

    def covers(self, filename: str) -> bool:
        return self._user_code.includes(filename)

    def find(self, code: CodeType) -> list[Mark]:
        marks = []
        for syntax in outline(code.co_filename).loops:
            start = _start_of(code, syntax.first_statement)
            if start and syntax.scope == code.co_name:
                header = syntax.lines[0]
                where = f"{os.path.basename(code.co_filename)}:{header}"
                line, offset = start
                loop = Loop("loop", where, syntax.lines, syntax.is_endless)
                marks.append(Mark(line, offset, loop, line == header))
        return marks


class LineMark:
    """Finds the one mark that --step-at asks for."""

    def __init__(self, path: str, line: int) -> None:
        self._name = os.path.basename(path)
        self._path = path
        self._line = line
        self.loop = Loop("line", f"{self._name}:{line}")

    def covers(self, filename: str) -> bool:
        return not filename.startswith("<") and os.path.realpath(filename) == self._path

    def find(self, code: CodeType) -> list[Mark]:
        loop = next((s for s in outline(self._path).loops if s.lines[0] == self._line), None)
        # A loop's header is set up once, so naming it means its iterations.
        start = _start_of(code, loop.first_statement if loop else range(self._line, self._line + 1))
        if not start or code.co_name.endswith(("comp>", "<genexpr>", "<lambda>")):
            return []
        line, offset = start
        return [Mark(line, offset, self.loop, loop is not None and line == self._line)]


def _start_of(code: CodeType, lines: range) -> tuple[int, int] | None:
    starts = dis.findlinestarts(code)
    return next(((line, offset) for offset, line in starts if line and line in lines), None)
