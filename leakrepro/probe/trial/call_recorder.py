"""Records two calls of the function that leaks, as code that would make them again."""

from __future__ import annotations

import sys
from types import CodeType, FrameType
from typing import Any

from ..user_code import UserCode
from .messages import CallOrder, Orders
from .value_writer import Arguments, ValueWriter, arguments_of

# The first call may only set things up.
_RECORDED_CALLS = (2, 3)
_MOST_CALLERS = 3


class CallRecorder:
    """A trace function that sees only calls. It keeps how each object of the user's was made."""

    def __init__(self, orders: Orders, order: CallOrder) -> None:
        self._orders = orders
        self._order = order
        self._user_code = UserCode()
        # By id. The object is kept, so that its id is not reused.
        self._made: dict[int, tuple[object, Arguments]] = {}
        self._entered: dict[CodeType, Arguments] = {}
        self._first_calls: dict[tuple[int, str], Arguments] = {}
        self._calls: dict[CodeType, int] = {}
        self._hits = 0

    def start(self) -> None:
        sys.settrace(self._on_call)

    def _on_call(self, frame: FrameType, _event: str, _arg: object) -> Any:
        code, is_users = frame.f_code, self._user_code.includes
        if code.co_name == "__init__" and code.co_argcount:
            self._note_construction(frame)
        if not is_users(code.co_filename) or code.co_name.startswith("<"):
            return None
        arguments = self._entered[code] = arguments_of(frame)
        self._calls[code] = self._calls.get(code, 0) + 1
        if arguments.values and frame.f_back and frame.f_back.f_code not in self._entered:
            self._first_calls.setdefault((id(arguments.values[0]), code.co_name), arguments)
        return self._on_line if code.co_filename == self._order.filename else None

    def _note_construction(self, frame: FrameType) -> None:
        instance = frame.f_locals[frame.f_code.co_varnames[0]]
        home = getattr(sys.modules.get(type(instance).__module__), "__file__", None) or ""
        caller = frame.f_back.f_code.co_filename if frame.f_back else ""
        is_wanted = any(map(self._user_code.includes, filter(None, (home, caller))))
        if is_wanted and id(instance) not in self._made:
            self._made[id(instance)] = instance, arguments_of(frame)

    def _on_line(self, frame: FrameType, event: str, _arg: object) -> Any:
        if event != "line" or frame.f_lineno != self._order.line:
            return self._on_line
        self._hits += 1
        if self._hits in _RECORDED_CALLS:
            self._report_stack(frame)
        if self._hits == _RECORDED_CALLS[-1]:
            sys.settrace(None)
            self._orders.report("enough")
        frame.f_trace_lines = False  # once for each call
        return None

    def _report_stack(self, innermost: FrameType) -> None:
        """Reports the user's functions that are running, and that are called again and again."""
        frame: FrameType | None = innermost
        running: list[CodeType] = []
        while frame is not None and len(running) < _MOST_CALLERS:
            if self._calls.get(frame.f_code, 0) > 1 and frame.f_code not in running:
                running.append(frame.f_code)
                self._report_call(frame, running)
            frame = frame.f_back

    def _report_call(self, frame: FrameType, inner: list[CodeType]) -> None:
        arguments = self._entered[frame.f_code]
        writer = ValueWriter(self._made, {name for code in inner for name in code.co_names})
        call = writer.call(frame, arguments)
        if call is None:
            return
        owner = id(arguments.values[0]) if arguments.values else 0
        earlier = [
            writer.method_call(name, one)
            for (receiver, name), one in list(self._first_calls.items())
            if receiver == owner and self._calls[one.code] == 1 and not name.startswith("_")
        ]
        caller = frame.f_back
        self._orders.report(
            "call",
            function=f"{frame.f_code.co_filename}:{frame.f_code.co_firstlineno}",
            is_from_library=caller is not None and caller.f_code not in self._entered,
            imports=sorted(writer.imports),
            objects=writer.objects,
            earlier=earlier,
            call=call,
        )
