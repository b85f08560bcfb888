"""Leaks each kind of host resource, with the standard library alone."""

from __future__ import annotations

import ctypes
import json
import mmap
import os
import sys
import threading
import time
from collections.abc import Callable

SMALL_OBJECT_BYTES = 256
Step = Callable[[], object]

kept: list[object] = []


def nothing(size: int, steps: int) -> Step:
    return lambda: bytes(size)


def heap(size: int, steps: int) -> Step:
    return lambda: kept.append(bytes(size))


def held(size: int, steps: int) -> Step:
    return lambda: kept.append(bytearray(size))  # planted


def objects(size: int, steps: int) -> Step:
    length = SMALL_OBJECT_BYTES - sys.getsizeof(b"")
    return lambda: kept.extend(bytes(length) for _ in range(size // SMALL_OBJECT_BYTES))


def pages(size: int, steps: int) -> Step:
    return lambda: kept.append(touched_map(size, mmap.MAP_PRIVATE))


def handles(size: int, steps: int) -> Step:
    never = threading.Event()

    def step() -> None:
        kept.append(touched_map(size, mmap.MAP_SHARED))
        kept.append(os.open(os.devnull, os.O_RDONLY))
        threading.Thread(target=never.wait, daemon=True).start()

    return step


def native(size: int, steps: int) -> Step:
    # Not malloc itself: memray sees only the calls that libraries make to it.
    malloc = ctypes.pythonapi.PyMem_RawMalloc
    malloc.restype, malloc.argtypes = ctypes.c_void_p, [ctypes.c_size_t]
    return lambda: ctypes.memset(malloc(size), 1, size)  # planted


def copying(size: int, steps: int) -> Step:
    """A forked worker writes to its parent's pages, a share of them at each step."""
    inherited = touched_map(size * steps, mmap.MAP_PRIVATE)
    orders, to_worker = os.pipe()
    from_worker, answers = os.pipe()
    if os.fork() == 0:
        os.close(to_worker)
        inherited.seek(0)
        while os.read(orders, 1):
            inherited.write(bytes(size))
            os.write(answers, b".")
        os._exit(0)
    os.close(answers)
    kept.append(inherited)
    return lambda: (os.write(to_worker, b"."), os.read(from_worker, 1))


def touched_map(size: int, sharing: int) -> mmap.mmap:
    region = mmap.mmap(-1, size, flags=sharing | mmap.MAP_ANONYMOUS)
    region[:: mmap.PAGESIZE] = b"x" * (size // mmap.PAGESIZE)
    return region


def main() -> None:
    order = json.loads(sys.argv[1])
    step = globals()[order["kind"]](order["size"], order["steps"])
    for _ in range(order["steps"]):
        step()
        time.sleep(order["pause"])


if __name__ == "__main__":
    main()
