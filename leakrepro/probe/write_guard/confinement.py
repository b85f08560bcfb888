"""Keeps a process's writes inside a few folders. A guard rail, not a sandbox.

Python's writes are redirected to a shadow folder. What that misses is refused: by Landlock, under
which the job was started, or else by an audit hook, which sees only Python's own calls.
"""

from __future__ import annotations

import errno
import sys
from typing import Any

from ..trial.messages import Guard
from . import landlock
from .overlay import REFUSAL, WRITING, Overlay
from .redirects import Redirects, absolute

# Each audit event's paths, as the places of a path and of its folder's descriptor. An event with a
# descriptor changes an entry of that folder, and so does not follow a link.
_CHANGES: dict[str, list[tuple[int, int | None]]] = {
    "open": [(0, None)],
    "os.truncate": [(0, None)],
    "os.remove": [(0, 1)],
    "os.rmdir": [(0, 1)],
    "os.mkdir": [(0, 2)],
    "os.rename": [(0, 2), (1, 3)],
    "os.link": [(0, 2), (1, 3)],
    "os.symlink": [(1, 2)],
}

_redirects: Redirects | None = None


def confine(guard: Guard) -> Overlay:
    """Redirects this process's writes outside the guard's folders, and returns the overlay."""
    global _redirects
    sys.dont_write_bytecode = True
    overlay = Overlay(guard.shadow, guard.writable, guard.has_landlock)
    if _redirects is None:
        _redirects = Redirects(overlay)
        _redirects.install()
        if not guard.has_landlock:
            sys.addaudithook(_refuse_unredirected_writes)
    _redirects.overlay = overlay
    return overlay


def narrow(guard: Guard) -> None:
    """Confines a fork of the server to one trial's folder."""
    confine(guard)
    if guard.has_landlock:
        landlock.restrict(guard.writable)


def _refuse_unredirected_writes(event: str, arguments: tuple[Any, ...]) -> None:
    """An audit hook that refuses the writes which the wrappers miss, such as `io.FileIO`'s."""
    if event not in _CHANGES or (event == "open" and not arguments[2] & WRITING):
        return
    for path_at, folder_at in _CHANGES[event]:
        folder = None if folder_at is None or arguments[folder_at] == -1 else arguments[folder_at]
        path = absolute(arguments[path_at], folder)
        if path and _redirects and not _redirects.overlay.spares_originals(path, folder_at is None):
            raise PermissionError(errno.EACCES, REFUSAL, path)
