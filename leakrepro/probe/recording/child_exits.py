"""Records how a process's children end: only a parent learns an exit status."""

from __future__ import annotations

import functools
import resource
from collections.abc import Callable
from time import monotonic
from typing import Any

from ..hooking.fault_isolation import guarded

Note = Callable[..., None]
_ASKED = "_leakrepro_signalled"


def exit_hooks(note: Note) -> dict[str, Callable[[Any], None]]:
    """For each module that starts processes, the hook to apply once the program imports it."""

    def hook(reapers: tuple[str, ...], sender: str | None) -> Callable[[Any], None]:
        @guarded("watching for exit statuses")
        def attach(module: Any) -> None:
            for name in reapers:
                setattr(module.Popen, name, _recording(getattr(module.Popen, name), note))
            if sender:
                setattr(module.Popen, sender, _marking(getattr(module.Popen, sender)))

        return attach

    return {
        "subprocess": hook(("poll", "wait"), "send_signal"),
        "multiprocessing.popen_fork": hook(("poll",), "_send_signal"),
        "multiprocessing.popen_forkserver": hook(("poll",), None),
    }


def _recording(reap: Callable[..., Any], note: Note) -> Callable[..., Any]:
    @guarded("recording an exit status")
    def record(child: Any, peak_before: int) -> None:
        # Without a fork, a child starts from its parent's high-water mark.
        inherited = 0 if getattr(child, "method", "") == "fork" else _peak(resource.RUSAGE_SELF)
        peak = _peak(resource.RUSAGE_CHILDREN)
        note(
            "exit",
            pid=child.pid,
            code=child.returncode,
            time=monotonic(),
            asked=hasattr(child, _ASKED),
            peak=peak if peak > max(peak_before, inherited) else None,
        )

    @functools.wraps(reap)
    def call(child: Any, *args: Any, **kwargs: Any) -> Any:
        was_running, peak_before = child.returncode is None, _peak(resource.RUSAGE_CHILDREN)
        result = reap(child, *args, **kwargs)
        if was_running and child.returncode is not None:
            record(child, peak_before)
        return result

    return call


def _marking(send: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(send)
    def call(child: Any, *args: Any, **kwargs: Any) -> Any:
        result = send(child, *args, **kwargs)
        if child.returncode is None:
            setattr(child, _ASKED, True)
        return result

    return call


def _peak(whose: int) -> int:
    return resource.getrusage(whose).ru_maxrss * 1024
