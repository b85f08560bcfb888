"""Leaks on each GPU through the CUDA driver itself, where only NVML can see it."""

from __future__ import annotations

import ctypes
import json
import sys
import time
import uuid
from pathlib import Path
from typing import Any


class Driver:
    def __init__(self) -> None:
        self._library = ctypes.CDLL("libcuda.so.1")
        self._call("cuInit", 0)

    def count(self) -> int:
        count = ctypes.c_int()
        self._call("cuDeviceGetCount", ctypes.pointer(count))
        return count.value

    def uuid(self, index: int) -> str:
        """As NVML writes it. The call's first version names the whole GPU, even under MIG."""
        raw = ctypes.create_string_buffer(16)
        self._call("cuDeviceGetUuid", raw, self._device(index))
        return f"GPU-{uuid.UUID(bytes=raw.raw)}"

    def open(self, index: int) -> ctypes.c_void_p:
        context = ctypes.c_void_p()
        self._call("cuDevicePrimaryCtxRetain", ctypes.pointer(context), self._device(index))
        return context

    def allocate(self, context: ctypes.c_void_p, size: int) -> None:
        self._call("cuCtxSetCurrent", context)
        self._call("cuMemAlloc_v2", ctypes.pointer(ctypes.c_uint64()), ctypes.c_size_t(size))

    def _device(self, index: int) -> ctypes.c_int:
        device = ctypes.c_int()
        self._call("cuDeviceGet", ctypes.pointer(device), index)
        return device

    def _call(self, name: str, *args: object) -> None:
        if code := getattr(self._library, name)(*args):
            text = ctypes.c_char_p()
            self._library.cuGetErrorName(code, ctypes.pointer(text))
            raise OSError(f"{name} gave {text.value.decode() if text.value else code}")


def leak(order: dict[str, Any], errors: dict[str, str | None]) -> None:
    driver, contexts = Driver(), {}
    for index in range(driver.count()):
        name = driver.uuid(index)
        try:
            contexts[name], errors[name] = driver.open(index), None
        except OSError as error:  # it may be full, or another job's alone
            errors[name] = str(error)

    def step() -> None:
        for name, context in contexts.items():
            try:
                driver.allocate(context, order["size"])
            except OSError as error:
                errors[name] = str(error)

    for _ in range(order["steps"]):
        step()
        time.sleep(order["pause"])


def main() -> None:
    order = json.loads(sys.argv[1])
    facts: dict[str, Any] = {"error": None, "devices": {}}
    try:
        leak(order, facts["devices"])
    except OSError as error:
        facts["error"] = str(error)
    Path(order["facts"]).write_text(json.dumps(facts))


if __name__ == "__main__":
    main()
