"""Measures CPython's tuple free lists, which fill like a leak: up to 2,000 of each length.

Under a library such as Lightning or transformers they pile up at a KiB or more a step, for hundreds
of steps. That would read as a leak with no holder, so they are left out of Python's heap.
"""

from __future__ import annotations

import ctypes
import os
import re
import struct
import sys
from collections.abc import Callable, Sequence
from typing import Any

_LENGTHS = range(1, 21)
_MOST_OF_A_LENGTH = 2000
_BLOCK_BYTES = [-(-sys.getsizeof((None,) * length) // 16) * 16 for length in _LENGTHS]
_FREE_TUPLES = re.compile(rb"(\d+) free \d+-sized")
# Nothing makes tuples this long while their counts are being looked for.
_MARKED_LENGTHS = range(15, 20)
_STATE_BYTES = 512 * 1024
# The counts are an array of ints in 3.13, and from 3.14 each lies beside a pointer.
_STRIDES = (4, 16)


class TupleFreeLists:
    """Gives the lists' size. `printed` returns what a C function writes to a stream."""

    def __init__(self, python: Any, printed: Callable[[Any], bytes]) -> None:
        self._printed = printed
        self._print_tuples = getattr(python, "_PyTuple_DebugMallocStats", None)
        self._counts = [] if self._print_tuples else _find_counts(python)

    def size(self) -> int:
        if self._print_tuples:
            counts = list(map(int, _FREE_TUPLES.findall(self._printed(self._print_tuples))))
        else:
            counts = [max(count.value, 0) for count in self._counts]
        return sum(count * size for count, size in zip(counts, _BLOCK_BYTES))


def _find_counts(python: Any) -> list[ctypes.c_int]:
    """Finds the lists' counters in the interpreter's state. From 3.13 no function gives them.

    Some are set to known values and searched for. The result is empty unless the same place follows
    two different patterns.
    """
    python.PyInterpreterState_Get.restype = ctypes.c_void_p
    state = python.PyInterpreterState_Get()
    try:
        # Unlike a pointer, this file cannot be read past the end of a mapping.
        with open("/proc/self/mem", "rb", buffering=0) as memory:
            first = _places_of((37, 11, 29, 17, 23), memory.fileno(), state)
            second = _places_of((13, 31, 19, 41, 7), memory.fileno(), state)
    except (OSError, OverflowError):
        return []
    for offset, stride in first & second:
        start = state + offset - stride * _LENGTHS.index(_MARKED_LENGTHS[0])
        return [ctypes.c_int.from_address(start + stride * n) for n in range(len(_LENGTHS))]
    return []


def _places_of(counts: Sequence[int], memory: int, state: int) -> set[tuple[int, int]]:
    """Each offset and stride at which the state shows these numbers of free tuples."""
    taken = [[(None,) * n for _ in range(_MOST_OF_A_LENGTH)] for n in _MARKED_LENGTHS]
    for tuples, count in zip(taken, counts):
        del tuples[:count]
    content = os.pread(memory, _STATE_BYTES, state)
    places = set()
    for stride in _STRIDES:
        gap = b".{%d}" % (stride - 4)
        pattern = gap.join(re.escape(struct.pack("i", count)) for count in counts)
        places |= {(found.start(), stride) for found in re.finditer(pattern, content, re.DOTALL)}
    return places
