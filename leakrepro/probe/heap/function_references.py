"""Reads what a function holds: its closure, defaults, attributes, annotations and globals.

Its names, docstring and code are a third of a heap's objects, and never the leak. To ask gc would
write to their reference counts, which costs a copy 33 MiB with torch imported.
"""

from __future__ import annotations

import ctypes
import gc
from types import FunctionType
from typing import Any

from .addresses import address_of

_WORD = ctypes.sizeof(ctypes.c_void_p)
# All of memory from its second word on, as addresses and as objects.
_ADDRESSES: Any = ctypes.cast(_WORD, ctypes.POINTER(ctypes.c_void_p))
_OBJECTS: Any = ctypes.cast(_WORD, ctypes.POINTER(ctypes.py_object))


def _find_fields() -> list[int]:
    """The offsets of those fields in this interpreter's functions, in gc's order."""

    def sample(default: int = 0, *, keyword: int = 0) -> object:
        return sample

    any_function: Any = sample
    any_function.attribute = any_function.__annotations__
    any_function.__type_params__ = (object(),)
    start = address_of(sample) // _WORD - 1
    words = [_ADDRESSES[start + n] for n in range(FunctionType.__basicsize__ // _WORD)]
    held = (one for one in gc.get_referents(sample) if type(one) in (tuple, dict))
    return [words.index(address_of(one)) - 1 for one in held]


_FIELDS = _find_fields()


def function_references(function: object) -> list[object]:
    start = address_of(function) // _WORD
    return [_OBJECTS[start + field] for field in _FIELDS if _ADDRESSES[start + field]]
