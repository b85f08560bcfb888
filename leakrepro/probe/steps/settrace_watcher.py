"""Watches loops through sys.settrace (Python 3.9 to 3.11), without its usual cost.

A trace function slows every frame of its thread. So tracing is switched off on entering any call
that is known to hold no loop of interest, and a token left in that call's frame switches it on
again when the frame is freed. Library code then runs at full speed.

The program does not see this trace function, and its own always takes the place of it.
"""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from itertools import repeat, starmap
from operator import is_, methodcaller
from threading import get_ident
from types import CodeType, FrameType
from typing import Any

from ..hooking.fault_isolation import guarded
from ..hooking.patches import Patches
from ..user_code import PROBE_HOME
from .loop_markers import LineMark
from .main_loop import MAX_FUNCTIONS, YOUNG_ITERATIONS, MainLoopPicker
from .main_thread_call import MainThreadCall
from .stack_depth import is_deep, is_deep_here

# A library function is followed this often, to see whether it calls back into the user's loops.
LIBRARY_VISITS = 3
# Generator, coroutine, async generator.
_RESUMABLE = 0x20 | 0x80 | 0x200
_OPTIMIZED = 0x1
_IMPORT_MACHINERY = "<frozen importlib"
# A line that makes this many calls, as map() or a generator does, has the rest of them ignored.
CALLS_A_LINE = 64
CALLS_A_LINE_WHILE_SEARCHING = 4000
# Written in C, takes any arguments and returns None: the cheapest trace function there is.
_IGNORE_CALLS: Any = ().__init__  # type: ignore[misc]
# Before 3.11, Python copies a frame's variables out before each trace call and back in after it.
_COPIES_VARIABLES = sys.version_info < (3, 11)
# In 3.9, a frame with a trace function reports the line of its last trace event.
_TRACED_LINES_GO_STALE = sys.version_info < (3, 10)
_settrace, _gettrace = sys.settrace, sys.gettrace


class _RefreshOnExit(functools.partial):  # type: ignore[type-arg]
    """Copies a frame's variables out again when the trace function that holds this returns.

    Else a closure variable that another thread set meanwhile would be overwritten by the old value.
    """

    __del__ = functools.partial.__call__


