"""Runs a function in the main thread, at another thread's request, without using a signal."""

from __future__ import annotations

from collections.abc import Callable


class MainThreadCall:
    """The interpreter's pending call is `PyObject_IsTrue(self)`, which reaches `__bool__`.

    Unlike a ctypes callback, that lets a KeyboardInterrupt through to the program.
    """

    def __init__(self, function: Callable[[], None]) -> None:
        self._function = function
        self._requested = False

    def request(self) -> None:
        import ctypes

        if not self._requested:
            api = ctypes.pythonapi
            self._requested = True
            if api.Py_AddPendingCall(api.PyObject_IsTrue, ctypes.py_object(self)) != 0:
                self._requested = False

    def __bool__(self) -> bool:
        try:
            self._function()
        finally:
            # Only now: else a slow call would be asked for again and again, and starve the program.
            self._requested = False
        return False
