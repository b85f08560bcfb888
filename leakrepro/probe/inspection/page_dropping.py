"""Drops, from a copy of the process, the pages of data that no walk reads.

The job can then rewrite or free its tensors and buffers without the copy keeping the old pages.
"""

from __future__ import annotations

import ctypes
import mmap
from collections.abc import Iterator
from itertools import compress

from ..heap.walk import Heap

_LIBC = ctypes.PyDLL(None)
_LIBC.PyByteArray_AsString.restype = _LIBC.PyBytes_AsString.restype = ctypes.c_void_p
_DATA_OF = {id(bytearray): _LIBC.PyByteArray_AsString, id(bytes): _LIBC.PyBytes_AsString}
# Shorter bytes objects may be tables of the interpreter or of a library that the walk calls.
_LEAST_BUFFER_BYTES = 64 * 1024


def drop_data_pages(heap: Heap) -> None:
    """Drops the pages inside the data of the arrays and buffers that a walk has found."""
    for address, size in _data_blocks(heap):
        start = -(-address // mmap.PAGESIZE) * mmap.PAGESIZE
        length = (address + size - start) // mmap.PAGESIZE * mmap.PAGESIZE
        if length > 0:
            _LIBC.madvise(ctypes.c_void_p(start), ctypes.c_size_t(length), mmap.MADV_DONTNEED)


def drop_free_pages() -> None:
    """Drops malloc's free pages. A step's activations lie there, and the next rewrites them."""
    if hasattr(_LIBC, "malloc_trim"):
        _LIBC.malloc_trim(ctypes.c_size_t(0))


def _data_blocks(heap: Heap) -> Iterator[tuple[int, int]]:
    for payload in heap.payloads.values():
        yield from ((block.address, block.size) for block in payload.blocks if block.is_plain_data)
    for one in compress(heap.objects, map(_LEAST_BUFFER_BYTES.__le__, heap.bytes)):
        if data_of := _DATA_OF.get(id(type(one))):
            yield data_of(ctypes.py_object(one)), len(one)  # type: ignore[arg-type]
