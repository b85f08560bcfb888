"""Reads the bytes in use from malloc and from Python's allocator, which see a leak before RSS."""

from __future__ import annotations

import math
import re
import sys
from collections.abc import Callable
from typing import Any

try:
    import ctypes

    from .free_lists import TupleFreeLists
except ImportError:  # an interpreter built without libffi
    ctypes = None  # type: ignore[assignment]

# Under glibc's mmap threshold: freeing a larger block would raise that threshold for the program.
_TEST_BLOCK = 64 * 1024
_MALLINFO_FIELDS = (
    "arena ordblks smblks hblks hblkhd usmblks fsmblks uordblks fordblks keepcost".split()  # noqa: SIM905
)
_BYTES_IN_BLOCKS = re.compile(rb"# bytes in allocated blocks\s*=\s*([\d,]+)")
_TYPICAL_OBJECT_BYTES = 64
# The attribute cache keeps up to 4,096 of the names that native code makes for each look-up, some
# tens of bytes a step. Emptying it slows the next step, so that is done only for leaks that small.
_FINE_THRESHOLD = 1024

# Gives the bytes that an allocator has handed out, and those that it has taken from the kernel.
Counters = Callable[[], tuple[int, int]]


class MallocHeap:
    """Reads the counters of glibc, jemalloc or tcmalloc. `gap` says why they are missing."""

    def __init__(self) -> None:
        self.gap: str | None = "the C library has no mallinfo2 (musl, or glibc before 2.33)"
        self._counters: Counters | None = None
        for find in (_glibc, _jemalloc, _tcmalloc):
            try:
                counters = find(ctypes.PyDLL(None))
            except AttributeError:
                continue
            if _sees_malloc(counters):
                self.gap, self._counters = None, counters
                return
            self.gap = "malloc is replaced by an allocator that gives no counters"

    def read(self) -> dict[str, int]:
        return dict(zip(("heap", "arena"), self._counters())) if self._counters else {}


def _sees_malloc(counters: Counters) -> bool:
    """No counter is trusted until it has shown a block of ours."""
    libc = ctypes.PyDLL(None)
    libc.malloc.restype = ctypes.c_void_p
    before, _ = counters()
    block = libc.malloc(ctypes.c_size_t(_TEST_BLOCK))
    seen = counters()[0] - before
    libc.free(ctypes.c_void_p(block))
    return seen >= _TEST_BLOCK // 2


def _glibc(libc: Any) -> Counters:
    mallinfo = libc.mallinfo2

    class Mallinfo(ctypes.Structure):
        _fields_ = tuple((name, ctypes.c_size_t) for name in _MALLINFO_FIELDS)

    def counters() -> tuple[int, int]:
        info = mallinfo()
        return info.uordblks + info.hblkhd, info.arena + info.hblkhd

    mallinfo.restype = Mallinfo
    return counters


def _jemalloc(libc: Any) -> Counters:
    control, value = libc.mallctl, ctypes.c_uint64()
    size, none = ctypes.c_size_t(ctypes.sizeof(value)), ctypes.c_size_t(0)

    def statistic(name: bytes) -> int:
        return (
            0 if control(name, ctypes.byref(value), ctypes.byref(size), None, none) else value.value
        )

    def counters() -> tuple[int, int]:
        # Blocks in the thread's cache count as in use, and the figures are as of the last epoch.
        control(b"thread.tcache.flush", None, None, None, none)
        control(b"epoch", None, None, ctypes.byref(value), size)
        return statistic(b"stats.allocated"), statistic(b"stats.resident")

    return counters


def _tcmalloc(libc: Any) -> Counters:
    get, value = libc.MallocExtension_GetNumericProperty, ctypes.c_size_t()

    def statistic(name: bytes) -> int:
        return value.value if get(name, ctypes.byref(value)) else 0

    def counters() -> tuple[int, int]:
        taken = statistic(b"generic.heap_size") - statistic(b"tcmalloc.pageheap_unmapped_bytes")
        return statistic(b"generic.current_allocated_bytes"), taken

    return counters


class PythonHeap:
    """Measures Python's small objects, which live outside malloc.

    The interpreter gives their size only as text on a C stream, so that stream is a buffer of ours.
    """

    def __init__(self, threshold: float = math.inf) -> None:
        self._forgets_names = threshold < _FINE_THRESHOLD
        self._last_size = 0
        self._estimate_error: int | None = None
        try:
            self._libc = ctypes.PyDLL(None)
            self._print_statistics = self._libc._PyObject_DebugMallocStats
            self._buffer = ctypes.create_string_buffer(8192)
            self._libc.fmemopen.restype = ctypes.c_void_p
            stream = self._libc.fmemopen(self._buffer, ctypes.c_size_t(8191), b"w")
            self._stream = ctypes.c_void_p(stream)
            self._free_lists = TupleFreeLists(self._libc, self._printed)
            self.is_exact = bool(stream) and self._measure() is not None
        except AttributeError:
            self.is_exact = False

    def read(self) -> dict[str, int]:
        if self.is_exact and self._forgets_names:
            self._libc.PyType_ClearCache()
        size = self._measure() if self.is_exact else None
        if size is not None:
            self._last_size, self._estimate_error = size, None
            return {"python": size}
        # The interpreter also withholds the size while the program itself runs tracemalloc.
        estimate = sys.getallocatedblocks() * _TYPICAL_OBJECT_BYTES
        if self._estimate_error is None:
            self._estimate_error = estimate - (self._last_size or estimate)
        return {"python": estimate - self._estimate_error}

    def _measure(self) -> int | None:
        found = _BYTES_IN_BLOCKS.search(self._printed(self._print_statistics))
        return int(found[1].replace(b",", b"")) - self._free_lists.size() if found else None

    def _printed(self, print_to: Callable[[object], object]) -> bytes:
        self._libc.rewind(self._stream)
        print_to(self._stream)
        self._libc.fputc(0, self._stream)  # else the rest of a longer text would follow
        self._libc.fflush(self._stream)
        return self._buffer.value
