"""Holds the stacks at which a tracing window saw objects, blocks and descriptors being made."""

from __future__ import annotations

import ctypes
import os
import sys

from ..user_code import PROBE_HOME, UserCode
from .tracer_sharing import tracemalloc

# Innermost frame first.
Stack = tuple[tuple[str, int], ...]
MOST_USER_FRAMES = 3
# Python 3.11 looks an instance's trace up at the wrong address: it forgets the dict's two pointers.
_INSTANCE_HEADER_BYTES = 32
# Its wrappers only pass the program's own calls on.
_REDIRECTS = os.path.join(PROBE_HOME, "write_guard", "redirects.py")


class TracedAllocations:
    """What the windows of one snapshot recorded. Each window fills in its part."""

    def __init__(self) -> None:
        self.blocks: dict[int, tuple[int, Stack]] = {}
        # Those from before the window's last steps, which replace a step's own blocks; and the
        # share of the window's steps that they are from.
        self.lasting: set[int] = set()
        self.lasting_share = 1.0
        self.gpu_blocks: dict[int, Stack] = {}
        self.descriptors: dict[int, Stack] = {}
        self.has_objects = False
        self._user_code = UserCode()

    def of_object(self, one: object) -> Stack | None:
        if not self.has_objects:
            known = self.blocks.get(id(one))
            return known[1] if known else None
        frames = tracemalloc._get_object_traceback(one)
        if frames is None and sys.version_info[:2] == (3, 11):
            look_up = ctypes.pythonapi._PyTraceMalloc_GetTraceback
            look_up.restype = ctypes.py_object
            frames = look_up(0, ctypes.c_size_t(id(one) - _INSTANCE_HEADER_BYTES))
        return tuple(frames) if frames else None

    def of_block(self, resource: str, address: int) -> Stack | None:
        if resource == "gpu":
            return self.gpu_blocks.get(address)
        return self.blocks[address][1] if address in self.blocks else None

    def site(self, stack: Stack) -> tuple[Stack, Stack]:
        """A stack's innermost frames of user code, and its top frame if that is a library's."""
        maker = next((name for name, _ in stack if name != _REDIRECTS), _REDIRECTS)
        if maker.startswith(PROBE_HOME):  # the probe's own allocation
            return (), ()
        frames = [frame for frame in stack if not frame[0].startswith(PROBE_HOME)]
        users = [frame for frame in frames if self._user_code.includes(frame[0])]
        library = frames[:1] if frames[:1] != users[:1] else []
        named = [(os.path.abspath(name), line) for name, line in dict.fromkeys(users)]
        return tuple(named[:MOST_USER_FRAMES]), tuple(library)
