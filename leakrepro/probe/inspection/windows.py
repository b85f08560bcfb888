"""Short spells of allocation tracing: opened and closed in the job, and read in the copy."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import importlib
import os
import re
import sys
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, Protocol

from ..patches import Patches
from ..safety import guarded
from .origins import Origins, Stack

TRACED_FRAMES = 24
# A block of this size marks the end of a step in memray's record.
_MARK_BYTES = 7919
# Older ones trust a stack that they first saw from inside a trace function.
OLDEST_MEMRAY = (1, 19, 1)
_ERRORS_ONLY = 40


class Window(Protocol):
    def open(self) -> None: ...

    def before_copy(self) -> None: ...

    def read(self, origins: Origins) -> None: ...

    def close(self) -> None: ...


class ObjectWindow:
    """tracemalloc: the line that made each Python object, a tensor's wrapper included."""

    def __init__(self) -> None:
        self._tracer: Any = importlib.import_module("_tracemalloc")
        self._allocators = [(ctypes.c_void_p * 5)() for _ in range(3)]
        self._is_ours = False
        self._patches = Patches()

    def open(self) -> None:
        self._is_ours = not self._tracer.is_tracing()
        if self._is_ours:
            for domain, allocator in enumerate(self._allocators):
                ctypes.pythonapi.PyMem_GetAllocator(domain, allocator)
            self._tracer.start(TRACED_FRAMES)
            self._give_way_to_the_program()

    def _give_way_to_the_program(self) -> None:
        """Someone who hunts a leak may well start tracemalloc, and it is then theirs."""
        start, is_tracing = self._tracer.start, self._tracer.is_tracing

        def hand_over(*args: int) -> None:
            self.close()
            start(*args)

        for module in filter(None, [self._tracer, sys.modules.get("tracemalloc")]):
            self._patches.replace(module, "start", hand_over)
            self._patches.replace(module, "is_tracing", lambda: is_tracing() and not self._is_ours)

    def before_copy(self) -> None:
        pass

    def read(self, origins: Origins) -> None:
        origins.has_objects = True
        if self._is_ours:
            # Stopping would drop the traces, and going on would trace the walk itself.
            for domain, allocator in enumerate(self._allocators):
                ctypes.pythonapi.PyMem_SetAllocator(domain, allocator)

    def close(self) -> None:
        self._patches.undo()
        if self._is_ours:
            self._is_ours = False
            self._tracer.stop()


class DescriptorWindow:
    """The line that opened each bare descriptor, which has no object to be traced."""

    _OPENERS = ("open", "dup", "pipe", "pipe2", "memfd_create")

    def __init__(self) -> None:
        self._stacks: dict[int, Stack] = {}
        self._patches = Patches()

    def open(self) -> None:
        for name in self._OPENERS:
            if hasattr(os, name):
                self._patches.replace(os, name, self._recording(getattr(os, name)))

    def before_copy(self) -> None:
        pass

    def read(self, origins: Origins) -> None:
        origins.descriptors = self._stacks

    def close(self) -> None:
        self._patches.undo()

    def _recording(self, opener: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(opener)
        def call(*args: Any, **kwargs: Any) -> Any:
            opened = opener(*args, **kwargs)
            frames = []
            frame = sys._getframe().f_back
            while frame is not None:
                frames.append((frame.f_code.co_filename, frame.f_lineno))
                frame = frame.f_back
            for number in opened if type(opened) is tuple else [opened]:
                self._stacks[number] = tuple(frames)
            return opened

        return call


class NativeWindow:
    """memray: the line behind each block from malloc or mmap."""

    def __init__(
        self, memray: Any, path: str, own_cost: Callable[[], AbstractContextManager[None]]
    ) -> None:
        self._memray = memray
        self._own_cost = own_cost  # memray leaves a pipe open
        self._path = path
        self._tracker: Any = None

    def open(self) -> None:
        with self._own_cost():
            self._start()

    def _start(self) -> None:
        destination = self._memray.FileDestination(self._path, compress_on_exit=False)
        tracker = self._memray.Tracker(destination=destination, memory_interval_ms=1000)

        @guarded("starting memray")
        def start() -> None:
            tracker.__enter__()
            self._tracker = tracker

        # On the thread that starts it, memray leaves out the frames that are already running, and
        # if one of them is a trace function, it goes on using that frame after it is freed.
        starter = threading.Thread(target=start, daemon=True)
        starter.start()
        starter.join()

    def mark_step(self) -> None:
        bytearray(_MARK_BYTES - 1)  # it adds a closing zero

    def before_copy(self) -> None:
        self.close()  # else the copy would write to the same capture

    def read(self, origins: Origins) -> None:
        kinds = self._memray.AllocatorType
        releases = (int(kinds.FREE), int(kinds.MUNMAP))
        live: dict[int, tuple[int, Any]] = {}
        marks = []
        with self._memray.FileReader(self._path) as capture:
            for number, record in enumerate(capture.get_allocation_records()):
                if record.allocator in releases:
                    live.pop(record.address, None)
                else:
                    live[record.address] = number, record
                    if record.size == _MARK_BYTES:
                        marks.append(number)
            early = marks[:-1] or marks
            origins.lasting_share = len(early) / (len(marks) + 1) or 1.0
            stacks: dict[int, Stack] = {}
            for address, (number, record) in live.items():
                if not early or number < early[-1]:
                    origins.lasting.add(address)
                if record.stack_id not in stacks:
                    frames = record.stack_trace()
                    stacks[record.stack_id] = tuple((name, line) for _, name, line in frames)
                origins.blocks[address] = (record.size, stacks[record.stack_id])
        with contextlib.suppress(OSError):
            os.remove(self._path)

    def close(self) -> None:
        tracker, self._tracker = self._tracker, None
        if tracker is not None:
            profiler: Any = sys.getprofile()
            with self._own_cost():
                tracker.__exit__(None, None, None)
                del tracker
            # memray has just removed whatever profiler there was, even one that the program began.
            if type(profiler).__module__ in ("cProfile", "_lsprof"):
                profiler.enable()
            elif callable(profiler) and not type(profiler).__module__.startswith("memray"):
                sys.setprofile(profiler)


def import_memray() -> tuple[Any, str | None]:
    """The module, or why it cannot serve."""
    if sys.getprofile() is not None:
        return None, "another profiler is running"
    try:
        memray = importlib.import_module("memray")
    except ImportError:
        return None, "memray is not installed in the job's environment"
    if tuple(map(int, re.findall(r"\d+", memray.__version__))) < OLDEST_MEMRAY:
        return None, "the job's memray is older than " + ".".join(map(str, OLDEST_MEMRAY))
    memray.set_log_level(_ERRORS_ONLY)  # else it warns on the job's stderr under some Pythons
    return memray, None
