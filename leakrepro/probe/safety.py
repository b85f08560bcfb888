"""A fault in the probe must never reach the program that it measures."""

from __future__ import annotations

import contextlib
import functools
import os
import signal
from collections.abc import Callable
from types import CodeType, FunctionType, MethodType
from typing import Any, TypeVar, cast

F = TypeVar("F", bound=Callable[..., Any])

listeners: list[Callable[[str], None]] = []
_reported: set[str] = set()


def report(job: str, error: BaseException) -> None:
    """Say once, in the log and the run folder, that a job of the probe failed."""
    if job in _reported:
        return
    _reported.add(job)
    message = f"{job} failed ({type(error).__name__}: {error})"
    with contextlib.suppress(OSError):
        os.write(2, f"leakrepro: {message}; the job goes on\n".encode(errors="replace"))
    for listener in listeners:
        with contextlib.suppress(OSError):
            listener(message)


def guarded(job: str) -> Callable[[F], F]:
    """Report the function's errors instead of raising them; it then returns None."""

    def decorate(function: F) -> F:
        @functools.wraps(function)
        def call(*args: Any) -> Any:
            try:
                return function(*args)
            except Exception as error:
                if _came_from_signal_handler(error):
                    raise
                report(job, error)
                return None

        return cast(F, call)

    return decorate


def _came_from_signal_handler(error: Exception) -> bool:
    """The program's handlers run in whatever frame is current, and their errors are its own."""
    handlers = (signal.getsignal(number) for number in signal.valid_signals())
    codes = set(map(_code_of, handlers))
    entry = error.__traceback__
    while entry:
        if entry.tb_frame.f_code in codes:
            return True
        entry = entry.tb_next
    return False


def _code_of(handler: object) -> CodeType | None:
    while type(handler) is functools.partial:
        handler = handler.func
    if type(handler) is MethodType:
        handler = handler.__func__
    if type(handler) is not FunctionType:
        handler = type(handler).__call__
    return handler.__code__ if type(handler) is FunctionType else None
