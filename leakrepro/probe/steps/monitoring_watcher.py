"""Watches loops through sys.monitoring (Python 3.12 and later), which costs only at the marks."""

from __future__ import annotations

import dis
import sys
from threading import get_ident
from types import CodeType, FrameType
from typing import Any

from ..hooking.fault_isolation import guarded
from .loop_markers import Mark
from .main_loop import MainLoopPicker
from .stack_depth import is_deep_here

# The ids that Python sets aside for no debugger, coverage tool, profiler or optimizer.
_FREE_TOOL_IDS = (4, 3)


class MonitoringWatcher:
    """Tells the picker of each iteration and model call, from sys.monitoring's events."""

    def __init__(self, picker: MainLoopPicker) -> None:
        self.opaque_paths: tuple[str, ...] = ()
        self._picker = picker
        self._api: Any = vars(sys)["monitoring"]
        self._tool = next(tool for tool in _FREE_TOOL_IDS if self._api.get_tool(tool) is None)
        self._thread = get_ident()
        self._model_call: CodeType | None = None
        self._tops: dict[int, dict[int, int]] = {}
        self._stopped = False

    def start(self) -> None:
        events = self._api.events
        self._api.use_tool_id(self._tool, "leakrepro")
        self._api.register_callback(self._tool, events.PY_START, self._on_start)
        self._api.register_callback(self._tool, events.LINE, self._on_line)
        self._api.register_callback(self._tool, events.JUMP, self._on_jump)
        self._api.set_events(self._tool, events.PY_START)

    def stop(self) -> None:
        self._stopped = True
        self._api.set_events(self._tool, 0)

    def catch_up(self) -> None:
        """Starts watching the functions that were already running."""
        frame: FrameType | None = sys._getframe()
        while frame is not None:
            self._instrument(frame.f_code)
            frame = frame.f_back

    def watch_model_calls(self, code: CodeType) -> None:
        self._model_call = code

    def idle(self) -> None:
        """Does nothing: unlike a trace function, monitoring never has to be woken."""

    def _on_start(self, code: CodeType, _offset: int) -> object:
        if code is not self._model_call:
            try:  # noqa: SIM105  (at the limit, there is no room for suppress)
                self._instrument(code)
            except RecursionError:
                pass
            return self._api.DISABLE
        if self._picker.awaits_model_call and get_ident() == self._thread:
            self._picker.model_called(sys._getframe(1))
        return None

    @guarded("watching loops")
    def _instrument(self, code: CodeType) -> None:
        marks, events = self._picker.marks(code), self._api.events
        # A loop on one line never changes line, so its jumps back to the top are its iterations.
        one_liners = {line for line, mark in marks.items() if mark.is_one_liner}
        for jump in dis.get_instructions(code) if one_liners else ():
            line = getattr(jump, "positions").lineno  # noqa: B009
            if jump.opname == "JUMP_BACKWARD" and line in one_liners:
                tops = self._tops.setdefault(id(code), {})
                tops[line] = min(jump.argval, tops.get(line, jump.argval))
        if marks:
            self._api.set_local_events(
                self._tool, code, events.LINE | events.JUMP * bool(one_liners)
            )

    def _on_line(self, code: CodeType, line: int) -> object:
        mark = self._picker.marks(code).get(line)
        if mark is None or mark.is_one_liner:
            return self._api.DISABLE
        frame = sys._getframe(1)
        return self._count_iteration(mark, frame) if mark.offset == frame.f_lasti else None

    def _on_jump(self, code: CodeType, _source: int, target: int) -> object:
        for line, top in self._tops.get(id(code), {}).items():
            if top == target:
                return self._count_iteration(self._picker.marks(code)[line], sys._getframe(1))
        return self._api.DISABLE

    def _count_iteration(self, mark: Mark, frame: FrameType) -> object:
        if mark.loop.retired or self._stopped or is_deep_here():
            return self._api.DISABLE
        if get_ident() == self._thread:
            self._picker.count_iteration(mark.loop, frame)
        return None
