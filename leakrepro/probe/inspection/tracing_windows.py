"""Traces allocations for a few steps. A window is opened in the job, and read in the copy."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import os
import sys
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

from ..hooking.fault_isolation import guarded
from ..hooking.patches import Patches
from .traced_allocations import Stack, TracedAllocations
from .tracer_sharing import shared_memray, shared_tracemalloc, tracemalloc

TRACED_FRAMES = 24
_RAW_DOMAIN = 0
# A block of this size marks the end of a step in memray's record.
_MARK_BYTES = 7919
_SECONDS_TO_START = 2.0
_RECORDS_BETWEEN_CHECKS = 2000


class Window:
    """One tracer's time of recording.

    The methods are listed in the order of their calls. `in_copy` and `read` are called in the copy.
    """

    def open(self) -> None:
        raise NotImplementedError

    def memory(self) -> int:
        """The bytes of the job's memory that the tracer's tables take."""
        return 0

    def before_copy(self) -> None:
        pass

    def in_copy(self) -> None:
        pass

    def read(self, traced: TracedAllocations, check: Callable[[], None]) -> None:
        raise NotImplementedError

    def close(self) -> None:
        raise NotImplementedError


class ObjectWindow(Window):
    """Records the line that made each Python object, with tracemalloc."""

    def __init__(self) -> None:
        self._allocators = [(ctypes.c_void_p * 5)() for _ in range(3)]
        self._is_ours = False

    def open(self) -> None:
        self._is_ours = not tracemalloc.is_tracing()
        if self._is_ours:
            for domain, allocator in enumerate(self._allocators):
                ctypes.pythonapi.PyMem_GetAllocator(domain, allocator)
            shared_tracemalloc.stop_ours = self.close
            tracemalloc.start(TRACED_FRAMES)
            # No object lies in raw memory. Its hook waits for the GIL, and crashes the process if
            # tracing is stopped meanwhile.
            ctypes.pythonapi.PyMem_SetAllocator(_RAW_DOMAIN, self._allocators[_RAW_DOMAIN])

    def memory(self) -> int:
        return int(tracemalloc.get_tracemalloc_memory()) if self._is_ours else 0

    def in_copy(self) -> None:
        if self._is_ours:
            # Stopping would drop the traces, and going on would trace the walk itself.
            for domain, allocator in enumerate(self._allocators):
                ctypes.pythonapi.PyMem_SetAllocator(domain, allocator)

    def read(self, traced: TracedAllocations, check: Callable[[], None]) -> None:
        traced.has_objects = True

    def close(self) -> None:
        if self._is_ours:
            self._is_ours = False
            tracemalloc.stop()
            shared_tracemalloc.stop_ours = None


class DescriptorWindow(Window):
    """Records the line that opened each bare descriptor, by wrapping the functions of `os`."""

    _OPENERS = ("open", "dup", "pipe", "pipe2", "memfd_create")

    def __init__(self) -> None:
        self._stacks: dict[int, Stack] = {}
        self._patches = Patches()

    def open(self) -> None:
        for name in self._OPENERS:
            if hasattr(os, name):
                self._patches.replace(os, name, self._recording(getattr(os, name)))

    def read(self, traced: TracedAllocations, check: Callable[[], None]) -> None:
        traced.descriptors = self._stacks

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


class NativeWindow(Window):
    """Records the line behind each block from malloc or mmap, with memray."""

    def __init__(
        self, memray: Any, path: str, own_cost: Callable[[], AbstractContextManager[None]]
    ) -> None:
        self._memray = memray
        self._own_cost = own_cost  # memray leaves a pipe open
        self._path = path
        self._tracker: Any = None
        self._has_recorded = self._is_closed = False
        self._patches = Patches()

    def open(self) -> None:
        with self._own_cost(), shared_memray.calling():
            self._start()

    def _start(self) -> None:
        destination = self._memray.FileDestination(self._path, compress_on_exit=False)
        tracker = self._memray.Tracker(destination=destination, memory_interval_ms=1000)

        @guarded("starting memray")
        def start() -> None:
            tracker.__enter__()
            self._tracker, self._has_recorded = tracker, True
            if self._is_closed:  # it took so long that nobody waits for it
                self.close()

        # On the thread that starts it, memray leaves out the frames that are already running, and
        # if one of them is a trace function, it goes on using that frame after it is freed.
        # The name leaves "Thread-1" to the program.
        starter = threading.Thread(target=start, name="leakrepro", daemon=True)
        shared_memray.stop_ours = self.close
        starter.start()
        starter.join(_SECONDS_TO_START)
        for module in (sys, threading):
            if get_profile := getattr(module, "getprofile", None):  # threading has it from 3.10
                self._patches.replace(
                    module, "getprofile", functools.partial(_programs, get_profile)
                )

    def mark_step(self) -> None:
        bytearray(_MARK_BYTES - 1)  # it adds a closing zero

    def before_copy(self) -> None:
        self.close()  # else the copy would write to the same capture

    def read(self, traced: TracedAllocations, check: Callable[[], None]) -> None:
        if not self._has_recorded:
            return
        kinds = self._memray.AllocatorType
        releases = (int(kinds.FREE), int(kinds.MUNMAP))
        live: dict[int, tuple[int, Any]] = {}
        marks = []
        with self._memray.FileReader(self._path) as capture:
            for number, record in enumerate(capture.get_allocation_records()):
                if not number % _RECORDS_BETWEEN_CHECKS:
                    check()
                if record.allocator in releases:
                    live.pop(record.address, None)
                else:
                    live[record.address] = number, record
                    if record.size == _MARK_BYTES:
                        marks.append(number)
            early = marks[:-1] or marks
            traced.lasting_share = len(early) / (len(marks) + 1) or 1.0
            stacks: dict[int, Stack] = {}
            for address, (number, record) in live.items():
                if not early or number < early[-1]:
                    traced.lasting.add(address)
                if record.stack_id not in stacks:
                    frames = record.stack_trace()
                    stacks[record.stack_id] = tuple((name, line) for _, name, line in frames)
                traced.blocks[address] = (record.size, stacks[record.stack_id])
        with contextlib.suppress(OSError):
            os.remove(self._path)

    def close(self) -> None:
        self._patches.undo()
        self._is_closed, shared_memray.stop_ours = True, None
        tracker, self._tracker = self._tracker, None
        if tracker is not None:
            profiler: Any = sys.getprofile()
            with self._own_cost():
                tracker.__exit__(None, None, None)
                del tracker
            # memray has just removed whatever profiler there was, even one that the program began.
            if type(profiler).__module__ in ("cProfile", "_lsprof"):
                profiler.enable()
            elif callable(profiler) and not _is_memrays(profiler):
                sys.setprofile(profiler)


def _programs(get_profile: Callable[[], object]) -> object:
    return None if _is_memrays(profiler := get_profile()) else profiler


def _is_memrays(profiler: object) -> bool:
    return (getattr(profiler, "__module__", None) or type(profiler).__module__).startswith("memray")