class SettraceWatcher:
    """Tells the picker of each iteration and model call, from a trace function."""

    def __init__(self, picker: MainLoopPicker) -> None:
        self.opaque_paths: tuple[str, ...] = ()
        self._picker = picker
        self._thread = get_ident()
        self._model_call: CodeType | None = None
        self._stopped = False
        self._visits: dict[int, int] = {}
        self._leads_to_marks: set[int] = set()
        # Functions whose frames are kept, by a traceback say, so that a token would never fire.
        self._outliving: set[int] = set()
        # The references to a frame that nothing keeps, as a trace function counts them.
        self._usual_references = sys.maxsize
        self._skipped = self._skipped_frame = 0
        self._awake = True
        self._calls = 0
        self._seen_event = False
        self._steps_when_idle = -1
        self._patches = Patches()
        self._has_given_way = False
        self._wake = MainThreadCall(self._resume)
        self._trace_call = self._on_call
        self._trace_line = self._on_line
        self._trace_exit = self._on_exit

        class Token:
            # No Python code runs here, where a signal handler's exception would be swallowed.
            __del__ = staticmethod(_tracing_if_none(self._trace_call))

            def __call__(self, *_: object) -> None:
                pass

        self._token = Token

    def start(self) -> None:
        if _gettrace() is None:
            self._hide()
            _settrace(self._trace_call)
        else:  # a debugger or a coverage tool came first
            self._picker.give_up()
            self._stopped = True

    def stop(self) -> None:
        self._stopped = True
        self._token.__del__ = staticmethod(int)
        if get_ident() == self._thread:
            self._leave_the_stack()

    def _hide(self) -> None:
        def gettrace() -> object:
            return None if self._is_ours(_gettrace()) else _gettrace()

        def settrace(function: Any, /) -> None:
            if function is not None and get_ident() == self._thread:
                self._give_way()
            if function is not None or not self._is_ours(_gettrace()):
                _settrace(function)

        if sys.gettrace is _gettrace:
            self._patches.replace(sys, "gettrace", gettrace)
            self._patches.replace(sys, "settrace", settrace)

    def _is_ours(self, function: object) -> bool:
        return function is self._trace_call or function is _IGNORE_CALLS

    def _give_way(self) -> None:
        """Stops tracing, in favour of the program's own trace function.

        It starts again once `idle` finds that function gone, unless steps would have been lost.
        """
        if not self._stopped and (self._has_given_way or self._picker.is_in_main_loop):
            self._picker.give_up()
            self.stop()
        self._has_given_way, self._awake = True, True
        self._leave_the_stack()

    def _leave_the_stack(self) -> None:
        if self._is_ours(_gettrace()):
            _settrace(None)
        self._patches.undo()
        frame: FrameType | None = sys._getframe()
        while frame is not None:
            if frame.f_trace is self._trace_line or frame.f_trace is self._trace_exit:
                frame.f_trace = None
                _drop_copied_variables(frame)
            frame.f_trace_lines = True
            frame = frame.f_back

    def catch_up(self) -> None:
        """Starts watching the functions that were already running."""
        if _gettrace() is self._trace_call:
            _settrace(None)
        self._resume()

    def watch_model_calls(self, code: CodeType) -> None:
        self._model_call = code

    def idle(self) -> None:
        """Switches tracing on again, from the background thread, if it is missing iterations."""
        steps = self._picker.leader.steps if self._picker.leader else 0
        if not self._stopped and steps == self._steps_when_idle:
            frame = sys._current_frames().get(self._thread)
            if not is_deep(frame) and self._is_missing_iterations(frame):
                self._wake.request()
        self._steps_when_idle, self._seen_event = steps, False

    def _on_call(self, frame: FrameType, _event: str, _arg: object) -> Any:
        if self._usual_references == sys.maxsize and _dies_on_return(frame.f_code):
            self._usual_references = sys.getrefcount(frame)
        _refresh = _refresh_on_exit(frame) if _COPIES_VARIABLES else None
        if self._stopped or get_ident() != self._thread:
            _settrace(None)
            return None
        self._awake = self._seen_event = True
        self._calls += 1
        limit = CALLS_A_LINE if self._picker.is_settled else CALLS_A_LINE_WHILE_SEARCHING
        if self._calls > limit and self._picker.leader and self._is_in_leader(frame):
            self._awake = False
            _settrace(_IGNORE_CALLS)
            return None
        return self._enter(frame)

    def _is_in_leader(self, frame: FrameType) -> bool:
        """Whether a call is inside the main loop, whose next line will restore the tracing."""
        self._calls = 0
        return self._picker.leader in self._picker.open_loops(frame.f_back)

    @guarded("watching loops")
    def _enter(self, frame: FrameType) -> Any:
        code = frame.f_code
        if _is_upset_by_tracing(code):
            return None
        if code is self._model_call and self._picker.awaits_model_call:
            self._picker.model_called(frame)
        has_marks = self._has_live_marks(code)
        follows = has_marks or not _dies_on_return(code) or self._is_worth_following(code)
        follows = follows and not is_deep_here()
        if follows and has_marks:
            self._remember_callers(frame)
            return self._trace_line
        frame.f_trace_lines = False
        if follows:
            return self._trace_exit
        self._skipped, self._skipped_frame = id(code), id(frame)
        self._sleep()
        if not _dies_on_return(code):  # `idle` must wake it
            return None
        if _TRACED_LINES_GO_STALE:
            frame.f_locals["<leakrepro>"] = self._token()
            return None
        return self._token()

    def _on_line(self, frame: FrameType, event: str, _arg: object) -> None:
        _refresh = _refresh_on_exit(frame) if _COPIES_VARIABLES else None
        if _gettrace() is _IGNORE_CALLS:
            _settrace(self._trace_call)
        self._awake = self._seen_event = True
        if event != "line":
            return
        if not frame.f_code.co_flags & _RESUMABLE:
            self._calls = 0
        mark = self._picker.marks(frame.f_code).get(frame.f_lineno)
        if mark is None or not mark.is_iteration(frame.f_lasti) or self._stopped:
            return
        if not mark.loop.retired:
            self._picker.count_iteration(mark.loop, frame)
        elif not mark.loop.is_inside(self._picker.leader):
            self._skipped = self._skipped_frame = 0
            frame.f_trace = None
            self._sleep()  # until idle() finds that the program has left this loop

    def _on_exit(self, frame: FrameType, event: str, _arg: object) -> None:
        is_kept = event == "return" and sys.getrefcount(frame) > self._usual_references
        _refresh = _refresh_on_exit(frame) if _COPIES_VARIABLES else None
        code = frame.f_code
        if is_kept or (event == "exception" and self._picker.finder.covers(code.co_filename)):
            self._outliving.add(id(code))

    def _sleep(self) -> None:
        self._awake = False
        if self._is_ours(_gettrace()):
            _settrace(None)

    def _has_live_marks(self, code: CodeType) -> bool:
        """Whether code has a loop worth counting. Those inside a settled main loop are not."""
        picker = self._picker
        return not _is_upset_by_tracing(code) and any(
            not mark.loop.retired and not (picker.is_settled and mark.loop.is_inside(picker.leader))
            for mark in picker.marks(code).values()
        )

    def _is_worth_following(self, code: CodeType) -> bool:
        key, filename, finder = id(code), code.co_filename, self._picker.finder
        if key in self._outliving:
            return True
        if filename.startswith((_IMPORT_MACHINERY, PROBE_HOME)):
            return False
        if isinstance(finder, LineMark):
            # The line that was asked for can lie anywhere, and on more than one route.
            return not self._picker.is_settled or key in self._leads_to_marks
        if filename.startswith(self.opaque_paths):
            return False
        if key in self._leads_to_marks:
            return True
        visits = self._visits.get(key, 0)
        limit = YOUNG_ITERATIONS if finder.covers(filename) else LIBRARY_VISITS
        if visits >= limit or len(self._visits) >= MAX_FUNCTIONS:
            return False
        self._visits[key] = visits + 1
        return True

    def _remember_callers(self, frame: FrameType) -> None:
        caller = frame.f_back
        while caller is not None and len(self._leads_to_marks) < MAX_FUNCTIONS:
            self._leads_to_marks.add(id(caller.f_code))
            caller = caller.f_back

    def _is_missing_iterations(self, frame: FrameType | None) -> bool:
        if self._awake:
            # Python drops a trace function that raised, as it does when a signal handler raises.
            return not self._seen_event
        if any(loop.retired for loop in self._picker.open_loops(frame)):
            return False
        unwatched = False
        while frame is not None:
            if id(frame) == self._skipped_frame:
                return unwatched and not self._picker.is_settled
            if frame.f_code.co_filename.startswith(self.opaque_paths):
                unwatched = False
            elif frame.f_trace is None and self._has_live_marks(frame.f_code):
                unwatched = True
            frame = frame.f_back
        return True

    @guarded("watching loops")
    def _resume(self) -> None:
        current = _gettrace()
        if self._stopped or current is self._trace_call or is_deep_here():
            return
        if current is not None and current is not _IGNORE_CALLS:
            self._give_way()  # it was set from C, or has stayed for long
            return
        self._hide()
        was_skipping = not self._awake and _gettrace() is None
        frame: FrameType | None = sys._getframe()
        in_skipped_call = False
        while frame is not None:
            in_skipped_call = in_skipped_call or id(frame) == self._skipped_frame
            if frame.f_trace is None and self._has_live_marks(frame.f_code):
                self._remember_callers(frame)
                frame.f_trace = self._trace_line
            frame = frame.f_back
        if was_skipping and not in_skipped_call:
            self._outliving.add(self._skipped)
            self._visits.clear()  # the frames of what it calls may be kept too
        self._awake = True
        _settrace(self._trace_call)


