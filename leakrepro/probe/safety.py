"""A fault in the probe must never reach the program that it measures."""

from __future__ import annotations

import contextlib
import functools
import os
import signal
from collections.abc import Callable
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
    codes = {getattr(handler, "__code__", None) for handler in handlers}
    entry = error.__traceback__
    while entry:
        if entry.tb_frame.f_code in codes:
            return True
        entry = entry.tb_next
    return False
