"""Reads the storage that a OneFlow tensor holds in C++."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from typing import Any

from ..heap.payload import Block, Payload, Reader, array_detail, view_traits

TENSOR_BYTES = 1000
# OneFlow offers Python no handle on a storage, so the C++ pointers are followed, by these offsets
# of release 0.9.0. Each object's class is checked on the way.
_TENSOR_IN_WRAPPER = 16
_INNER_TENSOR = 72
_STORAGE_IN_IMPLEMENTATION = 24
_SIZE_IN_STORAGE = 8
_WORD = 8


class OneFlowReaders:
    def __init__(self, oneflow: Any) -> None:
        self._tensor = oneflow.Tensor
        # Through this file a wrong pointer is an error, not a crash.
        self._memory = os.open("/proc/self/mem", os.O_RDONLY)

    def __iter__(self) -> Iterator[Reader]:
        yield Reader(self._tensor, self._read_tensor)

    def _read_tensor(self, tensor: Any) -> Payload:
        base = self._tensor
        dtype, shape, is_cuda = (
            vars(base)[name].__get__(tensor) for name in ("dtype", "shape", "is_cuda")
        )
        visible = base.nelement(tensor) * dtype.bytes
        address, size = self._storage(tensor) or (id(tensor), visible)
        size = size or visible  # operators run later, and one that has not run has no memory yet
        return Payload(
            TENSOR_BYTES,
            [Block("gpu" if is_cuda else "host", address, size)],
            detail=array_detail(str(dtype), shape, "cuda" if is_cuda else "cpu"),
            traits=view_traits(visible, size),
        )

    def _storage(self, tensor: object) -> tuple[int, int] | None:
        try:
            inner = self._word(id(tensor) + _TENSOR_IN_WRAPPER)
            while self._class_at(inner).endswith((b"9ParameterE", b"11LocalTensorE")):
                inner = self._word(inner + _INNER_TENSOR)
            if not self._class_at(inner).endswith(b"EagerLocalTensorImplE"):
                return None
            storage = self._word(self._word(inner + _STORAGE_IN_IMPLEMENTATION))
            if not self._class_at(storage).endswith(b"VmTensorStorageE"):
                return None
            return storage, self._word(storage + _SIZE_IN_STORAGE)
        except (OSError, OverflowError):
            return None

    def _word(self, address: int) -> int:
        return int.from_bytes(os.pread(self._memory, _WORD, address), sys.byteorder)

    def _class_at(self, address: int) -> bytes:
        """The mangled name in the type information that a C++ object's vtable points to."""
        type_information = self._word(self._word(address) - _WORD)
        return os.pread(self._memory, 64, self._word(type_information + _WORD)).partition(b"\0")[0]