def _tracing_if_none(function: Callable[..., Any]) -> Callable[[], object]:
    """A callable that sets this trace function unless there is one, and runs no Python code."""
    actions = {True: functools.partial(_settrace, function), False: int}
    is_free = map(is_, starmap(_gettrace, repeat(())), repeat(None))
    return map(methodcaller("__call__"), map(actions.get, is_free)).__next__


def _dies_on_return(code: CodeType) -> bool:
    """Whether a frame is freed on return, and so can hold a token. A module's is not."""
    return code.co_flags & (_RESUMABLE | _OPTIMIZED) == _OPTIMIZED


def _refresh_on_exit(frame: FrameType) -> object:
    code = frame.f_code
    shares_variables = code.co_cellvars or code.co_freevars
    return _RefreshOnExit(getattr, frame, "f_locals") if shares_variables else None


def _is_upset_by_tracing(code: CodeType) -> bool:
    """Whether a function uses locals(), whose dict each trace event would change."""
    return _COPIES_VARIABLES and "locals" in code.co_names and bool(code.co_flags & _OPTIMIZED)


def _drop_copied_variables(frame: FrameType) -> None:
    """Clears a frame's `f_locals`, which would keep alive whatever the function deletes."""
    if _COPIES_VARIABLES and frame.f_code.co_flags & _OPTIMIZED:
        frame.f_locals.clear()
