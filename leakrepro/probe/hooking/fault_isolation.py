"""Keeps the probe's own errors from reaching the program that it measures."""

from __future__ import annotations

import functools
import os
import signal
from collections.abc import Callable
from types import CodeType, FunctionType, MethodType
from typing import Any, TypeVar, cast

from ..user_code import UserCode

F = TypeVar("F", bound=Callable[..., Any])

listeners: list[Callable[[str], None]] = []
_reported: set[str] = set()
_HAS_STAR_ARGS = 0x4


def report(job: str, error: BaseException) -> None:
    """Says once, in the log and the run folder, that a task of the probe failed."""
    if job in _reported:
        return
    _reported.add(job)
    message = f"{job} failed ({type(error).__name__}: {error})"
    with ignoring(OSError):
        os.write(2, f"leakrepro: {message}; the job goes on\n".encode(errors="replace"))
    for listener in listeners:
        with ignoring(OSError):
            listener(message)


def guarded(job: str) -> Callable[[F], F]:
    """Makes a function report its errors and return None, instead of raising them."""

    def decorate(function: F) -> F:
        @functools.wraps(function)
        def call(*args: Any) -> Any:
            try:
                return function(*args)
            except Exception as error:
                # At the program's recursion limit, there is no room to do or say anything.
                if type(error) is RecursionError:
                    return None
                if is_the_programs(error):
                    raise
                report(job, error)
                return None

        return cast(F, call)

    return decorate


class ignoring:
    """Suppresses errors as contextlib.suppress does, but not those of the program's handlers.

    A signal handler may raise TimeoutError, which is an OSError.
    """

    def __init__(self, *kinds: type[Exception]) -> None:
        self._kinds = kinds

    def __enter__(self) -> None:
        pass

    def __exit__(self, _kind: object, error: BaseException | None, _trace: object) -> bool:
        return isinstance(error, self._kinds) and not is_the_programs(error)


def is_the_programs(error: BaseException) -> bool:
    """Whether an error came from one of the program's signal handlers, which run in any frame."""
    codes = []
    entry = error.__traceback__
    while entry := entry and entry.tb_next:  # the first frame is the one that caught it
        codes.append(entry.tb_frame.f_code)
    if not codes:
        return False
    handlers = {_code_of(signal.getsignal(number)) for number in signal.valid_signals()}
    # A handler may have put another in its place before it raised, so its arguments must tell.
    return not handlers.isdisjoint(codes) or any(map(_may_be_a_handler, codes))


def _may_be_a_handler(code: CodeType) -> bool:
    takes_two = code.co_argcount >= 2 or code.co_flags & _HAS_STAR_ARGS
    return bool(takes_two) and UserCode().includes(code.co_filename)


def _code_of(handler: object) -> CodeType | None:
    while type(handler) is functools.partial:
        handler = handler.func
    if type(handler) is MethodType:
        handler = handler.__func__
    if type(handler) is not FunctionType:
        handler = type(handler).__call__
    return handler.__code__ if type(handler) is FunctionType else None
