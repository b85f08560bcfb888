"""Tells a recursion from a program's ordinary stack.

A watcher's own frames count towards the recursion limit, so it keeps out of deep stacks.
"""

from __future__ import annotations

import sys
from types import FrameType

_MOST_FRAMES = 200


def most_frames() -> int:
    # Before 3.12, calls through C count towards the limit too, and have no frame.
    return min(sys.getrecursionlimit() // 4, _MOST_FRAMES)


def is_deep_here() -> bool:
    try:
        sys._getframe(most_frames())
    except ValueError:
        return False
    return True


def is_deep(frame: FrameType | None) -> bool:
    """Whether the stack below a frame is deep. Unlike `is_deep_here`, it works on any thread."""
    for _ in range(most_frames()):
        if frame is None:
            return False
        frame = frame.f_back
    return True
