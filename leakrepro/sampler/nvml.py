"""Reads GPU memory from the NVIDIA driver, through NVML."""

from __future__ import annotations

import contextlib
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

import pynvml

# What the driver gives for a figure that it does not have, where the binding does not give None.
_NOT_AVAILABLE = 2**64 - 1


@dataclass
class GpuReading:
    machine: dict[str, int] = field(default_factory=dict)
    by_pid: dict[int, dict[str, int]] = field(default_factory=dict)


class Gpus:
    """Reads every GPU through NVML. `gap` says why there are no figures, if there are none."""

    def __init__(self) -> None:
        self.gap: str | None = None
        self.names: dict[str, str] = {}
        self._handles: dict[str, Any] = {}
        try:
            pynvml.nvmlInit()
            count = pynvml.nvmlDeviceGetCount()
        except pynvml.NVMLError as error:
            self.gap = f"no NVIDIA driver answers: {error}"
            return
        for index in range(count):
            with contextlib.suppress(pynvml.NVMLError):  # a container may be denied some devices
                handle = pynvml.nvmlDeviceGetHandleByIndex(index)
                uuid = _text(pynvml.nvmlDeviceGetUUID(handle))
                self.names[uuid] = _text(pynvml.nvmlDeviceGetName(handle))
                self._handles[uuid] = handle
        if not self._handles:
            self.gap = "the NVIDIA driver shows no device"

    def read(self, pids: Collection[int]) -> GpuReading:
        reading = GpuReading()
        for uuid, handle in self._handles.items():
            with contextlib.suppress(pynvml.NVMLError):
                memory = pynvml.nvmlDeviceGetMemoryInfo(handle)
                for part in ("total", "free", "used"):
                    reading.machine[f"{uuid}.{part}"] = int(getattr(memory, part))
            try:
                users = pynvml.nvmlDeviceGetComputeRunningProcesses(handle)
            except pynvml.NVMLError:
                continue
            # In a container the driver may give the host's process ids, which match none of ours.
            for user in users:
                if user.pid in pids and user.usedGpuMemory not in (None, 0, _NOT_AVAILABLE):
                    values = reading.by_pid.setdefault(user.pid, {})
                    values[f"{uuid}.driver"] = int(user.usedGpuMemory)
        return reading

    def close(self) -> None:
        if self._handles:
            with contextlib.suppress(pynvml.NVMLError):
                pynvml.nvmlShutdown()


def _text(value: str | bytes) -> str:
    return value.decode() if isinstance(value, bytes) else value
