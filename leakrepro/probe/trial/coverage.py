"""Records which statements of a candidate run, who calls them, and its expressions' values."""

from __future__ import annotations

import math
import mmap
import os
import sys
from time import monotonic
from types import FrameType, FunctionType, MethodType
from typing import Any, TypeVar

from ..adapters.trial_support import stand_in_for
from .messages import CoverageOrder, Orders

T = TypeVar("T")

LITERAL, STAND_IN, NAME, METHOD = "literal", "stand-in", "name", "method"
COUNTS_SUFFIX = ".counts"
_COUNTS_WITH_STACK = frozenset({1, 3, 30})
_MOST_ITEMS = 16
_DEEPEST = 3
_LONGEST_TEXT = 80
_BRACKETS: dict[type, str] = {list: "[{}]", tuple: "({},)", dict: "{{{}}}"}
_SCALARS = (int, float, bool, str, type(None))
_SETTLED = ("settled", "")


class CoverageRecorder:
    """Receives the calls that the minimizer has put into a candidate."""

    def __init__(self, orders: Orders, order: CoverageOrder) -> None:
        self._orders = orders
        self._order = order
        self._values: dict[int, tuple[str, str]] = {}
        self._deadline = math.inf
        self._begin()
        os.register_at_fork(after_in_child=self._begin)

    def turn(self) -> None:
        if self._turns == self._order.turns:
            self._orders.report("enough")
        self._turns += 1

    def ran(self, statement: int) -> None:
        count = self._counts[statement] = self._counts[statement] + 1
        if count in _COUNTS_WITH_STACK:
            lines = lines_in_script(sys._getframe(1))
            self._orders.report("ran", statement=statement, turn=self._turns, lines=lines)
            if self._order.seconds and statement in self._order.timed_from:
                self._deadline = min(self._deadline, monotonic() + self._order.seconds)
        if monotonic() > self._deadline:
            self._deadline = math.inf
            self._orders.report("enough")

    def seen(self, expression: int, value: T) -> T:
        known = self._values.get(expression)
        if known is not _SETTLED:
            found = describe(value)
            if found is None or found != known:
                self._orders.report("value", expression=expression, value=found)
                # A second value proves that it varies, and one shape is enough for a stand-in.
                is_open = found is not None and known is None and found[0] != STAND_IN
                self._values[expression] = found if found and is_open else _SETTLED
        return value

    def _begin(self) -> None:
        """Maps this process's counts to a file, since it may be killed at any moment."""
        self._turns = 0
        name = f"{os.environ.get('RANK', 0)}-{os.getpid()}{COUNTS_SUFFIX}"
        with open(os.path.join(self._orders.notes, name), "w+b") as counts:
            counts.truncate(8 * max(self._order.statements, 1))
            self._counts = memoryview(mmap.mmap(counts.fileno(), 0)).cast("q")


def lines_in_script(frame: FrameType | None) -> list[int]:
    """The stack's lines that are in the same file as this frame, innermost first."""
    lines, script = [], frame and frame.f_code.co_filename
    while frame is not None:
        if frame.f_code.co_filename == script:
            lines.append(frame.f_lineno)
        frame = frame.f_back
    return lines


def describe(value: Any, depth: int = 0) -> tuple[str, str] | None:
    """A value's kind, such as LITERAL, and code that makes it. None if there is no such code."""
    kind = type(value)
    if kind in _SCALARS:
        is_short = kind is not str or len(value) <= _LONGEST_TEXT
        is_plain = kind not in (int, float) or abs(value) < 1e30
        return (LITERAL, repr(value)) if is_short and is_plain else None
    if kind in _BRACKETS:
        return _describe_items(value, depth)
    if kind is MethodType and _is_the_scripts(value.__func__) and not depth:
        return METHOD, f"{type(value.__self__).__name__}.{value.__func__.__name__}"
    if _is_the_scripts(value) and "." not in value.__qualname__ and not depth:
        return NAME, value.__qualname__
    try:
        code = stand_in_for(value)
    except RuntimeError:  # a tensor without a shape
        return None
    return (STAND_IN, code) if code else None


def _is_the_scripts(value: Any) -> bool:
    is_definition = type(value) is FunctionType or issubclass(type(value), type)
    return is_definition and value.__module__ in ("__main__", "__mp_main__")


def _describe_items(container: Any, depth: int) -> tuple[str, str] | None:
    if not container:
        return LITERAL, repr(container)
    if len(container) > _MOST_ITEMS or depth >= _DEEPEST:
        return None
    is_dict = type(container) is dict
    flat = [one for pair in list(container.items()) for one in pair] if is_dict else container
    parts = []
    for item in flat:
        part = describe(item, depth + 1)
        if part is None:
            return None
        parts.append(part)
    codes = [code for _, code in parts]
    if is_dict:
        codes = [f"{key}: {item}" for key, item in zip(codes[::2], codes[1::2])]
    kind = STAND_IN if any(kind == STAND_IN for kind, _ in parts) else LITERAL
    return kind, _BRACKETS[type(container)].format(", ".join(codes))
